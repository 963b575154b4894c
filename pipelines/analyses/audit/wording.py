"""An audit's verdicts and caveats as sentences, for the terminal, the dashboard and the report."""

import shlex
from collections.abc import Iterator

from probescope.pipelines.analyses.audit.results import EFFECTS, AuditFacts, DomainVerdict
from probescope.pipelines.core.probe import direction_name
from probescope.pipelines.core.study import DIRECTION_NAMES
from probescope.probes.estimate import SPECIFIC_P, Estimate
from probescope.wording import NOT_ESTIMABLE, counted, interval, listed, number, p_value, span

STEPS = {
    "alone": "Alone",
    "other_label": "Other label held fixed",
    "surface_cues": "Surface cues out",
    "confidence": "Confidence out",
}
_EFFECTS = {"correctness": "correctness", "self-judgement": "the model's own judgement"}
_FOLLOWS = {effect: f"follows {said}" for effect, said in _EFFECTS.items()} | {
    "both": "follows both correctness and the model's own judgement",
    "no effect": "has no effect to explain",
    "none found": "is not shown to follow correctness or the model's own judgement",
    "too few rows": "has too few rows for a verdict",
}
# Each rival, and what a column for it would decide.
_RIVALS = {
    "p_judge": ("the model's judgement", "follows the model's Yes or No, and not what is so"),
    "log_probability": ("the model's confidence", "only reads how likely the answer was"),
    "response": ("the answer's text", "only reads the answer's words, length or frequency"),
}
_POOLINGS = {
    "last_token": "last token",
    "bag": "highest token",
    "mean": "mean over tokens",
    "attention": "weighted tokens",
}
BASELINES = {
    "char_ngrams": "the text alone",
    "length": "length",
    "log_prob": "log-probability",
    "p_yes": "the model's own P(Yes)",
}
_MOST_NAMED = 12


def title(audit: AuditFacts) -> str:
    setup = audit.setup
    if setup.layer is None:
        return setup.probe
    origin = ", ".join(filter(None, (setup.source, setup.rule and f"{setup.rule} rule")))
    return f"{direction_name(setup.probe)}{f' ({origin})' if origin else ''} at layer {setup.layer}"


def named(audit: AuditFacts) -> str:
    """Its title, after any name that its maker chose, since two audits may have one title."""
    return f"{audit.name}: " * audit.setup.has_own_name + title(audit)


def verdict_name(audit: AuditFacts, found: DomainVerdict) -> str:
    """In a word or two."""
    mostly = "mostly " * _has_remainder(audit, found)
    turned = ", reversed" * found.reversed
    if one := _reversed_alone(found):
        turned = f", {one} reversed"
    return f"{mostly}{found.verdict}{turned}".capitalize()


def meets(audit: AuditFacts, found: DomainVerdict, expected: str) -> bool:
    """Whether it has that name, in which only "mostly" may be left out."""
    name = verdict_name(audit, found).lower()
    return expected in (name, name.removeprefix("mostly "))


def verdict(audit: AuditFacts, found: DomainVerdict) -> str:
    """Its claim and its evidence, as one text."""
    return " ".join(claim_and_evidence(audit, found)).rstrip()


