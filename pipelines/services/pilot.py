"""Forecasting a study from its first few questions."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.self_judgement.judgement_steering import (
    steered_layer,
    steering_cases,
)
from probescope.pipelines.analyses.self_judgement.judging import judge_block, judged_answers
from probescope.pipelines.analyses.self_judgement.quadrants import RULES, main_sample
from probescope.pipelines.analyses.self_judgement.samples import COMPONENTS
from probescope.pipelines.analyses.veracity.corpus import corpus
from probescope.pipelines.backends.cache import Arrays, Cache, held_bytes
from probescope.pipelines.backends.cached_model import CachedModel, local_model
from probescope.pipelines.backends.prefix_tree import prefix_tree
from probescope.pipelines.backends.read_shards import MEMBERS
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
    """Only work that the cache lacked is timed. If there was none, a block is done again."""
    if not context.domains:
        raise ProbescopeError("--pilot tries questions, and the study has none. Add --questions.")
    if context.optional_model is None:
        raise ProbescopeError("--pilot times a model. Add --model, or run the log without a pilot.")
    _ = local_model(context.model).checkpoint.network  # loading is not part of the rate
    return [
        *(_domain(context, domain, questions) for domain in context.domains.values()),
        *(_statements(context, name) for name in context.datasets),
    ]


class _MeteredCache:
    """Counts the bytes that are written to a cache, and the finds of earlier work."""

    def __init__(self, cache: Cache) -> None:
        self._cache, self._own = cache, set[str]()
        self.written = self.finds = 0

    def __contains__(self, key: str) -> bool:
        return key in self._cache

    def __getitem__(self, key: str) -> Arrays:
        self.finds += key not in self._own and not key.endswith(MEMBERS)
        return self._cache[key]

    def __setitem__(self, key: str, arrays: Arrays) -> None:
        self._cache[key] = arrays
        self._own.add(key)
        self.written += held_bytes({key: arrays})

    def __iter__(self) -> Iterator[str]:
        return iter(self._cache)


def _domain(context: Context, whole: Domain, questions: int) -> Forecast:
    """Whole blocks are tried, so that the run finds them in the cache."""
    ends = [] if whole.logged else accumulate(len(block.questions) for block in whole.blocks())
    count = next((end for end in ends if end >= questions), questions)
    domain = replace(whole, questions=whole.questions[:count], fill=0)
    trial, costs = _tried(context, domain, local_model(context.model).cache)
    costs = costs or _tried(context, domain.blocks()[0], {})[1]
    timed, seconds, stored = map(sum, zip(*costs, strict=True))
    size = len(whole.questions)
    return Forecast(
        domain.name,
        size,
        len(domain.questions),
        seconds * size / timed + _steering_seconds(trial, domain),
        round(stored * size / timed),
        tuple(_conflicts(trial, domain, size / len(domain.questions))),
    )


def _tried(
    context: Context, domain: Domain, cache: Cache
) -> tuple[Context, list[tuple[int, float, int]]]:
    """The context, and the questions, seconds and bytes of each block that was all new."""
    meter, costs = _MeteredCache(cache), []
    model = CachedModel(local_model(context.model).checkpoint, meter, context.progress)
    trial = replace(context, domains={domain.name: domain}, optional_backend=model, _memo={})
    for block in domain.blocks():
        started, finds, written = time.monotonic(), meter.finds, meter.written
        judge_block(trial, block)
        if meter.finds == finds:
            costs.append(
                (len(block.questions), time.monotonic() - started, meter.written - written)
            )
    return trial, costs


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

    model = CachedModel(local_model(trial.model).checkpoint, {}, trial.progress)

    def seconds(vectors: int) -> float:
        started = time.monotonic()
        shape = (vectors, trial.model.hidden_size)
        model.steer(cases, steered_layer(trial), np.ones(shape), "Timing steering")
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
