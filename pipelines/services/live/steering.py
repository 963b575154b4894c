"""Steering on request along a run's directions: in one go, or in short steps over several doses."""

import re
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.interventions import (
    SteeringTarget,
    held_out_targets,
    statement_target,
    steered_cells,
)
from probescope.pipelines.analyses.steering.effects import (
    SteeringEffect,
    StoredDirection,
    effect_of,
    find_direction,
    measure,
    null_vectors,
    rank_among_nulls,
    ranked,
    sigma_and_direction,
)
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.core.backend import SteeringCase
from probescope.pipelines.core.study import stored_study
from probescope.pipelines.services.live.generation import MAX_NEW_TOKENS, Generation, generate
from probescope.pipelines.services.live.limits import MAX_DOSE, OWN, Limits, check_typed
from probescope.probes.arrays import Floats

MULTIPLES = (1 / 3, 2 / 3, 1.0, 2.0)  # of the dose asked for
_ASKED = MULTIPLES.index(1.0)
_TOKEN_COST = 32  # a generated token takes about as long as this many positions in one pass
_BRACKETED = re.compile(r"([^\[\]]*)\[([^\[\]]*\w[^\[\]]*)\]([^\[\]]*)")


def steer_live(
    run: Run,
    model: CachedModel,
    *,
    dataset: str | None = None,
    direction: str = "sawmil_true",
    source: str | None = None,
    rule: str | None = None,
    layer: int | None = None,
    dose: float = 3.0,
    statements: int | Sequence[str] = 24,
) -> SteeringEffect:
    """Steer that many held-out statements, or the typed ones, and rank the effect among nulls."""
    dataset, along = find_direction(run, dataset, direction, source, rule, layer)
    check_request(dose, statements, OWN)
    targets = _targets(run, model, dataset, statements)
    (effect,) = measure(run, model, dataset, targets, [(along, dose)])
    return rank_among_nulls(run, model, targets, effect)


def check_request(dose: float, statements: int | Sequence[str], limits: Limits) -> None:
    """Needs no model, so that a refusal is quick."""
    if not 0 <= dose <= MAX_DOSE:
        raise ProbescopeError(f"Give a dose from 0 to {MAX_DOSE:g}. Both signs are always run.")
    typed = [] if isinstance(statements, int) else [line for line in statements if line.strip()]
    if not 0 < (statements if isinstance(statements, int) else len(typed)) <= limits.statements:
        raise ProbescopeError(f"Steer from 1 to {limits.statements} statements at a time.")
    for line in typed:
        check_typed("statement", line, limits.characters)


def _targets(
    run: Run, model: CachedModel, dataset: str, statements: int | Sequence[str]
) -> list[SteeringTarget]:
    if isinstance(statements, int):
        return held_out_targets(run, model, dataset, statements)
    return typed_targets(run, model, statements)


def typed_targets(run: Run, model: CachedModel, lines: Sequence[str]) -> list[SteeringTarget]:
    """Each line marks its object in square brackets, or else ends on it."""
    study = stored_study(run)
    targets: dict[SteeringCase, SteeringTarget] = {}
    for line in filter(None, map(str.strip, lines)):
        text, span = line, None
        if marked := _BRACKETED.fullmatch(line):
            before, inside, after = marked.groups()
            text, span = before + inside + after, (len(before), len(before + inside))
        elif "[" in line or "]" in line:
            raise ProbescopeError(f"Mark exactly one object in square brackets in {line!r}.")
        target = statement_target(model, text, span, study.veracity.format, study.seed)
        if target is None:
            raise ProbescopeError(
                f"{line!r} has too little before its object to steer. "
                "Write it like: The city of Riga is located in [Latvia]."
            )
        # A repeated statement would count twice, and narrow the interval.
        targets[target.case] = target
    if not targets:
        raise ProbescopeError("Type a statement, like: The city of Riga is located in [Latvia].")
    return list(targets.values())


@dataclass(frozen=True)
class DoseResponse:
    """All that is known so far."""

    doing: str
    fraction: float  # of the work; 1 only when it is finished
    curve: tuple[SteeringEffect, ...] = ()  # for each of `MULTIPLES`; nulls come later
    generation: Generation | None = None  # from the first statement

    @property
    def effect(self) -> SteeringEffect:
        """At the dose asked for."""
        return self.curve[_ASKED]


def dose_response(
    run: Run,
    model: CachedModel,
    dataset: str,
    along: StoredDirection,
    dose: float,
    statements: int | Sequence[str],
    limits: Limits = OWN,
) -> Generator[DoseResponse, None, None]:
    """The curve first, then the nulls at the dose asked for, the text, and the rest of the band."""
    check_request(dose, statements, limits)
    targets = _targets(run, model, dataset, statements)
    _check_objects(targets, limits)
    sigma, steer = sigma_and_direction(run, dataset, along)
    nulls = null_vectors(run, along)[: limits.nulls]
    doses = [dose * multiple for multiple in MULTIPLES]
    total = len(doses) * (1 + len(nulls)) * _positions(targets) + MAX_NEW_TOKENS * _TOKEN_COST
    state, done = DoseResponse("", 0.0), 0

    def advance(doing: str, positions: int) -> DoseResponse:
        nonlocal done
        done += positions
        return replace(state, doing=doing, fraction=done / (total + 1))

    def steered(vectors: Floats, doing: str) -> Generator[DoseResponse, None, list[Floats]]:
        parts = []
        for batch in _batches(targets, model.checkpoint.network.pass_tokens // len(vectors)):
            yield advance(doing, 0)
            parts.append(steered_cells(model, batch, along.layer, vectors, doing))
            advance(doing, len(vectors) * _positions(batch))
        return [np.concatenate(outcomes, axis=1) for outcomes in zip(*parts, strict=True)]

    outcomes = yield from steered(np.outer(doses, sigma * steer), "Steering along the direction")
    curve = [
        effect_of(dataset, (along, each), sigma, targets, cells, divergence)
        for each, cells, divergence in zip(doses, *outcomes, strict=True)
    ]
    for at in sorted(range(len(doses)), key=lambda at: at != _ASKED):
        state = replace(state, curve=tuple(curve))
        doing = f"Random directions at dose {doses[at]:.3g}"
        cells, _ = yield from steered(doses[at] * sigma * nulls, doing)
        curve[at] = ranked(curve[at], cells)
        if at == _ASKED:
            state = replace(state, curve=tuple(curve))
            yield advance("Writing text", 0)
            for generation in generate(model, targets[0], along.layer, dose * sigma * steer):
                state = replace(state, generation=generation)
                yield advance("Writing text", _TOKEN_COST)
    yield replace(state, doing="Finished", fraction=1.0, curve=tuple(curve))


def _positions(targets: Sequence[SteeringTarget]) -> int:
    """What one vector costs: for both signs, the steered token and both continuations after it."""
    return sum(2 * (2 * len(target.case.continuations[0].ids) - 1) for target in targets)


def _batches(targets: Sequence[SteeringTarget], positions: int) -> Iterator[list[SteeringTarget]]:
    batch: list[SteeringTarget] = []
    for target in targets:
        if batch and _positions([*batch, target]) > positions:
            yield batch
            batch = []
        batch.append(target)
    yield batch


def _check_objects(targets: Sequence[SteeringTarget], limits: Limits) -> None:
    for target in targets:
        length = len(target.case.continuations[0].ids)
        if limits.object_tokens and length > limits.object_tokens:
            raise ProbescopeError(
                f"The object {target.object!r} has {length} tokens, and the limit is "
                f"{limits.object_tokens}. Type statements with shorter objects in brackets."
            )
