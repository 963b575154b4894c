"""The difference in differences along one direction and 19 random ones, at the middle layer."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import torch

from benchmarks.models import Models, padded
from benchmarks.plain import blocks, by_length
from benchmarks.results import Result, agreeing, timed
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.backends.nnsight import anatomy
from probescope.pipelines.backends.nnsight.tokens import Tokens
from probescope.pipelines.core.backend import Continuation, SteeringCase
from probescope.pipelines.core.examples import Example
from probescope.probes.arrays import Floats
from probescope.probes.did import DifferenceInDifferences, difference_in_differences

DIRECTIONS, _CHECKED = 20, 3


def measure(models: Models, statements: int) -> Result:
    cases, layer, directions = inputs(models, statements)
    with models.cold() as model:
        ours, seconds = timed(lambda: changes(model, cases, layer, directions))
    texts = [case.prefix + each.ids[:-1] for case in cases for each in case.continuations]
    way = models.fastest(texts * (1 + 2 * DIRECTIONS), (16, 32, 64, 128))
    theirs, baseline_seconds = timed(
        lambda: full_passes(models.plain(way.dtype), cases, layer, directions, way.size)
    )
    reference = _effects(full_passes(models.plain(), cases, layer, directions[:_CHECKED]))
    errors = [
        np.max(
            [
                abs(found.beta3 - exact.beta3) / exact.standard_error
                for found, exact in zip(_effects(side[:, :_CHECKED]), reference, strict=True)
            ]
        )
        for side in (ours, theirs)
    ]
    return Result(
        f"Steering with {DIRECTIONS - 1} random directions, layer {layer}, {statements} statements",
        f"a full pass for every cell; {way}",
        baseline_seconds,
        seconds,
        15,
        agreeing("effects, in standard errors", 0.01 if models.exact else 0.2, *errors),
        goal=30,
    )


def inputs(models: Models, statements: int) -> tuple[list[SteeringCase], int, Floats]:
    """The cases, the layer and the directions."""
    rng, own = np.random.default_rng(0), models.checkpoint
    true = [s for s in models.statements() if s.label == "true" and not s.negated and s.object_span]
    cases = [_case(own.tokens, true[n], rng) for n in rng.choice(len(true), statements, False)]
    return cases, own.n_layers // 2, rng.standard_normal((DIRECTIONS, own.hidden_size), np.float32)


def changes(
    model: CachedModel, cases: Sequence[SteeringCase], layer: int, directions: Floats
) -> Floats:
    """As in a run: the direction first, and the random ones in a request of their own."""
    parts = []
    for own in directions[:1], directions[1:]:
        steered = model.steer(cases, layer, np.vstack([own, -own]), "")
        parts.append(np.split(steered.log_probs - steered.baseline, 2))
    return np.concatenate(parts, axis=1)


@torch.inference_mode()
def full_passes(
    plain: Any, cases: Sequence[SteeringCase], layer: int, directions: Floats, size: int = 32
) -> Floats:
    """The changes in log-probability: (signs, directions, cases, continuations)."""
    vectors = torch.from_numpy(np.vstack([0 * directions[:1], directions, -directions]))
    vectors = vectors.to(plain.device)
    cells = [(v, case, each) for v, case in product(vectors, cases) for each in case.continuations]
    texts = [case.prefix + each.ids[:-1] for _, case, each in cells]
    totals = np.empty(len(cells))
    for batch in by_length(texts, size):
        own = [cells[number] for number in batch]

        def add(module: Any, inputs: Any, output: Any, own: Any = own) -> None:
            state = anatomy.hidden_state(output)
            for row, (vector, case, _) in enumerate(own):
                state[row, len(case.prefix) - 1] += vector

        given = {k: v.to(plain.device) for k, v in padded([texts[n] for n in batch]).items()}
        first = min(len(case.prefix) for _, case, _ in own) - 1
        with blocks(plain)[layer].register_forward_hook(add):
            kept = given["input_ids"].shape[1] - first
            logits = plain(**given, logits_to_keep=kept, use_cache=False).logits
        scored = [
            (row, len(case.prefix) - 1 - first + step, token)
            for row, (_, case, each) in enumerate(own)
            for step, token in enumerate(each.ids)
        ]
        rows, positions, tokens = np.array(scored).T
        log_probs = logits[rows, positions].float().log_softmax(1)[np.arange(len(rows)), tokens]
        totals[batch] = np.bincount(rows, log_probs.cpu().numpy())
    totals = totals.reshape(len(vectors), len(cases), -1)
    return np.array(np.split(totals[1:] - totals[0], 2))


def _case(tokens: Tokens, statement: Example, rng: np.random.Generator) -> SteeringCase:
    encoded = tokens.statement(statement.text, statement.object_span)
    correct = encoded.ids[encoded.object.start : encoded.object.stop]
    random = tuple(rng.choice(tokens.ordinary_ids, len(correct)).tolist())
    continuations = tuple(Continuation(ids, len(ids)) for ids in (correct, random))
    return SteeringCase(encoded.ids[: encoded.object.start], continuations)


def _effects(cells: Floats) -> list[DifferenceInDifferences]:
    by_direction = cells.transpose(1, 2, 3, 0).reshape(cells.shape[1], -1, 4)
    return list(map(difference_in_differences, by_direction))
