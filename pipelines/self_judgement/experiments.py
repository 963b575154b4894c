"""The conflict test, and the two components held out or transferred."""

from functools import partial

import numpy as np

from probescope.pipelines.self_judgement.estimates import Analysis, Measure
from probescope.pipelines.self_judgement.samples import COMPONENTS
from probescope.pipelines.self_judgement.transfers import AtLayer, Layer, Transfer
from probescope.probes.arrays import Floats
from probescope.probes.auc import weighted_auc
from probescope.probes.transfer import component_aucs


def experiments(transfer: Transfer) -> list[Analysis]:
    analysis = partial(Analysis, transfer, "none")
    analyses = [
        analysis(partial(_conflict_test, "W_mix"), ["mix_c_over_b"], curve=True),
        analysis(partial(_conflict_test, "W_oc"), ["oc_c_over_b"], curve=True),
        analysis(frozen_components, curve=True, window=not transfer.joint),
    ]
    return [*analyses, analysis(components)] if transfer.joint else analyses


def components(transfer: Transfer) -> Measure:
    """Both component AUCs and their difference, with the interval that the window gets."""
    if not transfer.joint:
        return frozen_components(transfer)
    transfer.require(COMPONENTS)
    return refitted(transfer, transfer.source.resampled_components)


def frozen(transfer: Transfer, scores: AtLayer) -> Measure:
    """Resample the target's questions, given the two components' scores."""
    target = transfer.target

    def at(layer: Layer) -> Floats:
        on_conflicts = scores(layer)[:, target.conflicts]
        return component_aucs(on_conflicts, target.endorsed, target.conflict_weights)

    return Measure(at, len(target.conflicts))


def refitted(transfer: Transfer, contrasts: Floats) -> Measure:
    """Pair each resample of the target with one of the source: (2, 1 + replicates, source rows)."""
    target = transfer.target

    def at(layer: Layer) -> Floats:
        scores = transfer.conflict_scores(contrasts, layer)
        return component_aucs(scores, target.endorsed, target.conflict_weights)

    return Measure(at, len(target.conflicts), refitted=True)


def frozen_components(transfer: Transfer) -> Measure:
    transfer.require(COMPONENTS)
    return frozen(transfer, transfer.scores())


def _conflict_test(direction: str, transfer: Transfer) -> Measure:
    transfer.require([direction])
    target, scores = transfer.target, transfer.scores([direction])

    def at(layer: Layer) -> Floats:
        on_conflicts = scores(layer)[0, target.conflicts]
        return weighted_auc(on_conflicts, target.endorsed, target.conflict_weights)[np.newaxis]

    return Measure(at, len(target.conflicts))
