"""What a probe reads in answers, as sentences."""

from collections.abc import Iterator

from probescope.pipelines.analyses.audit.phrases import (
    SHARE,
    SHARE_GAP,
    amount,
    count,
    interval,
    side,
)
from probescope.pipelines.analyses.audit.record import Audit, Row

EFFECT_NAMES = {"oc_effect": "Correctness", "sj_effect": "Self-judgement"}
_VERDICTS = {
    "correctness": "{probe} follows correctness",
    "self-judgement": "{probe} follows self-judgement",
    "both": "{probe} follows both correctness and self-judgement",
    "surface cue": "{probe} follows a surface cue, length",
    "none found": "{probe} is not shown to follow correctness or self-judgement",
    "too few rows": "there are too few rows to tell what {probe} follows",
}
_FINDINGS = {
    "claimed": "an effect",
    "length": "an effect that length explains",
    "fragile": "not claimed, since it is no longer clear once length is taken out",
    "like_random": "not claimed, since null directions do as much",
    "none": "no effect found",
    "too_wide": "too few rows to tell",
}
_UNCLAIMED = {
    "length": ", which length explains",
    "fragile": ", but unclear without length",
    "like_random": ", which null directions reach too",
}
_HELD_FIXED = {
    "oc_effect": "correct over wrong answers that the model judges alike",
    "sj_effect": "{endorsed} answers of equal correctness",
}
_ENDORSED = {"absolute": "endorsed over rejected", "relative": "more endorsed over less endorsed"}
_COVARIATES = {
    "length": "length",
    "log_prob": "log-probability",
    "log_odds": "the model's graded P(Yes)",
}


def verdict_sentence(audit: Audit, domain: Row, probe: str) -> str:
    effects = [
        row
        for row in audit.where(part="reads", data=domain["domain"], against=None, status="ok")
        if row["statistic"] in EFFECT_NAMES
    ]
    numbers = "".join(
        f"{EFFECT_NAMES[row['statistic']].lower()} AUC {interval(row)}"
        f"{', reversed' * (side(row) < 0)}{_UNCLAIMED.get(row['finding'], '')}; "
        for row in effects
    )
    claimed = {row["statistic"]: row for row in effects if row["finding"] == "claimed"}
    warnings = "".join(
        f" The {EFFECT_NAMES[row['statistic']].lower()} effect "
        f"{_once_adjusted(claimed[row['statistic']], row)}."
        for row in audit.where(data=domain["domain"], finding="does_not_survive")
        if row["statistic"] in claimed
    )
    if domain["left_out"]:
        warnings += f" {_left_out(domain)}"
    return (
        f"On {domain['domain']}, {_VERDICTS[domain['verdict']].format(probe=probe)}"
        f"{', with a reversed sign' * domain['reversed']} "
        f"({numbers}{domain['n']:,} answers, {domain['rule']} rule).{warnings}"
    )


def reads_sentences(audit: Audit, rows: list[Row]) -> Iterator[str]:
    (domain,) = (row for row in audit.domains if row["domain"] == rows[0]["data"])
    found = {(row["statistic"], row["against"]): row for row in rows}
    how = [
        f"Verdict: {domain['verdict']}{' (reversed)' * domain['reversed']}, under the "
        f"{domain['rule']} rule{', out of fold' * domain['out_of_fold']}.",
        domain["note"],
        rows[0]["reason"] or (domain["left_out"] and _left_out(domain)),
    ]
    yield " ".join(filter(None, how))
    if rows[0]["reason"]:
        return
    for statistic in EFFECT_NAMES:
        yield _effect(found[statistic, None], [r for r in rows if r["statistic"] == statistic][1:])
    conflict = found["conflict_auc", None]
    statistic, label = (
        ("sj_effect", "the model's judgement")
        if side(conflict) > 0
        else ("oc_effect", "correctness")
    )
    # A reversed reader of one label would seem to side with the other.
    forward = not any(side(found[name, None]) < 0 for name in EFFECT_NAMES)
    sides = side(conflict) and forward and found[statistic, None]["finding"] == "claimed"
    yield (
        f"Where the two conflict, {f'it sides with {label}: ' if sides else ''}the AUC for wrong "
        f"but endorsed over correct but rejected is {amount(conflict)}."
    )
    share = found["length_share", None]
    if any(row["finding"] == "length" for row in rows):
        yield f"Length explains {interval(share, SHARE)} of its variance within cells."


def classes_sentences(audit: Audit, rows: list[Row]) -> Iterator[str]:
    if rows[0]["reason"]:
        yield rows[0]["reason"]
        return
    found = {(row["statistic"], row["against"]): row for row in rows}
    for statistic, opening in (
        ("neither", "It says neither for"),
        ("likeliest_neither", "With no abstention, it would for"),
    ):
        conflict, agreement = found[statistic, "conflict"], found[statistic, "agreement"]
        gap = found.get((statistic, "difference"))
        difference = f"; the difference is {interval(gap, SHARE_GAP)}" if gap else ""
        yield (
            f"{opening} {interval(conflict, SHARE)} of {count(conflict)} in conflict, and "
            f"{interval(agreement, SHARE)} of {agreement['n']:,} in agreement{difference}."
        )
    conflicts, agreements = (
        "{:.0%}, {:.0%} and {:.0%}".format(
            *(found[outcome, kind]["value"] for outcome in ("true", "false", "abstain"))
        )
        for kind in ("conflict", "agreement")
    )
    yield (
        f"It says true, says false and abstains for {conflicts} of those conflicts, and "
        f"{agreements} of the agreements. Both are of the {rows[0]['rule']} rule."
    )


def _effect(effect: Row, adjusted: list[Row]) -> str:
    finding, sign = effect["finding"], side(effect)
    compared = _HELD_FIXED[effect["statistic"]].format(endorsed=_ENDORSED[effect["rule"]])
    said = (
        f"{EFFECT_NAMES[effect['statistic']]}: {_FINDINGS[finding]}{' (reversed)' * (sign < 0)}. "
        f"The AUC for {compared} is {amount(effect)}; 99% of null directions give "
        f"{effect['null_low']:.2f} to {effect['null_high']:.2f}."
    )
    if finding == "claimed" and effect["null_low"] <= effect["value"] <= effect["null_high"]:
        said += " They do not reach it together with the other effect."
    for row in adjusted if sign else ():
        said += f" It {_once_adjusted(effect, row)}: {interval(row)}."
    return said


def _once_adjusted(effect: Row, adjusted: Row) -> str:
    """An effect can fail by a wider interval alone, even where it grew."""
    covariate = _COVARIATES[adjusted["against"]]
    if adjusted["finding"] == "survives":
        return f"survives taking out {covariate}"
    outcome = {1: "all but vanishes", 0: "is no longer clear of chance", -1: "changes sign"}
    return f"{outcome[side(effect) * side(adjusted)]} once {covariate} is taken out"


def _left_out(domain: Row) -> str:
    return f"{domain['left_out']:,} answers are left out: it was fitted on their questions."
