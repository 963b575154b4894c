"""How well each probe tells true, false and neither apart on held-out statements."""

from collections.abc import Sequence

import streamlit as st

from probescope.app.names import Row, probe_name
from probescope.app.sections import abstention, evidence, glossary, quality
from probescope.app.sections.section import Section, absent, estimate, measured
from probescope.app.widgets import choices, draw, menus, rows
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.core.study import stored_study

_FIRST_SHOWN = ("sawmil", "mean_difference", "logistic", "mean_logistic", "attention")


def show(run: Run) -> None:
    """One dataset's probes by layer, at their chosen layers, and at any alpha."""
    draw.opening(
        f"A probe reads the model's activations on a {queries.row_noun(run)} and calls it true, "
        "false or neither (the model cannot know), or abstains. MCC is the correlation of its "
        "calls with the labels, over all classes alike: 1 is perfect, and 0 is chance.",
        glossary.PROBES,
    )
    datasets = [row["dataset"] for row in run.records("fitted_probes", ["dataset"])]
    if not datasets:
        draw.section(absent(run, "probes", "Run a study with --statements."))
        return
    dataset = menus.choose("Dataset", datasets, at=st.columns([3, 2])[0])
    draw.section(quality.ignored(run))
    noun = queries.row_noun(run, dataset)
    _by_layer(run, quality.held_out(run, dataset, metric="mcc", **quality.AS_TRAINED), noun)
    if not (chosen := quality.held_out(run, dataset, chosen=True)):
        return
    own = [row for row in chosen if quality.AS_TRAINED.items() <= row.items()]
    draw.section(quality.at_chosen_layers(own), fold="Why some are not estimable")
    with st.expander("More metrics"):
        draw.section(quality.metrics(own, quality.MORE_METRICS))
    draw.section(quality.as_monitor(own), fold="Why some are not estimable")
    left, right = st.columns(2, gap="medium")
    with left:
        draw.section(quality.by_pooling(chosen))
    with right:
        draw.section(quality.by_polarity(chosen))
    draw.section(quality.selectivity(own))
    _abstention(run, chosen)
    if notes := run.records("notes", source=dataset):
        draw.section(Section("About this dataset", caption=" ".join(row["note"] for row in notes)))


def _by_layer(run: Run, mcc: Sequence[Row], noun: str) -> None:
    draw.heading("MCC by layer")
    if probes := quality.layered_probes(mcc):
        first = [probe for probe in probes if probe in _FIRST_SHOWN] or probes
        probes = menus.several("Probes", probes, probe_name, default=first)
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
        draw.section(abstention.over_alphas(run, fit, alpha))
    draw.section(quality.reliability_curves(run, [fit]))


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
