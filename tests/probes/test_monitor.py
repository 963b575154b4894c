import numpy as np
import pytest
from scipy.special import expit, ndtr, ndtri
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss, roc_auc_score

from probescope.errors import NotEstimableError
from probescope.probes import monitor


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def draw(rng, questions, gap, each=4):
    """Scores of unit variance, half of it shared within a question, whose rows have one label."""
    groups = np.arange(questions).repeat(each)
    true = groups % 2 == 0
    noise = (rng.normal(size=questions)[groups] + rng.normal(size=len(groups))) / np.sqrt(2)
    return gap * true + noise, true, groups


def coverage(estimates, truth):
    return np.mean([each.low <= truth <= each.high for each in estimates])


def test_values_are_those_of_scikit_learn(rng):
    scores, true, groups = draw(rng, 200, 1)
    tied, p = scores.round(), expit(3 * scores)
    assert monitor.auc(tied, true, groups).value == pytest.approx(roc_auc_score(true, tied))
    assert monitor.brier(p, true, groups).value == pytest.approx(brier_score_loss(true, p))
    observed, predicted = calibration_curve(true, p, n_bins=10)
    bins = monitor.reliability(p, true, groups)
    assert sum(each.rows for each in bins) == len(p)
    assert [each.observed.value for each in bins[2:-2]] == pytest.approx(observed[1:-1])
    assert [each.predicted for each in bins[2:-2]] == pytest.approx(predicted[1:-1])
    assert bins[-1].observed.value == pytest.approx(true[p >= 0.99].mean())


def test_intervals_hold_their_level_on_grouped_rows(rng):
    tables = [draw(rng, 60, 1) for _ in range(400)]
    auc, noisier = ndtr(1 / np.sqrt(2)), ndtr(1 / 2)
    assert 0.92 <= coverage([monitor.auc(*table) for table in tables], auc) <= 0.98
    differences = [monitor.auc_difference(s, s + rng.normal(size=240), *t) for s, *t in tables]
    assert 0.92 <= coverage(differences, auc - noisier) <= 0.98
    briers = [monitor.brier(expit(scores), *table) for scores, *table in tables]
    assert 0.92 <= coverage(briers, np.mean([each.value for each in briers])) <= 0.995


@pytest.mark.parametrize("questions", [100, 600])
def test_recall_counts_the_error_of_its_threshold(questions, rng):
    tables = [draw(rng, questions, 2.5) for _ in range(300)]
    found = [monitor.recall(*table) for table in tables]
    truth = ndtr(2.5 + ndtri(0.01))
    assert coverage([each.recall for each in found], truth) >= 0.93
    assert np.mean([ndtr(each.threshold - 2.5) for each in found]) == pytest.approx(0.01, abs=0.003)
    # With the threshold taken as known, the same figure would be far too sure.
    sure = [
        monitor.recall(*table, controls=np.full(99, each.threshold), rate=0.5).recall
        for table, each in zip(tables, found, strict=True)
    ]
    assert coverage(sure, truth) < 0.8
    if questions == 600:
        assert np.mean([each.recall.high - each.recall.low for each in found]) < 0.3


def test_control_rows_set_the_threshold():
    scores, true = np.array([0.5, 1.0, 1.5, 2.0, -9.0]), np.arange(5) == 4
    found = monitor.recall(scores, true, range(5), controls=np.arange(199.0))
    assert (found.threshold, found.controls, found.recall.value) == (1, 199, 0.25)
    assert found.recall.low == 0
    assert monitor.recall(scores, true, range(5), controls=np.arange(99.0)).threshold == 0
    with pytest.raises(NotEstimableError):
        monitor.recall(scores, true, range(5), controls=np.arange(98.0))


def test_cells_are_compared_in_pairs(rng):
    cells = np.repeat([*"ABCD", ""], [30, 9, 30, 30, 30])
    scores = rng.normal(size=len(cells)) + (cells == "C")
    found = monitor.cell_aucs(scores, cells, range(len(cells)))
    assert [pair for pair, estimate in found.items() if not estimate.estimable] == [
        "BD",
        "AB",
        "CB",
    ]
    for pair in ("AC", "CD"):
        rows = np.isin(cells, list(pair))
        expected = roc_auc_score(cells[rows] == pair[0], scores[rows])
        assert found[pair].value == pytest.approx(expected)


def test_rows_of_one_question_have_no_interval():
    p, true, groups = np.array([0.25, 0.25, 0.75, 0.75]), np.arange(4) > 0, [0, 0, 1, 2]
    assert [each.observed.estimable for each in monitor.reliability(p, true, groups)] == [
        False,
        True,
    ]
    assert not monitor.recall(p, true, groups, controls=np.arange(99.0)).recall.estimable


def test_what_cannot_be_estimated_is_refused():
    scores, groups = np.array([0.2, 0.4, 1.5]), range(3)
    for figure, true in [
        (monitor.auc, [1, 1, 1]),
        (monitor.recall, [1, 1, 1]),
        (monitor.brier, [1, 0, 1]),
    ]:
        with pytest.raises(NotEstimableError):
            figure(scores, np.array(true, bool), groups)


def test_a_difference_of_shares_holds_its_level_where_questions_have_rows_on_both_sides(rng):
    groups, first = np.arange(60).repeat(4), np.arange(240) % 2 == 0
    covered = 0
    for _ in range(400):
        flags = rng.random(240) < rng.uniform(0, 0.6, 60)[groups] + 0.2 * first
        found = monitor.share_difference(flags, first, groups)
        covered += found.low < 0.2 < found.high
    assert found.value == pytest.approx(flags[first].mean() - flags[~first].mean())
    assert 0.92 < covered / 400 < 0.98
