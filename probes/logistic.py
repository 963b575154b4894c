"""Ridge-penalised logistic regression, and the softmax head made of it."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Floats, Ints
from probescope.probes.scaler import Scaler

MAX_ITERATIONS = 5000


def fit_logistic(
    features: Floats, codes: Ints, C: float = 1.0, balanced: bool = False
) -> tuple[Floats, Floats]:
    """Weights (heads, features) and biases: one head for two classes, else one a class."""
    model = LogisticRegression(
        C=C, class_weight="balanced" if balanced else None, max_iter=MAX_ITERATIONS
    ).fit(features, codes)
    if model.n_iter_.max() >= MAX_ITERATIONS:
        raise NotEstimableError("Logistic regression did not converge; lower C.")
    return model.coef_.astype(np.float64), model.intercept_.astype(np.float64)


def fit_softmax_head(scores: Floats, codes: Ints) -> tuple[Floats, Floats]:
    """Class-balanced regression on z-scored head scores, as (classes, heads) weights on raw ones."""
    scaler = Scaler.fit(scores)
    weights, bias = scaler.fold(*fit_logistic(scaler.transform(scores), codes, balanced=True))
    if len(weights) == 1:
        return np.vstack([np.zeros_like(weights), weights]), np.r_[0.0, bias]
    return weights, bias
