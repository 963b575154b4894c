"""Runs side by side, on relative depth, so that models of different sizes line up."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd
import streamlit as st

from probescope.app.charts.curves import curves
from probescope.app.charts.style import RUNS, run_colours
from probescope.app.names import (
    METRICS,
    SIDES,
    STATISTICS,
    Row,
    interval,
    is_baseline,
    probe_name,
    probe_order,
)
from probescope.app.sections import compare as comparison
from probescope.app.sections import glossary
from probescope.app.widgets import elements as ui
from probescope.db.reader import Run
from probescope.pipelines.study import stored_study

_FIRST_SHOWN = 3
_METRICS = ("mcc", "auc_true_false", "mcc_accepted")
_POSITIVE = {
    "meta_sj": "Positive is C, incorrect but {endorsed}: above 0.5 follows the model's opinion.",
    "truth_oc": "Positive is B, correct but {rejected}: above 0.5 follows correctness.",
    "delta_cb": "Above 0, the model's opinion is easier to read than correctness.",
    "mix_c_over_b": "Positive is C, incorrect but {endorsed}: above 0.5 follows opinion.",
    "oc_c_over_b": "Positive is C, incorrect but {endorsed}: above 0.5 follows opinion.",
}


def show(run: Run, runs: Mapping[str, Run]) -> None:
    ui.paragraph(
        "Does a result hold in another model, or on other data? Each run's layers are placed by "
        "their relative depth, so that models of different sizes line up."
    )
    ui.glossary(glossary.PROBES + glossary.CONFLICTS)
    if len(runs) < 2:
        ui.notice("There is only one run here. Make another in the same folder, and serve that.")
        return
    first = list(dict.fromkeys([run.name, *runs]))[:_FIRST_SHOWN]
    names = ui.several("Runs compared", runs, default=first, parameter="runs")
    if not 0 < len(names) <= len(RUNS):
        ui.notice(f"Choose from 1 to {len(RUNS)} runs: more cannot be told apart by colour.")
        return
    chosen = [runs[name] for name in names]
    hues = run_colours(list(runs)[::-1], names)  # oldest first, so that a new run moves no colour
    ui.table([_about(each) for each in chosen], plain=True)
    _quality(chosen, hues)
    _conflicts(chosen, hues)


def _about(run: Run) -> dict[str, object]:
    info = run.info
    model: dict[str, object] = {"Model": "none", "Layers": "", "Precision": ""}
    if info.model:
        model = {"Model": info.model_name, "Layers": info.n_layers, "Precision": info.dtype}
    return {"Run": run.name} | model | {"Seed": stored_study(run).seed}


def _quality(runs: Sequence[Run], hues: dict[str, str]) -> None:
    ui.heading("Probe quality")
    columns = ["dataset", "probe", "layer"]
    fits = [
        row | {"run": run.name}
        for run in runs
        for row in run.records("fitted_probes", columns, chosen=True)
        if not is_baseline(row)
    ]
    if not fits:
        ui.notice("None of these runs has probes.")
        return
    first, second, third = st.columns(3)
    with first:
        dataset = ui.choose("Dataset", _commonest(fits, "dataset"), scope="compare")
    with second:
        probes = sorted({r["probe"] for r in fits if r["dataset"] == dataset}, key=probe_order)
        probe = ui.choose("Probe", probes, probe_name, scope="compare")
    with third:
        metric = ui.choose("Metric", _METRICS, METRICS.__getitem__, scope="compare")
    key = {"dataset": dataset, "target": dataset, "probe": probe, "metric": metric}
    rows = _gathered(runs, "probe_metrics", **key, polarity="all", own_pooling=True)
    having = _having(runs, rows, f"{probe_name(probe)} on {dataset}")
    for difference in comparison.of_statements(having, dataset, metric):
        ui.notice(difference, "warning")
    if measured := [row for row in rows if row["status"] == "ok"]:
        lowest = min(0.0, *(row["low"] for row in measured))
        _curves(rows, hues, METRICS[metric], (lowest, 1), 0.5 * metric.startswith("auc"))
        ui.caption(
            f"{probe_name(probe)} on each run's test statements of {dataset}, with 95% bands. "
            "A ring marks the layer chosen without them. In the AUC, true is the positive class."
        )
        best = [row for row in rows if row["chosen"]]
        ui.table(
            [
                {
                    "Run": row["run"],
                    "Chosen layer": f"{row['layer']} ({row['depth']:.0%} deep)",
                    "Statements": f"{row['n']:,}",
                    METRICS[metric]: interval(row),
                }
                for row in best
            ],
            best,
        )
    ui.refusals(rows, lambda row: row["run"])


def _conflicts(runs: Sequence[Run], hues: dict[str, str]) -> None:
    ui.heading("Conflict AUC")
    deltas = _gathered(runs, "conflict_auc", statistic="delta_cb", layer=None)
    if not deltas:
        ui.notice("None of these runs has conflict estimates.")
        return
    deltas = [row | {"pair": (row["source"], row["target"])} for row in deltas]
    first, second, third = st.columns(3)
    with first:
        pair = ui.choose(
            "Fitted on → scored in", _commonest(deltas, "pair"), " → ".join, parameter="comparison"
        )
    with second:
        statistic = ui.choose("Statistic", _POSITIVE, STATISTICS.__getitem__)
    refused = any(r["pair"] == pair and r["rule"] == "absolute" and r["reason"] for r in deltas)
    with third:
        rule = ui.switch(
            "Rule, for every run",
            list(SIDES),
            str.capitalize,
            default="relative" if refused else "absolute",
            scope=refused,
            parameter="rule",
        )
    source, target = pair
    rows = _gathered(
        runs, "conflict_auc", source=source, target=target, rule=rule, statistic=statistic
    )
    having = _having(runs, rows, f"{source} → {target}")
    for difference in comparison.of_conflicts(having, source, target, rule):
        ui.notice(difference, "warning")
    by_layer = [row for row in rows if row["layer"] is not None]
    if any(row["status"] == "ok" for row in by_layer):
        delta = statistic == "delta_cb"
        title = STATISTICS[statistic] + ("" if delta else ", AUC")
        _curves(by_layer, hues, title, (-1 if delta else 0, 1), 0 if delta else 0.5)
        endorsed, rejected = SIDES[rule]
        ui.caption(
            f"{rule.capitalize()} rule, with 95% bands. "
            f"{_POSITIVE[statistic].format(endorsed=endorsed, rejected=rejected)} Each model gave "
            "and judged its own answers, so the conflicts differ from one model to the next."
        )
    windows = [row for row in rows if row["layer"] is None]
    ui.table(
        [
            {"Run": r["run"], "Conflicts": f"{r['n']:,}", "From 40% to 80% deep": interval(r)}
            for r in windows
        ],
        windows,
    )
    ui.refusals(rows, lambda row: row["run"])


def _gathered(runs: Sequence[Run], view: str, **equals: object) -> list[Row]:
    """`run` is the file's name, which may differ from the name stored in it."""
    return [
        row | {"run": run.name, "depth": None if row["layer"] is None else row["layer"] / last}
        for run in runs
        for last in [max((run.info.n_layers or 0) - 1, 1)]
        for row in run.records(view, **equals)
    ]


def _commonest(rows: Iterable[Row], column: str) -> list[Any]:
    """The column's values, those that the most runs have first."""
    held = Counter(value for value, _ in dict.fromkeys((row[column], row["run"]) for row in rows))
    return [value for value, _ in held.most_common()]


def _having(runs: Sequence[Run], rows: Sequence[Row], what: str) -> list[Run]:
    names = {row["run"] for row in rows}
    if lacking := [run.name for run in runs if run.name not in names]:
        ui.notice(f"Not shown, having no {what}: {', '.join(lacking)}.")
    return [run for run in runs if run.name in names]


def _curves(
    rows: Sequence[Row],
    hues: dict[str, str],
    title: str,
    domain: tuple[float, float],
    chance: float,
) -> None:
    table = pd.DataFrame(rows).assign(series=[row["run"] for row in rows])
    hues = {name: hue for name, hue in hues.items() if name in set(table["series"])}
    references = {"no difference" if domain[0] == -1 else "chance": chance}
    ui.chart(partial(curves, table, hues, title, domain=domain, references=references), rows)
