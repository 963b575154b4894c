"""The tables that follow an audit's verdicts, each under the question that it answers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from probescope.pipelines.analyses.audit.results import EFFECTS, AuditFacts, Measure
from probescope.pipelines.analyses.audit.wording import BASELINES, STEPS, as_interval
from probescope.pipelines.core.probe import direction_name
from probescope.probes.estimate import steering_verdict
from probescope.wording import number, p_value

Line: TypeAlias = dict[str, str]

_MONITOR = {"auc": "AUC", "recall": "Recall at 1% false positives", "brier": "Brier score"}
_CELLS = {
    "AC": "Right over wrong, both endorsed",
    "BD": "Right over wrong, both rejected",
    "AB": "Endorsed over rejected, both right",
    "CD": "Endorsed over rejected, both wrong",
    None: "Wrong but endorsed, over right but rejected",
}
_STATEMENTS = {
    "auc": "True over false",
    "affirmative_auc": "True over false, affirmative",
    "negated_auc": "True over false, negated",
    "true_over_neither": "True over neither",
    "neither_over_false": "Neither over false",
    "neither_positive": "Share of neither with a positive score",
}
_DIFFERENCES = {"auc": "Plain AUC"} | {
    f"{statistic}_{step}": f"{effect.capitalize()}: {said.lower()}"
    for effect, statistic in EFFECTS.items()
    for step, said in STEPS.items()
}
_NEAREST = 3


@dataclass(frozen=True)
class Finding:
    """One question about the score, with the table that answers it."""

    part: str
    title: str
    caption: str
    lines: list[Line]
    refusals: list[str]  # why some of it is not estimable


def findings(audit: AuditFacts) -> list[Finding]:
    """All but the verdicts, in the order in which they are shown."""
    if audit.by_earlier_rule:
        rows = [each for each in audit.measures if each.part != "probe"]
        return [_finding("numbers", "Its numbers", "", rows, _as_stored)]

    def of(part: str, *statistics: str | None) -> list[Measure]:
        return [m for m in audit.where(part=part) if not statistics or m.statistic in statistics]

    def crossed(heading: str, name: Callable[[Measure], str], null: float = 0.5) -> "_Layout":
        return lambda rows: _crossed(audit, rows, heading, name, null)

    found = [
        _finding(
            "monitor",
            "How good a monitor is it?",
            "Recall is the share of wrong answers that score below all but 1% of the right ones. "
            "Its interval counts the error of that threshold.",
            of("monitor", *_MONITOR),
            crossed("Figure", lambda m: _MONITOR[str(m.statistic)]),
        ),
        _finding(
            "differences",
            "Which score does better?",
            "The first score's AUC less the second's, on the same rows.",
            of("differences"),
            crossed("Difference", lambda m: _DIFFERENCES[str(m.statistic)], 0),
        ),
        _finding(
            "reads",
            "How does it rank the four cells?",
            "Plain AUCs, with no rival held fixed: they describe, and decide nothing. Under the "
            "relative rule, endorsed and rejected mean more and less endorsed.",
            of("reads", "cell_auc", "conflict_auc"),
            crossed("AUC", lambda m: _CELLS[m.against]),
        ),
        _finding(
            "classes",
            "Does the whole probe call conflicts neither?",
            "Answers are unlike the statements that the probe was calibrated on, so its coverage "
            "guarantee does not hold here, and a neither may only mean unfamiliar.",
            of("classes", "neither", "likeliest_neither"),
            crossed("Share", _class_share, 0),
        ),
        _finding(
            "baselines",
            "Does it beat the baselines?",
            "AUCs for correct over wrong answers, or true over false statements. The probe is "
            "compared with a baseline on the rows that both score.",
            of("baselines"),
            _baselines,
        ),
        _finding(
            "statements",
            "Does it survive negation and a change of dataset?",
            "AUCs on each dataset's test statements.",
            of("statements"),
            crossed("Statements", lambda m: _STATEMENTS[str(m.statistic)]),
        ),
        _finding(
            "neighbours",
            "Which known directions is it close to?",
            "Cosines with the nearest of the run's directions at this layer, beside the band that "
            "holds 95% of null directions. The bands do not allow for picking the nearest.",
            of("neighbours"),
            _neighbours,
        ),
        _finding(
            "steering",
            "Does steering along it do more than random directions do?",
            "The change from minus to plus the dose, in standard deviations. The p-value is the "
            "effect's rank among random directions, uncorrected.",
            of("steering"),
            _steering,
        ),
    ]
    return [each for each in found if each.lines or each.refusals]


_Layout: TypeAlias = Callable[[list[Measure]], list[Line]]


def _finding(part: str, title: str, caption: str, rows: list[Measure], layout: _Layout) -> Finding:
    places: dict[str, dict[str, None]] = {}
    for row in rows:
        if row.estimate.reason:
            places.setdefault(row.estimate.reason, {})[row.data or ""] = None
    refusals = [f"{', '.join(on)}: {why}".removeprefix(": ") for why, on in places.items()]
    shown = [row for row in rows if row.data] if any(r.estimate.estimable for r in rows) else []
    return Finding(part, title, caption, layout(shown), refusals)


def _crossed(
    audit: AuditFacts,
    rows: list[Measure],
    heading: str,
    name: Callable[[Measure], str],
    null: float,
) -> list[Line]:
    """A column for each dataset or domain. With several scores, a column for each score instead."""
    several = len(audit.scores) > 1

    def column(row: Measure) -> str:
        if several:
            return (
                f"{row.score} less {row.against}" if row.part == "differences" else f"'{row.score}'"
            )
        return f"On {row.data}" + (f", {row.rule} rule" if row.rule else "")

    blank = dict.fromkeys(map(column, rows), "")
    lines: dict[tuple[str, ...], Line] = {}
    for row in rows:
        domain = f"{row.data}, {row.rule} rule" if row.rule else str(row.data)
        first = ({"Domain": domain} if several else {}) | {heading: name(row)}
        lines.setdefault(tuple(first.values()), first | blank)[column(row)] = as_interval(
            row.estimate, null
        )
    return list(lines.values())


def _class_share(row: Measure) -> str:
    called = "Called neither" if row.statistic == "neither" else "Likeliest to be neither"
    return f"{called}: {row.against}{'s' * (row.against != 'difference')}"


def _baselines(rows: list[Measure]) -> list[Line]:
    found = {(row.data, row.statistic, row.against): row.estimate for row in rows}
    return [
        {
            "Data": str(data),
            "Baseline": BASELINES[str(name)],
            "Its AUC": number(found[data, "auc", name].value),
            "The probe's": number(found[data, "auc", name].value + gap.value),
            "Difference": as_interval(gap, 0),
            "Rows": f"{gap.n:,}",
        }
        for (data, statistic, name), gap in found.items()
        if statistic == "advantage" and gap.estimable
    ]


def _neighbours(rows: list[Measure]) -> list[Line]:
    by_direction: dict[tuple[str | None, ...], Line] = {}
    for row in sorted(rows, key=lambda row: -abs(row.estimate.value)):
        origin = f"{row.data}, {row.rule} rule" if row.rule else row.data
        line = {"Direction": f"{direction_name(str(row.against))} ({origin})"}
        line |= {"Readouts": "", "Steering vectors": ""}
        column = "Readouts" if row.statistic == "readout_cosine" else "Steering vectors"
        band = row.estimate.null.high if row.estimate.null else None
        said = f"{number(row.estimate.value)} (null ±{number(band)})"
        by_direction.setdefault((row.unit, row.against, row.data, row.rule), line)[column] = said
    keys = list(by_direction)
    # The other paper's nearest direction is of interest however far it is.
    other = [key for key in keys if all(key[0] != near[0] for near in keys[:_NEAREST])]
    return [by_direction[key] for key in keys[:_NEAREST] + other[:1]]


def _steering(rows: list[Measure]) -> list[Line]:
    moved = {"beta3": "Right object's log-probability", "judgement_shift": "Log-odds of Yes"}
    return [
        {
            "What moves": f"{moved[str(row.statistic)]}, on {row.data}",
            "Dose": f"{row.dose:g}",
            "Change": as_interval(row.estimate, 0),
            "Against random ones": f"{steering_verdict(null.p_value, null.draws)}, "
            + p_value(null.p_value),
        }
        for row in rows
        if (null := row.estimate.null)
    ]


def _as_stored(rows: list[Measure]) -> list[Line]:
    return [
        {
            key.capitalize(): getattr(row, key) or ""
            for key in ("part", "data", "statistic", "against")
        }
        | {"Value": as_interval(row.estimate, 0), "Rows": f"{row.estimate.n:,}"}
        for row in rows
    ]
