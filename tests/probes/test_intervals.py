from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from probescope.probes.auc import weighted_auc
from probescope.probes.bootstrap import group_weights
from probescope.probes.did import CELLS, difference_in_differences
from probescope.probes.intervals import (
    auc_interval,
    difference_interval,
    gamma_interval,
    share_interval,
    t_interval,
)
from probescope.probes.pooling import standardised_margin

FIXTURES = Path(__file__).parents[1] / "fixtures"


def weights_of(groups, replicates=4000):
    return group_weights(groups, replicates, np.random.default_rng(0))


def bounds(found):
    return found.low, found.high


def test_the_interval_of_a_mean_is_students():
    values = np.random.default_rng(0).normal(size=8)
    found = t_interval(weights_of(np.arange(8), 20000) @ values / 8, 8)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert bounds(found) == pytest.approx(tuple(expected), abs=0.01)


@pytest.mark.parametrize("count", [0, 3, 100, 200])
def test_a_share_of_independent_rows_has_wilsons_interval(count):
    found = share_interval(weights_of(np.arange(200)) @ (np.arange(200) < count) / 200, 200, 200)
    assert bounds(found) == pytest.approx(proportion_confint(count, 200, method="wilson"), abs=2e-3)


def test_copies_of_a_row_do_not_narrow_a_share():
    subjects = np.arange(800) // 4
    found = share_interval(weights_of(subjects) @ (subjects < 60) / 800, 800, 200)
    assert bounds(found) == pytest.approx(proportion_confint(60, 200, method="wilson"), abs=2e-3)


def test_a_perfect_auc_has_an_interval_that_narrows_with_the_rare_class():
    lows = []
    for rare in (10, 100):
        positive = np.arange(400) >= rare
        aucs = weighted_auc(np.arange(400.0), positive, weights_of(np.arange(400), 200))
        found = auc_interval(aucs, positive, np.arange(400))
        assert (found.value, found.high) == (1, 1)
        lows.append(found.low)
    assert 0.75 < lows[0] < 0.95 < lows[1] < 1


def test_a_difference_of_symmetric_intervals_is_that_of_the_paired_differences():
    first, second = np.random.default_rng(0).multivariate_normal([1, 0], [[2, 1], [1, 1]], 500).T
    found = difference_interval(
        t_interval(first, 30), t_interval(second, 30), np.array([first, second])
    )
    assert bounds(found) == pytest.approx(bounds(t_interval(first - second, 30)))


@pytest.fixture(scope="module")
def steered():
    """Samples of 20 real statements, each beside all the statements of its direction and dose."""
    table, rng = pd.read_csv(FIXTURES / "example-steering.csv.gz"), np.random.default_rng(0)
    arms = table.groupby(["dataset", "source", "direction", "layer", "dose"])
    populations = [arm[[*CELLS, "locality_kl"]].to_numpy() for _, arm in arms]
    return [(rng.choice(whole, 20), whole) for whole in populations for _ in range(20)]


def test_locality_is_covered_on_real_statements(steered):
    found = [(gamma_interval(drawn[:, 4]), whole[:, 4].mean()) for drawn, whole in steered]
    assert 0.93 <= np.mean([each.low <= truth <= each.high for each, truth in found]) <= 0.99


def test_a_standardised_effect_is_covered_on_real_statements(steered):
    covered = []
    for drawn, whole in steered:
        did = difference_in_differences(drawn[:, :4])
        truth = whole[:, :4].mean(axis=0) @ [1, -1, -1, 1] / whole[:, :4].var(axis=0).mean() ** 0.5
        effect, error = did.beta3 / did.residual_sd, did.standard_error / did.residual_sd
        covered.append(abs(effect - truth) <= standardised_margin(effect, error, 20))
    assert 0.93 <= np.mean(covered) <= 0.99
