import numpy as np
import osqp
import pytest
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from probescope.errors import NotEstimableError
from probescope.probes import MulticlassSVM, SawMIL, hinge
from probescope.probes.bags import Bags
from probescope.probes.sawmil import bag_rows, bag_solver, relabel
from probescope.probes.scaler import Scaler


def with_constant(z):
    return np.column_stack([z, np.full(len(z), 10.0)])


def objective(weights, z, sign, margin, cost):
    losses = np.maximum(margin - sign * (with_constant(z) @ weights), 0)
    return weights @ weights / 2 + np.sum(cost * losses)


def direct_qp(z, sign, margin, cost):
    """The primal problem in weights and slacks, with a row for every occurrence."""
    rows, size = len(z), z.shape[1] + 1
    slack = sparse.eye(rows)
    constraints = sparse.bmat([[sign[:, None] * with_constant(z), slack], [None, slack]], "csc")
    problem = osqp.OSQP()
    problem.setup(
        sparse.diags(np.r_[np.ones(size), np.zeros(rows)], format="csc"),
        np.r_[np.zeros(size), cost],
        constraints,
        np.r_[margin, np.zeros(rows)],
        np.full(2 * rows, np.inf),
        eps_abs=1e-7,
        eps_rel=1e-7,
        max_iter=200_000,
        verbose=False,
    )
    return problem.solve(raise_error=True).x[:size]


def z_weights(model, head, tokens):
    readout = model.probe_.readout[head]
    bias = model.probe_.intercept[head] + readout @ tokens.mean(axis=0)
    return np.r_[readout * tokens.std(axis=0), bias / 10]


@pytest.fixture(scope="module")
def statements():
    """Bags with shared prefixes, whose last token carries the label."""
    rng = np.random.default_rng(0)
    labels = np.tile(["false", "neither", "true"], 15)
    prefixes = [rng.normal(size=(length, 6)) for length in (1, 2, 3, 4)]
    bags = []
    for number in range(len(labels)):
        ending = rng.normal(size=(2, 6))
        ending[-1, number % 3] += 4
        bags.append(np.vstack([prefixes[number % 4], ending]) * np.arange(1, 7) + 50)
    return bags, labels


def first_stage(bags, positive, C):
    scaler = StandardScaler().fit(np.vstack(bags))
    inside = [scaler.transform(bag) for bag, flag in zip(bags, positive, strict=True) if flag]
    outside = [scaler.transform(bag) for bag, flag in zip(bags, positive, strict=True) if not flag]
    rows = [(token, -1, 1, C / sum(map(len, outside))) for bag in outside for token in bag]
    rows += [(bag.mean(axis=0), 1, (2 - len(bag)) / len(bag), C / len(inside)) for bag in inside]
    return [np.array(column) for column in zip(*rows, strict=True)]


@pytest.mark.parametrize("C", [0.1, 10, 100])
def test_the_bag_stage_matches_a_direct_qp(statements, C):
    bags, labels = statements
    problem = first_stage(bags, labels == "true", C)
    best = objective(direct_qp(*problem), *problem)
    merged = Bags.merge(bags)
    means = np.array([bag.mean(axis=0) for bag in bags])
    solver = hinge.HingeSolver(merged.tokens, Scaler.fit(merged.tokens, merged.repeats), means)
    fit = solver.solve(bag_rows(merged, labels == "true", C))
    assert objective(np.r_[fit.weights, fit.bias / 10], *problem) == pytest.approx(fit.objective)
    assert fit.objective == pytest.approx(best, rel=1e-3)
    assert fit.objective - fit.gap <= best * (1 + 1e-6)


