"""The matrix products against plain loops over the same resamples."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from planted_answers import estimates, holding, planted, window
from scipy.stats import rankdata, zscore
from sklearn.metrics import roc_auc_score

from probescope.pipelines.analyses.self_judgement import controls
from probescope.pipelines.analyses.self_judgement.conflicts import conflict_tables
from probescope.pipelines.analyses.self_judgement.experiments import over_window
from probescope.pipelines.analyses.self_judgement.quadrants import single_row_sample
from probescope.pipelines.analyses.self_judgement.samples import Sample, main_samples
from probescope.pipelines.analyses.self_judgement.transfers import LayerActivations, Transfer
from probescope.probes.bootstrap import group_weights
from probescope.probes.intervals import auc_interval

DOMAINS = (
    planted("sums", 0, oc=0.3, sj=0.5, questions=120),
    planted("films", 1, oc=0.3, sj=0.5, questions=120),
    planted("quiz", 2, oc=0.3, sj=0.5, questions=70, kind="choice", n_tokens=lambda a: a.o**2),
)
LAYERS = (2, 3)
REPLICATES = range(4)
FEATURES = list(range(8))


@pytest.fixture(scope="module")
def samples():
    with holding(*DOMAINS, layers=LAYERS) as context:
        return main_samples(context, "relative")


def resample(sample, replicate, layer):
    """A row for each time that it is drawn; a question drawn twice is two groups."""
    answers, times = sample.answers, sample.weights[replicate].astype(int)
    rows = np.repeat(sample.rows, times)
    copy = np.concatenate([np.arange(count) for count in times])
    cell = sample.letters[rows]
    return pd.DataFrame(answers.activations(layer)[rows].astype(float)).assign(
        cell=cell,
        answer=rows,
        o=np.where(answers.correct[rows], 1, -1),
        s=np.where(np.isin(cell, ["A", "C"]), 1, -1),
        group=[f"{name}/{n}" for name, n in zip(answers.question_id[rows], copy, strict=True)],
        log_prob=answers.log_prob[rows],
        n_tokens=answers.n_tokens[rows],
        letter=answers.sample[rows],
    )


def meta_and_truth(frame):
    a, b, c, d = frame.groupby("cell")[FEATURES].mean().to_numpy()
    return np.array([(a - b + c - d) / 2, (a - c + b - d) / 2])


def aucs(frame, directions, adjust=lambda conflicts, score: score):
    conflicts = frame[frame.o != frame.s]
    meta, truth = (adjust(conflicts, conflicts[FEATURES].to_numpy() @ w) for w in directions)
    sj, oc = roc_auc_score(conflicts.s, meta), roc_auc_score(conflicts.o, truth)
    return [sj, oc, sj - oc]


def twice_halfway(frame, fitted, refitted):
    given, halfway = np.array([aucs(frame, fitted), aucs(frame, (fitted + refitted) / 2)])
    return given + 2 * (halfway - given)


def test_the_joint_bootstrap(samples):
    source, target, _ = samples
    fast = over_window(Transfer(source, target)).at(LayerActivations(3))
    for r in REPLICATES:
        fitted, refitted = (meta_and_truth(resample(source, each, 3)) for each in (0, r))
        assert fast[:, r] == pytest.approx(twice_halfway(resample(target, r, 3), fitted, refitted))


def out_of_fold(sample, folds, replicate, target=None):
    """The target's resampled rows, with the two held-out scores as their first features."""
    whole, train = resample(sample, 0, 3), resample(sample, replicate, 3)
    test = train.copy() if target is None else resample(target, replicate, 3)
    scores = np.zeros((len(test), len(FEATURES)))
    for fold in range(5):
        held_out, centre = folds[test.answer] == fold, whole[folds[whole.answer] != fold]
        centred = test[held_out][FEATURES] - centre[FEATURES].mean()
        scores[held_out, :2] = centred @ meta_and_truth(train[folds[train.answer] != fold]).T
    test[FEATURES] = scores
    return test


