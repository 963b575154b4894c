import numpy as np
import pytest
from statsmodels.stats.meta_analysis import combine_effects
from statsmodels.stats.multitest import multipletests

from probescope.probes.pooling import benjamini_hochberg, clopper_pearson, dersimonian_laird


def test_pooling_equals_statsmodels():
    rng = np.random.default_rng(0)
    effects, variances = rng.normal(0.3, 0.3, 48), rng.uniform(0.002, 0.02, 48)
    expected = combine_effects(effects, variances, method_re="dl", use_t=True)
    pooled = dersimonian_laird(effects, variances)
    assert pooled.value == pytest.approx(expected.mean_effect_re)
    assert pooled.tau2 == pytest.approx(expected.tau2)
    assert (pooled.low, pooled.high) == pytest.approx(tuple(expected.conf_int()[3]))


def test_three_configurations_that_differ_are_covered():
    effects = np.random.default_rng(0).normal(0.3, 0.3, (500, 3))
    pooled = [dersimonian_laird(each, np.full(3, 0.01)) for each in effects]
    assert 0.93 <= np.mean([each.low <= 0.3 <= each.high for each in pooled]) <= 0.98


def test_effects_that_agree_have_no_heterogeneity_and_one_alone_has_none_to_show():
    assert dersimonian_laird(np.array([0.3, 0.31]), np.array([0.01, 0.02])).tau2 == 0
    alone = dersimonian_laird(np.array([0.3]), np.array([0.01]))
    assert (alone.value, alone.tau2) == (0.3, None)
    assert alone.high == pytest.approx(0.3 + 0.196, abs=1e-4)


@pytest.mark.parametrize("tests", [1, 3, 48])
def test_benjamini_hochberg_equals_statsmodels(tests):
    p_values = np.random.default_rng(0).random((tests, 30)) ** 3
    expected = np.column_stack([multipletests(p, method="fdr_bh")[0] for p in p_values.T])
    np.testing.assert_array_equal(benjamini_hochberg(p_values), expected)
    np.testing.assert_array_equal(benjamini_hochberg(p_values[:, 0]), expected[:, 0])
    assert 0 < expected.mean() < 1


@pytest.mark.parametrize(
    ("successes", "published"),
    [
        (7, (0.061, 0.278)),
        (24, (0.352, 0.648)),
        (32, (0.516, 0.796)),
        (40, (0.698, 0.925)),
        (28, (0.432, 0.724)),
        (34, (0.559, 0.830)),
        (33, (0.537, 0.813)),
        (41, (0.722, 0.939)),
    ],
)
def test_the_intervals_of_the_trilemma_papers_table_a9(successes, published):
    assert clopper_pearson(successes, 48) == pytest.approx(published, abs=5e-4)
