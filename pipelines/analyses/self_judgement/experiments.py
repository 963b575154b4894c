"""The conflict test, and the two components held out or transferred."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.self_judgement.estimates import (
    COMPONENT_STATISTICS,
    Analysis,
    Measure,
)
from probescope.pipelines.analyses.self_judgement.samples import COMPONENTS
from probescope.pipelines.analyses.self_judgement.transfers import AtLayer, Fit, Statistic, Transfer
from probescope.probes.arrays import Bools, Floats, Ints
from probescope.probes.auc import weighted_auc
from probescope.probes.estimate import Estimate
from probescope.probes.intervals import auc_interval, difference_interval, fewest_groups
from probescope.probes.transfer import component_aucs

_EXPERIMENTS = {
    ("W_mix",): ("mix_c_over_b",),
    ("W_oc",): ("oc_c_over_b",),
    COMPONENTS: COMPONENT_STATISTICS,
}


def experiments(transfer: Transfer) -> Iterator[Analysis]:
    """Between domains a curve takes the directions as given, and the window is a pass apart."""
    for directions, statistics in _EXPERIMENTS.items():
        apart = transfer.joint and directions == COMPONENTS
        curve = partial(over_target, directions=directions)
        yield Analysis(transfer, "none", curve, statistics, curve=True, window=not apart)
        if apart:
            yield Analysis(transfer, "none", over_window, statistics)


def over_target(transfer: Transfer, directions: Sequence[str] = COMPONENTS) -> Measure:
    """Resample the target's questions, which within a domain are the source's too."""
    transfer.require(directions)
    return conflict_aucs(transfer, transfer.means(directions), transfer.target.conflicts)


def over_window(transfer: Transfer) -> Measure:
    """Refit the components in each replicate, unless the target is a forced choice."""
    if not transfer.joint:
        return over_target(transfer)
    transfer.require(COMPONENTS)
    return joint(transfer, transfer.source.resampled_contrasts(COMPONENTS))


def joint(transfer: Transfer, contrasts: Floats) -> Measure:
    """Pair each resample of the target with one of the source: (..., 1 + replicates, rows)."""
    target = transfer.target
    statistic = aucs(target.endorsed, target.conflict_weights)
    return _measure(
        transfer,
        lambda layer: statistic(transfer.conflict_scores(contrasts, layer)),
        target.conflicts,
        refitted=True,
    )


def conflict_aucs(
    transfer: Transfer, fit: Fit, rows: Ints, statistic: Statistic | None = None
) -> Measure:
    """On `rows`, which are conflicts of the target. The statistic is `aucs` unless given."""
    statistic = statistic or partial(aucs, transfer.target.quadrants[rows] == "C")
    at = transfer.resampled(fit, rows, statistic)
    return _measure(transfer, at, rows, refitted=transfer.held_out)


def aucs(endorsed: Bools, weights: Floats) -> Callable[[Floats], Floats]:
    """C over B for one direction's scores; both component AUCs and Delta_CB for two."""

    def of(scores: Floats) -> Floats:
        if len(scores) == 1:
            return weighted_auc(scores[0], endorsed, weights)[np.newaxis]
        return component_aucs(scores, endorsed, weights)

    return of


def _measure(transfer: Transfer, at: AtLayer, rows: Ints, *, refitted: bool) -> Measure:
    endorsed, questions = transfer.target.quadrants[rows] == "C", transfer.target.questions[rows]
    if fewest_groups(endorsed, questions) < 2:
        raise NotEstimableError(
            "A conflict cell has one question, and so no interval. Add questions."
        )

    def intervals(statistics: Floats) -> list[Estimate]:
        each = [auc_interval(auc, endorsed, questions) for auc in statistics[:2]]
        if len(each) == 1:
            return each
        return [*each, difference_interval(each[0], each[1], statistics[:2])]

    return Measure(at, intervals, len(rows), refitted)