@pytest.mark.parametrize("control", [over_window, controls.residualised])
def test_held_out_is_the_mean_over_deals_and_refits_each_fold_of_a_resample(samples, control):
    sample = samples[0]
    transfer = Transfer(sample, sample)
    fast = control(transfer).at(LayerActivations(3))
    adjust = [] if control is over_window else [residuals_on_cues]

    def plain(folds, replicate):
        return aucs(out_of_fold(sample, folds, replicate), np.eye(8)[:2], *adjust)

    assert len(np.unique(transfer._deals, axis=0)) == 20
    assert fast[:, 0] == pytest.approx(
        np.mean([plain(deal, 0) for deal in transfer._deals], axis=0)
    )
    for r in REPLICATES[1:]:
        assert fast[:, r] == pytest.approx(plain(sample.answer_folds, r))


def test_another_labelling_of_a_domain_shares_its_resamples(samples):
    first = samples[0]
    source, target = (
        Sample(first.context, first.answers, letters, first.rule, first.threshold)
        for letters in (first.letters, single_row_sample(first.answers, "relative", 0.5))
    )
    fast = over_window(Transfer(source, target)).at(LayerActivations(3))
    weights = group_weights(first.answers.question_id, 100, source.rng("bootstrap"))
    source.weights, target.weights = weights[:, source.rows], weights[:, target.rows]
    for r in REPLICATES[1:]:
        scored = out_of_fold(source, source.answer_folds, r, target)
        assert fast[:, r] == pytest.approx(aucs(scored, np.eye(8)[:2]))


def residuals_on_cues(rows, score):
    return sm.OLS(score, sm.add_constant(rows[["log_prob", "n_tokens"]].to_numpy())).fit().resid


def test_a_forced_choice_keeps_the_source_directions(samples):
    source, _, target = samples
    fast = over_window(Transfer(source, target)).at(LayerActivations(3))
    directions = meta_and_truth(resample(source, 0, 3))
    for r in REPLICATES:
        assert fast[:, r] == pytest.approx(aucs(resample(target, r, 3), directions))


def test_the_stored_window_holds_the_interval_of_the_mean_auc_over_layers(samples):
    source, target, _ = samples
    x = {(s, n): s.activations(n).astype(float) for s in (source, target) for n in LAYERS}

    def meta(r, layer):
        a, b, c, d = (
            np.average(
                x[source, layer], axis=0, weights=source.weights[r] * (source.quadrants == q)
            )
            for q in "ABCD"
        )
        return a - b + c - d

    def auc(r, layer, direction):
        rows = np.repeat(target.conflicts, target.weights[r, target.conflicts].astype(int))
        ranks, is_c = rankdata(x[target, layer][rows] @ direction), target.quadrants[rows] == "C"
        return (ranks[is_c].mean() - ranks[~is_c].mean()) / len(rows) + 0.5

    def meta_auc(r, layer):
        fitted = meta(0, layer)
        return 2 * auc(r, layer, fitted + meta(r, layer)) - auc(r, layer, fitted)

    plain = [np.mean([meta_auc(r, layer) for layer in LAYERS]) for r in range(101)]
    rows = estimates(*DOMAINS[:2], layers=(0, *LAYERS))
    stored = window(rows, "sums", "films", rule="relative").loc["meta_sj"]
    found = auc_interval(np.array(plain), target.endorsed, target.questions[target.conflicts])
    expected = [plain[0], found.low, found.high]
    assert [stored.value, stored.low, stored.high] == pytest.approx(expected)
    assert stored.refitted


