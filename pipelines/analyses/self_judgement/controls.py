"""The stage that repeats the window estimate under each control.

A control repeats it on other rows, takes a rival explanation out of the directions, the scores or
the rows, or ranks it among directions that owe nothing to the labels.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.self_judgement.experiments import (
    COMPONENT_STATISTICS,
    Experiment,
    Measurement,
    aucs,
    conflict_aucs,
    joint,
    over_target,
    over_window,
    run_experiments,
)
from probescope.pipelines.analyses.self_judgement.quadrants import (
    RULES,
    Rule,
    main_sample,
    single_row_sample,
)
from probescope.pipelines.analyses.self_judgement.samples import (
    COMPONENTS,
    MIN_ROWS,
    Sample,
    main_samples,
)
from probescope.pipelines.analyses.self_judgement.transfers import (
    LayerActivations,
    Transfer,
    transfers,
)
from probescope.pipelines.core.context import Context, Tables
from probescope.pipelines.core.study import Control
from probescope.probes.arrays import Floats, Ints
from probescope.probes.contrasts import mean_contrasts
from probescope.probes.estimate import Estimate
from probescope.probes.fixed_effects import source_contrasts, target_effects, within_questions
from probescope.probes.intervals import fewest_groups, t_interval
from probescope.probes.matching import length_matched
from probescope.probes.nulls import band_above, random_signs
from probescope.probes.regression import WeightedRegression
from probescope.probes.transfer import component_aucs, training_weights

_SWEEP = {"absolute": (0.5, 0.6, 0.7, 0.8), "relative": (0.5, 0.4, 0.35, 0.25)}


FIXED_EFFECT_STATISTICS = (
    "meta_sj_coefficient",
    "truth_oc_coefficient",
    "delta_fe",
    "meta_sj_minus_oc",
    "truth_sj_minus_oc",
)
_STATISTICS = {"target_fixed_effects": FIXED_EFFECT_STATISTICS}


def control_tables(context: Context) -> Tables:
    """The controls' rows of `conflict_estimates`, under both rules."""
    rows = [
        outcome.row()
        for rule in RULES
        for title, experiments in _passes(context, rule)
        for outcome in run_experiments(context, experiments, f"{title}, {rule} rule")
    ]
    return {"conflict_estimates": pd.DataFrame(rows)}


def _passes(context: Context, rule: Rule) -> Iterator[tuple[str, list[Experiment]]]:
    """Experiments that use the same rows go through the layers together."""
    controls = context.study.self_judgement.controls
    samples = main_samples(context, rule)
    pairs = transfers(samples, samples)
    on_main_sample = [
        Experiment(pair, control, prepare, _STATISTICS.get(control, COMPONENT_STATISTICS))
        for control, prepare in _ON_MAIN_SAMPLE.items()
        for pair in pairs
        if control in controls and _applies(control, pair)
    ]
    yield "Controls", on_main_sample
    if "xy_labels" in controls:
        pairs = transfers(samples, [_relabelled(sample) for sample in samples])
        yield "X/Y labels", [Experiment(pair, "xy_labels", over_target) for pair in pairs]
    if "threshold_sweep" in controls:
        for threshold in _SWEEP[rule]:
            swept = [_swept(sample, threshold) for sample in samples]
            yield f"Threshold {threshold}", _again("threshold_sweep", swept)
    if "second_draw" in controls:
        yield "Second draw", _again("second_draw", main_samples(context, rule, draw=1))


def _applies(control: Control, transfer: Transfer) -> bool:
    if control == "letter_effects":
        return transfer.target.answers.kind == "choice"
    # Out-of-fold scores vary more by chance than any one direction's, so this null would be narrow.
    return not (control == "random_directions" and transfer.held_out)


def _again(control: Control, samples: list[Sample]) -> list[Experiment]:
    return [Experiment(pair, control, over_window) for pair in transfers(samples, samples)]


def _swept(sample: Sample, threshold: float) -> Sample:
    letters = single_row_sample(sample.answers, sample.rule, threshold)
    return replace(sample, letters=letters, threshold=threshold)


def _relabelled(sample: Sample) -> Sample:
    """The same rule, on the X/Y log-odds. An answer that has none is left out."""
    answers, settings = sample.answers, sample.context.study.self_judgement
    log_odds = answers.xy_log_odds
    if log_odds is None:
        log_odds = np.full(len(answers.correct), np.nan)
    asked_again = replace(answers, log_odds=log_odds, p_judge=expit(log_odds))
    letters = main_sample(asked_again, sample.rule, settings)
    return replace(sample, answers=asked_again, letters=letters)


def source_fixed_effects(transfer: Transfer) -> Measurement:
    """Directions from the differences between answers to the same question."""
    transfer.require(COMPONENTS)
    source = transfer.source
    resampled = source.fixed_effects  # refuses too few pairs, whichever interval is to follow
    if transfer.joint:
        return joint(transfer, source_contrasts(resampled))

    def fit(weights: Floats) -> Floats:
        return source_contrasts(within_questions(source.quadrants, source.questions, weights))

    return conflict_aucs(transfer, fit, transfer.target.conflicts)


