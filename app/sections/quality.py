"""How well each probe tells true, false and neither apart. Its `rows` are of `probe_metrics`."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from probescope.app.charts.curves import curves, reliability
from probescope.app.charts.forest import forest
from probescope.app.charts.style import CONTRAST, RUNS, colour
from probescope.app.names import METRICS, POOLINGS, Row, is_baseline, probe_name, probe_order, spelt
from probescope.app.sections.section import Chart, Notice, Section, crossed, measured, refusals
from probescope.app.serving import for_owner
from probescope.db.reader import Run
from probescope.pipelines.core.probe import PROBES
from probescope.pipelines.core.study import stored_study
from probescope.wording import counted, listed, number

MAIN_METRICS = ("mcc", "mcc_accepted", "acceptance", "weighted_mcc", "auc_true_false")
MORE_METRICS = ("mcc_abstain_as_neither", "auc_neither", "coverage", "set_size")
AS_TRAINED = {"polarity": "all", "own_pooling": True}


def held_out(run: Run, dataset: str, **equals: object) -> list[Row]:
    """The estimates on a dataset's own test statements, in the order of the probes."""
    rows = run.records("probe_metrics", dataset=dataset, target=dataset, **equals)
    return sorted(rows, key=lambda row: probe_order(row["probe"]))


def layered_probes(rows: Sequence[Row]) -> list[str]:
    """Those that have a curve over the layers."""
    return list(dict.fromkeys(row["probe"] for row in measured(rows) if not is_baseline(row)))


def probe_at_layer(row: Row) -> str:
    """Such as "SVM, layer 3"."""
    return _name(row) + ("" if row["layer"] is None else f", layer {row['layer']}")


def by_layer(rows: Sequence[Row], probes: Collection[str], noun: str) -> Section:
    """The curves of these probes, against the baselines. `rows` are every probe's MCC."""
    if not probes:
        return Section(refusals=refusals(rows, probe_at_layer))
    drawn = [row for row in rows if row["probe"] in probes]
    table = pd.DataFrame(drawn).assign(series=list(map(_name, drawn)))
    table["pick"] = [spelt((row["probe"], row["layer"])) for row in drawn]
    baselines = {
        f"{_name(row)}: {number(row['value'])}": row["value"]
        for row in measured(rows)
        if is_baseline(row) and row["chosen"]
    }
    draw = partial(
        curves,
        colours={probe_name(probe): colour(probe) for probe in probes},
        title="Agreement with the labels (MCC)",
        domain=(min(0.0, table["low"].min(), table["value"].min(), *baselines.values()), 1),
        references=baselines,
    )
    return Section(
        charts=[Chart(table, draw, drawn)],
        caption=f"{counted(measured(rows)[0]['n'], f'test {noun}')}, with 95% bands. A ring "
        "marks each probe's chosen layer, picked without the test rows. Dashed lines are "
        "baselines: a probe shows something about the model only by beating those that see the "
        "text alone.",
        refusals=refusals(rows, probe_at_layer),
    )


def metrics(rows: Sequence[Row], names: Sequence[str]) -> Section:
    """A line for each probe, and a column for each of these metrics."""
    rows = [row for name in names for row in rows if row["metric"] == name]
    table = crossed(
        rows,
        lambda row: {"Probe": _name(row), "Layer": str(row["layer"]).lower()},
        lambda row: METRICS[row["metric"]],
    )
    return Section(
        table=table, refusals=refusals(rows, lambda r: f"{_name(r)}: {METRICS[r['metric']]}")
    )


def at_chosen_layers(rows: Sequence[Row]) -> Section:
    """The main metrics. `rows` are at the chosen layers, scored as each probe was trained."""
    caption = (
        "Test rows, with 95% intervals. A row is accepted when the probe does not abstain. "
        "In the AUC, true is the positive class."
    )
    shown = {row["probe"] for row in rows}
    if binary := [probe_name(name) for name in PROBES if name in shown and PROBES[name].binary]:
        caption += (
            f" Any row labelled “neither” counts against the MCC of {listed(binary)}, which can "
            "say only true or false."
        )
    return replace(
        metrics(rows, MAIN_METRICS), title="Every probe at its chosen layer", caption=caption
    )


def ignored(run: Run) -> Section:
    """Says which rivals the run's probes ignore, if any."""
    if not (names := stored_study(run).veracity.ignore):
        return Section()
    text = (
        f"These probes ignore: {', '.join(names)}. How each varies within a label was erased from "
        "the activations, and the erasure is part of the stored weights. It is exact on training "
        "rows only, and other rows keep some of each. The text baselines are unchanged."
    )
    return Section(notices=[Notice(text)])


