"""The group bootstrap, as a matrix of row weights."""

import numpy as np

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Floats, Labels
from probescope.probes.estimate import Estimate


def group_weights(groups: Labels, replicates: int, rng: np.random.Generator) -> Floats:
    """How often each row is drawn when whole groups are resampled: (1 + replicates, rows).

    The first row is all ones, so one matrix product gives a statistic and its replicates.
    """
    names, group_of_row = np.unique(groups, return_inverse=True)
    draws = rng.multinomial(len(names), np.full(len(names), 1 / len(names)), size=replicates)
    return np.vstack([np.ones(len(group_of_row)), draws[:, group_of_row]])


def summarise(statistics: Floats, level: float = 0.95) -> Estimate:
    """A statistic and the percentiles of its draws, which follow it; NaN marks an undefined one.

    This is right for a band of null draws. For a 95% interval, see `intervals`.
    """
    value, replicates = statistics[0], statistics[1:]
    valid = replicates[np.isfinite(replicates)]
    if not np.isfinite(value) or not len(valid):
        raise NotEstimableError("the statistic is undefined on these rows")
    low, high = np.percentile(valid, [50 - 50 * level, 50 + 50 * level])
    return Estimate(float(value), float(low), float(high), len(valid), level=level)
