"""Controls that take a rival explanation out of the directions, the scores or the rows."""

import numpy as np

from probescope.errors import NotEstimableError
from probescope.pipelines.self_judgement.estimates import Measure
from probescope.pipelines.self_judgement.experiments import conflict_aucs, joint
from probescope.pipelines.self_judgement.samples import COMPONENTS, MIN_ROWS
from probescope.pipelines.self_judgement.transfers import Layer, Transfer
from probescope.probes.arrays import Floats
from probescope.probes.fixed_effects import source_contrasts, target_effects, within_questions
from probescope.probes.matching import length_matched
from probescope.probes.regression import WeightedRegression
from probescope.probes.transfer import component_aucs

FIXED_EFFECT_STATISTICS = (
    "meta_sj_coefficient",
    "truth_oc_coefficient",
    "delta_fe",
    "meta_sj_minus_oc",
    "truth_sj_minus_oc",
)


def source_fixed_effects(transfer: Transfer) -> Measure:
    transfer.require(COMPONENTS)
    source = transfer.source
    resampled = source.fixed_effects  # refuses too few pairs, whichever interval is to follow
    if transfer.joint:
        return joint(transfer, source_contrasts(resampled))

    def fit(weights: Floats) -> Floats:
        return source_contrasts(within_questions(source.quadrants, source.questions, weights))

    scores = transfer.resampled_scores(fit, transfer.target.conflicts)
    return conflict_aucs(transfer, scores, refitted=transfer.refits_folds)


def target_fixed_effects(transfer: Transfer) -> Measure:
    transfer.require(COMPONENTS, target_cells="ABCD")
    target = transfer.target
    regression, n = target.fixed_effects, int(target.with_siblings.sum())
    scores = transfer.resampled_scores(transfer.means(), np.arange(len(target.rows)))
    return Measure(
        lambda layer: target_effects(regression, scores(layer)), n, transfer.refits_folds
    )


def residualised(transfer: Transfer, *, letters: bool = False) -> Measure:
    transfer.require(COMPONENTS)
    target = transfer.target
    answers, rows = target.answers, target.rows[target.conflicts]
    columns = [answers.log_prob[rows], answers.n_tokens[rows]]
    if letters:
        columns += [
            answers.sample[rows] == letter for letter in np.unique(answers.sample[rows])[1:]
        ]
    covariates = np.column_stack(columns).astype(np.float64)
    if not np.isfinite(covariates).all():
        raise NotEstimableError(
            f"Some answers in {target.domain} have no finite log-probability. Use float32."
        )
    regression = WeightedRegression.on_covariates(covariates, target.conflict_weights)
    scores = transfer.resampled_scores(transfer.means(), target.conflicts)

    def residuals(layer: Layer) -> Floats:
        return np.array([regression.residuals(score) for score in scores(layer)])

    return conflict_aucs(transfer, residuals, refitted=transfer.refits_folds)


def matched_on_length(transfer: Transfer) -> Measure:
    transfer.require(COMPONENTS)
    target = transfer.target
    lengths = target.answers.rendered_length[target.rows[target.conflicts]]
    kept = length_matched(lengths, target.endorsed, MIN_ROWS, target.rng("matching"))
    rows, endorsed = target.conflicts[kept], target.endorsed[kept]
    weights = target.weights.take(rows, axis=1)
    scores = transfer.resampled_scores(transfer.means(), rows)
    return Measure(
        lambda layer: component_aucs(scores(layer), endorsed, weights),
        len(rows),
        transfer.refits_folds,
    )
