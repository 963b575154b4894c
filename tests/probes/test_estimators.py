import json
import subprocess
import sys

import numpy as np
import pytest
from sklearn.covariance import OAS, ShrunkCovariance
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import matthews_corrcoef, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from probescope import probes
from probescope.errors import NotEstimableError
from probescope.probes import TTPD, LastTokenLogistic, MeanDifference, SupervisedPCA, logistic
from probescope.probes.nulls import unit

ESTIMATORS = [getattr(probes, name) for name in probes.__all__ if name != "CCS"]  # needs pairs
every_estimator = pytest.mark.parametrize("estimator", ESTIMATORS)
AXIS = unit(np.arange(10.0) - 3)


def planted(rows=400, seed=0, effect=2.0):
    rng = np.random.default_rng(seed)
    true = rng.random(rows) < 0.4
    X = rng.normal(size=(rows, 10)) + effect * np.outer(2 * true - 1, AXIS)
    return X, np.where(true, "true", "false")


def correlated():
    X, y = planted(effect=0.8)
    return X @ np.random.default_rng(1).normal(size=(10, 10)) * np.arange(1, 11) + 30, y


def exact_logistic(**options):
    return LogisticRegression(solver="newton-cg", tol=1e-10, **options)


@pytest.mark.slow
@parametrize_with_checks([estimator() for estimator in ESTIMATORS])
def test_scikit_learn_conformance(estimator, check):
    check(estimator)


def test_the_package_alone_loads_no_heavy_library():
    code = "import sys, probescope.probes.bags; print({'sklearn', 'numba'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@every_estimator
def test_a_planted_direction_is_recovered(estimator):
    model = estimator().fit(*planted(2000, effect=1.2))
    probe, (X, y) = model.probe_, planted(seed=1)
    assert probe.classes == ("false", "true")
    two_heads = estimator in (probes.MulticlassSVM, probes.SawMIL)
    assert probe.heads == (probe.classes if two_heads else ("true",))
    for head, steer in zip(probe.heads, probe.steer, strict=True):
        assert steer @ AXIS * (1 if head == "true" else -1) > 0.95
        assert np.linalg.norm(steer) == pytest.approx(1)
    assert model.score(X, y) > 0.93
    np.testing.assert_array_equal(model.predict_proba(X), probe.probabilities(probe.scores(X)))
    assert json.loads(json.dumps(model.settings_)) == model.settings_


@every_estimator
def test_shuffled_labels_give_chance(estimator):
    X, y = planted(1500)
    y = np.random.default_rng(2).permutation(y)
    X = np.column_stack([X, np.random.default_rng(3).normal(size=(1500, 90))])  # room to overfit
    model = estimator().fit(X[:300], y[:300])
    assert abs(matthews_corrcoef(y[300:], model.predict(X[300:]))) < 0.1


@every_estimator
def test_readouts_are_in_raw_space(estimator):
    X, y = correlated()
    factors = 2.0 ** np.arange(-5, 5)
    plain, rescaled = estimator().fit(X, y), estimator().fit(X * factors, y)
    np.testing.assert_allclose(rescaled.scale_, X.std(axis=0) * factors)
    np.testing.assert_allclose(rescaled.probe_.readout * factors, plain.probe_.readout)
    np.testing.assert_allclose(rescaled.probe_.scores(X * factors), plain.probe_.scores(X))


@every_estimator
def test_massive_and_constant_features_are_harmless_in_float32(estimator):
    X, y = planted(effect=1)
    X = np.round(X * 256) / 256  # exact in float32 even at 25,000
    last_bit = 25_000 + (y == "true") / 512
    massive = np.column_stack([X + 25_000, np.full(len(X), 0.1), last_bit]).astype(np.float32)
    model = estimator().fit(massive, y)
    assert not model.probe_.readout[:, -2:].any()
    expected = estimator().fit(X, y).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(massive), expected, atol=0.02)


@every_estimator
def test_what_cannot_be_fitted_is_refused(estimator):
    X, y = planted(40)
    with pytest.raises(NotEstimableError, match="one class"):
        estimator().fit(X, ["true"] * 40)
    with pytest.raises(NotEstimableError, match="same activations"):
        estimator().fit(np.ones_like(X), y)
    with pytest.raises(NotEstimableError, match="No direction"):
        estimator().fit(np.vstack([X, X]), ["true"] * 40 + ["false"] * 40)


@pytest.mark.parametrize("rows", [8, 400])
def test_mean_difference_is_the_shrunk_discriminant(rows):
    X, y = (part[:rows] for part in correlated())
    z, true = StandardScaler().fit_transform(X), y == "true"
    means = np.array([z[~true].mean(axis=0), z[true].mean(axis=0)])
    residuals = z - means[true.astype(int)]
    shrunk = ShrunkCovariance(shrinkage=max(OAS().fit(residuals).shrinkage_, 10 / (10 + 4 * rows)))
    scores = z @ shrunk.fit(residuals).precision_ @ (means[1] - means[0])
    model = MeanDifference().fit(X, y)
    midway = (scores[true].mean() + scores[~true].mean()) / 2
    np.testing.assert_allclose(model.decision_function(X), scores - midway)
    np.testing.assert_allclose(model.probe_.steer[0], unit(X[true].mean(0) - X[~true].mean(0)))


