import numpy as np
import pytest
from sklearn.metrics import matthews_corrcoef

from probescope.probes.metrics import confusions, mcc, share


def test_mcc_matches_scikit_learn_on_the_rows_that_did_not_abstain():
    rng = np.random.default_rng(0)
    labels = rng.integers(3, size=80)
    predicted = np.where(rng.random(80) < 0.5, labels, rng.integers(4, size=80))
    weights, kept = rng.poisson(size=(5, 80)).astype(float), predicted < 3
    expected = [
        matthews_corrcoef(labels[kept], predicted[kept], sample_weight=w[kept]) for w in weights
    ]
    assert mcc(confusions(labels, predicted, 3, weights)) == pytest.approx(expected)


@pytest.mark.parametrize("predicted", [[0, 0, 0], [3, 3, 3], [0, 1, 3]])
def test_mcc_is_undefined_rather_than_zero(predicted):
    counts = confusions(np.array([0, 0, 1]), np.array(predicted), 3, np.ones((1, 3)))
    assert np.isnan(mcc(counts)).all()


def test_a_share_of_nothing_is_undefined():
    found = share(np.array([1, 0]), np.array([4, 0]), np.array([[2.0, 1], [0, 3]]))
    assert np.array_equal(found, [0.25, np.nan], equal_nan=True)