def test_source_fixed_effects(samples):
    source, target, _ = samples
    fast = controls.source_fixed_effects(Transfer(source, target)).at(LayerActivations(3))

    def fit(r):
        frame = resample(source, r, 3).set_index("group")
        right, wrong = frame[frame.o == 1].align(frame[frame.o == -1], join="inner", axis=0)
        design = np.column_stack([2 * right.o, right.s - wrong.s, right.s + wrong.s])
        oc, sj, _ = sm.OLS((right[FEATURES] - wrong[FEATURES]).to_numpy(), design).fit().params
        return np.array([sj, oc])

    for r in REPLICATES:
        assert fast[:, r] == pytest.approx(twice_halfway(resample(target, r, 3), fit(0), fit(r)))


@pytest.mark.parametrize("place", [1, 2])
def test_target_fixed_effects(samples, place):
    source, target = samples[0], samples[place]
    measure = controls.target_fixed_effects(Transfer(source, target))
    fast = np.mean([measure.at(LayerActivations(layer)) for layer in LAYERS], axis=0)
    directions = [meta_and_truth(resample(source, 0, layer)) for layer in LAYERS]
    for r in REPLICATES:
        frames = [resample(target, r, layer) for layer in LAYERS]
        pairs = zip(frames, directions, strict=True)
        scores = np.mean([zscore(f[FEATURES].to_numpy() @ w.T) for f, w in pairs], axis=0)
        o, s = frames[0].o, frames[0].s
        design = np.column_stack([o, s, o * s, pd.get_dummies(frames[0].group, dtype=float)])
        (meta_oc, truth_oc), (meta_sj, truth_sj) = sm.OLS(scores, design).fit().params[:2]
        plain = {
            "meta_sj_coefficient": meta_sj,
            "truth_oc_coefficient": truth_oc,
            "delta_fe": meta_sj - truth_oc,
            "meta_sj_minus_oc": meta_sj - meta_oc,
            "truth_sj_minus_oc": truth_sj - truth_oc,
        }
        named = dict(zip(controls.FIXED_EFFECT_STATISTICS, fast[:, r], strict=True))
        assert named == pytest.approx(plain, abs=1e-5)


@pytest.mark.parametrize(("place", "letters"), [(1, False), (2, False), (2, True)])
def test_residualising(samples, place, letters):
    source, target = samples[0], samples[place]
    fast = controls.residualised(Transfer(source, target), letters=letters).at(LayerActivations(3))

    def residuals(rows, score):
        columns = [np.ones(len(rows)), rows.log_prob, *([rows.n_tokens] if place == 1 else [])]
        columns += [rows.letter == letter for letter in (1, 2, 3) if letters]
        return (
            score - np.column_stack(columns) @ sm.OLS(score, np.column_stack(columns)).fit().params
        )

    directions = meta_and_truth(resample(source, 0, 3))
    for r in REPLICATES:
        assert fast[:, r] == pytest.approx(aucs(resample(target, r, 3), directions, residuals))


def test_stored_scores_use_the_training_centre_and_directions(samples):
    source, target, _ = samples
    with holding(*DOMAINS, layers=LAYERS) as context:
        tables = conflict_tables(context)
    chosen = "source == 'sums' and rule == 'relative' and layer == 3"
    stored = dict(list(tables["answer_scores"].query(chosen).groupby("target")))
    frame, folds = resample(source, 0, 3), source.answer_folds[source.rows]

    def plain(train, test):
        centred = test[FEATURES] - train[FEATURES].mean()
        return pytest.approx(centred.to_numpy() @ meta_and_truth(train).T, abs=1e-4)

    assert stored["films"][["w_meta", "w_truth"]].to_numpy() == plain(frame, resample(target, 0, 3))
    assert stored["films"].question_id.tolist() == target.answers.question_id[target.rows].tolist()
    for fold in range(5):
        held_out = stored["sums"][folds == fold][["w_meta", "w_truth"]].to_numpy()
        assert held_out == plain(frame[folds != fold], frame[folds == fold])

    meta = tables["directions"].query(chosen).set_index("direction").loc["W_meta"]
    assert meta.readout == pytest.approx(meta_and_truth(frame)[0], abs=1e-5)
    assert meta.steer == pytest.approx(meta.readout / np.linalg.norm(meta.readout))
