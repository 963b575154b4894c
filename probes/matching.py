"""Matching two classes of rows on length."""

import numpy as np

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Bools, Ints
from probescope.probes.auc import weighted_auc

_BIN_COUNTS = (20, 10, 5, 2, 1)


def length_matched(lengths: Ints, positive: Bools, minimum: int, rng: np.random.Generator) -> Bools:
    """Keep as many rows of one class as of the other in each quantile bin of length.

    Of the binnings that leave `minimum` rows a class, take the one under which length alone has
    the AUC nearest to 0.5, and of equals the one that keeps most rows.
    """
    order = rng.permutation(len(lengths))
    candidates = np.array([_match(lengths, positive, bins, order) for bins in _BIN_COUNTS])
    candidates = candidates[candidates.sum(axis=1) >= 2 * minimum]
    if not len(candidates):
        raise NotEstimableError(f"Matching leaves under {minimum} rows a class. Add questions.")
    aucs = weighted_auc(lengths.astype(np.float64), positive, candidates.astype(np.float64))
    best: Bools = candidates[np.lexsort([-candidates.sum(axis=1), np.abs(aucs - 0.5)])[0]]
    return best


def _match(lengths: Ints, positive: Bools, bins: int, order: Ints) -> Bools:
    bin_of_row = np.searchsorted(np.quantile(lengths, np.arange(1, bins) / bins), lengths)
    kept = np.zeros(len(lengths), np.bool_)
    for number in range(bins):
        rows = order[bin_of_row[order] == number]
        positives, negatives = rows[positive[rows]], rows[~positive[rows]]
        count = min(len(positives), len(negatives))
        kept[positives[:count]] = kept[negatives[:count]] = True
    return kept