@pytest.mark.parametrize("eta", [None, 0.2])
@pytest.mark.parametrize("masked", [2, 3])  # 3 makes some shared tokens positive in some bags only
def test_sawmil_matches_its_three_stages_written_out(statements, eta, masked):
    bags, labels = statements
    masks = [np.arange(len(bag)) >= len(bag) - masked for bag in bags]
    model = SawMIL(eta=eta).fit(bags, labels, masks)
    tokens, mask = np.vstack(bags), np.concatenate(masks)
    z = StandardScaler().fit_transform(tokens)
    for head, name in enumerate(["false", "neither", "true"]):
        scores = with_constant(z) @ direct_qp(*first_stage(bags, labels == name, 10))
        inside = np.repeat(labels == name, [len(bag) for bag in bags])
        share = eta or mask[inside].mean()
        picked = inside & mask & (scores >= np.quantile(scores[inside], 1 - share))
        problem = z, np.where(picked, 1, -1), np.ones(len(z)), np.full(len(z), 10 / len(z))
        reference, weights = direct_qp(*problem), z_weights(model, head, tokens)
        assert objective(weights, *problem) == pytest.approx(
            objective(reference, *problem), rel=1e-3
        )
        np.testing.assert_allclose(weights, reference, atol=0.03)
        assert model.settings_["eta"][name] == pytest.approx(share)
        assert not model.settings_["mask_ignored"][name]


def test_relabelling_counts_repeats_and_keeps_ties():
    scores = np.array([0.0] * 6 + [1, 2, 2, 3])
    mask = np.arange(10) < 9
    assert np.flatnonzero(relabel(scores, mask, 0.4)[0]).tolist() == [6, 7, 8]
    assert np.flatnonzero(relabel(scores, mask, 0.2)[0]).tolist() == [7, 8]


@pytest.mark.parametrize(("overlap", "ignored", "count"), [(5, False, 5), (4, True, 20)])
def test_a_mask_is_ignored_under_five_percent(overlap, ignored, count):
    scores = np.arange(100.0)
    picked, was_ignored = relabel(scores, scores < 80 + overlap, 0.2)
    assert (was_ignored, picked.sum()) == (ignored, count)


def test_an_ignored_mask_is_recorded(statements):
    bags, labels = statements
    on_the_prefix = [np.arange(len(bag)) == 0 for bag in bags]
    model = SawMIL(eta=0.1).fit(bags, labels, on_the_prefix)
    assert model.settings_["mask_ignored"] == {"false": True, "neither": True, "true": True}
    assert model.score(bags, labels) > 0.8


def test_shared_tokens_give_the_same_probe_as_unshared(statements):
    bags, labels = statements
    merged, tokens = Bags.merge(bags), np.vstack(bags)
    assert len(merged.tokens) == 10 + 2 * len(bags)
    np.testing.assert_array_equal(merged.tokens[merged.index], tokens)
    shared = SawMIL().fit(bags, labels)
    unshared = SawMIL().fit(Bags(tokens, np.arange(len(tokens)), merged.offsets), labels)
    np.testing.assert_allclose(shared.scale_, tokens.std(axis=0))
    np.testing.assert_allclose(shared.probe_.steer, unshared.probe_.steer, atol=0.03)
    np.testing.assert_allclose(shared.predict_proba(bags), unshared.predict_proba(bags), atol=0.02)


def test_every_way_of_giving_the_default_mask_agrees_in_threads_too(statements):
    bags, labels = statements
    masks = [np.arange(len(bag)) >= len(bag) - 2 for bag in bags]
    expected = SawMIL().fit(bags, labels).predict_proba(bags)
    for model in (
        SawMIL().fit(bags, labels, masks),
        SawMIL().fit(Bags.merge(bags), labels, np.concatenate(masks)),
    ):
        np.testing.assert_array_equal(model.predict_proba(bags), expected)
    maxima = np.array([model.probe_.scores(bag).max(axis=0) for bag in bags])
    np.testing.assert_allclose(model.probe_.probabilities(maxima), expected)


def test_bad_bags_and_masks_are_refused(statements):
    bags, labels = statements
    for given, masks, reason in [
        ([np.empty((0, 6)), *bags[1:]], None, "Bag 0"),
        ([*bags[:-1], np.ones((2, 5))], None, "Bag 44"),
        (bags, [np.ones(len(bag), bool) for bag in [*bags[1:], bags[0]]], "do not match"),
        (bags, [np.arange(len(bag)) for bag in bags], "not boolean"),
        (bags, [np.zeros(len(bag), bool) for bag in bags], "mark no token"),
    ]:
        with pytest.raises(NotEstimableError, match=reason):
            SawMIL().fit(given, labels, masks)


