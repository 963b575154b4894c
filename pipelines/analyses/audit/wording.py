"""An audit's facts as sentences and tables, for the terminal, the dashboard and the report."""

import shlex
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from probescope.pipelines.analyses.audit.results import EFFECTS, AuditFacts, DomainVerdict, Measure
from probescope.pipelines.core.probe import direction_name
from probescope.pipelines.core.study import DIRECTION_NAMES
from probescope.probes.estimate import SPECIFIC_P, Estimate, steering_verdict
from probescope.wording import NOT_ESTIMABLE, counted, interval, number, p_value, printable, span

Line: TypeAlias = dict[str, str]

STEPS = {
    "alone": "Alone",
    "other_label": "Other label held fixed",
    "surface_cues": "Surface cues out",
    "confidence": "Confidence out",
}
_FOLLOWS = {
    "correctness": "follows correctness",
    "self-judgement": "follows the model's own judgement",
    "both": "follows both correctness and the model's own judgement",
    "no effect": "has no effect to explain",
    "none found": "is not shown to follow correctness or the model's own judgement",
    "too few rows": "has too few rows for a verdict",
}
# Each rival, and what a column for it would decide.
_RIVALS = {
    "p_judge": ("the model's judgement", "follows what the model believes, and not what is so"),
    "log_probability": ("the model's confidence", "only reads how likely the answer was"),
    "response": ("the answer's text", "only reads the answer's words, length or frequency"),
}
_POOLINGS = {
    "last_token": "last token",
    "bag": "highest token",
    "mean": "mean over tokens",
    "attention": "weighted tokens",
}
_BASELINES = {
    "char_ngrams": "the text alone",
    "length": "length",
    "log_prob": "log-probability",
    "p_yes": "the model's own P(Yes)",
}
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
_NEAREST, _WIDTH, _BAR = 3, 100, 40


@dataclass(frozen=True)
class Finding:
    """One question about the score, with the table that answers it."""

    part: str
    title: str
    caption: str
    lines: list[Line]
    refusals: list[str]  # why some of it is not estimable


def title(audit: AuditFacts) -> str:
    setup = audit.setup
    if setup.layer is None:
        return setup.probe
    origin = ", ".join(filter(None, (setup.source, setup.rule and f"{setup.rule} rule")))
    return f"{direction_name(setup.probe)}{f' ({origin})' if origin else ''} at layer {setup.layer}"


def verdict_name(audit: AuditFacts, found: DomainVerdict) -> str:
    """In a word or two."""
    mostly = "mostly " * _has_remainder(audit, found)
    return f"{mostly}{found.verdict}{', reversed' * found.reversed}".capitalize()


def verdict(audit: AuditFacts, found: DomainVerdict) -> str:
    """Two sentences: what the score follows and what was untested, and then the evidence."""
    subject = title(audit) if audit.setup.layer is not None else f"'{found.score}'"
    if audit.by_earlier_rule:
        said = verdict_name(audit, found).lower()
        return f"On {found.domain}, the earlier rule's verdict on {subject} was “{said}”."
    claim = _FOLLOWS.get(found.verdict)
    if claim is None:
        cue = "the words" if found.cue == "words" else f"the cue '{found.cue}'"
        rival = cue if found.cue else "the model's confidence"
        mostly = _has_remainder(audit, found)
        claim = f"mostly follows {rival}" if mostly else f"adds nothing clear to {rival}"
    untested = [_RIVALS[n][0] if n in _RIVALS else f"the cue '{n}'" for n in found.untested or ()]
    rows = f"{counted(found.n, 'answer')} to {counted(found.questions or 0, 'question')}"
    lacking = f", with {_listed(untested)} untested" if untested and found.n else ""
    where = f"{found.domain} ({rows})" if found.domain != "all" else f"these {rows}"
    first = f"On {where}, {subject} {claim}{', in reverse' * found.reversed}{lacking}."
    if found.verdict == "too few rows":
        return f"{first} It takes 30 questions, with right answers to 10 and wrong answers to 10."
    ladders = ladder(audit, found)
    told = [
        f"its {effect} effect is an AUC of {_said(steps['alone'])} alone, and "
        f"{_said([*steps.values()][-1])} with the rivals held fixed"
        for effect, steps in ladders.items()
        if effect in (found.behind or ladders)
    ]
    if _has_remainder(audit, found):
        told.append("what is left is clear of chance, but a roughly measured rival could leave it")
    if found.questions_needed:
        told.append(f"about {found.questions_needed:,} questions would decide")
    second = "; ".join(told)
    return f"{first} {second[0].upper()}{second[1:]}."


