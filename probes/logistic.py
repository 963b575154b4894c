"""Ridge-penalised logistic regression, and the softmax head made of it.

The objective is scikit-learn's. Activations are so correlated that its plain L-BFGS needs hundreds
of steps, so here the search runs in whitened coordinates.
"""

import math

import numpy as np
from scipy.linalg import cholesky, get_blas_funcs, qr
from scipy.optimize import minimize

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Floats, Ints
from probescope.probes.compiled import compiled
from probescope.probes.scaler import Scaler

MAX_ITERATIONS = 5000
_CURVATURE = 0.01  # a typical p * (1 - p) at the optimum, where most rows are fitted well
_NEGLIGIBLE = 1e-20  # an error whose products could be subnormal, and so slow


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
    row_weights = (counts.mean() / counts)[codes] if balanced else np.ones(len(codes))
    features, factor = np.ascontiguousarray(features), _preconditioner(features, C)
    solve = get_blas_funcs("trsv", [factor])  # for a few vectors, quicker than the blocked one
    bias_unit = (_CURVATURE * len(codes)) ** -0.5

    def unpack(point: Floats) -> tuple[Floats, Floats]:
        weights = [solve(factor, head) for head in point[:-heads].reshape(heads, -1)]
        return np.array(weights, np.float64), bias_unit * point[-heads:]

    def loss_and_gradient(point: Floats) -> tuple[float, Floats]:
        weights, bias = unpack(point)
        loss, slopes, bias_slopes = _cross_entropy(
            features, codes, row_weights, weights.astype(features.dtype), bias
        )
        whitened = [solve(factor, head, trans=1) for head in slopes + weights / C]
        gradient = np.concatenate([*whitened, bias_unit * bias_slopes])
        return loss + np.square(weights).sum() / (2 * C), gradient

    start = np.zeros((features.shape[1] + 1) * heads)
    options = {"ftol": 1e-8, "maxiter": MAX_ITERATIONS}
    result = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    # In float32 the last line search can fail on rounding alone, where the slope is all but flat.
    flat = result.nit < MAX_ITERATIONS and np.square(result.jac).sum() < 1e-4 * result.fun
    if not (result.success or flat):
        raise NotEstimableError("Logistic regression did not converge; lower C.")
    return unpack(result.x)


def _preconditioner(features: Floats, C: float) -> Floats:
    """The upper Cholesky factor of a guess at the Hessian. It changes the path, not the optimum."""
    hessian = _CURVATURE * (features.T @ features).astype(np.float64)
    rounding = np.finfo(features.dtype).eps * np.trace(hessian)
    hessian.flat[:: len(hessian) + 1] += 1 / C + rounding
    factor: Floats = cholesky(hessian.T, overwrite_a=True, check_finite=False)
    return factor.astype(features.dtype, copy=False)


@compiled
def _cross_entropy(
    features: Floats, codes: Ints, row_weights: Floats, weights: Floats, bias: Floats
) -> tuple[float, Floats, Floats]:
    """The loss, and its slopes in the weights and the biases, from one reading of the features."""
    heads, width = weights.shape
    logits = np.zeros(max(heads, 2))
    first = len(logits) - heads  # a lone head stands against a logit of 0
    loss, slopes, bias_slopes = 0.0, np.zeros_like(weights), np.zeros(heads)
    errors = np.empty(heads, weights.dtype)
    for i in range(len(features)):
        for head in range(heads):
            total = np.float32(0)  # which numba widens for float64 features
            for j in range(width):
                total += features[i, j] * weights[head, j]
            logits[first + head] = total + bias[head]
        top, odds = max(logits), 0.0
        for logit in logits:
            odds += math.exp(logit - top)
        normaliser = top + math.log(odds)
        loss += row_weights[i] * (normaliser - logits[codes[i]])
        for head in range(heads):
            error = math.exp(logits[first + head] - normaliser) - (codes[i] == first + head)
            bias_slopes[head] += row_weights[i] * error
            errors[head] = row_weights[i] * error
            step = errors[head]
            if abs(step) > _NEGLIGIBLE:
                for j in range(width):
                    slopes[head, j] += step * features[i, j]
    return loss, slopes, bias_slopes


def fit_softmax_head(scores: Floats, codes: Ints) -> tuple[Floats, Floats]:
    """Class-balanced regression on z-scored scores, as (classes, heads) weights on raw ones."""
    scaler = Scaler.fit(scores)
    weights, bias = scaler.fold(*fit_logistic(scaler.transform(scores), codes, balanced=True))
    if len(weights) == 1:
        return np.vstack([np.zeros_like(weights), weights]), np.r_[0.0, bias]
    return weights, bias
