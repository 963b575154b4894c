import numpy as np
import pytest

from probescope.probes.quadrants import absolute_judgements, relative_judgements


@pytest.mark.parametrize(("tau", "low"), [(0.7, 0.3), (0.8, 0.2), (0.9, 0.1), (0.55, 0.45)])
def test_the_absolute_bounds_are_included_and_nothing_inside_them(tau, low):
    p_judge = np.array([low, np.nextafter(low, 1), np.nextafter(tau, 0), tau, np.nan])
    assert absolute_judgements(p_judge, tau).tolist() == [-1, 0, 0, 1, 0]


@pytest.mark.parametrize(("rows", "share", "count"), [(100, 0.29, 29), (7, 0.5, 3), (2, 0.35, 0)])
def test_the_relative_rule_takes_the_share_from_each_end(rows, share, count):
    expected = [-1] * count + [0] * (rows - 2 * count) + [1] * count
    assert relative_judgements(np.arange(rows) + 5.0, share).tolist() == expected


def test_only_a_tie_that_a_cut_off_splits_is_dropped():
    log_odds = np.array([0, 1, 1, 1, 2, 2, 3, 4, 4, np.inf, np.nan])
    assert relative_judgements(log_odds, 0.3).tolist() == [-1, 0, 0, 0, 0, 0, 0, 1, 1, 1, 0]
    assert not relative_judgements(np.ones(10), 0.5).any()
