"""95% intervals that hold their level with few groups, with a rare class, and at a bound.

Percentiles of resamples do not: ten rows understate their own spread, and where no row is wrong,
no resample is. Here the resamples give only a variance. `statistics` is always a statistic under
each row of `group_weights`, with NaN where it is undefined.
"""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq
from scipy.special import gammaincinv, ndtr, ndtri, stdtrit

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Bools, Floats, Labels
from probescope.probes.bootstrap import summarise
from probescope.probes.estimate import Estimate

_Z = float(ndtri(0.975))


def t_interval(statistics: Floats, groups: int) -> Estimate:
    """Student's interval, for a statistic with no bound that rests on so many groups."""
    value, replicates = float(statistics[0]), statistics[1:][np.isfinite(statistics[1:])]
    if not np.isfinite(value) or not len(replicates) or groups < 2:
        raise NotEstimableError("the statistic is undefined on these rows")
    margin = _student(groups) * float(replicates.std())
    return Estimate(value, value - margin, value + margin, len(replicates))


def share_interval(statistics: Floats, rows: int, groups: int) -> Estimate:
    """Wilson's interval for a share of `rows`, scaled to the resamples' variance."""
    return _score_interval(statistics, lambda share: share * (1 - share) / rows, rows, groups)


def auc_interval(statistics: Floats, positive: Bools, groups: Labels) -> Estimate:
    """Newcombe's (2006) score interval, scaled to the resamples' variance."""
    m, n = int(positive.sum()), int((~positive).sum())

    def variance(auc: float) -> float:
        shared = (1 - auc) / (2 - auc) + auc / (1 + auc)
        return auc * (1 - auc) * (1 + ((m + n) / 2 - 1) * shared) / (m * n)

    return _score_interval(statistics, variance, min(m, n), fewest_groups(positive, groups))


def difference_interval(first: Estimate, second: Estimate, statistics: Floats) -> Estimate:
    """`first - second`, from their own intervals (Zou and Donner, 2008).

    `statistics` is (2, weightings).
    """
    both = statistics[:, 1:][:, np.isfinite(statistics[:, 1:]).all(axis=0)]
    correlation = np.asarray(np.corrcoef(both))[0, 1] if np.ptp(both, axis=1).all() else 0.0

    def margin(a: float, b: float) -> float:
        return float(np.sqrt(max(a**2 + b**2 - 2 * correlation * a * b, 0)))

    value = first.value - second.value
    low = value - margin(first.value - first.low, second.high - second.value)
    high = value + margin(first.high - first.value, second.value - second.low)
    return Estimate(value, low, high, both.shape[1])


def percentile_interval(statistics: Floats, groups: int) -> Estimate:
    """Percentiles, moved out as far as Student's interval lies beyond the normal one.

    It is for resamples that can show errors which the rows do not: see `metrics.unseen_rows`.
    """
    found = summarise(statistics, float(2 * ndtr(_student(groups)) - 1))
    low, high = min(found.low, found.value), max(found.high, found.value)
    return Estimate(found.value, low, high, found.replicates)


def gamma_interval(values: Floats) -> Estimate:
    """For the mean of skewed values that are never negative (after Fay and Feuer, 1997).

    A small sample often lacks the rare large value, so the upper end counts the largest twice.
    """
    count, mean = len(values), float(values.mean())
    variance = values.var(ddof=1) / count if count > 1 else 0.0
    if mean <= 0 or variance == 0:
        return Estimate(mean, mean, mean, 0, count)

    def quantile(level: float, extra: float) -> float:
        scale = (variance + extra**2) / (mean + extra)
        return float(gammaincinv((mean + extra) / scale, level) * scale)

    return Estimate(mean, quantile(0.025, 0), quantile(0.975, values.max() / count), 0, count)


def fewest_groups(classes: Labels, groups: Labels) -> int:
    """How many groups have a row of the class that is in the fewest."""
    return min(len(np.unique(groups[classes == name])) for name in np.unique(classes))


def _student(groups: int) -> float:
    """The margin in standard deviations of the resamples, which lack Bessel's correction."""
    return float(stdtrit(groups - 1, 0.975) * np.sqrt(groups / (groups - 1)))


def _score_interval(
    statistics: Floats, variance: Callable[[float], float], rows: int, groups: int
) -> Estimate:
    """The values in [0, 1] from which the estimate lies within 1.96 of their own standard errors.

    `variance` gives a value's variance on independent rows. The resamples scale it, for groups and
    for refitting. Near a bound they show too few errors to do so, and the scale falls back to 1.
    """
    plain = t_interval(statistics, groups)
    value = min(max(plain.value, 0.0), 1.0)
    one_error = variance(min(1 / rows, 0.5))
    scale = ((plain.high - plain.value) ** 2 + _Z**2 * one_error) / (variance(value) + one_error)

    def excess(candidate: float) -> float:
        return (candidate - value) ** 2 - scale * variance(candidate)

    inside = min(max(value, 1e-12), 1 - 1e-12)
    low = brentq(excess, 0, inside) if value > 1e-12 else 0.0
    high = brentq(excess, inside, 1) if value < 1 - 1e-12 else 1.0
    return Estimate(value, low, max(high, value), plain.replicates)
