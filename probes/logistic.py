"""Ridge-penalised logistic regression, and the softmax head made of it.

The objective is scikit-learn's. Activations are so correlated that its plain L-BFGS needs hundreds
of steps, so here the search runs in whitened coordinates.
"""

import numpy as np
from scipy.linalg import cholesky, qr, solve_triangular
from scipy.optimize import minimize
from scipy.special import log_softmax

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Floats, Ints
from probescope.probes.scaler import Scaler

MAX_ITERATIONS = 5000
_CURVATURE = 0.01  # a typical p * (1 - p) at the optimum, where most rows are fitted well


def fit_logistic(
    features: Floats, codes: Ints, C: float = 1.0, balanced: bool = False
) -> tuple[Floats, Floats]:
    """Weights (heads, features) and biases: one head for two classes, else one a class."""
    if 2 * len(features) < features.shape[1]:
        # Under a ridge the weights lie in the span of the rows, which is then the smaller space.
        basis, coordinates = qr(features.T, mode="economic", check_finite=False)
        weights, bias = fit_logistic(coordinates.T, codes, C, balanced)
        return weights @ basis.T, bias
    counts = np.bincount(codes)
    heads = 1 if len(counts) == 2 else len(counts)
    targets = codes == np.arange(len(counts))[:, None]
    row_weights = (counts.mean() / counts)[codes] if balanced else np.ones(len(codes))
    factor = _preconditioner(features, C)
    bias_unit = (_CURVATURE * len(codes)) ** -0.5

    def unpack(point: Floats) -> tuple[Floats, Floats]:
        table = point.reshape(-1, heads)
        weights = solve_triangular(factor, table[:-1], check_finite=False)
        return weights.T, bias_unit * table[-1]

    def loss_and_gradient(point: Floats) -> tuple[float, Floats]:
        weights, bias = unpack(point)
        logits = np.zeros(targets.shape)
        # A product for each head is quicker than one product with so few columns.
        logits[-heads:] = [features @ head for head in weights.astype(features.dtype)]
        logits[-heads:] += bias[:, None]
        log_probabilities = log_softmax(logits, axis=0)
        loss = np.square(weights).sum() / (2 * C) - (log_probabilities * row_weights)[targets].sum()
        errors = ((np.exp(log_probabilities) - targets) * row_weights)[-heads:]
        slopes = np.array([row @ features for row in errors.astype(features.dtype)]) + weights / C
        slopes = solve_triangular(factor, slopes.T, trans="T", check_finite=False)
        return loss, np.r_[slopes.ravel(), bias_unit * errors.sum(axis=1)]

    start = np.zeros((features.shape[1] + 1) * heads)
    options = {"ftol": 1e-8, "maxiter": MAX_ITERATIONS}
    result = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    # In float32 the last line search can fail on rounding alone, where the slope is all but flat.
    if not (result.success or np.square(result.jac).sum() < 1e-4 * result.fun):
        raise NotEstimableError("Logistic regression did not converge; lower C.")
    return unpack(result.x)


def _preconditioner(features: Floats, C: float) -> Floats:
    """The upper Cholesky factor of a guess at the Hessian. It changes the path, not the optimum."""
    hessian = _CURVATURE * (features.T @ features).astype(np.float64)
    rounding = np.finfo(features.dtype).eps * np.trace(hessian)
    hessian.flat[:: len(hessian) + 1] += 1 / C + rounding
    factor: Floats = cholesky(hessian.T, overwrite_a=True, check_finite=False)
    return factor


def fit_softmax_head(scores: Floats, codes: Ints) -> tuple[Floats, Floats]:
    """Class-balanced regression on z-scored scores, as (classes, heads) weights on raw ones."""
    scaler = Scaler.fit(scores)
    weights, bias = scaler.fold(*fit_logistic(scaler.transform(scores), codes, balanced=True))
    if len(weights) == 1:
        return np.vstack([np.zeros_like(weights), weights]), np.r_[0.0, bias]
    return weights, bias