@pytest.mark.parametrize("C", [0.1, 10, 100])
def test_the_svm_reaches_liblinears_objective(C):
    rng = np.random.default_rng(1)
    y = rng.integers(3, size=200)
    X = (rng.normal(size=(200, 12)) + 2 * np.eye(12)[y]) @ rng.normal(size=(12, 12)) + 7
    z = StandardScaler().fit_transform(X)
    model = MulticlassSVM(C=C).fit(X, y)
    for head in range(3):
        problem = z, np.where(y == head, 1, -1), 1, C / 200
        svc = LinearSVC(
            loss="hinge", C=C / 200, intercept_scaling=10, max_iter=10**6, random_state=0
        ).fit(z, y == head)
        best = objective(np.r_[svc.coef_[0], svc.intercept_ / 10], *problem)
        assert objective(z_weights(model, head, X), *problem) == pytest.approx(best, rel=1e-3)


def test_an_unfinished_fit_is_refused(statements, monkeypatch):
    monkeypatch.setattr(hinge, "MAX_SWEEPS", 2)
    with pytest.raises(NotEstimableError, match="did not converge"):
        SawMIL().fit(*statements)


def test_a_fit_that_stalls_past_an_acceptable_gap_is_returned_with_that_gap(statements):
    bags, labels = statements
    merged = Bags.merge(bags)
    scaler, rows = Scaler.fit(merged.tokens, merged.repeats), bag_rows(merged, labels == "true", 10)
    fit = bag_solver(merged, scaler, tolerance=0).solve(rows)
    assert 0 < fit.gap <= hinge.ACCEPTABLE * fit.objective
    usual = bag_solver(merged, scaler).solve(rows)
    assert fit.objective == pytest.approx(usual.objective)
    assert fit.stopped_short and not usual.stopped_short


@pytest.mark.parametrize("kind", [SawMIL, MulticlassSVM])
def test_a_probe_that_stops_short_warns_and_records_it(statements, kind, monkeypatch, recwarn):
    bags, labels = statements
    X = bags if kind is SawMIL else [bag[-1] for bag in bags]
    assert "stopped_short" not in kind().fit(X, labels).settings_
    assert not [each for each in recwarn if each.category is ConvergenceWarning]
    monkeypatch.setattr(hinge, "_ROUNDING", 1e-5)  # no proof can reach the tolerance
    with pytest.warns(ConvergenceWarning):
        assert kind().fit(X, labels).settings_["stopped_short"]


@pytest.mark.parametrize("room", [0, 40, 3072])  # no table, one that overflows, and a roomy one
def test_the_table_of_products_changes_no_solution(room, monkeypatch):
    monkeypatch.setattr(hinge, "_TABLE_ROWS", room)
    rng = np.random.default_rng(3)
    X = (rng.normal(size=(300, 30)) @ rng.normal(size=(30, 30)) + 100).astype(np.float32)
    z = StandardScaler().fit_transform(X.astype(np.float64))
    sign = np.sign(z[:, 0] + rng.normal(size=300) / 2)
    problem = sign, rng.uniform(0.5, 1, 300), rng.uniform(0.01, 0.1, 300)
    fit = hinge.HingeSolver(X, Scaler.fit(X)).solve(hinge.HingeRows(np.arange(300), *problem))
    weights, reference = np.r_[fit.weights, fit.bias / 10], direct_qp(z, *problem)
    assert objective(weights, z, *problem) <= objective(reference, z, *problem) * (1 + 1e-6)
    np.testing.assert_allclose(weights, reference, atol=2e-3)


def test_rounding_in_the_activations_barely_moves_the_probe(statements):
    bags, labels = statements
    merged = Bags.merge(bags)
    noise = 1e-7 * np.random.default_rng(0).normal(size=merged.tokens.shape)
    moved = Bags(merged.tokens + noise, merged.index, merged.offsets)
    before, after = (SawMIL().fit(each, labels).probe_.steer for each in (merged, moved))
    np.testing.assert_allclose(after, before, atol=1e-4)


def test_a_head_with_no_direction_is_flagged():
    rng = np.random.default_rng(2)
    side, middle = rng.normal(size=(40, 2)) + 5, rng.normal(size=(10, 2))
    X = np.vstack([-side, middle, -middle, side])
    model = MulticlassSVM().fit(X, np.repeat(["false", "neither", "true"], [40, 20, 40]))
    assert model.settings_["flat"] == {"false": False, "neither": True, "true": False}
    assert not model.probe_.softmax_weights[:, model.probe_.heads.index("neither")].any()
