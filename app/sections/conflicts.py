"""Whether directions follow correctness or the model's judgement, where the two disagree.

A function's `rows` are those of `conflict_estimates` for one source, target and rule.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import pandas as pd

from probescope.app.charts.curves import curves
from probescope.app.charts.forest import forest
from probescope.app.charts.style import DELTA, STATISTIC_COLOURS, colour
from probescope.app.names import CONTROLS, STATISTICS, Row, quadrant_meaning, spelt, wrapped
from probescope.app.sections.section import (
    Chart,
    Notice,
    Section,
    TextTable,
    Tile,
    chance,
    crossed,
    estimate,
    grouped,
    measured,
    refusals,
)
from probescope.db.reader import Run
from probescope.wording import NO_INTERVAL, counted, number, p_value, span

COMPONENTS = ("meta_sj", "truth_oc", "delta_cb")
ORDINARY = ("mix_c_over_b", "oc_c_over_b")
_LABEL = 22  # characters to a line of an axis label, which leaves a phone room for the chart
_BRIEF = {"meta_sj": "Judgement (W_meta → SJ)", "truth_oc": "Correctness (W_truth → OC)"}
ORDINARY_TITLE = "What does an ordinary truth direction follow?"
_PAIR = "Fitted on → scored in"
_EXPERIMENTS = ("held out", "transfer", "forced choice")
_NULLS = ("shuffled_labels", "random_directions")
_PURPOSES = {
    "none": "The main estimate",
    "source_fixed_effects": "Fits the directions within questions (source fixed effects)",
    "residualised": "Removes the answer's likelihood and length",
    "letter_effects": "Also removes the option's letter",
    "length_matched": "Keeps B and C answers of like length",
    "xy_labels": "Judges with X and Y in place of Yes and No",
    "second_draw": "Draws other pairs of answers",
    "threshold_sweep": "Filters single answers at this threshold",
    "shuffled_labels": "Fits the directions to shuffled labels",
    "random_directions": "Scores along random directions",
}


def forced_choice(run: Run) -> set[str]:
    """The domains whose answers were picked from options."""
    return {row["domain"] for row in run.records("questions", ["domain"], kind="choice")}


def only_forced(run: Run) -> bool:
    """Whether the run has questions, but none that a direction can be fitted on."""
    return {row["kind"] for row in run.records("questions", ["kind"])} == {"choice"}


def experiment(source: str, target: str, forced: set[str]) -> str:
    """What kind of comparison it is, given the `forced_choice` domains."""
    if target in forced:
        return "forced choice"
    return "held out" if source == target else "transfer"


def comparisons(run: Run) -> list[Row]:
    """Each `source`, `target` and `rule`, the most informative first. No result plays a part."""
    forced, scarcest = forced_choice(run), {}
    for key, cells in grouped(run.records("quadrant_counts"), "domain", "rule").items():
        scarcest[key] = min(row["n"] for row in cells if row["quadrant"] in "BC")

    def rank(row: Row) -> tuple[object, ...]:
        source, target, rule = row["source"], row["target"], row["rule"]
        design = _EXPERIMENTS.index(experiment(source, target, forced))
        rows = [-scarcest.get((domain, rule), 0) for domain in (target, source)]
        return row["status"] != "ok", rule != "absolute", design, rows, source, target

    deltas = sorted(run.records("conflict_auc", statistic="delta_cb", layer=None), key=rank)
    return [{name: row[name] for name in ("source", "target", "rule")} for row in deltas]


def points(rows: Sequence[Row]) -> dict[tuple[str, int], str]:
    """The name of each statistic and layer that the curves draw."""
    return {
        (row["statistic"], row["layer"]): f"{_name(row)}, layer {row['layer']}"
        for row in measured(_of(rows, STATISTIC_COLOURS))
        if row["layer"] is not None
    }


def components(rows: Sequence[Row], rule: str) -> Section:
    """The judgement and correctness directions by layer, and their difference."""
    return _by_layer(
        "Is there a direction for each?",
        _of(rows, COMPONENTS),
        {"AUC on conflicts": COMPONENTS[:2], "The first AUC minus the second": ["delta_cb"]},
        f"Above 0.5, the judgement direction favours answers that are {_cell('C', rule)}, and "
        f"the correctness direction those that are {_cell('B', rule)}. Their difference is large "
        "whenever both follow the judgement, so read it with both.",
    )


def ordinary(rows: Sequence[Row], rule: str) -> Section:
    """The directions that were fitted with no regard to conflicts, by layer."""
    shown = _by_layer(
        ORDINARY_TITLE,
        _of(rows, ORDINARY),
        {"AUC for C over B": ORDINARY},
        f"Above 0.5, a direction favours answers that are {_cell('C', rule)} over those that are "
        f"{_cell('B', rule)}, and so follows the judgement. Below 0.5 it follows correctness. "
        "W_mix is fitted where the two agree, and W_oc on correctness alone.",
    )
    return replace(shown, tiles=tiles(_of(rows, ORDINARY)))


def tiles(rows: Sequence[Row]) -> list[Tile]:
    """The means over the window, if any is estimable."""
    window = [row for row in rows if row["layer"] is None]
    return list(map(_tile, window)) if measured(window) else []


def fixed_effects(rows: Sequence[Row]) -> Section:
    """The regression that compares answers to the same question."""
    title = "Among answers to the same question"
    fixed = [row for row in rows if row["control"] == "target_fixed_effects"]
    if not fixed:
        text = (
            "Not computed. This comes with the controls stage, when a study's controls include "
            "target_fixed_effects."
        )
        return Section(title, notices=[Notice(text)])
    if not measured(fixed):
        return Section(title, refusals=refusals(fixed))
    hues = {"W_meta": colour("W_meta"), "W_truth": colour("W_truth"), "ΔFE": DELTA}
    series = dict(zip(("meta", "truth", "delta"), hues, strict=True))
    table = pd.DataFrame(fixed).assign(row=[wrapped(_name(row), _LABEL) for row in fixed])
    table["series"] = [series[row["statistic"].partition("_")[0]] for row in fixed]
    draw = partial(forest, colours=hues, title="Coefficient, on standardised scores", row_height=38)
    return Section(
        title,
        charts=[Chart(table, draw, fixed)],
        caption="Self-judgement can follow the type of question. This compares answers to the same "
        f"question only ({counted(fixed[0]['n'], 'answer')}), by regressing each direction's "
        "window score on correctness (OC) and self-judgement (SJ): the paper's target fixed "
        "effects. ΔFE is W_meta's SJ coefficient minus W_truth's OC coefficient. Lines are 95% "
        "intervals.",
        refusals=refusals(fixed),
    )


def controls(rows: Sequence[Row]) -> Section:
    """The window's estimates under each control."""
    title, rows = "The estimate under each control", _by_control(_of(rows, COMPONENTS))
    if not measured(rows):
        return Section(title, refusals=refusals(rows, _control))
    lines = [
        {"Control": _control(own[0])}
        | {_name(row): _estimate_or_band(row) for row in own}
        | {"Conflicts": f"{own[0]['n']:,}", "What it does": _PURPOSES[control]}
        for (control, _), own in grouped(rows, "control", "threshold").items()
    ]
    rule = rows[0]["rule"]
    return Section(
        title,
        charts=[
            _forest(rows, names, lambda row: wrapped(_control(row), _LABEL))
            for names in (COMPONENTS[:2], ["delta_cb"])
        ],
        caption="A result that holds stays where it is from row to row. Points are means over the "
        f"window on the conflicts of {rows[0]['target']}, {rule} rule, and lines are 95% "
        "intervals. A grey block is a null band: it holds 95% of what chance gives, and its point "
        "is the real estimate.",
        table=TextTable(lines, rows),
        refusals=refusals(rows, _control),
    )


