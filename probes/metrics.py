"""Classification metrics under many row weightings at once. NaN marks an undefined one."""

import numpy as np

from probescope.probes.arrays import Bools, Floats, Ints
from probescope.probes.conformal import prediction_sets

# With fewer accepted rows, cells of the confusion matrix are empty, and no resample can fill them.
MIN_ACCEPTED = 30


def confusions(labels: Ints, predicted: Ints, classes: int, weights: Floats) -> Floats:
    """(weightings, classes, classes + 1) counts. Predicting `classes` itself is abstaining."""
    cells = np.eye(classes * (classes + 1))[labels * (classes + 1) + predicted]
    counts: Floats = (weights @ cells).reshape(len(weights), classes, classes + 1)
    return counts


def unseen_rows(possible: Bools, replicates: int, rng: np.random.Generator) -> Floats:
    """Counts to add to resampled `confusions`, so that a cell with no row is not always empty.

    They are two rows on average, over the `possible` cells: for two classes, Jeffreys' prior. The
    first weighting, which is the estimate, gets none.
    """
    counts = np.zeros((1 + replicates, *possible.shape))
    counts[1:, possible] = rng.gamma(2 / possible.sum(), size=(replicates, possible.sum()))
    return counts


def mcc(confusions: Floats) -> Floats:
    """The Matthews correlation of the rows that did not abstain.

    It is undefined, not 0, when all those rows have one label or one prediction.
    """
    counts = confusions[:, :, :-1]
    actual, predicted = counts.sum(axis=2), counts.sum(axis=1)
    total = actual.sum(axis=1)
    covariance = total * np.trace(counts, axis1=1, axis2=2) - (actual * predicted).sum(axis=1)
    spread = (total**2 - (actual**2).sum(axis=1)) * (total**2 - (predicted**2).sum(axis=1))
    return _divide(covariance, np.sqrt(spread))


def share(part: Floats | Ints | Bools, whole: Floats | Ints | Bools, weights: Floats) -> Floats:
    """The weighted sum of `part` over that of `whole`; each has a value for every row."""
    return _divide(weights @ part.astype(np.float64), weights @ whole.astype(np.float64))


def coverage_and_size(
    labels: Ints, p_values: Floats, alpha: float, weights: Floats
) -> tuple[Floats, Floats]:
    """Both over the rows whose label has a p-value."""
    own = np.arange(len(labels)), labels
    known, sets = np.isfinite(p_values[own]), prediction_sets(p_values, alpha)
    return share(sets[own], known, weights), share(sets.sum(axis=1) * known, known, weights)


def _divide(above: Floats, below: Floats) -> Floats:
    return above / np.where(below > 0, below, np.nan)
