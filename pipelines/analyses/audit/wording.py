"""An audit's numbers as sentences, for the terminal, the dashboard and the report alike."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from probescope.pipelines.analyses.audit.baseline_wording import baseline_sentences
from probescope.pipelines.analyses.audit.phrases import (
    SHARE,
    SHIFT,
    amount,
    count,
    interval,
    refusal,
    side,
)
from probescope.pipelines.analyses.audit.record import Audit, Row
from probescope.pipelines.analyses.audit.verdict_wording import (
    classes_sentences,
    reads_sentences,
    verdict_sentence,
)
from probescope.pipelines.analyses.audit.weaknesses import weaknesses
from probescope.pipelines.core.probe import direction_name
from probescope.probes.estimate import SPECIFIC_P, steering_verdict
from probescope.wording import printable

_VECTORS = {"readout_cosine": "readouts", "steer_cosine": "steering vectors"}
_NEAREST = 3
_WIDTH = 100


@dataclass(frozen=True)
class Section:
    part: str
    question: str
    groups: dict[str, list[str]]  # the sentences about each dataset or domain; "" for the rest

    @property
    def sentences(self) -> list[str]:
        return [
            f"{name}: {' '.join(group)}" if name else " ".join(group)
            for name, group in self.groups.items()
        ]


def title(audit: Audit) -> str:
    about = audit.about
    origin = ", ".join(filter(None, (about["source"], about["rule"] and f"{about['rule']} rule")))
    name = direction_name(about["probe"])
    return f"{name}{f' ({origin})' if origin else ''} at layer {about['layer']}"


def headline(audit: Audit) -> list[str]:
    """A verdict for each domain, and then where the probe fails."""
    said = [verdict_sentence(audit, row, title(audit)) for row in audit.domains]
    said = said or [f"No verdict on {title(audit)}. {row['reason']}" for row in audit.rows[:1]]
    failures = weaknesses(audit)
    return [*said, " ".join(failures)] if failures else said


def caveats(audit: Audit) -> list[str]:
    about = audit.about
    said = [
        "Only rows that the probe was not fitted on are scored."
        if about["fitted_on"]
        else "It is unknown what this probe was fitted on. If it saw this run's test statements "
        "or answers, these numbers flatter it."
    ]
    if audit.where(part="probe", finding="unmatched"):
        said = []
    said += [row["reason"] for row in audit.where(part="probe")]
    if about["pooling"] == "bag":
        said.append("A statement scores as its highest token, and an answer as its last.")
    return [*said, "Square brackets hold 95% intervals, unless marked 99%."]


def sections(audit: Audit) -> list[Section]:
    found = []
    for part, question, word in (
        ("reads", "Does it follow correctness or self-judgement?", reads_sentences),
        ("classes", "Does the whole probe call conflicts neither?", classes_sentences),
        ("baselines", "Does it beat the baselines?", baseline_sentences),
        ("statements", "Does it survive negation and a change of dataset?", _statements),
        ("neighbours", "Which known directions is it close to?", _neighbours),
        ("steering", "Does steering along it do more than random directions do?", _steering),
    ):
        by_data: dict[str, list[Row]] = {}
        for row in audit.where(part=part):
            by_data.setdefault("" if part == "neighbours" else row["data"] or "", []).append(row)
        groups = {
            name: list(word(audit, rows)) if rows[0]["data"] else [rows[0]["reason"]]
            for name, rows in by_data.items()
        }
        if part == "classes" and groups:
            groups[""] = [
                "Answers are unlike the statements that the probe was calibrated on, so its "
                "coverage guarantee does not hold here, and a neither may only mean unfamiliar."
            ]
        found += [Section(part, question, groups)] if groups else []
    return found


def report(audit: Audit) -> str:
    """Names come from files, so nothing that a terminal would act on is let through."""

    def wrapped(text: str, indent: str = "", first: str | None = None) -> str:
        opening = indent if first is None else first
        return textwrap.fill(
            printable(text),
            _WIDTH,
            initial_indent=opening,
            subsequent_indent=indent,
            break_on_hyphens=False,
        )

    lines = [wrapped(f"Audit {audit.name}"), "", *map(wrapped, headline(audit))]
    lines += ["", wrapped(" ".join(caveats(audit)))]
    for section in sections(audit):
        lines += ["", section.question]
        for name, group in section.groups.items():
            lines += [wrapped(name, "  ")] if name else []
            indent = " " * (6 if name else 4)
            lines += [wrapped(sentence, indent, indent[2:] + "- ") for sentence in group]
    if audit.not_stored:
        lines += ["", wrapped(f"This audit was not stored. {audit.not_stored}")]
    return "\n".join(lines)


def _statements(audit: Audit, rows: list[Row]) -> Iterator[str]:
    found = {row["statistic"]: row for row in rows}
    every, plain, negated = found["auc"], found["affirmative_auc"], found["negated_auc"]
    if every["reason"]:
        yield every["reason"]
        return
    outcome = {
        1: "it tells true from false",
        0: "it is not shown to tell true from false",
        -1: "it is reversed, and ranks false over true",
    }[side(every)]
    where = "On this dataset"
    if audit.about["fitted_on"]:
        own = every["data"] == audit.about["source"]
        where = "On its own dataset's test rows" if own else "After this change of dataset"
    yield f"{where}, {outcome}: AUC {amount(every)}."
    if lacking := next((row for row in (negated, plain) if row["reason"]), None):
        yield refusal("Negation", lacking)
    else:
        outcome = {
            (1, 1): "It survives negation",
            (1, 0): "It is not shown to survive negation",
            (0, 1): "It works on negated statements, and is not shown to on the others",
            (1, -1): "Negation reverses it",
            (-1, 1): "It is the right way round only on negated statements",
            (-1, -1): "It is reversed with and without negation",
        }.get((side(plain), side(negated)), "It is not shown to work on both polarities")
        yield (
            f"{outcome}: AUC {amount(negated)} that are negated, and {amount(plain)} that are not."
        )
    above, below = found["true_over_neither"], found["neither_over_false"]
    if lacking := next((row for row in (above, below) if row["reason"]), None):
        yield refusal("Statements that are neither", lacking)
        return
    to_true = {1: "score below", 0: "cannot be told from", -1: "score above"}[side(above)]
    to_false = {1: "score above", 0: "cannot be told from", -1: "score below"}[side(below)]
    yield (
        f"Statements that are neither {to_true} true ones (AUC for true over neither "
        f"{amount(above)}), and {to_false} false ones (neither over false {amount(below)})."
    )
    if share := found.get("neither_positive"):
        yield f"It gives a positive score to {interval(share, SHARE)} of {share['n']:,} of them."


def _neighbours(audit: Audit, rows: list[Row]) -> Iterator[str]:
    nearest: dict[tuple[str, str, str | None], Row] = {}
    for row in sorted(rows, key=lambda row: -abs(row["value"])):
        nearest.setdefault((row["against"], row["data"], row["rule"]), row)
    ranked = list(nearest.values())
    shown = ranked[:_NEAREST]
    # The other paper's nearest direction is of interest however far it is.
    shown += [row for row in ranked if all(row["unit"] != s["unit"] for s in shown)][:1]
    for row in shown:
        origin = f"{row['data']}, {row['rule']} rule" if row["rule"] else row["data"]
        pair = audit.where(part="neighbours", **{k: row[k] for k in ("against", "data", "rule")})
        (other,) = (each for each in pair if each["statistic"] != row["statistic"])
        place = "outside" if row["null_p_value"] <= SPECIFIC_P else "inside"
        yield (
            f"{direction_name(row['against'])} ({origin}): cosine {row['value']:.2f} between their "
            f"{_VECTORS[row['statistic']]}, {place} the ±{row['null_high']:.2g} that holds 95% of "
            f"null directions from {count(row)}; {other['value']:.2f} between their "
            f"{_VECTORS[other['statistic']]}."
        )
    yield (
        f"These are picked from {len(ranked):,} directions, and the bands do not allow for that. "
        "Scores come from the readout; a probe of one vector also steers with it."
    )


def _steering(audit: Audit, rows: list[Row]) -> Iterator[str]:
    (row,) = rows
    if row["reason"]:
        yield row["reason"]
        return
    draws, p_value = row["null_draws"], row["null_p_value"]
    outcome = {
        "too few random directions to tell": "Too few random directions to tell",
        "not specific": "It is not shown to",
        "specific": "Yes" if row["value"] > 0 else "Yes, but reversed",
    }[steering_verdict(p_value, draws)]
    moved = (
        "the log-probability of the right object, against random tokens,"
        if row["statistic"] == "beta3"
        else "the model's log-odds of Yes"
    )
    yield (
        f"{outcome}. From a dose of -{row['dose']:g} to +{row['dose']:g} standard deviations, "
        f"{moved} moves by {amount(row, SHIFT)}."
    )
    yield (
        f"{round(p_value * (draws + 1)) - 1} of {draws} random directions did as much "
        f"({row['null_low']:+.3g} to {row['null_high']:+.3g}): p = {p_value:.2g}, uncorrected."
    )
