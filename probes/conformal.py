"""Split conformal prediction: nonconformity scores, p-values and sets."""

import numpy as np

from probescope.probes.arrays import Bools, Floats, Ints


def nonconformity(logits: Floats) -> Floats:
    """(rows, classes) logits -> how badly each class would fit each row.

    This is the log-odds of the margin score `(1 - (p_y - max other p)) / 2`. It ranks rows as that
    score does, but does not round to 0 or 1, and so into ties, when a probe is very sure. For two
    classes it is `-y * s`, the logarithm of the binary score.
    """
    scores = np.empty(logits.shape)
    for label, own in enumerate(logits.T):
        others = np.sort(np.delete(logits, label, axis=1), axis=1)
        lesser = np.logaddexp.reduce(others[:, :-1], axis=1) - np.log(2)
        scores[:, label] = np.logaddexp(others[:, -1], lesser) - np.logaddexp(own, lesser)
    return scores


def binary_nonconformity(scores: Floats) -> Floats:
    """(rows,) signed scores -> (rows, 2), for the negative and the positive class."""
    return np.column_stack([scores, -scores])


def calibrate(scores: Floats, codes: Ints) -> Floats:
    """The sorted nonconformity of each calibration row's own class."""
    return np.sort(scores[np.arange(len(codes)), codes])


def p_values(calibration: Floats, scores: Floats) -> Floats:
    """`(1 + #{calibration >= score}) / (n + 1)` for each score. `calibration` is sorted."""
    count = len(calibration)
    return (1 + count - np.searchsorted(calibration, scores, side="left")) / (count + 1)


def prediction_sets(p_values: Floats, alpha: float) -> Bools:
    """Which labels are kept. NaN, for a label that the probe does not know, is never kept."""
    return p_values > alpha


def outcomes(sets: Bools) -> Ints:
    """The column of each set's one label; for any other set, the number of columns (abstain)."""
    columns: Ints = np.where(sets.sum(axis=1) == 1, sets.argmax(axis=1), sets.shape[1])
    return columns
