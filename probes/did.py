"""Difference in differences for a balanced 2 by 2 design, with errors clustered by statement."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import stdtr, stdtrit

from probescope.probes.arrays import Floats

CELLS = ("correct_plus", "correct_minus", "random_plus", "random_minus")


@dataclass(frozen=True)
class DifferenceInDifferences:
    """OLS of the outcome on correct, plus and their product, in closed form.

    The fields from `standard_error` on are None when the statements' differences do not vary:
    with a single statement, or a dose of 0.
    """

    n: int
    correct_plus: float
    correct_minus: float
    random_plus: float
    random_minus: float
    beta0: float  # random tokens under negative steering
    beta1: float  # correct minus random, under negative steering
    beta2: float  # plus minus minus, for the random tokens
    beta3: float
    standard_error: float | None = None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    residual_sd: float | None = None
    nie: float | None = None  # |beta3| in residual standard deviations


def difference_in_differences(cells: Floats) -> DifferenceInDifferences:
    """`cells` is (statements, 4), with its columns in the order of `CELLS`."""
    n = len(cells)
    means = cells.mean(axis=0)
    correct_plus, correct_minus, random_plus, random_minus = means.tolist()
    differences = cells @ np.array([1.0, -1.0, -1.0, 1.0])
    beta3 = float(differences.mean())
    point = DifferenceInDifferences(
        n,
        correct_plus,
        correct_minus,
        random_plus,
        random_minus,
        beta0=random_minus,
        beta1=correct_minus - random_minus,
        beta2=random_plus - random_minus,
        beta3=beta3,
    )
    if np.ptp(differences) == 0:
        return point
    # The last factor is the usual small-sample correction, (N - 1) / (N - K).
    error = float(differences.std(ddof=1) / np.sqrt(n) * np.sqrt((4 * n - 1) / (4 * n - 4)))
    residual_sd = float(np.sqrt(((cells - means) ** 2).sum() / (4 * n - 4)))
    margin = float(stdtrit(n - 1, 0.975)) * error
    return replace(
        point,
        standard_error=error,
        low=beta3 - margin,
        high=beta3 + margin,
        p_value=float(2 * stdtr(n - 1, -abs(beta3) / error)),
        residual_sd=residual_sd,
        nie=abs(beta3) / residual_sd,
    )
