import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from probescope.probes.auc import weighted_auc


@pytest.mark.parametrize(("score_rows", "weight_rows"), [((), 6), ((6,), 6), ((6,), 1)])
def test_it_equals_scikit_learn_with_ties_and_weights(score_rows, weight_rows):
    rng = np.random.default_rng(0)
    scores = rng.integers(7, size=(*score_rows, 60)).astype(float)
    positive, weights = rng.random(60) < 0.4, rng.poisson(1, (weight_rows, 60)) / 3
    expected = [
        roc_auc_score(positive, score, sample_weight=weight)
        for score, weight in zip(*np.broadcast_arrays(scores, weights), strict=True)
    ]
    assert weighted_auc(scores, positive, weights) == pytest.approx(expected)


def test_an_empty_class_or_a_missing_score_gives_no_auc():
    scores = np.array([[1, 2, 3], [1, 2, 3], [np.nan, 2, 3]])
    weights = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1.0]])
    aucs = weighted_auc(scores, np.array([False, True, False]), weights)
    np.testing.assert_array_equal(aucs, [0.5, np.nan, np.nan])


def test_lengths_that_differ_are_refused():
    with pytest.raises(ValueError, match="shape"):
        weighted_auc(np.arange(3.0), np.array([True, False, True]), np.ones((1, 2)))
