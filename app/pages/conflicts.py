"""Whether directions follow correctness or the model's opinion, where the two disagree."""

from collections.abc import Sequence
from functools import partial

import pandas as pd
import streamlit as st

from probescope.app.charts.curves import curves
from probescope.app.charts.forest import forest
from probescope.app.charts.style import DELTA, STATISTIC_COLOURS, colour
from probescope.app.names import SIDES, STATISTICS, Row, counted, interval, number
from probescope.app.sections import evidence, glossary
from probescope.app.widgets import elements as ui
from probescope.app.widgets import links
from probescope.app.widgets import rows as listing
from probescope.app.widgets.rule import (
    choose_comparison,
    experiment,
    forced_choice,
    window_estimates,
)
from probescope.db.reader import Run

COMPONENTS = ("meta_sj", "truth_oc", "delta_cb")
_ORDINARY = ("mix_c_over_b", "oc_c_over_b")
_SCORED_BY = {
    "meta_sj": ["w_meta"],
    "truth_oc": ["w_truth"],
    "delta_cb": ["w_meta", "w_truth"],
    "mix_c_over_b": ["w_mix"],
    "oc_c_over_b": ["w_oc"],
}


def show(run: Run) -> None:
    ui.paragraph(
        "On a conflict, an answer's objective correctness (OC) and the model's self-judgement (SJ) "
        "disagree, so a direction has to take sides. AUC is how often it ranks a positive answer "
        "above a negative one: 0.5 is chance, and below 0.5 it follows the other side."
    )
    ui.glossary(glossary.CONFLICTS)
    windows = window_estimates(run)
    if not windows:
        return
    source, target, rule = choose_comparison(run, windows)
    rows = run.records("conflict_estimates", source=source, target=target, rule=rule)
    plain = [row for row in rows if row["control"] == "none"]
    points = {
        (row["statistic"], row["layer"]): f"{_name(row)}, layer {row['layer']}"
        for row in sorted(plain, key=lambda row: list(STATISTIC_COLOURS).index(row["statistic"]))
        if row["status"] == "ok" and row["layer"] is not None
    }
    pick = ui.Pick("point", points)
    _components(plain, rule, pick)
    if points:
        pick.menu("Point whose answers are listed", "Click a point to list its answers")
    _rows(run, plain, pick, COMPONENTS)
    _conflict_test(plain, rule, pick)
    _rows(run, plain, pick, _ORDINARY)
    if rule == "relative":
        fixed_effects(rows)
    _every_pair(run, [row for row in windows if (row["control"], row["rule"]) == ("none", rule)])
    for peak in run.records("peak_layers", rule=rule):
        ui.caption(
            f"Peak layer: {peak['layer']}, with a mean ΔCB of {number(peak['delta_cb'])} over the "
            "transfers. It was picked on these same rows, so it only describes them."
        )


def fixed_effects(rows: Sequence[Row]) -> None:
    """`rows` are those of one source, target and rule."""
    ui.heading("Within each question: target fixed effects")
    fixed = [row for row in rows if row["control"] == "target_fixed_effects"]
    if not fixed:
        ui.notice(
            "Not computed. This comes with the controls stage, when a study's controls include "
            "target_fixed_effects."
        )
        return
    ui.refusals(fixed)
    if all(row["status"] != "ok" for row in fixed):
        return
    ui.caption(
        "Self-judgement can follow the type of question. This compares answers to the same "
        f"question only ({counted(fixed[0]['n'], 'answer')}), by regressing each direction's "
        "window score on OC and SJ. ΔFE is W_meta's SJ coefficient minus W_truth's OC coefficient. "
        "Lines are 95% intervals."
    )
    hues = {"W_meta": colour("W_meta"), "W_truth": colour("W_truth"), "ΔFE": DELTA}
    table = pd.DataFrame(fixed)
    table["row"] = table["statistic"].map(STATISTICS)
    table["series"] = table["row"].str.split(":").str[0]
    ui.chart(
        partial(forest, table, hues, "Coefficient, on standardised scores", row_height=30), fixed
    )


def _components(rows: list[Row], rule: str, pick: ui.Pick) -> None:
    ui.heading("Is there a direction for each?")
    if not _window_tiles(rows, COMPONENTS):
        return
    left, right = st.columns([3, 2], gap="medium")
    with left:
        _curves(rows, COMPONENTS[:2], "AUC on conflicts", pick)
    with right:
        _curves(rows, ["delta_cb"], "ΔCB: the difference of the two AUCs", pick)
    ui.caption(
        f"W_meta is fitted to SJ; positive is {SIDES[rule][0]} (C). W_truth is fitted to OC; "
        "positive is correct (B). ΔCB is the first AUC minus the second. It is large whenever both "
        f"directions follow SJ, so read it with both. {_footing(rows)}"
    )