def ladder(audit: AuditFacts, found: DomainVerdict) -> dict[str, dict[str, Estimate]]:
    """Each effect at each step that could be taken."""
    key = {"part": "ladder", "data": found.domain, "score": found.score}
    steps = {name: audit.where(**key, statistic=statistic) for name, statistic in EFFECTS.items()}
    return {name: {str(m.against): m.estimate for m in own} for name, own in steps.items() if own}


def beside_verdict(audit: AuditFacts, found: DomainVerdict) -> list[str]:
    """What random directions do, and which rows were left out."""
    if audit.by_earlier_rule:
        return []
    said = []
    for effect, steps in ladder(audit, found).items():
        last = [*steps.values()][-1]
        said += [last.reason] if last.reason else []
        if last.null and effect in (found.behind or ["correctness"]):
            seldom = "seldom" if last.null.p_value <= SPECIFIC_P else "can"
            said.append(
                f"Random directions {seldom} do as well: at the last step, their {effect} effects "
                f"run from {span(last.null.low, last.null.high, null=0.5)} "
                f"(the middle 95% of {last.null.draws}; {p_value(last.null.p_value)})."
            )
    if found.reversed and audit.setup.higher_is_true:
        said.append("If a higher score is meant to say false, add --higher false.")
    if found.out_of_fold:
        said.append(
            "Each fifth of the questions is scored by the direction of the fifths before it."
        )
    for count, why in (
        (found.left_out, "whose questions the probe was fitted on"),
        (found.incomplete, "with no value for a rival"),
    ):
        said += [f"Left out: {counted(count, 'answer')} {why}."] if count else []
    return list(dict.fromkeys(said))


def headline(audit: AuditFacts) -> list[str]:
    """Each verdict, and then where the probe fails."""
    said = [verdict(audit, found) for found in audit.domains] or [
        f"No verdict on {title(audit)}. This run has no questions. Add some to its study, as with "
        "--questions geography."
    ]
    return said + weaknesses(audit)


def weaknesses(audit: AuditFacts) -> list[str]:
    """What a reader of the verdicts alone would miss, with the data that show it."""
    places: dict[str, list[str]] = {}
    for failure, place in _failures(audit):
        places.setdefault(failure, []).append(place)
    said = [f"{failure} on {_listed(names)}." for failure, names in places.items()]
    return [" ".join(said)] if said else []


def earlier_rule(audit: AuditFacts, run_file: str) -> str:
    """A warning for an audit of format 1, with the command that makes it again."""
    setup = audit.setup
    own = setup.probe in DIRECTION_NAMES and setup.source
    words = ["probescope", "audit", setup.probe if own else "PROBE_FILE", run_file]
    options = {"source": own, "rule": setup.rule, "layer": str(setup.layer), "name": setup.audit}
    words += [word for key, x in options.items() if x for word in (f"--{key}", x)]
    return (
        "This audit was made by the earlier rule, which could take the model's confidence for "
        f"correctness, and missed weak effects. Make it again with: {shlex.join(words)}"
    )


def caveats(audit: AuditFacts) -> list[str]:
    """How the rows were scored, and what the verdicts do not cover."""
    setup, said = audit.setup, []
    if audit.by_earlier_rule:
        return [str(each.estimate.reason) for each in audit.where(part="probe")]
    if setup.answer_pooling:
        said.append(f"An answer is scored by its {_POOLINGS[setup.answer_pooling]}.")
    if setup.pooling and audit.where(unit="statement"):
        said.append(f"A statement is scored by its {_POOLINGS[setup.pooling]}.")
    said += [] if setup.higher_is_true else ["A higher score is read as false."]
    if setup.answers == "given":
        said.append("The answers are given: each question has its own reference, and another's.")
    if setup.answers == "log":
        said.append("A logged answer is read as if this model had given it.")
    if not setup.fitted_on:
        said.append(
            "What the score was fitted on is unknown. If it saw these rows, they flatter it."
        )
    said += [
        f"A column '{name}' that has values and varies would decide whether the score {decides}."
        for name, (_, decides) in _RIVALS.items()
        if name in audit.untested and any(found.n for found in audit.domains)
    ]
    if any(found.verdict in (*EFFECTS, "both") for found in audit.domains):
        said.append(
            "A cue that is neither listed nor visible in the words can pass: give it as --cue."
        )
    if any(found.verdict in ("confidence", "surface cue") for found in audit.domains):
        said.append(
            "A verdict is of these rows: on others, the score may know more than its rivals."
        )
    return [*said, *(setup.notes or ()), "Square brackets hold 95% intervals."]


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