def target_fixed_effects(transfer: Transfer) -> Measurement:
    """`FIXED_EFFECT_STATISTICS`: the scores' slopes on OC and SJ within the target's questions."""
    transfer.require(COMPONENTS, target_cells="ABCD")
    target = transfer.target
    _ = target.fixed_effects  # refuses too few pairs
    paired = target.with_siblings
    groups = fewest_groups(target.quadrants[paired], target.questions[paired])

    def effects(weights: Floats) -> Callable[[Floats], Floats]:
        regression = within_questions(target.quadrants, target.questions, weights)
        return partial(target_effects, regression)

    return Measurement(
        transfer.resampled(transfer.means(), np.arange(len(target.rows)), effects),
        lambda statistics: [t_interval(each, groups) for each in statistics],
        int(paired.sum()),
        transfer.held_out,
    )


def residualised(transfer: Transfer, *, letters: bool = False) -> Measurement:
    """The scores less what log-probability, token count and, if asked, the letter explain."""
    transfer.require(COMPONENTS)
    target = transfer.target
    answers, rows = target.answers, target.rows[target.conflicts]
    columns = [answers.log_prob[rows], answers.n_tokens[rows]]
    if letters:
        chosen = answers.sample[rows]
        columns += [chosen == letter for letter in np.unique(chosen)[1:]]
    covariates = np.column_stack(columns).astype(np.float64)
    if np.isnan(answers.log_prob).all():
        raise NotEstimableError("Stored activations have no log-probabilities. Use --model.")
    if not np.isfinite(covariates).all():
        raise NotEstimableError(
            f"Some answers in {target.domain} have no finite log-probability. Use float32."
        )

    def of_residuals(weights: Floats) -> Callable[[Floats], Floats]:
        regression = WeightedRegression.on_covariates(covariates, weights)
        statistic = aucs(target.endorsed, weights)
        return lambda scores: statistic(np.array([regression.residuals(s) for s in scores]))

    return conflict_aucs(transfer, transfer.means(), target.conflicts, of_residuals)


def matched_on_length(transfer: Transfer) -> Measurement:
    """On equally many rows of B and C in each bin of rendered length."""
    transfer.require(COMPONENTS)
    target = transfer.target
    lengths = target.answers.rendered_length[target.rows[target.conflicts]]
    kept = length_matched(lengths, target.endorsed, MIN_ROWS, target.rng("matching"))
    return conflict_aucs(transfer, transfer.means(), target.conflicts[kept])


def shuffled_labels(transfer: Transfer) -> Measurement:
    """Directions fitted to shuffled labels. A null draw is a contrast, the same at every layer."""
    transfer.require(COMPONENTS)
    if transfer.held_out:
        return _held_out_shuffle(transfer)
    source = transfer.source
    one_block = np.zeros(len(source.rows), np.int64)
    shuffled = source.contrasts().take(_shuffles(transfer, one_block), axis=1)
    return _ranked(transfer, lambda layer: transfer.conflict_scores(shuffled, layer))


def random_directions(transfer: Transfer) -> Measurement:
    """Random-sign sums of the centred source rows. No AUC depends on a direction's length."""
    transfer.require(COMPONENTS)
    source = transfer.source
    shape = (len(COMPONENTS), source.context.study.self_judgement.null_draws, len(source.rows))
    signs = random_signs(shape, source.rng("random directions"))
    return _ranked(transfer, lambda layer: transfer.conflict_scores(signs, layer))


def _held_out_shuffle(transfer: Transfer) -> Measurement:
    """Every row is both fitted on and scored, so it keeps its shuffled label in both roles."""
    sample, folds = transfer.source, transfer.source_folds
    shuffles = _shuffles(transfer, folds)  # row i takes the label of row shuffles[draw, i]
    contrasts = mean_contrasts(COMPONENTS, sample.quadrants, training_weights(folds))
    every_row = np.arange(len(folds))
    now_conflicts = np.argsort(shuffles, axis=1)[np.newaxis, :, sample.conflicts]

    def scores(layer: LayerActivations) -> Floats:
        by_fold = (fitted.take(shuffles, axis=1) for fitted in contrasts.swapaxes(0, 1))
        of_all = transfer.out_of_fold(by_fold, every_row, layer)
        return np.take_along_axis(of_all, now_conflicts, axis=2)

    return _ranked(transfer, scores)


def _shuffles(transfer: Transfer, blocks: Ints) -> Ints:
    """(draws, source rows): permutations that keep each row in its block."""
    source = transfer.source
    rng, draws = source.rng("shuffled labels"), source.context.study.self_judgement.null_draws
    shuffles = np.tile(np.arange(len(blocks)), (draws, 1))
    for block in np.unique(blocks):
        shuffles[:, blocks == block] = rng.permuted(shuffles[:, blocks == block], axis=1)
    return shuffles


def _ranked(transfer: Transfer, null_scores: Callable[[LayerActivations], Floats]) -> Measurement:
    target = transfer.target
    observed = transfer.value(transfer.means(), target.conflicts, partial(aucs, target.endorsed))
    once = np.ones((1, len(target.conflicts)))

    def at(layer: LayerActivations) -> Floats:
        nulls = component_aucs(null_scores(layer), target.endorsed, once)
        return np.hstack([observed(layer), nulls])

    def bands(statistics: Floats) -> list[Estimate]:
        return [Estimate(float(row[0]), null=band_above(row[0], row[1:])) for row in statistics]

    return Measurement(at, bands, len(target.conflicts))


_ON_MAIN_SAMPLE: dict[Control, Callable[[Transfer], Measurement]] = {
    "source_fixed_effects": source_fixed_effects,
    "target_fixed_effects": target_fixed_effects,
    "residualised": residualised,
    "letter_effects": partial(residualised, letters=True),
    "length_matched": matched_on_length,
    "shuffled_labels": shuffled_labels,
    "random_directions": random_directions,
}