def _conflict_test(rows: list[Row], rule: str, pick: ui.Pick) -> None:
    ui.heading("What does an ordinary truth direction follow?")
    if not _window_tiles(rows, _ORDINARY):
        return
    _curves(rows, _ORDINARY, "AUC for C over B", pick)
    high, low = SIDES[rule]
    ui.caption(
        "W_mix is fitted where OC and SJ agree (A against D), and W_oc, the OC-only control, on "
        f"correctness alone. Positive is C (incorrect but {high}), and negative is B (correct but "
        f"{low}): above 0.5 follows the model's opinion, and below 0.5 follows correctness. "
        + _footing(rows)
    )


def _window_tiles(rows: list[Row], statistics: Sequence[str]) -> bool:
    """Returns whether there is a curve to draw."""
    own = [row for name in statistics for row in rows if row["statistic"] == name]
    window = [row for row in own if row["layer"] is None]
    if any(row["status"] == "ok" for row in window):
        ui.tiles(
            *(
                ui.estimate_tile(
                    f"{_name(row)}, over the window", row, STATISTIC_COLOURS[row["statistic"]]
                )
                for row in window
            )
        )
    ui.refusals(own, _name)
    return any(row["status"] == "ok" and row["layer"] is not None for row in own)


def _curves(rows: list[Row], statistics: Sequence[str], title: str, pick: ui.Pick) -> None:
    drawn = [row for row in rows if row["statistic"] in statistics and row["layer"] is not None]
    table = pd.DataFrame(drawn).assign(series=list(map(_name, drawn)))
    table["pick"] = [links.spelt((row["statistic"], row["layer"])) for row in drawn]
    table["picked"] = table["pick"] == links.spelt(pick.value)
    inside = [row["layer"] for row in drawn if row["in_window"]]
    is_auc = "delta_cb" not in statistics
    drawing = partial(
        curves,
        table,
        {_name(row): STATISTIC_COLOURS[row["statistic"]] for row in drawn},
        title,
        domain=(0, 1) if is_auc else (-1, 1),
        references={"chance": 0.5} if is_auc else {"no difference": 0},
        window=(min(inside), max(inside)) if inside else None,
    )
    ui.chart(drawing, drawn, pick=pick)


def _rows(run: Run, rows: list[Row], pick: ui.Pick, statistics: Sequence[str]) -> None:
    if pick.value is None or pick.value[0] not in statistics:
        return
    (point,) = (row for row in rows if (row["statistic"], row["layer"]) == pick.value)
    source, target, layer = (point[key] for key in ("source", "target", "layer"))
    answers = evidence.of_point(run, point)
    fitted = source
    if source == target:
        fitted = "the other folds of one deal, so their AUC can differ from a mean over deals"
    listing.answers(
        run,
        answers,
        answers["quadrant"].isin(["B", "C"]),
        f"in conflict, behind {_name(point)} at layer {layer}: {interval(point)}.",
        point,
        spread=_SCORED_BY[point["statistic"]],
        scored=f"Scores are at layer {layer}, along directions fitted on {fitted}.",
    )


def _footing(rows: list[Row]) -> str:
    refitted = any(row["refitted"] for row in rows if row["layer"] is not None)
    return (
        f"{counted(rows[0]['n'], 'conflict')} of {rows[0]['target']}, {rows[0]['rule']} rule. "
        f"Bands are 95% intervals that {'refit' if refitted else 'do not refit'} the "
        "directions, and the window is 40% to 80% of the model's depth."
    )


def _every_pair(run: Run, windows: list[Row]) -> None:
    ui.heading("Every comparison, over the window")
    pairs: dict[tuple[str, str], dict[str, Row]] = {}
    for row in windows:
        pairs.setdefault((row["source"], row["target"]), {})[row["statistic"]] = row
    forced = forced_choice(run)
    pairs = {
        pair: own for pair, own in pairs.items() if any(r["status"] == "ok" for r in own.values())
    }
    ui.table(
        [
            {"Fitted on → scored in": " → ".join(pair)}
            | {STATISTICS[name]: _starred(estimates[name]) for name in STATISTIC_COLOURS}
            | {"Kind": experiment(pair, forced), "Conflicts": f"{estimates['delta_cb']['n']:,}"}
            for pair, estimates in pairs.items()
        ],
        windows,
    )
    if pairs:
        ui.caption(
            f"Means over the window's layers with 95% intervals, {windows[0]['rule']} rule. A star "
            "marks an interval that also resamples the rows behind the direction and refits it. "
            "The others take the direction as given."
        )
    if refused := {(row["source"], row["target"]) for row in windows if row["status"] != "ok"}:
        with st.expander(
            f"Not estimable, wholly or in part: {counted(len(refused), 'comparison')}"
        ):
            ui.refusals(windows, lambda row: f"{row['source']} → {row['target']}")


def _name(row: Row) -> str:
    return STATISTICS[row["statistic"]]


def _starred(row: Row) -> str:
    return interval(row) + ("*" if row["refitted"] else "")