def claim_and_evidence(audit: AuditFacts, found: DomainVerdict) -> tuple[str, str]:
    """Two sentences: what the score follows and what was untested, and then the numbers."""
    subject = title(audit) if audit.setup.layer is not None else f"'{found.score}'"
    if audit.by_earlier_rule:
        said = verdict_name(audit, found).lower()
        return f"On {found.domain}, the earlier rule's verdict on {subject} was “{said}”.", ""
    claim = _FOLLOWS.get(found.verdict)
    if claim is None:
        cue = "the words" if found.cue == "words" else f"the cue '{found.cue}'"
        rival = cue if found.cue else "the model's confidence"
        mostly = _has_remainder(audit, found)
        claim = f"mostly follows {rival}" if mostly else f"adds nothing clear to {rival}"
    if (one := _reversed_alone(found)) and found.verdict == "both":
        (other,) = _EFFECTS.keys() - {one}
        claim = f"follows {_EFFECTS[other]} and runs against {_EFFECTS[one]}"
    elif one:
        claim += f", and its {one} effect is reversed"
    elif found.reversed:
        claim += ", in reverse"
    untested = [_RIVALS[n][0] if n in _RIVALS else f"the cue '{n}'" for n in found.untested or ()]
    rows = f"{counted(found.n, 'answer')} to {counted(found.questions or 0, 'question')}"
    lacking = f", with {listed(untested)} untested" if untested and found.n else ""
    where = f"{found.domain} ({rows})" if found.domain != "all" else f"these {rows}"
    first = f"On {where}, {subject} {claim}{lacking}."
    if found.verdict == "too few rows":
        return first, "It takes 30 questions, with right answers to 10 and wrong answers to 10."
    ladders = ladder(audit, found)
    told = [
        f"its {effect} effect is an AUC of {as_interval(steps['alone'])} alone, and "
        f"{as_interval([*steps.values()][-1])} with the rivals held fixed"
        for effect, steps in ladders.items()
        if effect in (found.behind or ladders)
    ]
    if _has_remainder(audit, found):
        told.append("what is left is clear of chance, but a roughly measured rival could leave it")
    if found.questions_needed:
        told.append(f"about {found.questions_needed:,} questions would decide")
    second = "; ".join(told)
    return first, f"{second[0].upper()}{second[1:]}."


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
    if _turning_helps(audit, found):
        said.append(
            "If a higher score is meant to say false, add --higher false."
            if audit.setup.higher_is_true
            else "If a higher score is meant to say true, leave out --higher false."
        )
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
    """Each verdict, and then the columns that could change it, and where the probe fails."""
    said = [verdict(audit, found) for found in audit.domains]
    none = "" if said else f"No verdict on {title(audit)}. "
    if lacking := audit.setup.unpublished:
        said.append(
            f"{none}The run was unfinished when this audit was made, with "
            f"{counted(len(lacking), 'stage')} to come. Audit again once it has finished."
        )
    elif none:
        said.append(
            f"{none}This run has no questions. Add some to its study, as with "
            "--questions geography."
        )
    return said + _unused(audit) + weaknesses(audit)


def weaknesses(audit: AuditFacts) -> list[str]:
    """What a reader of the verdicts alone would miss, with the data that show it."""
    places: dict[str, list[str]] = {}
    for failure, place in _failures(audit):
        places.setdefault(failure, []).append(place)
    said = [f"{failure} on {listed(names)}." for failure, names in places.items()]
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
    # An audit of a run's own answers has the judgement's standing in its notes.
    if setup.answers != "run" and any(
        f.verdict in ("self-judgement", "both") for f in audit.domains
    ):
        said.append(
            "Whether that judgement is an opinion is untested: it may be a habit of the word Yes."
        )
    if any(found.verdict in ("confidence", "surface cue") for found in audit.domains):
        said.append(
            "A verdict is of these rows: on others, the score may know more than its rivals."
        )
    return [*said, *(setup.notes or ()), "Square brackets hold 95% intervals."]


def _unused(audit: AuditFacts) -> list[str]:
    """Where a rival is untested, the columns that may hold it."""
    roles = [role for role in ("p_judge", "log_probability") if role in audit.untested]
    if not (roles and (unused := audit.setup.unused_columns)):
        return []
    names = [f"'{name}'" for name in unused[:_MOST_NAMED]]
    names += [f"{len(unused) - _MOST_NAMED:,} more"] * (len(unused) > _MOST_NAMED)
    remedies = "; ".join(f"for {_RIVALS[role][0]}, add --columns {role}=NAME" for role in roles)
    return [
        f"Numeric columns that were not used: {listed(names)}. If one holds a rival, the verdict "
        f"may change: {remedies}; for any other, add --cue NAME."
    ]


def _reversed_alone(found: DomainVerdict) -> str | None:
    """Of two effects behind a verdict, the one that is reversed while the other is not."""
    turned = found.reversed_effects or ()
    return turned[0] if 0 < len(turned) < len(found.behind or ()) else None


def _turning_helps(audit: AuditFacts, found: DomainVerdict) -> bool:
    """The other sign holds in every domain, so the score must follow correctness in none."""
    own = audit.where(part="ladder", score=found.score, statistic=EFFECTS["correctness"])
    first = (each.estimate for each in own if each.against in ("alone", "other_label"))
    return found.reversed and not any(each.estimable and each.side_of(0.5) > 0 for each in first)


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
    # Only where it works at all. To draw level with the model's own judgement is no failure.
    for every in audit.where(part="baselines", statistic="auc", against=None):
        gaps = audit.where(data=every.data, statistic="advantage")
        for gap in gaps if every.estimate.side_of(0.5) > 0 else ():
            name, side = BASELINES[str(gap.against)], gap.estimate.side_of(0)
            if side < 0:
                yield f"It loses to {name}", str(gap.data)
            elif side == 0 and gap.estimate.estimable and gap.against in ("char_ngrams", "length"):
                yield f"It is not shown to beat {name}", str(gap.data)


def as_interval(estimate: Estimate, null: float = 0.5) -> str:
    if not estimate.estimable:
        return NOT_ESTIMABLE
    return interval(estimate.value, estimate.low, estimate.high, null=null, level=estimate.level)