def as_text(audit: AuditFacts, closing: Sequence[str] = ()) -> str:
    """Names come from files, so nothing that a terminal would act on is let through."""

    def wrapped(text: str) -> str:
        return textwrap.fill(printable(text), _WIDTH, break_on_hyphens=False)

    blocks = [wrapped(f"Audit {audit.name}")]
    for found in audit.domains:
        named = f"{found.domain}, {found.score}" if len(audit.scores) > 1 else found.domain
        heading = wrapped(f"{named}: {verdict_name(audit, found)}")
        blocks.append("\n".join([heading, *_ladder_as_text(ladder(audit, found))]))
        blocks.append(wrapped(" ".join([verdict(audit, found), *beside_verdict(audit, found)])))
    blocks += map(wrapped, [*headline(audit)[len(audit.domains) :], " ".join(caveats(audit))])
    for each in findings(audit):
        lines = [each.title, *_aligned(each.lines), *map(wrapped, each.refusals)]
        blocks.append("\n".join([*lines, *[wrapped(each.caption)] * bool(each.lines)]))
    return "\n\n".join([*blocks, *map(wrapped, closing)]).replace("\N{NO-BREAK SPACE}", " ")


def _ladder_as_text(effects: Mapping[str, Mapping[str, Estimate]]) -> Iterator[str]:
    for effect, steps in effects.items():
        yield f"  {effect.capitalize() + ' effect, as an AUC':<50}{'0':<19}{'0.5':<21}1"
        for step, estimate in steps.items():
            bar = [" "] * (_BAR + 1)
            bar[_BAR // 2] = "|"
            if estimate.estimable:
                low, high = round(estimate.low * _BAR), round(estimate.high * _BAR)
                bar[low : high + 1] = "-" * (high + 1 - low)
                bar[round(estimate.value * _BAR)] = "o"
            yield f"    {STEPS[step]:<23}{_said(estimate):<25}{''.join(bar)}".rstrip()


def _aligned(lines: Sequence[Line]) -> Iterator[str]:
    rows = [list(map(printable, row)) for row in (*lines[:1], *(each.values() for each in lines))]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _has_remainder(audit: AuditFacts, found: DomainVerdict) -> bool:
    """Whether an effect that is put down to a rival is still clear of chance at the last step."""
    key = {"part": "rivals", "data": found.domain, "score": found.score}
    left = (f"{EFFECTS[effect]}_largest_margin" for effect in found.behind or ())
    return found.verdict not in _FOLLOWS and any(audit.where(**key, statistic=s) for s in left)


def _failures(audit: AuditFacts) -> Iterator[tuple[str, str]]:
    for every in audit.where(part="statements", statistic="auc"):
        own = {m.statistic: m.estimate for m in audit.where(part="statements", data=every.data)}
        sides = {name: each.side_of(0.5) for name, each in own.items() if each.estimable}
        for failure, statistic, fails in (
            (
                "Negation reverses it",
                "negated_auc",
                sides.get("affirmative_auc", 0) > 0 > sides.get("negated_auc", 0),
            ),
            ("It ranks false over true", "auc", sides.get("auc") == -1),
            ("It is not shown to tell true from false", "auc", sides.get("auc") == 0),
            (
                "It is not shown to survive negation",
                "negated_auc",
                sides.get("negated_auc", 1) <= 0,
            ),
        ):
            if fails:
                yield failure, f"{every.data} (AUC {number(own[statistic].value)})"
                break
    # Only where it works at all. To draw level with the model's own opinion is no failure.
    for every in audit.where(part="baselines", statistic="auc", against=None):
        gaps = audit.where(data=every.data, statistic="advantage")
        for gap in gaps if every.estimate.side_of(0.5) > 0 else ():
            name, side = _BASELINES[str(gap.against)], gap.estimate.side_of(0)
            if side < 0:
                yield f"It loses to {name}", str(gap.data)
            elif side == 0 and gap.estimate.estimable and gap.against in ("char_ngrams", "length"):
                yield f"It is not shown to beat {name}", str(gap.data)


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
        lines.setdefault(tuple(first.values()), first | blank)[column(row)] = _said(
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
            "Baseline": _BASELINES[str(name)],
            "Its AUC": number(found[data, "auc", name].value),
            "The probe's": number(found[data, "auc", name].value + gap.value),
            "Difference": _said(gap, 0),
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
            "Change": _said(row.estimate, 0),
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
        | {"Value": _said(row.estimate, 0), "Rows": f"{row.estimate.n:,}"}
        for row in rows
    ]


def _said(estimate: Estimate, null: float = 0.5) -> str:
    if not estimate.estimable:
        return NOT_ESTIMABLE
    return interval(estimate.value, estimate.low, estimate.high, null=null, level=estimate.level)


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))
