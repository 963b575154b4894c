"""Runs side by side, and beside the papers' figures."""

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
from probescope.app.sections import compare, conflicts, differences, glossary, published
from probescope.app.sections.section import grouped
from probescope.app.widgets import draw, menus
from probescope.db.reader import Run

_FIRST_SHOWN = 3
_STATISTICS = STATISTICS | {compare.BOTH: "Both directions (W_meta and W_truth)"}
_METRICS = ("mcc", "auc_true_false", "mcc_accepted")


def show(run: Run, runs: Mapping[str, Run]) -> None:
    """Opens on `run` and the newest of the other `runs`."""
    draw.opening(
        "Does a result hold in another model, or in the papers? Layers are placed by their "
        "relative depth, so that models of different sizes line up.",
        glossary.PROBES | glossary.CONFLICTS,
    )
    first = list(dict.fromkeys([run.name, *runs]))[:_FIRST_SHOWN]
    names = menus.several("Runs compared", runs, default=first, parameter="runs")
    if not 0 < len(names) <= len(RUNS):
        draw.notice(f"Choose from 1 to {len(RUNS)} runs: more cannot be told apart by colour.")
        return
    chosen = [runs[name] for name in names]
    hues = run_colours(list(runs)[::-1], names)  # oldest first, so that a new run moves no colour
    papers = menus.toggle("Show published figures", default=len(runs) == 1, parameter="published")
    _quality(chosen, hues, papers)
    _conflicts(chosen, hues, papers)
    draw.heading("The runs, and every difference between them")
    draw.section(compare.models(chosen))
    if len(chosen) > 1:
        draw.section(differences.every_difference(chosen))
    if len(runs) == 1:
        draw.notice("This is the only run in its folder. Any other that joins it can be compared.")


def _quality(runs: Sequence[Run], hues: dict[str, str], papers: bool) -> None:
    draw.heading("Can a probe read true, false and neither?")
    key = {"metric": "mcc", "polarity": "all", "chosen": True, "own_pooling": True}
    fits = [
        row
        for row in compare.gathered(runs, "probe_metrics", **key)
        if row["dataset"] == row["target"] and not is_baseline(row)
    ]
    fits.sort(key=lambda row: -row["n"])
    if not fits:
        draw.notice("None of these runs has probes.")
        return
    first, second, third = st.columns(3)
    dataset = menus.choose("Dataset", _commonest(fits, "dataset"), at=first, scope="compare")
    probes = sorted({row["probe"] for row in fits if row["dataset"] == dataset}, key=probe_order)
    probe = menus.choose("Probe", probes, probe_name, at=second, scope="compare")
    usual = published.paper_metric(probe) if papers else _METRICS[0]
    metric = menus.choose(
        "Metric", _METRICS, METRICS.__getitem__, at=third, default=usual, scope=("compare", usual)
    )
    draw.section(compare.quality(runs, hues, dataset, probe, metric, papers=papers))


def _conflicts(runs: Sequence[Run], hues: dict[str, str], papers: bool) -> None:
    draw.heading("What do directions follow on conflicts?")
    deltas = compare.gathered(runs, "conflict_auc", statistic="delta_cb", layer=None)
    if not deltas:
        draw.notice("None of these runs has conflict estimates.")
        return
    first, second, third = st.columns(3)
    ranked = [key | {"run": run.name} for run in runs for key in conflicts.comparisons(run)]
    pairs = _commonest(ranked, "source", "target")
    pair = menus.choose(
        "Fitted on → scored in", pairs, " → ".join, at=first, parameter="comparison"
    )
    statistic = menus.choose("Statistic", compare.POSITIVE, _STATISTICS.__getitem__, at=second)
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
    draw.section(compare.conflicts(runs, hues, pair, rule, statistic, papers=papers))


def _commonest(rows: Iterable[Row], *columns: str) -> list[Any]:
    """The columns' values, those that the most runs have first."""
    groups = grouped(rows, *columns)
    return sorted(groups, key=lambda value: -len({row["run"] for row in groups[value]}))
