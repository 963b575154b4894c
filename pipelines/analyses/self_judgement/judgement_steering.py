"""Does moving an answer's last token along W_meta or W_truth move the model's Yes or No?"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.self_judgement.answers import drawn_answers
from probescope.pipelines.analyses.self_judgement.judging import conversation
from probescope.pipelines.analyses.self_judgement.quadrants import RULES
from probescope.pipelines.analyses.self_judgement.samples import COMPONENTS, Sample, main_samples
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.core.backend import SteeringCase
from probescope.pipelines.core.context import Context, Tables
from probescope.pipelines.core.examples import Domain
from probescope.probes.arrays import Bools, Floats
from probescope.probes.bootstrap import group_weights
from probescope.probes.contrasts import mean_contrasts
from probescope.probes.intervals import t_interval
from probescope.probes.nulls import null_directions, rank_p_value, unit
from probescope.probes.quadrants import LEFT_OUT
from probescope.probes.window import distance_from_middle


def steered_layer(context: Context) -> int:
    """The nearest to the window's middle: fixed in advance, not chosen on any result."""
    return min(
        context.layers, key=lambda layer: distance_from_middle(layer, context.model.n_layers)
    )


def judgement_steering_tables(context: Context, domain: Domain) -> Tables:
    """Under the absolute rule if it is estimable, and else under the relative one."""
    arms = list(product(COMPONENTS, sorted(set(context.study.steering.doses))))
    rows: list[dict[str, Any]] = []
    for rule in RULES:
        (sample,) = (s for s in main_samples(context, rule) if s.domain == domain.name)
        key = {"source": domain.name, "rule": rule, "layer": steered_layer(context)}
        try:
            rows += [key | row for row in list(_effects(context, domain, sample, arms))]
            break
        except NotEstimableError as error:
            refusal = key | {"n": 0, "status": "not_estimable", "reason": str(error)}
            rows += [refusal | {"direction": name, "dose": dose} for name, dose in arms]
    return {"judgement_steering": pd.DataFrame(rows)}


def steering_cases(
    context: Context, domain: Domain, keys: list[tuple[str, int]]
) -> list[SteeringCase]:
    answers = {a.key: a for group in drawn_answers(context, domain, 0) for a in group}
    tokens, prompt = context.model.tokens, context.study.self_judgement.judge_prompt
    return [conversation(tokens, domain, answers[key], prompt).steering_case() for key in keys]


def judgement_shifts(
    model: CachedModel, domain: str, cases: list[SteeringCase], layer: int, vectors: Floats
) -> Floats:
    """(vectors, cases): the Yes/No log-odds with a vector added, less those with it taken away."""
    title = f"Steering judgements of {domain}"
    outcome = model.steer(cases, layer, np.vstack([vectors, -vectors]), title)
    plus, minus = np.split(outcome.log_probs[..., 0] - outcome.log_probs[..., 1], 2)
    shifts: Floats = plus - minus
    return shifts


def _effects(
    context: Context, domain: Domain, sample: Sample, arms: list[tuple[str, float]]
) -> Iterator[dict[str, Any]]:
    """The directions are fitted again, without the questions that are steered."""
    steered, source = _hold_out(context, sample)
    layer, answers = steered_layer(context), sample.answers
    if layer == context.model.n_layers - 1:
        raise NotEstimableError("The last layer cannot reach later tokens. Add a middle layer.")
    activations = source.activations(layer).astype(np.float64)
    contrasts = mean_contrasts(COMPONENTS, source.quadrants, np.ones((1, len(activations))))[:, 0]
    fitted = unit(contrasts @ (activations - activations.mean(axis=0)))
    directions = dict(zip(COMPONENTS, fitted, strict=True))
    sigmas = {name: (activations @ along).std(ddof=1) for name, along in directions.items()}
    nulls = null_directions(activations, context.study.steering.nulls, sample.rng("steering nulls"))
    vectors = np.vstack(
        [dose * sigmas[name] * np.vstack([directions[name], nulls]) for name, dose in arms]
    )

    questions = answers.question_id[steered]
    keys = list(zip(questions.tolist(), answers.sample[steered].tolist(), strict=True))
    cases = steering_cases(context, domain, keys)
    shifts = judgement_shifts(context.model, domain.name, cases, layer, vectors)
    weights = group_weights(questions, context.study.replicates, sample.rng("steering bootstrap"))
    for (name, dose), changes in zip(arms, np.split(shifts, len(arms)), strict=True):
        effect = t_interval(weights @ changes[0] / weights.sum(axis=1), len(set(questions)))
        null_effects = changes[1:].mean(axis=1)
        yield {
            "direction": name,
            "dose": dose,
            "sigma": sigmas[name],
            "effect": effect.value,
            "low": effect.low,
            "high": effect.high,
            "null_effects": null_effects,
            "null_p_value": rank_p_value(abs(effect.value), np.abs(null_effects)),
            "n": len(keys),
            "status": "ok",
        }


def _hold_out(context: Context, sample: Sample) -> tuple[Bools, Sample]:
    """Which answers are steered: those of up to half the questions. And the sample less those."""
    if reason := sample.lack("ABCD"):
        raise NotEstimableError(reason)
    answers = sample.answers
    questions = sample.rng("steered").permutation(np.unique(answers.question_id[sample.rows]))
    chosen = questions[: min(context.study.steering.judgements, len(questions) // 2)]
    if len(chosen) < 2:
        raise NotEstimableError("One question gives no interval. Raise `judgements` to 2 or more.")
    steered = np.isin(answers.question_id, chosen) & (sample.letters != LEFT_OUT)
    letters = np.where(steered, LEFT_OUT, sample.letters)
    source = Sample(context, answers, letters, sample.rule, sample.threshold)
    if reason := source.lack("ABCD"):
        raise NotEstimableError(f"With the {len(chosen)} steered questions held out: {reason}")
    return steered, source
