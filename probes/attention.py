"""An attention-pooled probe: a learned query weighs a bag's tokens, and linear heads read them."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import log_softmax

from probescope.probes.arrays import Floats, Ints
from probescope.probes.bags import Bags
from probescope.probes.estimator import BagEstimator, require_positive
from probescope.probes.linear import project
from probescope.probes.scaler import Scaler


class AttentionPooled(BagEstimator):
    """A bag's score is the mean of its tokens' scores, weighted by `softmax(tokens @ query_)`.

    The query and the heads bear one ridge penalty, with `C` as in scikit-learn. The objective is
    not convex. The search starts from equal weights, which is mean pooling, so it needs no seed,
    and it stops after `max_iter` steps.

    Bags are a list of (tokens, hidden size) arrays, or `Bags`. The rows of a single
    (rows, hidden size) array are taken as bags of one token each.
    """

    query_: Floats  # (hidden size,), on raw activations

    def __init__(self, C: float = 0.1, max_iter: int = 100) -> None:
        self.C = C
        self.max_iter = max_iter

    def fit(self, X: Bags | Sequence[ArrayLike] | Floats, y: ArrayLike) -> Self:
        """X holds the bags and y their labels."""
        require_positive("C", self.C)
        require_positive("max_iter", self.max_iter)
        bags, codes = self._training_bags(X, y)
        scaler = Scaler.fit(bags.tokens, bags.repeats)
        z = Bags(scaler.transform(bags.tokens), bags.index, bags.offsets)
        heads = 1 if len(self.classes_) == 2 else len(self.classes_)
        found = minimize(
            objective,
            np.zeros((1 + heads) * z.tokens.shape[1] + heads),
            (z, codes, self.C),
            method="L-BFGS-B",
            jac=True,
            options={"maxiter": self.max_iter, "ftol": 1e-7},
        )
        vectors = found.x[:-heads].reshape(1 + heads, -1)
        self._set_probe(scaler, vectors[1:], found.x[-heads:])
        self.query_, self.n_iter_ = vectors[0] * scaler.gain, int(found.nit)
        self.settings_ = {"C": float(self.C), "steps": self.n_iter_}
        if self.n_iter_ >= self.max_iter:
            self._stopped_short("Raise max_iter, or lower C.")
        return self

    def _head_scores(self, X: Any) -> Floats:
        bags = self._bags(X, reset=False)
        weights = bags.softmax(project(bags.tokens, self.query_[None])[:, 0])
        return bags.weighted_sum(self.probe_.scores(bags.tokens), weights)


def objective(point: Floats, bags: Bags, codes: Ints, C: float) -> tuple[float, Floats]:
    """The penalised loss and its gradient. `point` is the query, the heads, then their biases."""
    tokens, classes = bags.tokens, codes.max() + 1
    heads = 1 if classes == 2 else classes
    vectors, bias = point[:-heads].reshape(1 + heads, -1), point[-heads:]
    # A product for each vector is quicker than one product with so few columns.
    read = np.array([tokens @ vector for vector in vectors.astype(tokens.dtype)], np.float64).T
    weights = bags.softmax(read[:, 0])
    pooled = bags.weighted_sum(read[:, 1:], weights)
    logits = np.zeros((len(bags), classes))
    logits[:, -heads:] = pooled + bias
    log_probabilities, targets = log_softmax(logits, axis=1), np.eye(classes, dtype=bool)[codes]
    loss = np.square(vectors).sum() / (2 * C) - log_probabilities[targets].sum()

    errors = (np.exp(log_probabilities) - targets)[:, -heads:]
    by_value = np.repeat(errors, bags.lengths, axis=0) * weights[:, None]
    above_pooled = read[bags.index, 1:] - np.repeat(pooled, bags.lengths, axis=0)
    by_logit = (by_value * above_pooled).sum(axis=1)
    slopes = [
        np.bincount(bags.index, column, len(tokens)).astype(tokens.dtype) @ tokens
        for column in (by_logit, *by_value.T)
    ]
    return loss, np.r_[(slopes + vectors / C).ravel(), errors.sum(axis=0)]
