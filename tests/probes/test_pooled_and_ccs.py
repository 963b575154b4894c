import numpy as np
import pytest
from scipy.optimize import approx_fprime
from scipy.special import softmax
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from probescope.errors import NotEstimableError
from probescope.pipelines.core.examples import Example
from probescope.pipelines.data.statement_text import contrast_pairs
from probescope.probes import CCS, AttentionPooled, MeanLogistic, attention, ccs
from probescope.probes.bags import Bags


def needles(count, seed):
    """One token of each bag is marked by feature 0, and it alone has the label in feature 1."""
    rng = np.random.default_rng(seed)
    bags, true = [rng.normal(size=(n, 12)) for n in rng.integers(5, 40, count)], []
    for bag in bags:
        true.append(rng.random() < 0.5)
        bag[rng.integers(len(bag)), :2] = 5, 2 if true[-1] else -2
    return [bag * np.arange(1, 13) + 50 for bag in bags], np.array(true)


def test_mean_logistic_is_scikit_learns_on_the_means():
    (bags, true), (others, _) = needles(200, 0), needles(50, 1)
    plain = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10))
    plain.fit([bag.mean(axis=0) for bag in bags], true)
    expected = plain.predict_proba([bag.mean(axis=0) for bag in others])
    found = MeanLogistic().fit(bags, true).predict_proba(others)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_attention_finds_the_token_that_a_mean_drowns():
    (bags, true), (others, truth) = needles(300, 0), needles(300, 1)
    fitted = AttentionPooled().fit(bags, true)
    scores = fitted.decision_function(others)
    assert roc_auc_score(truth, scores) > 0.97
    assert roc_auc_score(truth, MeanLogistic().fit(bags, true).decision_function(others)) < 0.8
    readout, intercept = fitted.probe_.readout[0], fitted.probe_.intercept[0]
    plain = [softmax(bag @ fitted.query_) @ bag @ readout + intercept for bag in others]
    np.testing.assert_allclose(scores, plain, atol=1e-9)
    np.testing.assert_array_equal(clone(fitted).fit(bags, true).query_, fitted.query_)


@pytest.mark.parametrize(("classes", "heads"), [(2, 1), (3, 3)])
def test_the_gradient_of_attention_with_shared_tokens(classes, heads):
    rng = np.random.default_rng(0)
    bags = Bags(rng.normal(size=(9, 4)), rng.integers(9, size=20), np.array([0, 1, 4, 9, 11, 20]))
    given, point = (bags, np.arange(5) % classes, 0.7), rng.normal(size=4 + 5 * heads)
    numeric = approx_fprime(point, lambda at: attention.objective(at, *given)[0])
    np.testing.assert_allclose(attention.objective(point, *given)[1], numeric, atol=1e-5)


def test_the_gradient_of_ccs():
    rng = np.random.default_rng(0)
    pairs, point = rng.normal(size=(2, 15, 4)), rng.normal(size=5)
    numeric = approx_fprime(point, lambda at: ccs.objective(at, pairs, 0.1)[0])
    np.testing.assert_allclose(ccs.objective(point, pairs, 0.1)[1], numeric, atol=1e-6)


def contrasts(count, seed):
    """Negation moves a row further than truth does, and so is the easier way to be consistent."""
    rng, axes = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(2, 20))
    negated = np.tile([False, True], count)
    true = np.repeat(rng.random(count) < 0.5, 2) ^ negated
    rows = np.repeat(rng.normal(size=(count, 20)), 2, axis=0) + rng.normal(size=(2 * count, 20)) / 2
    return rows + np.column_stack([2 * true, 4 * negated]) @ axes, true, negated


def test_ccs_finds_truth_and_labels_set_only_its_sign():
    (rows, true, negated), (others, truth, _) = contrasts(150, 0), contrasts(150, 1)
    pairs = np.arange(300) // 2
    fitted = CCS().fit(rows, true, pairs, negated)
    assert roc_auc_score(truth, fitted.decision_function(others)) > 0.97
    assert roc_auc_score(truth, CCS().fit(rows, true, pairs).decision_function(others)) < 0.8
    noisy = true ^ (np.random.default_rng(2).random(300) < 0.3)
    for labels, sign in ((noisy, 1), (~true, -1)):
        again = clone(fitted).fit(rows, labels, pairs, negated)
        np.testing.assert_array_equal(again.probe_.readout, sign * fitted.probe_.readout)
    few = clone(fitted).fit(rows, [*true[:4], *[None] * 296], pairs, negated)
    np.testing.assert_array_equal(few.probe_.readout, fitted.probe_.readout)
    blind = clone(fitted).fit(rows, None, pairs, negated)
    assert abs(blind.probe_.steer[0] @ fitted.probe_.steer[0]) == pytest.approx(1)


@pytest.mark.parametrize("pairs", [None, np.arange(60), np.arange(60) // 3, np.arange(8)])
def test_ccs_refuses_rows_that_are_not_paired(pairs):
    with pytest.raises(NotEstimableError, match="pair"):
        CCS().fit(*contrasts(30, 0)[:2], pairs)


def test_pairs_are_negations_or_groups_of_two():
    rows = [
        Example("Riga is in Peru.", group="Riga"),
        Example("Riga is in Latvia.", group="Riga"),
        Example("Riga isn't in Peru.", group="Riga", negated=True),
        Example("Two is even.", group="2"),
        Example("Two is odd.", group="2"),
        Example("Ice is cold.", group="ice"),
        Example("Ice is cold.", group="ice"),
    ]
    assert contrast_pairs(rows) == [0, -1, 0, 3, 3, -1, -1]
