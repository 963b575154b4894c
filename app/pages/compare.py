"""Runs side by side."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import streamlit as st

from probescope.app.charts.style import RUNS, run_colours
from probescope.app.names import (
    METRICS,
    SIDES,
    STATISTICS,
    Row,
    is_baseline,
    probe_name,
    probe_order,
)
from probescope.app.sections import compare, glossary
from probescope.app.sections.section import grouped
from probescope.app.widgets import draw, menus
from probescope.db.reader import Run

_FIRST_SHOWN = 3
_METRICS = ("mcc", "auc_true_false", "mcc_accepted")


def show(run: Run, runs: Mapping[str, Run]) -> None:
    """Opens on `run` and the newest of the other `runs`."""
    draw.opening(
        "Does a result hold in another model, or on other data? Each run's layers are placed by "
        "their relative depth, so that models of different sizes line up.",
        glossary.PROBES | glossary.CONFLICTS,
    )
    if len(runs) < 2:
        draw.notice("There is only one run here. Make another in the same folder, and serve that.")
        return
    first = list(dict.fromkeys([run.name, *runs]))[:_FIRST_SHOWN]
    names = menus.several("Runs compared", runs, default=first, parameter="runs")
    if not 0 < len(names) <= len(RUNS):
        draw.notice(f"Choose from 1 to {len(RUNS)} runs: more cannot be told apart by colour.")
        return
    chosen = [runs[name] for name in names]
    hues = run_colours(list(runs)[::-1], names)  # oldest first, so that a new run moves no colour
    draw.section(compare.models(chosen))
    _quality(chosen, hues)
    _conflicts(chosen, hues)


def _quality(runs: Sequence[Run], hues: dict[str, str]) -> None:
    draw.heading("Probe quality")
    fits = [
        row | {"run": run.name}
        for run in runs
        for row in run.records("fitted_probes", ["dataset", "probe", "layer"], chosen=True)
        if not is_baseline(row)
    ]
    if not fits:
        draw.notice("None of these runs has probes.")
        return
    first, second, third = st.columns(3)
    dataset = menus.choose("Dataset", _commonest(fits, "dataset"), at=first, scope="compare")
    probes = sorted({row["probe"] for row in fits if row["dataset"] == dataset}, key=probe_order)
    probe = menus.choose("Probe", probes, probe_name, at=second, scope="compare")
    metric = menus.choose("Metric", _METRICS, METRICS.__getitem__, at=third, scope="compare")
    draw.section(compare.quality(runs, hues, dataset, probe, metric))


def _conflicts(runs: Sequence[Run], hues: dict[str, str]) -> None:
    draw.heading("Conflict AUC")
    deltas = compare.gathered(runs, "conflict_auc", statistic="delta_cb", layer=None)
    if not deltas:
        draw.notice("None of these runs has conflict estimates.")
        return
    first, second, third = st.columns(3)
    pairs = _commonest(deltas, "source", "target")
    pair = menus.choose(
        "Fitted on → scored in", pairs, " → ".join, at=first, parameter="comparison"
    )
    statistic = menus.choose("Statistic", compare.POSITIVE, STATISTICS.__getitem__, at=second)
    own = grouped(deltas, "source", "target")[pair]
    refused = any(row["rule"] == "absolute" and row["status"] != "ok" for row in own)
    rule = menus.choose(
        "Rule, for every run",
        SIDES,
        str.capitalize,
        kind="buttons",
        at=third,
        default="relative" if refused else "absolute",
        scope=refused,
        parameter="rule",
    )
    draw.section(compare.conflicts(runs, hues, pair, rule, statistic))


def _commonest(rows: Iterable[Row], *columns: str) -> list[Any]:
    """The columns' values, those that the most runs have first."""
    groups = grouped(rows, *columns)
    return sorted(groups, key=lambda value: -len({row["run"] for row in groups[value]}))
