"""The area under the ROC curve, under many row weightings at once."""

import numpy as np

from probescope.probes.arrays import Bools, Floats, Ints
from probescope.probes.compiled import compiled


def weighted_auc(scores: Floats, positive: Bools, weights: Floats) -> Floats:
    """The AUC under each row of `weights` (weightings, rows). Ties count half.

    `scores` is (rows,), or (weightings, rows) where each weighting has scores of its own; one row
    of weights then serves them all. NaN where a class is left empty or a score is NaN.
    """
    scores = np.ascontiguousarray(np.atleast_2d(scores))
    count, _ = np.broadcast_shapes(scores.shape, weights.shape, positive.shape)
    return _scan(
        scores,
        np.argsort(scores, axis=1),
        positive.astype(np.float64),
        np.ascontiguousarray(weights, np.float64),
        count,
    )


@compiled
def _scan(scores: Floats, order: Ints, positive: Floats, weights: Floats, count: int) -> Floats:
    aucs = np.full(count, np.nan)
    for number in range(count):
        score, weight = scores[number % len(scores)], weights[number % len(weights)]
        wins = positives = negatives = tied_positives = tied_negatives = 0.0
        previous = -np.inf
        for row in order[number % len(order)]:
            if score[row] != previous:
                wins += tied_positives * (negatives - tied_negatives / 2)
                tied_positives = tied_negatives = 0.0
                previous = score[row]
            if_positive = weight[row] * positive[row]
            if_negative = weight[row] * (1 - positive[row])
            positives += if_positive
            negatives += if_negative
            tied_positives += if_positive
            tied_negatives += if_negative
        wins += tied_positives * (negatives - tied_negatives / 2)
        if positives > 0 and negatives > 0 and not np.isnan(previous):  # a NaN sorts last
            aucs[number] = wins / (positives * negatives)
    return aucs