def every_comparison(run: Run, rule: str) -> Section:
    """Each source and target over the window."""
    title = "Every comparison, over the window"
    windows = run.records("conflict_auc", rule=rule, layer=None)
    if not (rows := _with_estimates(windows)):
        return Section(title, refusals=refusals(windows, _pair))
    forced = forced_choice(run)
    lines = [
        {_PAIR: _pair(own[0])}
        | {_name(r): estimate(r) + "*" * bool(r["refitted"]) for r in _of(own, STATISTIC_COLOURS)}
        | {"Kind": experiment(source, target, forced), "Conflicts": f"{own[0]['n']:,}"}
        for (source, target), own in grouped(rows, "source", "target").items()
    ]
    aucs = measured(_of(rows, COMPONENTS[:2]))
    return Section(
        title,
        charts=[_forest(aucs, COMPONENTS[:2], lambda row: wrapped(_pair(row)))] if aucs else [],
        caption=f"Means over the window's layers with 95% intervals, {rule} rule. An AUC of 0.5 is "
        f"chance. Above it, W_truth favours answers that are {_cell('B', rule)}, and the others "
        f"favour those that are {_cell('C', rule)}. ΔCB is large whenever both W_meta and W_truth "
        "follow the judgement, so read it with both. "
        "A star marks an interval that also resamples the rows behind the direction and refits it. "
        "The others take the direction as given.",
        table=TextTable(lines, windows),
        refusals=refusals(windows, _pair),
    )


