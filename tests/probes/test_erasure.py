import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from probescope.errors import NotEstimableError
from probescope.probes import erasure
from probescope.probes.bags import Bags
from probescope.probes.erasure import Eraser
from probescope.probes.linear import LinearProbe
from probescope.probes.nulls import unit


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def planted(rng, rows, width):
    """Activations with a label on one direction, and on another a rival that follows the label."""
    labels = np.arange(rows) % 2
    rival = 1.5 * labels + rng.normal(size=rows)
    truth, other = unit(rng.normal(size=(2, width)))
    tokens = (
        rng.normal(size=(rows, width)) + np.outer(1.5 * labels, truth) + np.outer(3 * rival, other)
    )
    tokens[:, 0] = 100 * tokens[:, 0] + 2000
    return tokens, labels, rival


def correlations(tokens, labels, rival):
    """Each feature's, with the rival less its label's mean."""
    within = rival - np.array([rival[labels == each].mean() for each in (0, 1)])[labels]
    return np.abs(unit(within) @ unit((tokens - tokens.mean(axis=0)).T).T)


@pytest.mark.parametrize(("rows", "width"), [(400, 16), (60, 4096)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-5)])
def test_no_feature_follows_the_rival_within_labels(rows, width, dtype, tolerance, rng):
    tokens, labels, rival = planted(rng, rows, width)
    tokens, rivals = tokens.astype(dtype), np.column_stack([rival, rival**2, 2 * rival, labels])
    eraser = Eraser.fit(Bags.singletons(tokens), labels, rivals)
    erased = eraser.transform(tokens)
    assert (eraser.rank, erased.dtype) == (2, dtype)
    for column in rivals.T[:2]:
        assert correlations(tokens, labels, column).max() > 0.3
        assert correlations(erased.astype(np.float64), labels, column).max() < tolerance
    assert np.allclose(eraser.transform(erased), erased, atol=1e-3)


def test_without_a_ridge_it_is_the_papers_formula(rng, monkeypatch):
    monkeypatch.setattr(erasure, "_FEATURES_A_PRIOR_ROW", 1e12)
    tokens, labels, rival = planted(rng, 200, 8)
    within = rival - np.array([rival[labels == each].mean() for each in (0, 1)])[labels]
    centred = tokens - tokens.mean(axis=0)
    sizes, axes = np.linalg.eigh(centred.T @ centred)
    whiten = axes / np.sqrt(sizes) @ axes.T
    cross = whiten @ centred.T @ within[:, None]
    removed = np.linalg.inv(whiten) @ cross @ np.linalg.pinv(cross) @ whiten
    found = Eraser.fit(Bags.singletons(tokens), labels, rival).transform(tokens)
    assert np.allclose(found, tokens - centred @ removed.T, atol=1e-6)


def test_both_gram_matrices_give_one_eraser(rng):
    tokens, labels, rival = planted(rng, 30, 50)
    wide = Eraser.fit(Bags.singletons(tokens), labels, rival)
    twice = Bags(tokens.repeat(2, axis=0), np.arange(60), np.arange(0, 61, 2))
    new = rng.normal(size=(5, 50))
    assert np.allclose(Eraser.fit(twice, labels, rival).transform(new), wide.transform(new))


def test_a_bags_tokens_take_its_values(rng):
    tokens, labels, rival = planted(rng, 80, 12)
    shared = rng.normal(size=(3, 12))
    bags = Bags.merge([[*shared[: n % 4], token] for n, token in enumerate(tokens)])
    rival[:7] = np.nan
    erased = Eraser.fit(bags, labels, rival).transform_bags(bags)
    labels, rival = labels.repeat(bags.lengths), rival.repeat(bags.lengths)
    known = ~np.isnan(rival)
    before, after = (
        correlations(each.tokens[each.index][known], labels[known], rival[known]).max()
        for each in (bags, erased)
    )
    assert before > 0.1
    assert after < 1e-10


def test_a_probe_keeps_the_label_and_loses_the_rival_on_new_rows(rng):
    tokens, labels, rival = planted(rng, 3000, 16)
    train, test = slice(1500), slice(1500, None)

    def scores(within):
        eraser = Eraser.fit(Bags.singletons(tokens[train]), within[train], rival[train])
        erased = eraser.transform(tokens)
        erased = (erased - erased[train].mean(axis=0)) / erased[train].std(axis=0)
        return erased[test] @ (erased[train].T @ (labels[train] - 0.5))

    def follows(score):
        return correlations(score[:, None], labels[test], rival[test])[0]

    ours, whole = scores(labels), scores(np.zeros_like(labels))
    assert follows(ours) < 0.08
    assert roc_auc_score(labels[test], ours) > 0.8
    # Erasing the rival itself makes a score that follows it backwards within each label.
    assert follows(whole) > 0.15


def test_the_erasure_folds_into_a_readout(rng):
    tokens, labels, rival = planted(rng, 100, 20)
    eraser = Eraser.fit(Bags.singletons(tokens), labels, rival)
    readout = rng.normal(size=(2, 20))
    steer = unit(np.array([readout[0], rng.normal(size=20)]))
    probe = LinearProbe(("false", "true"), readout, np.ones(2), steer, np.eye(2), np.zeros(2))
    folded, new = eraser.fold(probe), 10 * rng.normal(size=(30, 20))
    assert np.allclose(folded.scores(new), probe.scores(eraser.transform(new)))
    assert not np.allclose(folded.scores(new), probe.scores(new))
    assert np.allclose(folded.steer, [unit(folded.readout[0]), steer[1]])


@pytest.mark.parametrize("rivals", ["label", "constant", "unknown", "features", "rows", "short"])
def test_rivals_that_cannot_be_erased_are_refused(rivals, rng):
    tokens, labels, rival = planted(rng, 30, 40 if rivals == "rows" else 4)
    columns = {
        "label": 0.1 + 0.7 * labels,
        "constant": np.full(30, 0.3),
        "unknown": np.full(30, np.nan),
        "features": rng.normal(size=(30, 4)),
        "rows": np.eye(30),
        "short": rival[1:],
    }
    with pytest.raises(NotEstimableError):
        Eraser.fit(Bags.singletons(tokens), labels, columns[rivals])
