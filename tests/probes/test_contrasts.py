import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from probescope.probes.contrasts import DIRECTIONS, mean_contrasts
from probescope.probes.matching import length_matched
from probescope.probes.transfer import Centred, question_folds, transfer_scores

QUADRANTS = np.repeat(list("ABCD"), [50, 12, 20, 33])
ONCE = np.ones((1, len(QUADRANTS)))


def test_the_two_identities_hold_on_unequal_cells():
    x = np.random.default_rng(0).normal(size=(len(QUADRANTS), 9))
    mix, meta, truth, oc = mean_contrasts(DIRECTIONS, QUADRANTS, ONCE)[:, 0] @ x
    a, b, c, d = (x[np.equal(QUADRANTS, cell)].mean(axis=0) for cell in "ABCD")
    assert mix == pytest.approx(a - d, abs=1e-6)
    assert mix == pytest.approx(meta + truth, abs=1e-6)
    assert (c - b) @ mix == pytest.approx(meta @ meta - truth @ truth, abs=1e-6)
    assert oc == pytest.approx(x[:62].mean(axis=0) - x[62:].mean(axis=0), abs=1e-6)


def test_an_empty_cell_undoes_only_the_directions_that_use_it():
    contrasts = mean_contrasts(DIRECTIONS, QUADRANTS, ONCE * (QUADRANTS != "B"))
    assert np.isnan(contrasts).all(axis=(1, 2)).tolist() == [False, True, True, False]


def test_a_huge_constant_feature_costs_no_precision():
    x = np.random.default_rng(0).normal(size=(2, len(QUADRANTS), 9)).astype(np.float32)
    x[:, :, 0] += 1e5
    source, target = x.astype(np.float64)
    mix = source[QUADRANTS == "A"].mean(axis=0) - source[QUADRANTS == "D"].mean(axis=0)
    contrasts = mean_contrasts(["W_mix"], QUADRANTS, ONCE)[:, 0]
    scores = transfer_scores(contrasts, Centred.of(x[0]), Centred.of(x[1]))
    assert scores[0] == pytest.approx((target - source.mean(axis=0)) @ mix, abs=1e-5)


def test_folds_keep_questions_whole_and_share_out_each_cell():
    rng = np.random.default_rng(0)
    quadrants = np.concatenate([list(pair) for pair in rng.choice(["AC", "AD", "BC", "BD"], 200)])
    folds = question_folds(np.arange(400) // 2, quadrants, rng)
    assert (folds[::2] == folds[1::2]).all()
    assert all(np.ptp(np.bincount(folds[quadrants == cell])) <= 2 for cell in "ABCD")


def test_matching_leaves_equal_classes_that_length_cannot_tell_apart():
    rng = np.random.default_rng(0)
    positive = rng.random(600) < 0.3
    lengths = rng.poisson(40 + 8 * positive)
    kept = length_matched(lengths, positive, 10, rng)
    assert roc_auc_score(positive, lengths) > 0.75
    assert roc_auc_score(positive[kept], lengths[kept]) == pytest.approx(0.5, abs=0.02)
    assert positive[kept].mean() == 0.5
