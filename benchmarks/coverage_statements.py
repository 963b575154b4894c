"""The intervals of a probe's metrics, on samples of real statements and activations.

A probe is fitted and calibrated once, on two fifths of a set's subjects. The other rows are the
population: samples are drawn from it with replacement, and the truth is the metric on all of it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from benchmarks import real_rows
from probescope.pipelines.analyses.veracity.corpus import Rows
from probescope.pipelines.analyses.veracity.estimates import Scoreboard
from probescope.pipelines.analyses.veracity.scoring import (
    Predictions,
    calibrate,
    predict,
    score_bags,
)
from probescope.pipelines.core.probe import Scores
from probescope.pipelines.core.randomness import seeded
from probescope.probes.arrays import Bools, Ints, Labels
from probescope.probes.bags import Bags
from probescope.probes.estimator import ProbeEstimator
from probescope.probes.last_token_logistic import LastTokenLogistic
from probescope.probes.mean_difference import MeanDifference

Drawn: TypeAlias = tuple[Ints, Ints, Labels]  # rows of the population, subjects and labels

ALPHA, REPLICATES = 0.1, 500
KINDS = {
    "auc_true_false": "Probe AUC",
    "auc_neither": "Probe AUC",
    "mcc": "MCC",
    "mcc_accepted": "MCC",
    "mcc_abstain_as_neither": "MCC",
    "weighted_mcc": "W-MCC",
    "acceptance": "Rates",
    "coverage": "Rates",
    "confident_neither": "Rates",
    "confident_prefix": "Rates",
    "set_size": "Set size",
}


@dataclass(frozen=True)
class Population:
    name: str
    labels: Labels
    subjects: list[Ints]  # each one's rows
    given: Predictions

    def measured(self, drawn: Drawn, seed: int) -> pd.DataFrame:
        """Only last tokens are read, so each stands in for its row's prefix too."""
        rows, subjects, labels = drawn
        given, count = self.given, len(rows)
        assert given.p_values is not None
        assert given.called is not None
        bags = Bags(np.empty((1, 0)), np.zeros(count, np.intp), np.arange(count + 1))
        never = np.zeros(count, bool)
        study = SimpleNamespace(replicates=REPLICATES, veracity=SimpleNamespace(alpha=ALPHA))
        context: Any = SimpleNamespace(study=study, rng=partial(seeded, seed))
        board = Scoreboard(context, Rows(rows, rows, labels, subjects, never, bags, never))
        own = given.log_probs[rows], given.outcomes[rows], given.p_values[rows]
        predictions = Predictions(given.classes, *own, given.called[rows])
        return pd.DataFrame(board.estimates(predictions, by_polarity=False))

    def by_subject(self, count: int, rng: np.random.Generator) -> Drawn:
        drawn = [self.subjects[n] for n in rng.integers(len(self.subjects), size=count)]
        rows = np.concatenate(drawn)
        return rows, np.repeat(np.arange(count), list(map(len, drawn))), self.labels[rows]

    def rare(self, rng: np.random.Generator | None, *, shuffled: bool = False) -> Drawn:
        """390 true and 10 false rows, each its own subject. With no `rng`, the population."""
        true, false = (np.flatnonzero(self.labels == label) for label in ("true", "false"))
        if rng is None:
            rows = np.r_[np.resize(true, 39 * len(false)), false]
        else:
            rows = np.r_[rng.choice(true, 390), rng.choice(false, 10)]
        labels = rng.permutation(self.labels[rows]) if rng and shuffled else self.labels[rows]
        return rows, np.arange(len(rows)), labels


def statement_trials(draws: int, rng: np.random.Generator) -> pd.DataFrame:
    trials = []
    for population in _populations(rng):
        subjects = np.empty(len(population.labels), np.intp)
        for number, rows in enumerate(population.subjects):
            subjects[rows] = number
        whole = population.measured((np.arange(len(subjects)), subjects, population.labels), 0)
        rare = population.measured(population.rare(None), 0)
        chance = rare[rare["metric"].isin(["auc_true_false", "mcc"])]
        plans: dict[str, tuple[Callable[[], Drawn], pd.DataFrame]] = {
            "25 subjects": (partial(population.by_subject, 25, rng), whole),
            "125 subjects": (partial(population.by_subject, 125, rng), whole),
            "390 true, 10 false": (partial(population.rare, rng), rare),
            "390 and 10, random labels": (
                partial(population.rare, rng, shuffled=True),
                chance.assign(value=np.where(chance["metric"] == "mcc", 0, 0.5)),
            ),
        }
        for sample, (draw, truths) in plans.items():
            found = pd.concat(population.measured(draw(), seed) for seed in range(draws))
            truth = truths[["metric", "value"]].dropna().rename(columns={"value": "truth"})
            trials.append(found.merge(truth).assign(sample=sample, case=population.name))
    every = pd.concat(trials).assign(drawn=0)
    return every.assign(kind=every["metric"].map(KINDS), case=every["case"] + " " + every["metric"])


def _populations(rng: np.random.Generator) -> list[Population]:
    """Two-class and three-class probes, from weak to nearly perfect."""
    return [
        _population("cities", 2000, 19, LastTokenLogistic(), rng),
        _population("cities", 2000, 16, MeanDifference(), rng),
        _population("words", 1200, 13, LastTokenLogistic(), rng),
    ]


def _population(
    name: str, limit: int, layer: int, estimator: ProbeEstimator, rng: np.random.Generator
) -> Population:
    table, layers = real_rows.statements(name, limit)
    labels, subjects = table["label"].to_numpy(str), pd.factorize(table["subject"])[0]
    lot = rng.random(subjects.max() + 1)[subjects]
    train, calibration, test = lot < 0.25, (lot >= 0.25) & (lot < 0.4), lot >= 0.4
    if isinstance(estimator, MeanDifference):
        train &= labels != "neither"
    probe = estimator.fit(layers[layer][train], labels[train]).probe_

    def scores(rows: Bools) -> Scores:
        return score_bags(probe, Bags.singletons(layers[layer][rows]), ["last_token"])["last_token"]

    given = predict(scores(test), calibrate(scores(calibration), labels[calibration]), ALPHA)
    rows = [np.flatnonzero(subjects[test] == each) for each in np.unique(subjects[test])]
    return Population(f"{name} {layer}", labels[test], rows, given)
