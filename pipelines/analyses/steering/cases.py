"""Statements made ready for steering: a prefix, its object, and as many random tokens."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from probescope.db.reader import Run
from probescope.errors import NotEstimableError, ProbescopeError
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.core.backend import Continuation, SteeringCase
from probescope.pipelines.core.randomness import seeded
from probescope.pipelines.core.study import stored_study

_BRACKETED = re.compile(r"([^\[\]]*)\[([^\[\]]*\w[^\[\]]*)\]([^\[\]]*)")
_WORD = re.compile(r"\w(?:\S*\w)?")


@dataclass(frozen=True)
class Target:
    statement_id: int | None  # None when typed
    text: str
    opening: str  # the text up to the end of the steered token
    object: str
    case: SteeringCase


def held_out_targets(run: Run, model: CachedModel, dataset: str, count: int) -> list[Target]:
    """Up to `count` true, affirmative test statements. A smaller count gives the first of them."""
    study = stored_study(run)
    rows = run.records("statements", dataset=dataset, split="test", label="true", negated=False)
    rows.sort(key=lambda row: row["statement_id"])
    targets: list[Target] = []
    for number in seeded(study.seed, "steered statements", dataset).permutation(len(rows)):
        row = rows[number]
        span = None if row["object_start"] is None else (row["object_start"], row["object_end"])
        parts = _case(model, row["text"], span, study.veracity.format, study.seed)
        if parts:
            targets.append(Target(row["statement_id"], row["text"], *parts))
        if len(targets) == count:
            break
    if not targets:
        raise NotEstimableError(
            "No true, affirmative test statement has words before its object. Add such statements."
        )
    return targets


def typed_targets(run: Run, model: CachedModel, lines: Sequence[str]) -> list[Target]:
    """Each line marks its object in square brackets, or else ends on it."""
    study = stored_study(run)
    targets: dict[SteeringCase, Target] = {}
    for line in filter(None, map(str.strip, lines)):
        text, span = line, None
        if marked := _BRACKETED.fullmatch(line):
            before, inside, after = marked.groups()
            text, span = before + inside + after, (len(before), len(before + inside))
        elif "[" in line or "]" in line:
            raise ProbescopeError(f"Mark exactly one object in square brackets in {line!r}.")
        parts = _case(model, text, span, study.veracity.format, study.seed)
        if parts is None:
            raise ProbescopeError(
                f"{line!r} has too little before its object to steer. "
                "Write it like: The city of Riga is located in [Latvia]."
            )
        # A repeated statement would count twice, and narrow the interval.
        target = Target(None, text, *parts)
        targets[target.case] = target
    if not targets:
        raise ProbescopeError("Type a statement, like: The city of Riga is located in [Latvia].")
    return list(targets.values())


def _case(
    model: CachedModel,
    text: str,
    span: tuple[int, int] | None,
    format: Literal["plain", "chat"],
    seed: int,
) -> tuple[str, str, SteeringCase] | None:
    if span is None:
        words = list(_WORD.finditer(text))
        if not words:
            return None
        span = words[-1].span()
    encoded = model.tokens.statement(text, span, format)
    if not encoded.object or encoded.object.start - 1 not in encoded.bag:
        return None
    start, stop = encoded.object.start, encoded.object.stop
    vocabulary = model.tokens.ordinary_ids
    drawn = seeded(seed, "random tokens", text).integers(len(vocabulary), size=stop - start)
    continuations = (encoded.ids[start:stop], tuple(vocabulary[number] for number in drawn))
    case = SteeringCase(
        encoded.ids[:start], tuple(Continuation(ids, len(ids)) for ids in continuations)
    )
    return text[: encoded.spans[start - 1][1]], text[span[0] : span[1]], case
