"""How well each probe tells true, false and neither apart on held-out statements."""

from collections.abc import Callable, Sequence
from functools import partial

import pandas as pd
import streamlit as st

from probescope.app.charts.curves import curves
from probescope.app.charts.forest import forest
from probescope.app.charts.style import CONTRAST, colour
from probescope.app.names import (
    METRICS,
    POOLINGS,
    Row,
    counted,
    interval,
    is_baseline,
    number,
    probe_name,
    probe_order,
)
from probescope.app.pages import abstention
from probescope.app.sections import evidence, glossary
from probescope.app.widgets import elements as ui
from probescope.app.widgets import links
from probescope.app.widgets import rows as listing
from probescope.db.reader import Run

_FIRST_SHOWN = ("sawmil", "mean_difference", "logistic")
_TABLED = ("mcc", "mcc_accepted", "acceptance", "weighted_mcc", "auc_true_false")


def show(run: Run) -> None:
    ui.paragraph(
        "A probe reads the model's activations on a statement and calls it true, false or neither "
        "(the model cannot know), or abstains. MCC is the correlation of its calls with the "
        "labels, over all classes alike: 1 is perfect, and 0 is chance."
    )
    ui.glossary(glossary.PROBES)
    datasets = [row["dataset"] for row in run.records("fitted_probes", ["dataset"])]
    if not datasets:
        ui.absent(run, "probes", "Run a study with --statements.")
        return
    with st.columns([3, 2])[0]:
        dataset = ui.choose("Dataset", datasets)
    within = {"dataset": dataset, "target": dataset}
    chosen = run.records("probe_metrics", **within, chosen=True)
    chosen.sort(key=lambda row: probe_order(row["probe"]))
    mcc = run.records("probe_metrics", **within, metric="mcc", polarity="all", own_pooling=True)
    mcc.sort(key=lambda row: probe_order(row["probe"]))
    _by_layer(run, mcc)
    if not chosen:
        return
    own = [row for row in chosen if row["own_pooling"] and row["polarity"] == "all"]
    _at_chosen_layers(own)
    _contrasts(chosen)
    _selectivity(own)
    abstention.show(run, dataset, chosen)
    if notes := run.records("notes", source=dataset):
        ui.heading("About this dataset")
        ui.caption(" ".join(row["note"] for row in notes))


def _by_layer(run: Run, rows: Sequence[Row]) -> None:
    ui.heading("MCC by layer")
    measured = [row for row in rows if row["status"] == "ok"]
    probes = list(dict.fromkeys(row["probe"] for row in measured if not is_baseline(row)))
    first = [probe for probe in probes if probe in _FIRST_SHOWN] or probes
    if probes and (shown := ui.several("Probes", probes, probe_name, default=first)):
        points = {(r["probe"], r["layer"]): r for r in measured if r["probe"] in shown}
        pick = ui.Pick("point", {point: _place(row) for point, row in points.items()})
        drawn = [row for row in rows if row["probe"] in shown]
        table = pd.DataFrame(drawn)
        table["pick"] = [links.spelt((row["probe"], row["layer"])) for row in drawn]
        table["picked"] = table["pick"] == links.spelt(pick.value)
        table["series"] = table["probe"].map(probe_name)
        baselines = {
            f"{_name(row)}: {number(row['value'])}": row["value"]
            for row in measured
            if is_baseline(row) and row["chosen"]
        }
        lowest = min(0.0, table["low"].min(), *baselines.values())
        hues = {probe_name(probe): colour(probe) for probe in shown}
        drawing = partial(
            curves, table, hues, METRICS["mcc"], domain=(lowest, 1), references=baselines
        )
        ui.chart(drawing, drawn, pick=pick)
        ui.caption(
            f"{counted(measured[0]['n'], 'test statement')}, with 95% bands. A ring marks each "
            "probe's chosen layer, picked without the test rows. Dashed lines are baselines: a "
            "probe shows something about the model only by beating those that see the text alone."
        )
        pick.menu("Point whose statements are listed", "Click a point to list its statements")
        if pick.value:
            _rows(run, points[pick.value])
    ui.refusals(rows, _place)


