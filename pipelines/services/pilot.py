"""Forecasting a study from its first few questions."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.self_judgement.answer_tables import answer_tables
from probescope.pipelines.analyses.self_judgement.judgement_steering import (
    steered_layer,
    steering_cases,
)
from probescope.pipelines.analyses.self_judgement.judging import judged_answers
from probescope.pipelines.analyses.self_judgement.quadrants import RULES, main_sample
from probescope.pipelines.analyses.self_judgement.samples import COMPONENTS
from probescope.pipelines.analyses.veracity.corpus import corpus
from probescope.pipelines.backends.cache import Arrays, held_bytes
from probescope.pipelines.backends.cached_model import CachedModel, local_model
from probescope.pipelines.backends.prefix_tree import prefix_tree
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.examples import Domain
from probescope.probes.pooling import clopper_pearson

_TIMED_STATEMENTS = 200
_TIMED_VECTORS = 16


@dataclass(frozen=True)
class ExpectedRows:
    """How many answers of the whole study should fall in a conflict quadrant."""

    rule: str
    quadrant: str
    rows: int
    low: int  # a 95% interval for the expectation
    high: int


@dataclass(frozen=True)
class Forecast:
    """What one dataset or domain of the whole study should cost, and yield."""

    data: str
    size: int  # questions or statements in the whole study
    piloted: int
    seconds: float  # of model work
    cache_bytes: int
    conflicts: tuple[ExpectedRows, ...] = ()


def forecast(context: Context, questions: int) -> list[Forecast]:
    """The work is done afresh, in memory, so that no cache hit flatters the time."""
    if not context.domains:
        raise ProbescopeError("--pilot tries questions, and the study has none. Add --questions.")
    if context.optional_model is None:
        raise ProbescopeError("--pilot times a model. Add --model, or run the log without a pilot.")
    _ = local_model(context.model).checkpoint.network  # loading is not part of the rate
    return [
        *(_domain(context, domain, questions) for domain in context.domains.values()),
        *(_statements(context, name) for name in context.datasets),
    ]


def _domain(context: Context, whole: Domain, questions: int) -> Forecast:
    domain = replace(whole, questions=whole.questions[:questions])
    cache: dict[str, Arrays] = {}
    model = CachedModel(local_model(context.model).checkpoint, cache, context.progress)
    trial = replace(context, domains={domain.name: domain}, optional_backend=model, _memo={})
    started = time.monotonic()
    answer_tables(trial, domain)
    scale = len(whole.questions) / len(domain.questions)
    seconds, stored = (time.monotonic() - started) * scale, held_bytes(cache) * scale
    return Forecast(
        domain.name,
        len(whole.questions),
        len(domain.questions),
        seconds + _steering_seconds(trial, domain),
        round(stored),
        tuple(_conflicts(trial, domain, scale)),
    )


def _conflicts(trial: Context, domain: Domain, scale: float) -> Iterator[ExpectedRows]:
    """A question has one correct answer to put in B, and one or several wrong ones for C."""
    answers = judged_answers(trial, domain.name)
    wrong = sum(max(len(question.options) - 1, 1) for question in domain.questions)
    for rule in RULES:
        letters = main_sample(answers, rule, trial.study.self_judgement)
        for quadrant, chances in (("B", len(domain.questions)), ("C", wrong)):
            count = int(np.count_nonzero(letters == quadrant))
            chances = max(chances, count)
            low, high = (round(p * chances * scale) for p in clopper_pearson(count, chances))
            yield ExpectedRows(rule, quadrant, round(count * scale), low, high)


def _steering_seconds(trial: Context, domain: Domain) -> float:
    settings, answers = trial.study.steering, judged_answers(trial, domain.name)
    if not settings.judgements or domain.kind == "choice" or not len(answers.sample):
        return 0.0
    cases = steering_cases(trial, domain, [(answers.question_id[0], int(answers.sample[0]))])

    def seconds(vectors: int) -> float:
        started = time.monotonic()
        shape = (vectors, trial.model.hidden_size)
        trial.model.steer(cases, steered_layer(trial), np.ones(shape), "Timing steering")
        return time.monotonic() - started

    fixed = seconds(1)
    each = max(seconds(1 + _TIMED_VECTORS) - fixed, 0) / _TIMED_VECTORS
    vectors = 2 * len(COMPONENTS) * len(settings.doses) * (1 + settings.nulls)
    return 2 * settings.judgements * (fixed + vectors * each)


def _statements(context: Context, name: str) -> Forecast:
    """Scaled by tree nodes, since a whole dataset shares more beginnings than a part of it."""
    data = corpus(context, name)
    timed = data.examples[:_TIMED_STATEMENTS]
    cache: dict[str, Arrays] = {}
    model = CachedModel(local_model(context.model).checkpoint, cache, context.progress)
    ids = [model.encode(example).ids for example in data.examples]
    started = time.monotonic()
    model.activations(timed, data.layers, f"Timing {name}")
    seconds = time.monotonic() - started
    scale = len(prefix_tree(ids)) / len(prefix_tree(ids[: len(timed)]))
    return Forecast(name, len(ids), len(timed), seconds * scale, round(held_bytes(cache) * scale))
