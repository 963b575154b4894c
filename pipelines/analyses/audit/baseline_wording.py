"""How a probe compares with the baselines, as sentences."""

import json
from collections.abc import Iterator

from probescope.pipelines.analyses.audit.phrases import AUC_GAP, amount, count, side
from probescope.pipelines.analyses.audit.record import Audit, Row

BASELINES = {
    "char_ngrams": "the text alone",
    "length": "length",
    "log_prob": "log-probability",
    "p_yes": "the model's own P(Yes)",
}


def baseline_sentences(audit: Audit, rows: list[Row]) -> Iterator[str]:
    found = {(row["statistic"], row["against"]): row for row in rows}
    own = found["auc", None]
    if own["reason"]:
        yield own["reason"]
        return
    kinds = "correct over wrong" if own["unit"] == "answer" else "true over false"
    reading = {1: "", 0: ": not clear of chance", -1: ": reversed"}[side(own)]
    yield f"Its AUC for {kinds} is {amount(own)}{reading}."
    refused: dict[str, list[str]] = {}
    for key, name in BASELINES.items():
        gap = found["advantage", key]
        if gap["reason"]:
            refused.setdefault(gap["reason"], []).append(name)
            continue
        other = found["auc", key]
        outcome = {1: "beats", 0: "cannot be told apart from", -1: "loses to"}[side(gap, 0)]
        if side(gap, 0) > 0 and side(found.get(("paired_auc", key), own)) <= 0:
            outcome = "is not above chance itself, though it is ahead of"
        below = ", which is below chance" * (side(other) < 0)
        said = (
            f"It {outcome} {name}{below} (AUC {other['value'] + gap['value']:.2f} against "
            f"{other['value']:.2f}): the difference is {amount(gap, AUC_GAP)}."
        )
        yield said if gap["n"] == own["n"] else f"{said} {_why_fewer(audit, own, gap)}"
    for reason, names in refused.items():
        yield f"Not compared with {' or '.join(names)}. {reason}"


def _why_fewer(audit: Audit, own: Row, gap: Row) -> str:
    asked = own["n"]
    if own["unit"] == "statement":
        asked = min(asked, json.loads(audit.about["settings"])["ask"])
    reasons = [f"was asked about {asked:,} (--ask)"] * (asked < own["n"])
    if gap["n"] < asked:
        lacking = "clear Yes or No" if gap["against"] == "p_yes" else "value"
        reasons.append(f"gave no {lacking} for {asked - gap['n']:,}")
    return f"Both AUCs are of those rows: of {count(own)}, the model {' and '.join(reasons)}."
