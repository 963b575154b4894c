"""The window estimate under every control, and the causal test of the two directions."""

from collections.abc import Sequence
from functools import partial

import pandas as pd
import streamlit as st

from probescope.app.charts.forest import among_nulls, forest
from probescope.app.charts.style import STATISTIC_COLOURS, colour
from probescope.app.names import (
    CONTROLS,
    NOT_ESTIMABLE,
    SIDES,
    STATISTICS,
    Row,
    counted,
    interval,
    number,
    p_value,
    span,
)
from probescope.app.pages.conflicts import COMPONENTS, fixed_effects
from probescope.app.sections import glossary
from probescope.app.sections.steering import verdict
from probescope.app.widgets import elements as ui
from probescope.app.widgets.rule import choose_comparison, window_estimates
from probescope.db.reader import Run

_NULLS = ("shuffled_labels", "random_directions")
_PURPOSES = {
    "none": "The main estimate",
    "source_fixed_effects": "Fits the directions within questions",
    "residualised": "Removes the answer's likelihood and length",
    "letter_effects": "Also removes the option's letter",
    "length_matched": "Keeps B and C answers of like length",
    "xy_labels": "Judges with X and Y in place of Yes and No",
    "second_draw": "Draws other pairs of answers",
    "threshold_sweep": "Filters single answers at this threshold",
    "shuffled_labels": "Fits the directions to shuffled labels",
    "random_directions": "Scores along random directions",
}


def show(run: Run) -> None:
    ui.paragraph(
        "A direction could seem to read self-judgement (SJ) or objective correctness (OC) while it "
        "reads an answer's length, its likelihood or the type of question. Each control removes "
        "one such explanation. A result that holds stays where it is from row to row."
    )
    ui.glossary(glossary.CONFLICTS)
    windows = window_estimates(run)
    if not windows:
        return
    source, target, rule = choose_comparison(run, windows)
    rows = [r for r in windows if (r["source"], r["target"], r["rule"]) == (source, target, rule)]
    _controls([row for row in rows if row["statistic"] in COMPONENTS], rule)
    fixed_effects(rows)
    _judgement_steering(run, source, rule)


def _controls(rows: Sequence[Row], rule: str) -> None:
    ui.heading("The estimate under each control")
    rows = sorted(rows, key=lambda row: (list(CONTROLS).index(row["control"]), row["threshold"]))
    if any(row["status"] == "ok" for row in rows):
        table = pd.DataFrame(rows).assign(row=list(map(_control, rows)))
        table["series"] = table["statistic"].map(STATISTICS)
        table["null_band"] = table["control"].isin(_NULLS)
        is_delta = table["statistic"] == "delta_cb"
        left, right = st.columns(2)
        with left:
            ui.chart(partial(forest, table[is_delta], _colours(["delta_cb"]), "ΔCB"))
        with right:
            aucs, hues = table[~is_delta], _colours(COMPONENTS[:2])
            ui.chart(partial(forest, aucs, hues, "AUC on conflicts", reference=0.5, domain=(0, 1)))
        ui.caption(
            f"Means over the window, {rule} rule, on {counted(rows[0]['n'], 'conflict')} unless "
            f"the table says otherwise. ΔCB is W_meta's AUC (positive: {SIDES[rule][0]}) "
            "minus W_truth's (positive: correct). Lines are 95% intervals. A grey block is a null "
            "band, not an interval: it holds 95% of the null draws, and its point is the real "
            "estimate."
        )
        _numbers(rows)
    ui.refusals(rows, _control)


def _numbers(rows: Sequence[Row]) -> None:
    results: dict[str, dict[str, str]] = {}
    details: dict[str, dict[str, str]] = {}
    for row in rows:
        name = _control(row)
        details.setdefault(
            name, {"Conflicts": f"{row['n']:,}", "What it does": _PURPOSES[row["control"]]}
        )
        text = interval(row)
        if row["control"] in _NULLS and row["status"] == "ok":
            band = span(row["low"], row["high"])
            text = f"{number(row['value'])}; null band {band}; one-sided {p_value(row['p_value'])}"
        results.setdefault(name, {})[STATISTICS[row["statistic"]]] = text
    ui.table([{"Control": name} | results[name] | details[name] for name in results], rows)


def _judgement_steering(run: Run, source: str, rule: str) -> None:
    ui.heading("Does steering change the model's judgement?")
    rows = run.records("judgement_steering", source=source)
    if not rows:
        ui.absent(run, "judgement steering", "Set judgements under [steering] in the study.")
        return
    rows = [row for row in rows if row["rule"] == rule]
    if not rows:
        ui.notice("Judgements were steered under the absolute rule alone, since it is estimable.")
    if measured := [row for row in rows if row["status"] == "ok"]:
        table = pd.DataFrame(measured).rename(columns={"effect": "value", "null_effects": "nulls"})
        table = table.assign(row=list(map(_arm, measured)), series=table["direction"])
        hues = {name: colour(name) for name in table["series"]}
        ui.chart(partial(among_nulls, table, hues, "Change in the Yes/No log-odds"), measured)
        ui.caption(
            f"Each direction of {source} ({rule} rule), refitted without the steered questions, is "
            "added to, then subtracted from, the answer's last token. Positive means that adding "
            "it moves the model toward Yes. Lines are 95% intervals, and grey ticks are random "
            "directions steered as far."
        )
        ui.table(
            [
                {
                    "Steered": _arm(row),
                    "Effect": interval(row, "effect", digits=3),
                    "Against random directions": (
                        verdict(row["null_p_value"], len(row["null_effects"]))
                        if row["null_effects"]
                        else NOT_ESTIMABLE
                    ),
                    "Answers": f"{row['n']:,}",
                }
                for row in measured
            ],
            measured,
        )
    ui.refusals(rows, lambda row: row["direction"])


def _arm(row: Row) -> str:
    return f"{row['direction']}, layer {row['layer']}, dose {row['dose']:g}"


def _control(row: Row) -> str:
    swept = row["control"] == "threshold_sweep"
    return f"Threshold {row['threshold']:g}" if swept else CONTROLS[row["control"]]


def _colours(statistics: Sequence[str]) -> dict[str, str]:
    return {STATISTICS[name]: STATISTIC_COLOURS[name] for name in statistics}
