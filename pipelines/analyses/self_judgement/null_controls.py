"""What the component AUCs come to when the directions owe nothing to the labels.

Each draw is a contrast, made once, so that it is the same draw at every layer.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from probescope.pipelines.analyses.self_judgement.estimates import Measure
from probescope.pipelines.analyses.self_judgement.experiments import aucs
from probescope.pipelines.analyses.self_judgement.samples import COMPONENTS
from probescope.pipelines.analyses.self_judgement.transfers import Layer, Transfer
from probescope.probes.arrays import Floats, Ints
from probescope.probes.bootstrap import summarise
from probescope.probes.contrasts import mean_contrasts
from probescope.probes.transfer import component_aucs, training_weights


def shuffled_labels(transfer: Transfer) -> Measure:
    transfer.require(COMPONENTS)
    if transfer.held_out:
        return _held_out_shuffle(transfer)
    source = transfer.source
    contrasts = mean_contrasts(COMPONENTS, source.quadrants, np.ones((1, len(source.rows))))[:, 0]
    shuffled = contrasts.take(_shuffles(transfer, np.zeros(len(source.rows), np.int64)), axis=1)
    return _ranked(transfer, lambda layer: transfer.conflict_scores(shuffled, layer))


def random_directions(transfer: Transfer) -> Measure:
    """Random-sign sums of the centred source rows. No AUC depends on a direction's length."""
    transfer.require(COMPONENTS)
    source = transfer.source
    shape = (len(COMPONENTS), source.context.study.self_judgement.null_draws, len(source.rows))
    signs = source.rng("random directions").choice(np.array([-1, 1], np.float32), shape)
    return _ranked(transfer, lambda layer: transfer.conflict_scores(signs, layer))


def _held_out_shuffle(transfer: Transfer) -> Measure:
    """Every row is both fitted on and scored, so it keeps its shuffled label in both roles."""
    sample, folds = transfer.source, transfer.source_folds
    shuffles = _shuffles(transfer, folds)  # row i takes the label of row shuffles[draw, i]
    contrasts = mean_contrasts(COMPONENTS, sample.quadrants, training_weights(folds))
    every_row = np.arange(len(folds))
    now_conflicts = np.argsort(shuffles, axis=1)[np.newaxis, :, sample.conflicts]

    def scores(layer: Layer) -> Floats:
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


def _ranked(transfer: Transfer, null_scores: Callable[[Layer], Floats]) -> Measure:
    target = transfer.target
    observed = transfer.value(transfer.means(), target.conflicts, partial(aucs, target.endorsed))
    once = np.ones((1, len(target.conflicts)))

    def at(layer: Layer) -> Floats:
        nulls = component_aucs(null_scores(layer), target.endorsed, once)
        return np.hstack([observed(layer), nulls])

    return Measure(at, lambda drawn: list(map(summarise, drawn)), len(target.conflicts), null=True)
