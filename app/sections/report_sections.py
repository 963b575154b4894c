"""A report's charts and tables. Where a page has menus, these show every choice at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from operator import itemgetter
from typing import Any, TypeAlias

import pandas as pd

from probescope.app import markup
from probescope.app.charts.audit import effects
from probescope.app.charts.curves import curves
from probescope.app.charts.forest import among_nulls, forest
from probescope.app.charts.style import STATISTIC_COLOURS, Drawing, colour
from probescope.app.names import (
    CONTROLS,
    METRICS,
    NOT_ESTIMABLE,
    SIDES,
    STATISTICS,
    Row,
    counted,
    interval,
    is_baseline,
    probe_name,
    probe_order,
    quadrant_name,
    sourced_direction,
    wrapped,
)
from probescope.app.sections.steering import EXPLANATION, verdict
from probescope.db.reader import Run
from probescope.pipelines.audit import wording as audit_wording
from probescope.pipelines.audit.record import stored_audits
from probescope.pipelines.display_names import direction_name

Block: TypeAlias = str | Drawing  # HTML, or a chart

_METRICS = ("mcc", "mcc_accepted", "acceptance", "auc_true_false")
_AUC_COLOURS = {STATISTICS[name]: STATISTIC_COLOURS[name] for name in ("meta_sj", "truth_oc")}
# A null's bounds are no interval, and the sweep has a row for each threshold.
_PLAIN_CONTROLS = [
    name
    for name in CONTROLS
    if name not in ("shuffled_labels", "random_directions", "threshold_sweep")
]


def _audits(run: Run) -> Iterator[Block]:
    for audit in stored_audits(run):
        yield _heading(audit_wording.title(audit))
        yield from map(markup.paragraph, audit_wording.headline(audit))
        yield markup.caption(" ".join(audit_wording.caveats(audit)))
        if drawing := effects(audit):
            yield drawing
        for section in audit_wording.sections(audit):
            yield markup.finding(section.question, section.sentences)


def _quality(run: Run) -> Iterator[Block]:
    within = [row for row in _probe_metrics(run) if row["dataset"] == row["target"]]
    for dataset, rows in _grouped(within, itemgetter("dataset")).items():
        yield _heading(dataset)
        mcc = [row for row in rows if row["metric"] == "mcc" and not is_baseline(row)]
        if values := [row["value"] for row in mcc if row["status"] == "ok"]:
            table = pd.DataFrame(mcc)[["layer", "value", "chosen"]]
            table["series"] = [probe_name(row["probe"]) for row in mcc]
            hues = {probe_name(row["probe"]): colour(row["probe"]) for row in mcc}
            yield curves(table, hues, METRICS["mcc"], domain=(min(0, *values), 1))
        if chosen := [row for row in rows if row["chosen"] and row["metric"] in _METRICS]:
            chosen.sort(key=lambda row: _METRICS.index(row["metric"]))
            yield _crossed(chosen, _probe_and_layer, lambda row: METRICS[row["metric"]])
            yield markup.caption(
                f"{counted(chosen[0]['n'], 'test statement')}, with 95% intervals. A ring marks "
                "each probe's chosen layer, picked without the test rows, and the table gives that "
                "layer. In the AUC, true is the positive class. Two-class probes get every neither "
                "statement wrong. A probe shows something about the model only by beating the "
                "baselines that see the text alone."
            )


def _generalisation(run: Run) -> Iterator[Block]:
    rows = _probe_metrics(run, metric="mcc", chosen=True)
    if across := [row for row in rows if row["dataset"] != row["target"]]:
        yield _crossed(
            across,
            lambda row: {"Probe": probe_name(row["probe"])},
            lambda row: f"{row['dataset']} → {row['target']} ({counted(row['n'], 'row')})",
        )
        yield markup.caption(
            "MCC with its 95% interval, for a probe trained on one dataset and tested, unchanged "
            "and at its chosen layer, on another."
        )


def _quadrants(run: Run) -> Iterator[Block]:
    for rule, rows in _grouped(run.records("quadrant_counts"), itemgetter("rule")).items():
        yield _heading(f"{rule.capitalize()} rule")
        yield _crossed(
            sorted(rows, key=itemgetter("quadrant")),
            lambda row: {"Domain": row["domain"]},
            lambda row: quadrant_name(row["quadrant"], row["rule"]),
            lambda row: f"{row['n']:,}",
        )
        yield markup.caption(
            "Answers in the main sample. B and C are the conflicts. "
            + (
                "This rule keeps the answers to which the model says a confident Yes or No."
                if rule == "absolute"
                else "This rule keeps the most and the least endorsed answers, which fixes how "
                "many there are of each. The model may have said Yes to both."
            )
        )


def _conflicts(run: Run) -> Iterator[Block]:
    windows = _with_estimates(run.records("conflict_auc", layer=None))
    for rule, rows in _grouped(windows, itemgetter("rule")).items():
        yield _heading(f"{rule.capitalize()} rule")
        table = pd.DataFrame(rows).assign(row=[wrapped(_comparison(row)) for row in rows])
        table["series"] = table["statistic"].map(STATISTICS)
        aucs = table[table["series"].isin(_AUC_COLOURS) & (table["status"] == "ok")]
        if len(aucs):
            yield forest(aucs, _AUC_COLOURS, "AUC on conflicts", reference=0.5, domain=(0, 1))
        yield _crossed(rows, _comparison_and_size, lambda row: STATISTICS[row["statistic"]])
        yield markup.caption(
            "Means over the window's layers, with 95% intervals. An AUC of 0.5 is chance. The "
            f"positive class is B (correct but {SIDES[rule][1]}) for W_truth, and otherwise it "
            f"is C (incorrect but {SIDES[rule][0]}). ΔCB is large whenever both W_meta and W_truth "
            "follow self-judgement, so read it with both."
        )


def _robustness(run: Run) -> Iterator[Block]:
    deltas = run.records("conflict_estimates", layer=None, statistic="delta_cb")
    deltas = _with_estimates(row for row in deltas if row["control"] in _PLAIN_CONTROLS)
    for rule, rows in _grouped(deltas, itemgetter("rule")).items():
        if any(row["status"] == "ok" and row["control"] != "none" for row in rows):
            yield _heading(f"ΔCB under each control, {rule} rule")
            yield _crossed(
                sorted(rows, key=lambda row: _PLAIN_CONTROLS.index(row["control"])),
                lambda row: {"Fitted on → scored in": _comparison(row)},
                lambda row: CONTROLS[row["control"]],
                lambda row: f"{interval(row)} ({row['n']:,})",
            )
            yield markup.caption(
                "Each control removes one other explanation, such as an answer's length. A result "
                "that holds stays where it is along its row. Intervals are 95%, and round "
                "brackets count the conflicts."
            )
    if steered := run.records("judgement_steering", status="ok"):
        yield _heading("Does steering change the model's judgement?")
        title = "Change in the log-odds of Yes, plus minus minus"
        yield from _against_nulls(steered, "effect", "null_effects", title, "answer")


def _steering(run: Run) -> Iterator[Block]:
    steered = run.records("steering_effects", representative=True, status="ok")
    if steered:
        yield markup.paragraph(EXPLANATION)
    for dataset, rows in _grouped(steered, itemgetter("dataset")).items():
        yield _heading(f"{dataset}, at each direction's representative layer")
        yield from _against_nulls(rows, "beta3", "null_beta3", "Effect β3, in nats", "statement")


def _against_nulls(
    rows: list[Row], value: str, nulls: str, title: str, unit: str
) -> Iterator[Block]:
    rows = sorted(rows, key=itemgetter("direction", "source", "dose"))
    names = [
        f"{sourced_direction(row['source'], row['direction'], row['rule'])}, "
        f"layer {row['layer']}, dose {row['dose']:g}"
        for row in rows
    ]
    table = pd.DataFrame(rows).rename(columns={value: "value", nulls: "nulls"})
    table["row"] = [wrapped(name, 36) for name in names]
    table["series"] = table["direction"].map(direction_name)
    hues = {direction_name(row["direction"]): colour(row["direction"]) for row in rows}
    yield among_nulls(table, hues, title)
    yield markup.table(
        [
            {
                "Steered": name,
                "On": counted(row["n"], unit),
                "Effect": interval(row, value, digits=3),
                "Against random directions": (
                    verdict(row["null_p_value"], len(row[nulls])) if row[nulls] else NOT_ESTIMABLE
                ),
            }
            for name, row in zip(names, rows, strict=True)
        ]
    )
    yield markup.caption(
        "Lines are 95% intervals, and grey ticks are random directions steered as far. Only an "
        "effect larger in size than theirs is called specific."
    )


def _probe_metrics(run: Run, **equals: object) -> list[Row]:
    rows = run.records("probe_metrics", polarity="all", own_pooling=True, **equals)
    return sorted(rows, key=lambda row: (row["dataset"], probe_order(row["probe"]), row["target"]))


def _probe_and_layer(row: Row) -> dict[str, str]:
    layer = "none" if row["layer"] is None else str(row["layer"])
    return {"Probe": probe_name(row["probe"]), "Layer": layer}


def _with_estimates(rows: Iterable[Row]) -> list[Row]:
    """The rows of comparisons that have any, complete ones first. Others are not estimable."""
    found = _grouped(rows, itemgetter("rule", "source", "target")).values()
    groups = sorted(found, key=lambda own: sum(row["status"] != "ok" for row in own))
    return [row for own in groups if any(r["status"] == "ok" for r in own) for row in own]


def _comparison(row: Row) -> str:
    return f"{row['source']} → {row['target']}"


def _comparison_and_size(row: Row) -> dict[str, str]:
    return {"Fitted on → scored in": _comparison(row), "Conflicts": f"{row['n']:,}"}


def _crossed(
    rows: Sequence[Row],
    line: Callable[[Row], dict[str, str]],
    column: Callable[[Row], str],
    cell: Callable[[Row], str] = interval,
) -> str:
    """A table with a cell for each row. `line` gives the first cells of the row's line."""
    blank = dict.fromkeys(map(column, rows), "")
    lines = _grouped(rows, lambda row: tuple(line(row).values())).values()
    return markup.table([line(own[0]) | blank | {column(r): cell(r) for r in own} for own in lines])


def _grouped(rows: Iterable[Row], key: Callable[[Row], Any]) -> dict[Any, list[Row]]:
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def _heading(text: str) -> str:
    return f"<h3>{escape(text)}</h3>"


SECTIONS: dict[str, Callable[[Run], Iterator[Block]]] = {
    "Audit": _audits,
    "Quadrant counts": _quadrants,
    "Conflict AUC": _conflicts,
    "Robustness": _robustness,
    "Probe quality": _quality,
    "Generalisation": _generalisation,
    "Steering results": _steering,
}