def every_control(run: Run, rule: str) -> Section:
    """ΔCB of each comparison under each control that gives one estimate with an interval."""
    deltas = run.records("conflict_estimates", rule=rule, layer=None, statistic="delta_cb")
    rows = _with_estimates(r for r in deltas if r["control"] not in (*_NULLS, "threshold_sweep"))
    if all(row["control"] == "none" for row in measured(rows)):
        return Section()
    return Section(
        "The judgement's lead (ΔCB) in every comparison",
        table=crossed(
            _by_control(rows),
            lambda row: {_PAIR: _pair(row)},
            _control,
            lambda row: f"{estimate(row)} ({row['n']:,})",
        ),
        caption="Each control removes one other explanation, such as an answer's length. A result "
        "that holds stays where it is along its row. Intervals are 95%, and round brackets count "
        "the conflicts.",
    )


def _by_layer(
    title: str, rows: Sequence[Row], axes: dict[str, Sequence[str]], caption: str
) -> Section:
    """`axes` has each chart's title, and the statistics that it draws."""
    layers = [row for row in rows if row["layer"] is not None]
    if not measured(layers):
        return Section(title, refusals=refusals(rows, _name))
    first, refit = rows[0], "refit" if any(row["refitted"] for row in layers) else "do not refit"
    return Section(
        title,
        charts=[_curves(_of(layers, statistics), axis) for axis, statistics in axes.items()],
        caption=f"{caption} {counted(first['n'], 'conflict')} of {first['target']}, "
        f"{first['rule']} rule. Bands are 95% intervals that {refit} the directions, "
        "and the window is 40% to 80% of the model's depth.",
        refusals=refusals(rows, _name),
    )


def _tile(row: Row) -> Tile:
    bounds = span(row["low"], row["high"], null=chance(row))
    detail = bounds if bounds == NO_INTERVAL else f"95% interval {bounds}"
    name, hue = f"{_name(row)}, over the window", STATISTIC_COLOURS[row["statistic"]]
    return Tile(name, number(row["value"]), "" if row["value"] is None else detail, hue)


def _curves(rows: Sequence[Row], title: str) -> Chart:
    table = pd.DataFrame(rows).assign(series=list(map(_name, rows)))
    table["pick"] = [spelt((row["statistic"], row["layer"])) for row in rows]
    inside = [row["layer"] for row in rows if row["in_window"]]
    is_auc = rows[0]["statistic"] != "delta_cb"
    draw = partial(
        curves,
        colours=_colours(rows),
        title=title,
        domain=(0, 1) if is_auc else (-1, 1),
        references={"chance": 0.5} if is_auc else {"no difference": 0},
        window=(min(inside), max(inside)) if inside else None,
    )
    return Chart(table, draw, rows)


def _forest(rows: Sequence[Row], statistics: Sequence[str], line: Callable[[Row], str]) -> Chart:
    rows = [row for row in rows if row["statistic"] in statistics]
    names = [_BRIEF.get(row["statistic"], _name(row)) for row in rows]
    table = pd.DataFrame(rows).assign(row=list(map(line, rows)), series=names)
    hues = {name: STATISTIC_COLOURS[r["statistic"]] for name, r in zip(names, rows, strict=True)}
    table["null_band"] = [row.get("control") in _NULLS for row in rows]
    draw = partial(forest, colours=hues, title=STATISTICS["delta_cb"])
    if "delta_cb" not in statistics:
        draw = partial(draw, title="AUC on conflicts", reference=0.5, domain=(0, 1))
    return Chart(table, draw)


def _estimate_or_band(row: Row) -> str:
    if row["control"] not in _NULLS or row["status"] != "ok":
        return estimate(row)
    band = span(row["low"], row["high"])
    return f"{number(row['value'])}; null band {band}; one-sided {p_value(row['p_value'])}"


def _with_estimates(rows: Iterable[Row]) -> list[Row]:
    """The rows of the comparisons that have any estimate, complete ones first."""
    groups = filter(measured, grouped(rows, "source", "target").values())
    return [row for own in sorted(groups, key=lambda g: len(g) - len(measured(g))) for row in own]


def _of(rows: Sequence[Row], statistics: Iterable[str]) -> list[Row]:
    return [row for name in statistics for row in rows if row["statistic"] == name]


def _by_control(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=lambda row: (list(CONTROLS).index(row["control"]), row["threshold"]))


def _colours(rows: Iterable[Row]) -> dict[str, str]:
    return {_name(row): STATISTIC_COLOURS[row["statistic"]] for row in rows}


def _cell(letter: str, rule: str) -> str:
    return f"“{quadrant_meaning(letter, rule)}” ({letter})"


def _name(row: Row) -> str:
    return STATISTICS[row["statistic"]]


def _pair(row: Row) -> str:
    return f"{row['source']} → {row['target']}"


def _control(row: Row) -> str:
    swept = row["control"] == "threshold_sweep"
    return f"Threshold {row['threshold']:g}" if swept else CONTROLS[row["control"]]
