from collections import Counter

import numpy as np
import pytest
import statsmodels.api as sm
from planted_probes import RIGHT_VERDICT, decision, planted_probe
from sklearn.metrics import roc_auc_score

from probescope.probes.audit import EFFECTS, cell_auc, null_scores, residualise, survives
from probescope.probes.bootstrap import group_weights, summarise

SEEDS = 20


def small(kind, seed=0, questions=400):
    return planted_probe(kind, seed, "isotropic, 64 wide", questions)


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "right"), RIGHT_VERDICT.items())
def test_planted_probes_get_their_verdicts(kind, right):
    verdicts = Counter(decision(small(kind, seed), 400).verdict for seed in range(SEEDS))
    assert verdicts[right] >= 0.95 * SEEDS, verdicts


def test_effects_are_scikit_learns_aucs_in_every_resample():
    data = small("mixed", questions=80)
    scores, cells = data.scores.round(), data.quadrants  # with ties
    weights = group_weights(data.question, 3, data.rng)

    def auc(high, low, weight):
        rows = (cells == high) | (cells == low)
        return roc_auc_score(cells[rows] == high, scores[rows], sample_weight=weight[rows])

    oc = [(auc("A", "C", w) + auc("B", "D", w)) / 2 for w in weights]
    sj = [(auc("A", "B", w) + auc("C", "D", w)) / 2 for w in weights]
    assert cell_auc(scores, cells, EFFECTS["oc_effect"], weights) == pytest.approx(oc)
    assert cell_auc(scores, cells, EFFECTS["sj_effect"], weights) == pytest.approx(sj)


def test_slopes_are_fitted_within_cells_and_again_in_each_resample():
    data = small("length", questions=80)
    long = (data.lengths[:, :1] > np.median(data.lengths[:, 0])).astype(float)
    weights = group_weights(data.question, 3, data.rng)
    design = np.column_stack([long, *(data.quadrants == cell for cell in "ABCD")])
    residuals = residualise(data.scores, long, data.quadrants, weights)
    for rest, weight in zip(residuals, weights, strict=True):
        expected = data.scores - sm.WLS(data.scores, design, weight).fit().params[0] * long[:, 0]
        assert rest - rest.mean() == pytest.approx(expected - expected.mean(), abs=1e-4)


def test_a_real_effect_keeps_its_size_beside_a_correlated_length():
    effect = decision(small("oc", seed=0), 200).effects["oc_effect"]
    assert effect.raw.value == pytest.approx(0.8, abs=0.04)
    assert effect.without_length.value == pytest.approx(effect.raw.value, abs=0.04)


@pytest.mark.parametrize("curve", [np.log, np.negative])
def test_a_score_made_of_length_alone_is_a_surface_cue(curve):
    data = small("oc")
    data.scores = curve(data.lengths[:, 0])
    found = decision(data, 200)
    assert (found.verdict, found.reversed) == ("surface cue", curve is np.negative)
    assert found.length_share.value > 0.99


def test_a_length_that_gives_correctness_away_gets_the_credit():
    data = small("oc")
    data.lengths = np.where(np.isin(data.quadrants, ["A", "B"]), 1.0, 3.0)[:, np.newaxis]
    assert decision(data, 200).verdict == "surface cue"


def test_a_graded_opinion_passes_for_correctness_until_it_is_taken_out():
    data = small("oc")
    correct, endorsed = (np.isin(data.quadrants, list(cells)) for cells in ("AB", "AC"))
    opinion = 4 * endorsed + correct + data.rng.normal(size=len(correct))
    scores = opinion + data.rng.normal(0, 0.5, len(correct))
    weights = group_weights(data.question, 200, data.rng)
    rest = residualise(scores, opinion[:, np.newaxis], data.quadrants, weights)
    raw, adjusted = (
        summarise(cell_auc(each, data.quadrants, EFFECTS["oc_effect"], weights), 0.99)
        for each in (scores, rest)
    )
    assert raw.low > 0.6
    assert not survives(raw, adjusted)


def test_no_sign_is_flipped():
    data = small("sj")
    data.scores = -data.scores
    found = decision(data, 200)
    assert (found.verdict, found.reversed) == ("self-judgement", True)
    assert found.effects["sj_effect"].raw.high < 0.3


def test_an_effect_that_null_directions_share_is_not_claimed():
    data = small("oc")
    data.activations[:, 0] = 30 * data.scores
    found = decision(data, 200)
    assert found.effects["oc_effect"].raw.low > 0.7
    assert (found.effects["oc_effect"].finding, found.verdict) == ("like_random", "none found")


def test_intervals_too_wide_to_tell_are_not_called_no_effect():
    data = small("random", questions=30)
    assert decision(data, 400).verdict == "too few rows"


def test_no_row_is_scored_by_a_null_direction_that_its_question_helped_to_make():
    rng = np.random.default_rng(0)
    activations, groups = rng.normal(size=(30, 50)), rng.integers(9, size=30).astype(str)
    signs = np.random.default_rng(1).choice([-1, 1], (4, 30))
    centred = activations - activations.mean(axis=0)
    expected = [
        [
            (s * (groups != group)) @ centred @ row
            for row, group in zip(centred, groups, strict=True)
        ]
        for s in signs
    ]
    found = null_scores(activations, groups, 4, np.random.default_rng(1))
    assert found == pytest.approx(np.array(expected), abs=1e-3)