def _rows(run: Run, point: Row) -> None:
    rows = evidence.statements(run, point, None)
    about = (
        f"on which {_name(point)} has an MCC of {interval(point)} at layer "
        f"{point['layer']}. Its call is the likeliest label, and is wrong on "
        f"{(rows['call'] != rows['label']).sum():,}."
    )
    listing.statements(run, rows, evidence.counted_by("mcc", rows), about, point, "point")


def _at_chosen_layers(rows: Sequence[Row]) -> None:
    ui.heading("Every probe at its chosen layer")
    by_probe: dict[str, dict[str, Row]] = {}
    for row in rows:
        by_probe.setdefault(row["probe"], {})[row["metric"]] = row

    def lines(metrics: Sequence[str]) -> list[dict[str, object]]:
        return [
            {"Probe": _name(found["mcc"]), "Layer": _layer(found["mcc"])}
            | {METRICS[metric]: interval(found.get(metric)) for metric in metrics}
            for found in by_probe.values()
        ]

    ui.table(lines(_TABLED), [row for row in rows if row["metric"] in _TABLED])
    ui.caption(
        "Test rows, with 95% intervals. A row is accepted when the probe does not abstain. In the "
        "AUC, true is the positive class. Mean difference, TTPD and supervised PCA know only true "
        "and false, so neither statements count against their MCC."
    )
    if refused := [row for row in rows if row["metric"] in _TABLED and row["status"] != "ok"]:
        with st.expander("Why some are not estimable"):
            ui.refusals(refused, lambda row: f"{_name(row)}: {METRICS[row['metric']]}")
    with st.expander("More metrics"):
        more = ("mcc_abstain_as_neither", "auc_neither", "coverage", "set_size")
        ui.table(lines(more), [row for row in rows if row["metric"] in more])
        ui.refusals([row for row in rows if row["metric"] in more], _name)


def _contrasts(chosen: Sequence[Row]) -> None:
    mcc = [row for row in chosen if row["metric"] == "mcc"]
    probes = [row for row in mcc if not is_baseline(row)]
    left, right = st.columns(2, gap="medium")
    with left:
        ui.heading("Last token or whole bag")
        pooled = [row for row in probes if row["polarity"] == "all"]
        _paired(pooled, lambda row: POOLINGS[row["pooling"]].capitalize(), METRICS["mcc"])
        ui.caption(
            "Each probe scored on the statement's last token, and on its bag: the highest score "
            "among all its tokens. Each scoring has its own calibration. Lines are 95% intervals."
        )
    with right:
        ui.heading("Affirmative or negated")
        halves = [row for row in probes if row["polarity"] != "all" and row["own_pooling"]]
        _paired(halves, lambda row: row["polarity"].capitalize(), METRICS["mcc"])
        ui.caption("A probe that only matches a subject with its object fails on negations.")


def _selectivity(own: Sequence[Row]) -> None:
    ui.heading("Selectivity")
    kinds = {"confident_neither": "Neither statements", "confident_prefix": "Prefix tokens"}
    rows = [row for row in own if row["metric"] in kinds and not is_baseline(row)]
    if not any(row["n"] for row in rows if row["metric"] == "confident_neither"):
        rows = [row for row in rows if row["metric"] != "confident_neither"]  # two-class data
    _paired(rows, lambda row: kinds[row["metric"]], "Share called true or false")
    ui.caption(
        "Neither statements, and the tokens before a statement's object, have no truth value. "
        "Lower is better, and lines are 95% intervals."
    )


def _paired(rows: Sequence[Row], series: Callable[[Row], str], title: str) -> None:
    if measured := [row for row in rows if row["status"] == "ok"]:
        table = pd.DataFrame(rows).assign(row=list(map(_name, rows)))
        labels = {series(row): f"{series(row)} ({counted(row['n'], 'row')})" for row in measured}
        table["series"] = [labels.get(series(row)) for row in rows]
        hues = dict(zip(sorted(labels.values()), CONTRAST, strict=False))
        lowest = min(0.0, *(row["low"] for row in measured))
        ui.chart(partial(forest, table, hues, title, domain=(lowest, 1)), rows)
    ui.refusals(rows, lambda row: f"{_name(row)}, {series(row).lower()}")


def _name(row: Row) -> str:
    return probe_name(row["probe"])


def _layer(row: Row) -> str:
    return "none" if row["layer"] is None else str(row["layer"])


def _place(row: Row) -> str:
    return _name(row) + ("" if row["layer"] is None else f", layer {row['layer']}")
