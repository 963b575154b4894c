"""Class means, and the covariance about them."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Floats, Ints

_FEATURES_A_PRIOR_ROW = 4


def remove_class_means(rows: Floats, codes: Ints) -> Floats:
    """Centre each class in place, and return the (classes, features) means."""
    means = np.empty((codes.max() + 1, rows.shape[1]))
    for code in range(len(means)):
        members = codes == code
        block = rows[members]
        means[code] = block.mean(axis=0, dtype=np.float64)
        block -= means[code].astype(rows.dtype)
        rows[members] = block
    return means


def discriminant(residuals: Floats, difference: Floats) -> tuple[Floats, float]:
    """`inv(Sigma) @ difference` for the residuals' shrunk covariance, and the shrinkage used.

    That is OAS's, or that of a prior worth a row for every four features if this is more. OAS aims
    at the covariance and not its inverse, so a few large components make it shrink far too little.
    Shrinkage bounds the condition number, so float32 is enough for the product.
    """
    count = len(residuals)
    covariance = (residuals.T @ residuals).astype(np.float64) / count
    # Constant features take no part, or their number would change the shrinkage.
    varies = (covariance.diagonal() > 0) | (difference != 0)
    features = np.count_nonzero(varies)
    variance = np.trace(covariance) / features
    if variance < 1e-12:
        raise NotEstimableError("The rows of each class are all alike; add different rows.")
    mean_square = np.vdot(covariance, covariance) / features**2
    spread = (count + 1) * (mean_square - variance**2 / features)
    shrinkage = min((mean_square + variance**2) / spread, 1.0) if spread > 0 else 1.0
    shrinkage = max(shrinkage, features / (features + _FEATURES_A_PRIOR_ROW * count))
    covariance *= 1 - shrinkage
    covariance.flat[:: len(covariance) + 1] += shrinkage * variance
    factor = cho_factor(covariance.T, lower=True, overwrite_a=True, check_finite=False)
    return cho_solve(factor, difference, check_finite=False), float(shrinkage)
