"""Controls that take a rival explanation out of the directions, the scores or the rows."""

from collections.abc import Callable
from functools import partial

import numpy as np

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.self_judgement.estimates import Measure
from probescope.pipelines.analyses.self_judgement.experiments import aucs, conflict_aucs, joint
from probescope.pipelines.analyses.self_judgement.samples import COMPONENTS, MIN_ROWS
from probescope.pipelines.analyses.self_judgement.transfers import Transfer
from probescope.probes.arrays import Floats
from probescope.probes.fixed_effects import source_contrasts, target_effects, within_questions
from probescope.probes.intervals import fewest_groups, t_interval
from probescope.probes.matching import length_matched
from probescope.probes.regression import WeightedRegression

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

    return conflict_aucs(transfer, fit, transfer.target.conflicts)


def target_fixed_effects(transfer: Transfer) -> Measure:
    transfer.require(COMPONENTS, target_cells="ABCD")
    target = transfer.target
    _ = target.fixed_effects  # refuses too few pairs
    paired = target.with_siblings
    groups = fewest_groups(target.quadrants[paired], target.questions[paired])

    def effects(weights: Floats) -> Callable[[Floats], Floats]:
        return partial(
            target_effects, within_questions(target.quadrants, target.questions, weights)
        )

    return Measure(
        transfer.resampled(transfer.means(), np.arange(len(target.rows)), effects),
        lambda statistics: [t_interval(each, groups) for each in statistics],
        int(paired.sum()),
        transfer.held_out,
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

    def of_residuals(weights: Floats) -> Callable[[Floats], Floats]:
        regression = WeightedRegression.on_covariates(covariates, weights)
        statistic = aucs(target.endorsed, weights)
        return lambda scores: statistic(np.array([regression.residuals(s) for s in scores]))

    return conflict_aucs(transfer, transfer.means(), target.conflicts, of_residuals)


def matched_on_length(transfer: Transfer) -> Measure:
    transfer.require(COMPONENTS)
    target = transfer.target
    lengths = target.answers.rendered_length[target.rows[target.conflicts]]
    kept = length_matched(lengths, target.endorsed, MIN_ROWS, target.rng("matching"))
    return conflict_aucs(transfer, transfer.means(), target.conflicts[kept])
