"""The steering intervals, on a model's real steered statements and judgements.

Each direction, layer and dose of a run is a population, from which samples are drawn with
replacement. Pooling draws whole configurations from those of one dose, and then their statements.
"""

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from benchmarks import real_rows
from probescope.pipelines.analyses.steering.pooled import pooled_nie, with_signed_nie
from probescope.probes.arrays import Floats
from probescope.probes.bootstrap import group_weights
from probescope.probes.did import CELLS, difference_in_differences
from probescope.probes.intervals import gamma_interval, t_interval
from probescope.probes.pooling import clopper_pearson

Trial: TypeAlias = tuple[str, str, Any, float, Any, Any, Any]
COLUMNS = ["kind", "sample", "case", "truth", "value", "low", "high"]
REPLICATES = 500


def steering_trials(draws: int, rng: np.random.Generator) -> pd.DataFrame:
    arms = real_rows.steered_statements().groupby(
        ["dose", "dataset", "source", "direction", "layer"]
    )
    trials: list[Trial] = []
    by_dose: dict[Any, list[pd.DataFrame]] = {}
    for case, (_, arm) in enumerate(arms):
        cells, divergence = arm[list(CELLS)].to_numpy(), arm["locality_kl"].to_numpy()
        for count in (8, 100):
            drawn, sample = rng.integers(len(arm), size=(draws, count)), f"{count} statements"
            effects = _effects(cells, drawn)
            trials += _of_effects(effects, sample, case)
            trials += [
                ("Locality", sample, case, divergence.mean(), found.value, found.low, found.high)
                for found in map(gamma_interval, divergence[drawn])
            ]
        by_dose.setdefault(arm["dose"].iloc[0], []).append(effects)
    for dose, family in by_dose.items():
        trials += _pooled(family, dose, draws, rng)
    trials += _judgements(draws, rng)
    return pd.DataFrame(trials, columns=COLUMNS).assign(drawn=0)


def _effects(cells: Floats, drawn: Any) -> pd.DataFrame:
    """A row for each sample, with the population's own beta3 and NIE."""
    table = pd.DataFrame(vars(difference_in_differences(cells[rows])) for rows in drawn)
    beta3 = difference_in_differences(cells).beta3
    true_nie = beta3 / np.sqrt(cells.var(axis=0).mean())
    return with_signed_nie(table.dropna()).assign(true_beta3=beta3, true_nie=true_nie)


def _of_effects(effects: pd.DataFrame, sample: str, case: int) -> Iterator[Trial]:
    for kind, columns in {
        "Steering's beta3": ["true_beta3", "beta3", "low", "high"],
        "Signed NIE": ["true_nie", "signed_nie", "signed_nie_low", "signed_nie_high"],
    }.items():
        for truth, value, low, high in effects[columns].to_numpy():
            yield kind, sample, case, truth, value, low, high


def _pooled(
    family: list[pd.DataFrame], dose: float, draws: int, rng: np.random.Generator
) -> Iterator[Trial]:
    every = pd.concat(family, ignore_index=True)
    truths = {"signed_nie": every["true_nie"].mean(), "nie": every["true_nie"].abs().mean()}
    rate = (every["p_value"] <= 0.05).mean()
    for count in (2, 4, 16):
        sample = f"{count} configurations"
        for _ in range(draws):
            drawn = every.iloc[rng.integers(len(every), size=count)]
            for name, truth in truths.items():
                found = pooled_nie(drawn, name)
                yield f"Pooled {name}", sample, dose, truth, found.value, found.low, found.high
            passed = int((drawn["p_value"] <= 0.05).sum())
            yield (
                "Success rate",
                sample,
                dose,
                rate,
                passed / count,
                *clopper_pearson(passed, count),
            )


def _judgements(draws: int, rng: np.random.Generator) -> Iterator[Trial]:
    populations = [
        shifts.reshape(-1, 2)  # a question's two answers
        for domain in ("geography", "arithmetic")
        for shifts in real_rows.steered_judgements(domain, 50)
    ]
    for count in (20, 100):
        for _ in range(draws):
            weights = group_weights(np.arange(2 * count) // 2, REPLICATES, rng)
            for case, pairs in enumerate(populations):
                shifts = pairs[rng.integers(len(pairs), size=count)].ravel()
                found = t_interval(weights @ shifts / weights.sum(axis=1), count)
                bounds = found.value, found.low, found.high
                yield "Judgement steering", f"{count} questions", case, pairs.mean(), *bounds
