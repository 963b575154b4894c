"""Combining steering effects across configurations."""

from dataclasses import dataclass

import numpy as np
import scipy  # which imports its slow `stats` at the first use

from probescope.probes.arrays import Bools, Floats


@dataclass(frozen=True)
class PooledEffect:
    """A random-effects mean, with its 95% interval."""

    value: float
    low: float
    high: float
    tau2: float | None  # the variance between configurations, which one alone cannot show


def dersimonian_laird(effects: Floats, variances: Floats) -> PooledEffect:
    """The interval is Knapp and Hartung's, unless the plain normal one is wider.

    The plain one takes tau^2 as known, which a few configurations are far from showing.
    """
    tau2 = None
    if len(effects) > 1:
        weights = 1 / variances
        q = weights @ (effects - np.average(effects, weights=weights)) ** 2
        scale = weights.sum() - weights @ weights / weights.sum()
        tau2 = max(0.0, float((q - (len(effects) - 1)) / scale))
    weights = 1 / (variances + (tau2 or 0.0))
    value = float(np.average(effects, weights=weights))
    margin = float(scipy.stats.norm.ppf(0.975) / np.sqrt(weights.sum()))
    if spare := len(effects) - 1:
        variance = np.average((effects - value) ** 2, weights=weights) / spare
        margin = max(margin, float(scipy.stats.t.ppf(0.975, spare) * np.sqrt(variance)))
    return PooledEffect(value, value - margin, value + margin, tau2)


def standardised_margin(effect: Floats, error: Floats, statements: Floats) -> Floats:
    """Half the 95% interval of an effect that is in units of a residual standard deviation.

    That unit is an estimate too, which adds Hedges' term to the `error` of the effect alone.
    """
    variance = error**2 + effect**2 / (2 * statements)
    margin: Floats = scipy.stats.t.ppf(0.975, statements - 1) * np.sqrt(variance)
    return margin


def benjamini_hochberg(p_values: Floats) -> Bools:
    """Which tests pass at a false discovery rate of 0.05, along the first axis."""
    passed: Bools = scipy.stats.false_discovery_control(p_values, axis=0) <= 0.05
    return passed.reshape(p_values.shape)


def clopper_pearson(successes: int, trials: int) -> tuple[float, float]:
    """The exact 95% interval of a share."""
    low, high = scipy.stats.binomtest(successes, trials).proportion_ci(method="exact")
    return float(low), float(high)
