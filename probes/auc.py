"""The area under the ROC curve, under many row weightings at once."""

import numpy as np

from probescope.probes.arrays import Bools, Floats


def weighted_auc(scores: Floats, positive: Bools, weights: Floats) -> Floats:
    """The AUC under each row of `weights` (weightings, rows). Ties count half.

    NaN where a weighting leaves a class empty.
    """
    order = np.argsort(scores)
    tie_starts = np.flatnonzero(np.r_[True, np.diff(scores[order]) != 0])
    ordered = weights[:, order]
    positives = np.add.reduceat(ordered * positive[order], tie_starts, axis=1)
    negatives = np.add.reduceat(ordered * ~positive[order], tie_starts, axis=1)
    wins = (positives * (np.cumsum(negatives, axis=1) - negatives / 2)).sum(axis=1)
    with np.errstate(invalid="ignore"):
        auc: Floats = wins / (positives.sum(axis=1) * negatives.sum(axis=1))
    return auc