def test_mean_difference_beats_shrinking_each_class_where_a_few_components_dominate():
    rng = np.random.default_rng(0)
    true, spread = np.arange(2200) % 2 == 0, np.arange(1, 201) ** -0.7
    X = (rng.normal(size=(2200, 200)) + np.outer(true, np.arange(200) < 8) * 0.6) * spread
    X = StandardScaler().fit_transform(X @ np.linalg.qr(rng.normal(size=(200, 200)))[0])
    classes = [X[:200][true[:200] == label] for label in (True, False)]
    pooled = sum(OAS().fit(rows).covariance_ for rows in classes)
    theirs = X[200:] @ np.linalg.solve(pooled, classes[0].mean(0) - classes[1].mean(0))
    ours = MeanDifference().fit(X[:200], true[:200]).decision_function(X[200:])
    assert roc_auc_score(true[200:], ours) > roc_auc_score(true[200:], theirs)


def test_ttpd_is_least_squares_and_two_logistic_regressions():
    X, y = correlated()
    t = np.where(y == "true", 1, -1)
    p = np.where(np.random.default_rng(3).random(len(y)) < 0.5 + 0.2 * t, 1, -1)
    X = X + np.outer(t * p, np.arange(10)) + np.outer(p, np.ones(10))
    model = TTPD().fit(X, y, negated=p < 0)
    truth = np.linalg.lstsq(np.column_stack([t, t * p]), X - X.mean(axis=0))[0][0]
    np.testing.assert_allclose(model.probe_.steer[0], unit(truth))
    z = StandardScaler().fit_transform(X)
    projections = z @ np.column_stack([truth / X.std(axis=0), exact_logistic().fit(z, p).coef_[0]])
    reference = make_pipeline(StandardScaler(), exact_logistic()).fit(projections, y)
    np.testing.assert_allclose(
        model.predict_proba(X), reference.predict_proba(projections), atol=2e-3
    )
    assert model.settings_ == {"polarity_direction": True}


def test_ttpd_with_one_polarity_says_so_and_refuses_a_confounded_one():
    X, y = correlated()
    model = TTPD().fit(X, y, negated=np.ones(len(y), bool))
    assert model.settings_ == {"polarity_direction": False}
    np.testing.assert_allclose(model.probe_.steer, MeanDifference().fit(X, y).probe_.steer)
    with pytest.raises(NotEstimableError, match="Negation alone"):
        TTPD().fit(X, y, negated=y == "false")


def test_supervised_pca_is_close_to_whitened_pca_and_its_path_to_single_fits():
    X, y = correlated()
    X = np.column_stack([X, X[:, :3] + X[:, 3:6]])
    path = SupervisedPCA.path(X, y, [1, 4, 10, 11])
    assert [model.k for model in path] == [1, 4, 10]
    for model in path:
        # The scatter differs from the plain covariance only in its degrees of freedom.
        reference = make_pipeline(StandardScaler(), PCA(model.k, whiten=True), exact_logistic())
        found = model.predict_proba(X)
        np.testing.assert_allclose(found, reference.fit(X, y).predict_proba(X), atol=5e-3)
        np.testing.assert_allclose(found, SupervisedPCA(model.k).fit(X, y).predict_proba(X))


def test_supervised_pca_with_more_features_than_rows_is_close_to_whitened_pca():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 5)) * [8, 6, 4, 3, 2] @ rng.normal(size=(5, 500))
    X, y = X + rng.normal(size=X.shape), X[:, 0] + 8 * rng.normal(size=400) > 0
    reference = make_pipeline(StandardScaler(), PCA(4, whiten=True), exact_logistic())
    expected = reference.fit(X[:300], y[:300]).predict_proba(X[300:])
    found = SupervisedPCA(4).fit(X[:300], y[:300]).predict_proba(X[300:])
    np.testing.assert_allclose(found, expected, atol=5e-3)


def test_supervised_pca_does_not_mistake_float32_rounding_for_rank():
    X = np.random.default_rng(4).normal(5, size=(20, 60)).astype(np.float32)
    assert SupervisedPCA(k=500).fit(X, np.arange(20) % 2).settings_["k"] == 19


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logistic_regression_and_the_softmax_head_match_scikit_learn(classes, dtype):
    X, y = correlated()
    if classes == 3:
        y = np.where(X[:, 0] > np.quantile(X[:, 0], 0.85), "neither", y)
    expected = make_pipeline(StandardScaler(), exact_logistic(C=0.3)).fit(X, y).predict_proba(X)
    model = LastTokenLogistic(C=0.3).fit(X.astype(dtype), y)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=2e-3)

    svm = probes.MulticlassSVM().fit(X.astype(dtype), y)
    scores = svm.probe_.scores(X)
    head = make_pipeline(StandardScaler(), exact_logistic(class_weight="balanced")).fit(scores, y)
    np.testing.assert_allclose(svm.predict_proba(X), head.predict_proba(scores), atol=2e-3)


@pytest.mark.parametrize("classes", [2, 3])
def test_logistic_regression_on_far_more_features_than_rows_matches_scikit_learn(classes):
    X = np.random.default_rng(0).normal(size=(90, 300)).astype(np.float32)
    X[1], y = X[0], X[:, :classes].argmax(axis=1)
    expected = make_pipeline(StandardScaler(), exact_logistic()).fit(X[:60].astype(float), y[:60])
    found = LastTokenLogistic().fit(X[:60], y[:60]).predict_proba(X[60:])
    np.testing.assert_allclose(found, expected.predict_proba(X[60:]), atol=2e-3)


def test_an_unfinished_logistic_fit_is_refused(monkeypatch):
    monkeypatch.setattr(logistic, "MAX_ITERATIONS", 1)
    with pytest.raises(NotEstimableError, match="did not converge"):
        LastTokenLogistic().fit(*planted())
