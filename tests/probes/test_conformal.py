import numpy as np
import pytest
from scipy.special import expit, softmax

from probescope.probes import conformal


def kept(calibration, scores):
    p_values = conformal.p_values(np.array(calibration, float), np.array(scores, float))
    return conformal.prediction_sets(p_values, 0.1).tolist()


def test_five_calibration_scores_rule_out_nothing():
    assert kept(range(5), [-1, 3, 1e9]) == [True] * 3


def test_the_boundary_is_a_calibration_score_and_is_kept():
    assert kept(range(1, 20), [18, 18.5]) == [True, False]


def test_only_a_set_of_one_label_is_an_answer():
    sets = np.array([[0, 1, 0], [0, 0, 0], [1, 0, 1]], bool)
    assert conformal.outcomes(sets).tolist() == [1, 3, 3]


@pytest.mark.parametrize("classes", [2, 3, 4])
def test_nonconformity_is_the_log_odds_of_the_margin_score(classes):
    logits = np.random.default_rng(0).normal(size=(50, classes)) * 2
    margins = [
        [(1 - (row[y] - np.delete(row, y).max())) / 2 for y in range(classes)]
        for row in softmax(logits, axis=1)
    ]
    assert np.allclose(expit(conformal.nonconformity(logits)), margins)


def test_very_sure_scores_neither_overflow_nor_tie():
    scores = np.array([50.0, 51, 800, 1e5])
    two = conformal.nonconformity(np.outer(scores, [0, 1]))
    assert np.array_equal(two, conformal.binary_nonconformity(scores))
    three = conformal.nonconformity(np.outer(scores, [0, 1, -1]))
    assert (np.diff(three, axis=0) * [1, -1, 1] > 0).all()


@pytest.mark.parametrize("classes", [2, 3])
def test_coverage_over_many_seeds_is_the_promised_one(classes):
    covered = []
    for seed in range(500):
        rng = np.random.default_rng(seed)
        codes = rng.integers(classes, size=149)
        scores = conformal.nonconformity(np.eye(classes)[codes] + rng.normal(size=(149, classes)))
        p_values = conformal.p_values(conformal.calibrate(scores[:49], codes[:49]), scores[49:])
        covered.append(conformal.prediction_sets(p_values, 0.1)[np.arange(100), codes[49:]].mean())
    # Exactly 45/50 is expected; a rule that is off by one gives 0.88 or 0.92.
    assert np.mean(covered) == pytest.approx(0.9, abs=0.007)
