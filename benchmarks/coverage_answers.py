"""The self-judgement intervals, on samples of a model's real answers and activations.

Questions are drawn without replacement, since a repeated one would be in two folds. Where the
directions are refitted, the truth is the mean estimate over all samples. Where they are taken as
given, they come from a fixed source, and the truth is their result on the whole target.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from benchmarks import real_rows
from probescope.pipelines.analyses.self_judgement import controls
from probescope.pipelines.analyses.self_judgement.experiments import (
    Experiment,
    main_experiments,
    over_target,
    over_window,
    run_experiments,
)
from probescope.pipelines.analyses.self_judgement.quadrants import JudgedAnswers, single_row_sample
from probescope.pipelines.analyses.self_judgement.samples import Sample
from probescope.pipelines.analyses.self_judgement.transfers import Transfer
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.core.randomness import seeded
from probescope.probes.arrays import Floats, Ints
from probescope.probes.pooling import clopper_pearson

LAYERS, DEPTH, SHARE, REPLICATES = (13, 19), 32, 0.35, 200
PILOT, ASKED = 50, 1000  # questions, with or without a pair
SHARPNESS = 0.25  # in each feature's standard deviations


@dataclass(frozen=True)
class Population:
    name: str
    table: pd.DataFrame  # a question's two answers are neighbours
    layers: dict[int, Floats]

    @property
    def questions(self) -> int:
        return len(self.table) // 2

    def draw(self, questions: int, rng: np.random.Generator) -> Ints:
        drawn = rng.choice(self.questions, questions, replace=False)
        return np.sort(np.r_[2 * drawn, 2 * drawn + 1])

    def sample(self, context: Any, rows: Ints, judgement: str = "log_odds") -> Sample:
        own = {name: column.to_numpy()[rows] for name, column in self.table.items()}
        answers = JudgedAnswers(
            self.name,
            "name",
            question_id=rows // 2,
            sample=own["sample"],
            correct=own["correct"].astype(bool),
            log_odds=own[judgement],
            p_judge=expit(own[judgement]),
            xy_log_odds=None,
            log_prob=own["log_probability"],
            n_tokens=own["n_tokens"].astype(int),
            rendered_length=own["rendered_length"].astype(int),
            activations=lambda layer: self.layers[layer][rows],
        )
        letters = single_row_sample(answers, "relative", SHARE)
        return Sample(context, answers, letters, "relative", SHARE)

    def sharpened(self, strength: float) -> "Population":
        """With the judgement added along one direction, so that the AUCs come near 0 and 1."""
        endorsed = np.sign(self.table["log_odds"] - self.table["log_odds"].median()).to_numpy()
        along = np.random.default_rng(0).choice([-1, 1], self.layers[LAYERS[0]].shape[1])
        layers = {
            layer: (x + strength * np.outer(endorsed, along * x.std(axis=0))).astype(np.float32)
            for layer, x in self.layers.items()
        }
        return Population(self.name, self.table, layers)


def answer_trials(draws: int, rng: np.random.Generator) -> pd.DataFrame:
    """Geography and arithmetic are each the target in turn."""
    both = [Population(name, *real_rows.answers(name)) for name in ("geography", "arithmetic")]
    sharp = [population.sharpened(SHARPNESS) for population in both]
    plans = [("60 questions", both, 60), ("200 questions", both, 200), ("AUC near 1", sharp, 60)]
    return pd.concat(
        [
            _trials(source, target, questions, draws, rng).assign(sample=sample)
            for sample, pair, questions in plans
            for source, target in (pair, pair[::-1])
        ]
        + [_pilots(population, draws, rng) for population in both]
    )


def _trials(
    source: Population, target: Population, questions: int, draws: int, rng: np.random.Generator
) -> pd.DataFrame:
    context = _context(rng)
    fixed = source.sample(context, source.draw(questions * 2, rng))
    whole = Transfer(fixed, target.sample(context, np.arange(len(target.table))))
    key = ["kind", "statistic", "layer"]
    truths = pd.DataFrame(_rows(context, _as_given(whole))).set_index(key)["value"]
    truths = truths.drop("Transfer, length matched", level="kind")  # it picks rows at random
    rows: list[dict[str, Any]] = []
    for _ in range(draws):
        context, drawn = _context(rng), target.draw(questions, rng)
        own, relabelled = (target.sample(context, drawn, j) for j in ("log_odds", "xy_log_odds"))
        fresh = source.sample(context, source.draw(questions, rng))
        experiments = [*_refitted(own, relabelled, fresh), *_as_given(Transfer(fixed, own))]
        rows += _rows(context, experiments)
    trials = pd.DataFrame(rows).join(truths.rename("truth"), on=key)
    return trials.assign(
        truth=trials["truth"].fillna(trials.groupby(key)["value"].transform("mean")),
        case=f"{target.name} " + trials["statistic"] + " " + trials["layer"].astype(str),
        drawn=questions / target.questions,
    )


def _refitted(own: Sample, relabelled: Sample, source: Sample) -> Iterator[Experiment]:
    held_out, between = Transfer(own, own), Transfer(source, own)
    for experiment in main_experiments(held_out):
        yield Experiment(
            held_out, "Held out", experiment.prepare, experiment.statistics, curve=True
        )
    yield Experiment(Transfer(own, relabelled), "Held out, X/Y labels", over_target)
    yield Experiment(held_out, "Held out, source fixed effects", controls.source_fixed_effects)
    yield from _adjusted(held_out, "Held out")
    yield Experiment(between, "Transfer, refitted", over_window)
    yield Experiment(between, "Transfer, source fixed effects", controls.source_fixed_effects)


def _as_given(transfer: Transfer) -> Iterator[Experiment]:
    yield Experiment(transfer, "Transfer, as given", over_target, curve=True)
    yield from _adjusted(transfer, "Transfer")


def _adjusted(transfer: Transfer, name: str) -> Iterator[Experiment]:
    effects = controls.target_fixed_effects, controls.FIXED_EFFECT_STATISTICS
    yield Experiment(transfer, f"{name}, target fixed effects", *effects)
    yield Experiment(transfer, f"{name}, residualised", controls.residualised)
    yield Experiment(transfer, f"{name}, length matched", controls.matched_on_length)


def _rows(context: Any, experiments: Iterable[Experiment]) -> list[dict[str, Any]]:
    return [
        outcome.row() | {"kind": outcome.experiment.control, "layer": outcome.layer or -1}
        for outcome in run_experiments(context, list(experiments), "")
    ]


def _context(rng: np.random.Generator) -> Any:
    """What the experiments ask of a run. Samples of one draw share their resamples, as in a run."""
    return SimpleNamespace(
        study=SimpleNamespace(replicates=REPLICATES),
        backend=SimpleNamespace(n_layers=DEPTH),
        layers=LAYERS,
        progress=Progress(),
        rng=partial(seeded, int(rng.integers(2**31))),
    )


def _pilots(population: Population, draws: int, rng: np.random.Generator) -> pd.DataFrame:
    """The share of questions with an answer in a conflict cell, from the first few."""

    def counts(rows: Ints) -> list[int]:
        letters = population.sample(None, rows).letters
        return [int(np.count_nonzero(letters == cell)) for cell in "BC"]

    whole = counts(np.arange(len(population.table)))
    paired = rng.hypergeometric(population.questions, ASKED - population.questions, PILOT, draws)
    trials = pd.DataFrame(
        [
            (cell, total / ASKED, count / PILOT, *clopper_pearson(count, PILOT))
            for pairs in paired
            for cell, total, count in zip(
                "BC", whole, counts(population.draw(pairs, rng)), strict=True
            )
        ],
        columns=["case", "truth", "value", "low", "high"],
    )
    return trials.assign(
        kind="Pilot's forecast",
        sample=f"{PILOT} questions",
        case=population.name + trials["case"],
        drawn=PILOT / ASKED,
    )
