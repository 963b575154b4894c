"""Live steering in short steps, each of which gives all that is known so far."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.steering.cases import Target
from probescope.pipelines.analyses.steering.effects import (
    Direction,
    SteeringEffect,
    dose_of_one,
    effect_of,
    null_vectors,
    ranked,
    steered_cells,
)
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.services.live.generation import MAX_NEW_TOKENS, Generation, generate
from probescope.pipelines.services.live.limits import OWN, Limits
from probescope.pipelines.services.live.steering import check_request, targets_of
from probescope.probes.arrays import Floats

MULTIPLES = (1 / 3, 2 / 3, 1.0, 2.0)  # of the dose asked for
_ASKED = MULTIPLES.index(1.0)
_TOKEN_COST = 32  # a generated token takes about as long as this many positions in one pass


@dataclass(frozen=True)
class DoseResponse:
    doing: str
    fraction: float  # of the work; 1 only when it is finished
    curve: tuple[SteeringEffect, ...] = ()  # for each of `MULTIPLES`; nulls come later
    generation: Generation | None = None  # from the first statement

    @property
    def effect(self) -> SteeringEffect:
        return self.curve[_ASKED]


def dose_response(
    run: Run,
    model: CachedModel,
    dataset: str,
    along: Direction,
    dose: float,
    statements: int | Sequence[str],
    limits: Limits = OWN,
) -> Generator[DoseResponse, None, None]:
    """The curve first, then the nulls at the dose asked for, the text, and the rest of the band."""
    check_request(dose, statements, limits)
    targets = targets_of(run, model, dataset, statements)
    _check_objects(targets, limits)
    sigma, steer = dose_of_one(run, dataset, along)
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


def _positions(targets: Sequence[Target]) -> int:
    """What one vector costs: for both signs, the steered token and both continuations after it."""
    return sum(2 * (2 * len(target.case.continuations[0].ids) - 1) for target in targets)


def _batches(targets: Sequence[Target], positions: int) -> Iterator[list[Target]]:
    batch: list[Target] = []
    for target in targets:
        if batch and _positions([*batch, target]) > positions:
            yield batch
            batch = []
        batch.append(target)
    yield batch


def _check_objects(targets: Sequence[Target], limits: Limits) -> None:
    for target in targets:
        length = len(target.case.continuations[0].ids)
        if limits.object_tokens and length > limits.object_tokens:
            raise ProbescopeError(
                f"The object {target.object!r} has {length} tokens, and the limit is "
                f"{limits.object_tokens}. Type statements with shorter objects in brackets."
            )