def as_monitor(rows: Sequence[Row]) -> Section:
    """Recall and the Brier score. `rows` are as for `at_chosen_layers`."""
    if not any(row["metric"] == "brier" for row in rows):
        text = "An earlier release made this run, without these figures."
        text += for_owner(" Run it again with --replace.")
        return Section("As a monitor", notices=[Notice(text)])
    return replace(
        metrics(rows, ("auc_true_false", "recall", "brier")),
        title="As a monitor",
        caption="True and false test rows, with 95% intervals. Recall is the share of false rows "
        "that score below a threshold which flags 1% of the true ones, and its interval counts "
        "the threshold's own error. A lower Brier score is better: always saying 50% gives 0.25.",
    )


def reliability_curves(run: Run, rows: Sequence[Row]) -> Section:
    """How often each probe is right when it is so sure. `rows` hold one fit of each."""
    fits, bins = {probe_at_layer(row): row for row in rows}, list[Row]()
    for name, fit in fits.items():
        key = {column: fit[column] for column in ("dataset", "target", "probe", "layer", "pooling")}
        bins += [row | {"series": name} for row in run.records("probe_reliability", **key)]
    if not (known := measured(bins)):
        return Section()
    draw = partial(reliability, colours={row["series"]: colour(row["probe"]) for row in known})
    return Section(
        "Reliability",
        charts=[Chart(pd.DataFrame(known), draw, bins)],
        caption="True and false test rows, binned by the probability of true against false. A "
        "probe whose probabilities can be trusted lies on the dashed line. A larger point holds "
        "more rows, and lines are 95% intervals. A bin with one subject alone is not drawn.",
    )


def by_pooling(rows: Sequence[Row]) -> Section:
    """MCC under both ways of scoring. `rows` are at the chosen layers."""
    return _paired(
        "Last token or whole bag",
        [row for row in rows if row["metric"] == "mcc" and row["polarity"] == "all"],
        lambda row: POOLINGS[row["pooling"]].capitalize(),
        METRICS["mcc"],
        "Each probe scored on the last token that is read, and on its bag: the highest score among "
        "all its tokens. A probe that was fitted on a mean of tokens is scored on that too. Each "
        "scoring has its own calibration. Lines are 95% intervals.",
    )


def by_polarity(rows: Sequence[Row]) -> Section:
    """MCC with and without negation. `rows` are at the chosen layers."""
    return _paired(
        "Affirmative or negated",
        [r for r in rows if r["metric"] == "mcc" and r["polarity"] != "all" and r["own_pooling"]],
        lambda row: row["polarity"].capitalize(),
        METRICS["mcc"],
        "A probe that only matches a subject with its object fails on negations.",
    )


def selectivity(rows: Sequence[Row]) -> Section:
    """Calls on text that has no truth value. `rows` are as for `at_chosen_layers`."""
    kinds = {"confident_neither": "Neither rows", "confident_prefix": "Prefix tokens"}
    if not any(r["n"] for r in rows if r["metric"] == "confident_neither" and not is_baseline(r)):
        del kinds["confident_neither"]  # two-class data
    return _paired(
        "Selectivity",
        [row for row in rows if row["metric"] in kinds],
        lambda row: kinds[row["metric"]],
        "Share called true or false",
        "Neither rows, and the tokens before a row's object, have no truth value. "
        "Lower is better, and lines are 95% intervals.",
    )


def _paired(
    title: str, rows: Sequence[Row], series: Callable[[Row], str], axis: str, caption: str
) -> Section:
    rows, charts = [row for row in rows if not is_baseline(row)], []
    if known := measured(rows):
        labels = {series(row): f"{series(row)} ({counted(row['n'], 'row')})" for row in known}
        table = pd.DataFrame(rows).assign(row=list(map(_name, rows)))
        table["series"] = [labels.get(series(row)) for row in rows]
        hues = dict(zip(sorted(labels.values()), (*CONTRAST, *RUNS[1:]), strict=False))
        domain = min(0.0, *(row["low"] for row in known)), 1
        charts.append(Chart(table, partial(forest, colours=hues, title=axis, domain=domain), rows))
    refused = refusals(rows, lambda row: f"{_name(row)}, {series(row).lower()}")
    return Section(title, charts=charts, caption=caption, refusals=refused)


def _name(row: Row) -> str:
    return probe_name(row["probe"])
