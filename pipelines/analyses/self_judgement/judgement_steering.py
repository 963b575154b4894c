"""Does moving an answer's last token along W_meta or W_truth move the model's Yes or No?"""

from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.interventions import (
    dose_sigma,
    judgement_effect,
    judgement_shifts,
)
from probescope.pipelines.analyses.self_judgement.answers import drawn_answers
from probescope.pipelines.analyses.self_judgement.judging import asked_part, conversation
from probescope.pipelines.analyses.self_judgement.quadrants import RULES
from probescope.pipelines.analyses.self_judgement.samples import COMPONENTS, Sample, main_samples
from probescope.pipelines.core.backend import SteeringCase
from probescope.pipelines.core.context import Context, Tables
from probescope.pipelines.core.estimate_rows import STEERED_JUDGEMENTS, estimate_row
from probescope.pipelines.core.examples import Domain
from probescope.probes.arrays import Bools, Floats
from probescope.probes.estimate import Estimate
from probescope.probes.nulls import null_directions, unit
from probescope.probes.quadrants import LEFT_OUT
from probescope.probes.window import distance_from_middle


def steered_layer(context: Context) -> int:
    """The nearest to the window's middle: fixed in advance, not chosen on any result."""
    return min(
        context.layers, key=lambda layer: distance_from_middle(layer, context.backend.n_layers)
    )


def judgement_steering_tables(context: Context, domain: Domain) -> Tables:
    """Under the absolute rule if it is estimable, and else under the relative one."""
    arms = list(product(COMPONENTS, sorted(set(context.study.steering.doses))))
    rows = []
    for rule in RULES:
        (sample,) = (s for s in main_samples(context, rule) if s.domain == domain.name)
        try:
            sigmas, effects, leads = _effects(context, domain, sample, arms)
        except NotEstimableError as error:
            sigmas, effects, leads = {}, [Estimate.not_estimable(error)] * len(arms), {}
        place = {"source": domain.name, "rule": rule, "layer": steered_layer(context)}
        for (name, dose), effect in zip(arms, effects, strict=True):
            keys = place | {"direction": name, "dose": dose, "sigma": sigmas.get(name)}
            if name == "W_meta" and (lead := leads.get(dose)):
                keys |= {"lead": lead.value, "lead_low": lead.low, "lead_high": lead.high}
            rows.append(estimate_row(keys, effect, STEERED_JUDGEMENTS))
        if effects[0].estimable:
            break
    return {"judgement_steering": pd.DataFrame(rows)}


def steering_cases(
    context: Context, domain: Domain, keys: list[tuple[str, int]]
) -> list[SteeringCase]:
    """For the main draw's answers with these `keys`: a question's id, and a sample's number."""
    drawn = drawn_answers(context, asked_part(context, domain), 0)
    answers = {answer.key: answer for group in drawn for answer in group}
    tokens, prompt = context.model.tokens, context.study.self_judgement.judge_prompt
    return [conversation(tokens, domain, answers[key], prompt).steering_case() for key in keys]


def _effects(
    context: Context, domain: Domain, sample: Sample, arms: list[tuple[str, float]]
) -> tuple[dict[str, float], list[Estimate], dict[float, Estimate]]:
    """The sigmas, each arm's effect, and W_meta's lead by dose. No steered question is fitted."""
    steered, source = _hold_out(context, sample)
    layer, answers = steered_layer(context), sample.answers
    activations = source.activations(layer).astype(np.float64)
    fitted = unit(source.contrasts() @ (activations - activations.mean(axis=0)))
    directions = dict(zip(COMPONENTS, fitted, strict=True))
    sigmas = {name: dose_sigma(activations, along) for name, along in directions.items()}
    nulls = null_directions(activations, context.study.steering.nulls, sample.rng("steering nulls"))
    vectors = np.vstack(
        [dose * sigmas[name] * np.vstack([directions[name], nulls]) for name, dose in arms]
    )

    questions = answers.question_id[steered]
    keys = list(zip(questions.tolist(), answers.sample[steered].tolist(), strict=True))
    cases = steering_cases(context, domain, keys)
    shifts = judgement_shifts(context.model, domain.name, cases, layer, vectors)
    by_arm = dict(zip(arms, np.split(shifts, len(arms)), strict=True))

    def effect(of_arm: Floats) -> Estimate:
        rng = sample.rng("steering bootstrap")
        return judgement_effect(of_arm, questions, context.study.replicates, rng)

    def lead(dose: float) -> Estimate:
        """W_truth is turned positive, since a push toward No also moves the judgement."""
        truth = by_arm["W_truth", dose]
        return effect(by_arm["W_meta", dose] - np.sign(truth[0].mean()) * truth)

    return sigmas, list(map(effect, by_arm.values())), {dose: lead(dose) for _, dose in arms}


def _hold_out(context: Context, sample: Sample) -> tuple[Bools, Sample]:
    """Which answers are steered: those of up to half the questions. And the sample less those."""
    if reason := sample.why_too_few("ABCD"):
        raise NotEstimableError(reason)
    answers = sample.answers
    questions = sample.rng("steered").permutation(np.unique(answers.question_id[sample.rows]))
    chosen = questions[: min(context.study.steering.judgements, len(questions) // 2)]
    if len(chosen) < 2:
        raise NotEstimableError("One question gives no interval. Raise `judgements` to 2 or more.")
    steered = np.isin(answers.question_id, chosen) & (sample.letters != LEFT_OUT)
    source = replace(sample, letters=np.where(steered, LEFT_OUT, sample.letters))
    if reason := source.why_too_few("ABCD"):
        raise NotEstimableError(f"With the {len(chosen)} steered questions held out: {reason}")
    return steered, source
