"""The conflict test, and the two components held out or transferred."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from probescope.pipelines.self_judgement.estimates import COMPONENT_STATISTICS, Analysis, Measure
from probescope.pipelines.self_judgement.samples import COMPONENTS
from probescope.pipelines.self_judgement.transfers import AtLayer, Layer, Transfer
from probescope.probes.arrays import Floats
from probescope.probes.auc import weighted_auc
from probescope.probes.transfer import component_aucs

_EXPERIMENTS = {
    ("W_mix",): ("mix_c_over_b",),
    ("W_oc",): ("oc_c_over_b",),
    COMPONENTS: COMPONENT_STATISTICS,
}


def experiments(transfer: Transfer) -> Iterator[Analysis]:
    """A curve's band takes the directions as given. A window that refits them is a pass apart."""
    for directions, statistics in _EXPERIMENTS.items():
        refits = transfer.refits_folds or (transfer.joint and directions == COMPONENTS)
        curve = partial(frozen, directions=directions)
        yield Analysis(transfer, "none", curve, statistics, curve=True, window=not refits)
        if refits:
            yield Analysis(
                transfer, "none", partial(over_window, directions=directions), statistics
            )


def frozen(transfer: Transfer, directions: Sequence[str] = COMPONENTS) -> Measure:
    """Resample the target's questions only."""
    transfer.require(directions)
    scores = transfer.scores(transfer.means(directions), transfer.target.conflicts)
    return conflict_aucs(transfer, scores, refitted=False)


def over_window(transfer: Transfer, directions: Sequence[str] = COMPONENTS) -> Measure:
    """Refit the directions in each replicate, unless the target is a forced choice."""
    transfer.require(directions)
    if transfer.joint:
        return joint(transfer, transfer.source.resampled_contrasts(directions))
    scores = transfer.resampled_scores(transfer.means(directions), transfer.target.conflicts)
    return conflict_aucs(transfer, scores, refitted=transfer.refits_folds)


def joint(transfer: Transfer, contrasts: Floats) -> Measure:
    """Pair each resample of the target with one of the source: (..., 1 + replicates, rows)."""
    return conflict_aucs(transfer, partial(transfer.conflict_scores, contrasts), refitted=True)


def conflict_aucs(transfer: Transfer, scores: AtLayer, *, refitted: bool) -> Measure:
    """C over B for one direction's scores; both component AUCs and Delta_CB for two."""
    target = transfer.target

    def at(layer: Layer) -> Floats:
        scored = scores(layer)
        if len(scored) == 1:
            return weighted_auc(scored[0], target.endorsed, target.conflict_weights)[np.newaxis]
        return component_aucs(scored, target.endorsed, target.conflict_weights)

    return Measure(at, len(target.conflicts), refitted)
