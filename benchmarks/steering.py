"""The difference in differences along one direction and 19 random ones, at the middle layer."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import torch

from benchmarks.models import BATCH, Models, blocks, by_length, padded
from benchmarks.results import Result, timed, within
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.backends.nnsight import anatomy
from probescope.pipelines.core.backend import Continuation, SteeringCase
from probescope.pipelines.core.examples import Example
from probescope.probes.arrays import Floats
from probescope.probes.did import difference_in_differences

DIRECTIONS = 20


def measure(models: Models, statements: int = 16) -> Result:
    rng = np.random.default_rng(0)
    true = [s for s in models.statements() if s.label == "true" and not s.negated and s.object_span]
    plain = models.plain
    with models.cold() as model:
        cases = [_case(model, true[n], rng) for n in rng.choice(len(true), statements, False)]
        layer = model.n_layers // 2
        directions = rng.standard_normal((DIRECTIONS, model.checkpoint.hidden_size), np.float32)

        def ours() -> Floats:
            """As in a run: the direction first, and the random ones in a request of their own."""
            parts = []
            for own in directions[:1], directions[1:]:
                steered = model.steer(cases, layer, np.vstack([own, -own]), "")
                parts.append(np.split(steered.log_probs - steered.baseline, 2))
            return np.concatenate(parts, axis=1)

        changes, seconds = timed(ours)
    expected, baseline_seconds = timed(lambda: full_passes(plain, cases, layer, directions))
    agreement = [
        within(2e-3, np.abs(changes - expected).max(), "cells"),
        within(1e-3, np.abs(_effects(changes) - _effects(expected)).max(), "effects"),
    ]
    return Result(
        f"DiD with {DIRECTIONS - 1} random directions, layer {layer}, {statements} statements",
        "a full pass for every cell, in length-sorted batches",
        baseline_seconds,
        seconds,
        8,
        "; ".join(agreement),
    )


@torch.inference_mode()
def full_passes(
    plain: Any, cases: Sequence[SteeringCase], layer: int, directions: Floats, size: int = BATCH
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

        inputs = {k: v.to(plain.device) for k, v in padded([texts[n] for n in batch]).items()}
        first = min(len(case.prefix) for _, case, _ in own) - 1
        with blocks(plain)[layer].register_forward_hook(add):
            kept = inputs["input_ids"].shape[1] - first
            logits = plain(**inputs, logits_to_keep=kept, use_cache=False).logits
        scored = [
            (row, len(case.prefix) - 1 - first + step, token)
            for row, (_, case, each) in enumerate(own)
            for step, token in enumerate(each.ids)
        ]
        rows, positions, tokens = np.array(scored).T
        log_probs = logits[rows, positions].log_softmax(1)[np.arange(len(rows)), tokens]
        totals[batch] = np.bincount(rows, log_probs.cpu().numpy())
    totals = totals.reshape(len(vectors), len(cases), -1)
    return np.array(np.split(totals[1:] - totals[0], 2))


def _case(model: CachedModel, statement: Example, rng: np.random.Generator) -> SteeringCase:
    encoded = model.tokens.statement(statement.text, statement.object_span)
    correct = encoded.ids[encoded.object.start : encoded.object.stop]
    random = tuple(rng.choice(model.tokens.ordinary_ids, len(correct)).tolist())
    continuations = tuple(Continuation(ids, len(ids)) for ids in (correct, random))
    return SteeringCase(encoded.ids[: encoded.object.start], continuations)


def _effects(changes: Floats) -> Floats:
    by_direction = changes.transpose(1, 2, 3, 0).reshape(DIRECTIONS, -1, 4)
    return np.array([difference_in_differences(cells).beta3 for cells in by_direction])
