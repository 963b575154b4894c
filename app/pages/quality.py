"""How well each probe tells true, false and neither apart on held-out statements."""

from collections.abc import Sequence

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from probescope.app.names import Row, probe_name
from probescope.app.sections import abstention, evidence, glossary, quality, summary
from probescope.app.sections.section import Section, absent, estimate, grouped, measured
from probescope.app.widgets import choices, draw, menus, rows
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.core.study import stored_study

_FIRST_SHOWN = ("sawmil", "mean_difference", "logistic", "mean_logistic", "attention")


def show(run: Run) -> None:
    """One dataset's probes by layer, at their chosen layers, and at any alpha."""
    three = any(row["kind"] == "neither" for row in queries.data_sizes(run))
    calls = "true, false or neither (the model cannot know)" if three else "true or false"
    draw.opening(
        f"A probe reads the model's activity on a {queries.row_noun(run)} and calls it {calls}. "
        "Its agreement with the labels is measured as MCC.",
        glossary.PROBES,
    )
    datasets = list(grouped(run.records("fitted_probes", ["dataset"]), "dataset"))
    if not datasets:
        draw.section(absent(run, "probes", "Run a study with --statements."))
        return
    left, right = st.columns([1, 3], gap="medium")
    tested = (name for name in datasets if summary.tells_apart(run, name).sentences)
    dataset = menus.choose("Dataset", datasets, at=left, default=next(tested, None))
    _by_layer(run, dataset, right)
    draw.section(quality.ignored(run))
    if not (chosen := quality.held_out(run, dataset, chosen=True)):
        return
    own = [row for row in chosen if quality.AS_TRAINED.items() <= row.items()]
    draw.section(quality.at_chosen_layers(own), fold="Why some are not estimable")
    draw.folded(quality.metrics(own, quality.MORE_METRICS), "More metrics")
    draw.folded(quality.as_monitor(own), fold="Why some are not estimable")
    for section in (
        quality.by_pooling(chosen),
        quality.by_polarity(chosen),
        quality.selectivity(own),
    ):
        draw.folded(section)
    _abstention(run, chosen)
    if notes := run.records("notes", source=dataset):
        draw.section(Section("About this dataset", caption=" ".join(row["note"] for row in notes)))


def _by_layer(run: Run, dataset: str, menu: DeltaGenerator) -> None:
    mcc = quality.held_out(run, dataset, metric="mcc", **quality.AS_TRAINED)
    noun = queries.row_noun(run, dataset)
    if probes := quality.layered_probes(mcc):
        first = [probe for probe in probes if probe in _FIRST_SHOWN] or probes
        with menu:
            probes = menus.several("Probes", probes, probe_name, default=first)
    draw.verdict(summary.tells_apart(run, dataset))
    points = {(row["probe"], row["layer"]): row for row in measured(mcc) if row["probe"] in probes}
    pick = menus.Pick("point", {key: quality.probe_at_layer(row) for key, row in points.items()})
    draw.section(quality.by_layer(mcc, probes, noun), pick)
    pick.menu("point", f"{noun}s")
    if point := points.get(pick.value):
        tested = evidence.statements(run, point, None)
        about = (
            f"on which {probe_name(point['probe'])} has an MCC of {estimate(point)} at layer "
            f"{point['layer']}. Its call is the likeliest label, and is wrong on "
            f"{(tested['call'] != tested['label']).sum():,}."
        )
        rows.statements(run, tested, evidence.counted_by("mcc", tested), about, point, "point")


def _abstention(run: Run, chosen: Sequence[Row]) -> None:
    draw.heading("Mistakes and abstentions")
    first, second, third = st.columns(3, gap="medium")
    probe = menus.choose("Probe", (row["probe"] for row in chosen), probe_name, at=first)
    fit = choices.pooling(chosen, probe, second)[0]
    if probe.startswith("zero_shot"):
        _confusion(run, fit, stored_study(run).veracity.alpha)
        draw.caption("Zero-shot prompting has no conformal sets, so alpha does not apply.")
    else:
        alpha = choices.alpha(run, third)
        draw.section(abstention.at_alpha(run, fit, alpha))
        _confusion(run, fit, alpha)
        draw.folded(abstention.over_alphas(run, fit, alpha), "Coverage at every alpha")
    draw.folded(quality.reliability_curves(run, [fit]))


def _confusion(run: Run, fit: Row, alpha: float) -> None:
    section, cells = abstention.confusion(run, fit, alpha)
    pick = menus.Pick("cell", cells)
    draw.section(section, pick)
    pick.menu("cell", f"{queries.row_noun(run, fit['target'])}s")
    if pick.value:
        label, call = pick.value
        tested = evidence.statements(run, fit, alpha)
        listed = (tested["label"] == label) & (tested["call"] == call)
        about = f"{cells[pick.value].lower()}, under {probe_name(fit['probe'])}."
        rows.statements(run, tested, listed, about, fit, "cell")
