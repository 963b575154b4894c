"""Scoring answers with directions that were fitted on other answers."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from probescope.probes.arrays import Bools, Floats, Ints, Labels
from probescope.probes.auc import weighted_auc
from probescope.probes.quadrants import QUADRANTS

FOLDS = 5
DEALS = 20  # how often the questions are dealt into folds; a held-out estimate is their mean


@dataclass(frozen=True)
class Centred:
    """Activations less their mean, which in float32 products would swamp their differences."""

    mean: Floats  # float64
    deviations: Floats  # float32, (rows, hidden size)
    constant: bool

    @classmethod
    def of(cls, activations: Floats) -> Self:
        """From (rows, hidden size)."""
        mean = activations.mean(axis=0, dtype=np.float64)
        deviations = np.empty(activations.shape, np.float32)
        np.subtract(activations, mean, out=deviations, casting="same_kind")
        return cls(mean, deviations, not deviations.any())

    def take(self, rows: Ints) -> Self:
        """Those rows, about the same mean."""
        return replace(self, deviations=self.deviations[rows])


def project(contrasts: Floats, source: Floats, target: Floats) -> Floats:
    """Score `target`'s rows with the direction of each contrast: (..., source rows) -> (..., rows).

    With many contrasts the cheaper order is the Gram matrix first, and no direction is ever formed.
    """
    flat = contrasts.reshape(-1, len(source))
    scores: Floats = np.linalg.multi_dot([flat, source, target.T])
    return scores.reshape(*contrasts.shape[:-1], len(target))


def transfer_scores(contrasts: Floats, source: Centred, target: Centred) -> Floats:
    """`(x - source mean) . W`: (directions, source rows) -> (directions, target rows)."""
    directions = contrasts @ source.deviations
    shift = directions @ (target.mean - source.mean)
    scores: Floats = directions @ target.deviations.T + shift[:, None]
    return scores


def question_folds(questions: Labels, quadrants: Labels, rng: np.random.Generator) -> Ints:
    """Each row's fold. A question stays whole, and questions with the same cells are dealt evenly.

    Were cell shares to differ between folds, so would the training centres, against the held-out
    rows' labels, and an AUC on the pooled scores would be pulled down.
    """
    names, question = np.unique(questions, return_inverse=True)
    counts = [np.bincount(question, quadrants == cell) for cell in QUADRANTS]
    order = np.lexsort([rng.permutation(len(names)), *counts])
    return (np.argsort(order) % FOLDS)[question]


def training_weights(folds: Ints) -> Floats:
    """(..., rows) -> (..., folds, rows): 1 on each fold's training rows."""
    weights: Floats = (folds[..., None, :] != np.arange(FOLDS)[:, None]).astype(np.float32)
    return weights


def held_out_scores(
    contrasts: Iterable[Floats],
    source: Centred,
    source_folds: Ints,
    target: Centred,
    target_folds: Ints,
) -> Floats:
    """Score each row with the centre and the directions of the other folds: (..., target rows).

    `contrasts` yields a (..., source rows) for each row of `training_weights(source_folds)`.
    """
    training = training_weights(source_folds)
    shares = training / training.sum(axis=1, keepdims=True)
    centres = (shares @ source.deviations + (source.mean - target.mean)).astype(np.float32)
    by_fold = [
        project(fitted, source.deviations, target.deviations[target_folds == fold] - centres[fold])
        for fold, fitted in enumerate(contrasts)
    ]
    place = np.argsort(np.argsort(target_folds, kind="stable"))
    return np.concatenate(by_fold, axis=-1).take(place, axis=-1)


def dealt_scores(
    contrasts: Floats, source: Centred, source_folds: Ints, target: Centred, target_folds: Ints
) -> Floats:
    """`held_out_scores` under many deals at once: (directions, deals, target rows).

    The folds are (deals, rows), and `contrasts` is (directions, deals, folds, source rows).
    """
    training = training_weights(source_folds).reshape(-1, source_folds.shape[1])
    centres = training / training.sum(axis=1, keepdims=True) @ source.deviations
    centres += (source.mean - target.mean).astype(np.float32)
    directions = contrasts.reshape(-1, training.shape[1]) @ source.deviations
    shifts = np.vecdot(directions.reshape(len(contrasts), *centres.shape), centres)
    scores = directions @ target.deviations.T - shifts.reshape(-1, 1)
    by_fold = scores.reshape(*contrasts.shape[:-1], -1)
    return np.take_along_axis(by_fold, target_folds[None, :, None], axis=2)[:, :, 0]


def component_aucs(scores: Floats, endorsed: Bools, weights: Floats) -> Floats:
    """AUC(W_meta -> SJ), AUC(W_truth -> OC) and Delta_CB on conflicts: (3, weightings).

    `scores` is (2, rows), or (2, weightings, rows) when refitted. On conflicts OC is not SJ.
    """
    meta = weighted_auc(scores[0], endorsed, weights)
    truth = weighted_auc(scores[1], ~endorsed, weights)
    return np.array([meta, truth, meta - truth])
