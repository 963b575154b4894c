"""Steering along any vectors, and what that does to statements and to the model's Yes or No.

The vectors need not be a run's own. An effect is measured along one direction and along null
directions of the same length, and comes as an `Estimate` that is ranked among those.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from probescope.db.reader import Run
from probescope.errors import NotEstimableError
from probescope.pipelines.core.backend import Continuation, LanguageModel, SteeringCase
from probescope.pipelines.core.examples import Example
from probescope.pipelines.core.randomness import seeded
from probescope.pipelines.core.study import stored_study
from probescope.probes.arrays import Floats, Labels
from probescope.probes.bootstrap import group_weights
from probescope.probes.did import DifferenceInDifferences
from probescope.probes.estimate import Estimate
from probescope.probes.intervals import t_interval
from probescope.probes.nulls import band_in_size

_WORD = re.compile(r"\w(?:\S*\w)?")


@dataclass(frozen=True)
class SteeringTarget:
    """A statement made ready for steering: a prefix, its object, and as many random tokens."""

    statement_id: int | None  # None when typed
    text: str
    opening: str  # the text up to the end of the steered token
    object: str
    case: SteeringCase


def held_out_targets(
    run: Run, model: LanguageModel, dataset: str, count: int
) -> list[SteeringTarget]:
    """Up to `count` true, affirmative test statements. A smaller count gives the first of them."""
    study = stored_study(run)
    rows = run.records("statements", dataset=dataset, split="test", label="true", negated=False)
    if any(row["messages"] for row in rows):
        raise NotEstimableError(
            f"'{dataset}' holds transcripts, which have no object to steer. "
            "Choose a set of statements."
        )
    rows.sort(key=lambda row: row["statement_id"])
    targets: list[SteeringTarget] = []
    for number in seeded(study.seed, "steered statements", dataset).permutation(len(rows)):
        row = rows[number]
        span = None if row["object_start"] is None else (row["object_start"], row["object_end"])
        if target := statement_target(model, row["text"], span, study.veracity.format, study.seed):
            targets.append(replace(target, statement_id=row["statement_id"]))
        if len(targets) == count:
            break
    if not targets:
        raise NotEstimableError(
            "No true, affirmative test statement has words before its object. Add such statements."
        )
    return targets


def statement_target(
    model: LanguageModel,
    text: str,
    span: tuple[int, int] | None,
    format: Literal["plain", "chat"],
    seed: int,
) -> SteeringTarget | None:
    """The object is at the characters `span`, or is the last word. None if nothing precedes it."""
    if span is None:
        words = list(_WORD.finditer(text))
        if not words:
            return None
        span = words[-1].span()
    encoded = model.tokens.example(Example(text, object_span=span).formatted(format))
    if not encoded.object or encoded.object.start - 1 not in encoded.bag:
        return None
    start, stop = encoded.object.start, encoded.object.stop
    vocabulary = model.tokens.ordinary_ids
    drawn = seeded(seed, "random tokens", text).integers(len(vocabulary), size=stop - start)
    continuations = (encoded.ids[start:stop], tuple(vocabulary[number] for number in drawn))
    case = SteeringCase(
        encoded.ids[:start], tuple(Continuation(ids, len(ids)) for ids in continuations)
    )
    opening = text[: encoded.spans[start - 1][1]]
    return SteeringTarget(None, text, opening, text[span[0] : span[1]], case)


def dose_sigma(activations: Floats, direction: Floats) -> float:
    """The length of a dose of 1: the spread of (rows, hidden size) along a unit `direction`."""
    return float((activations @ direction).std(ddof=1))


def steered_cells(
    model: LanguageModel, targets: Sequence[SteeringTarget], layer: int, vectors: Floats, title: str
) -> tuple[Floats, Floats]:
    """The four cells (vectors, statements, 4), and the mean KL (vectors, statements)."""
    cases = [target.case for target in targets]
    steered = model.steer(cases, layer, np.vstack([vectors, -vectors]), title)
    plus, minus = np.split(steered.log_probs - steered.baseline, 2)
    cells = np.stack([plus[..., 0], minus[..., 0], plus[..., 1], minus[..., 1]], axis=-1)
    return cells, np.mean(np.split(steered.divergence, 2), axis=0)


def statement_effect(
    own: DifferenceInDifferences, nulls: Sequence[DifferenceInDifferences] = ()
) -> Estimate:
    """Beta3 with its clustered interval. Each argument comes from one vector's `steered_cells`."""
    if own.low is None or own.high is None:
        reason = (
            "Only one test statement can be steered. Add true, affirmative statements."
            if own.n == 1
            else "Steering changed nothing that the statements' objects depend on. Raise the dose."
        )
        return Estimate.not_estimable(reason, own.n)
    band = band_in_size(own.beta3, [null.beta3 for null in nulls]) if nulls else None
    return Estimate(own.beta3, own.low, own.high, n=own.n, null=band)


def judgement_shifts(
    model: LanguageModel, domain: str, cases: list[SteeringCase], layer: int, vectors: Floats
) -> Floats:
    """(vectors, cases): the Yes/No log-odds with a vector added, less those with it taken away."""
    if layer == model.n_layers - 1:
        raise NotEstimableError("The last layer cannot reach later tokens. Add a middle layer.")
    title = f"Steering judgements of {domain}"
    outcome = model.steer(cases, layer, np.vstack([vectors, -vectors]), title)
    plus, minus = np.split(outcome.log_probs[..., 0] - outcome.log_probs[..., 1], 2)
    shifts: Floats = plus - minus
    return shifts


def judgement_effect(
    shifts: Floats, questions: Labels, replicates: int, rng: np.random.Generator
) -> Estimate:
    """The mean shift, clustered by question. `shifts` is (1 + nulls, cases), the nulls last."""
    weights = group_weights(questions, replicates, rng)
    effect = t_interval(weights @ shifts[0] / weights.sum(axis=1), len(set(questions)))
    band = band_in_size(effect.value, shifts[1:].mean(axis=1).tolist())
    return replace(effect, n=len(questions), null=band)
