"""Logistic regression on the mean of a bag's tokens."""

from collections.abc import Sequence
from typing import Any, Self

from numpy.typing import ArrayLike

from probescope.probes.arrays import Floats
from probescope.probes.bags import Bags
from probescope.probes.estimator import BagEstimator, bag_means, require_positive
from probescope.probes.logistic import fit_logistic
from probescope.probes.scaler import Scaler


class MeanLogistic(BagEstimator):
    """As `LastTokenLogistic`, on each bag's mean. A bag's score is the mean of its tokens' scores.

    Bags are a list of (tokens, hidden size) arrays, or `Bags`. The rows of a single
    (rows, hidden size) array are taken as means.
    """

    def __init__(self, C: float = 1.0) -> None:
        self.C = C

    def fit(self, X: Bags | Sequence[ArrayLike] | Floats, y: ArrayLike) -> Self:
        """X holds the bags and y their labels."""
        require_positive("C", self.C)
        bags, codes = self._training_bags(X, y)
        means = bag_means(bags).astype(bags.tokens.dtype, copy=False)
        scaler = Scaler.fit(means)
        self._set_probe(scaler, *fit_logistic(scaler.transform(means), codes, self.C))
        self.settings_ = {"C": float(self.C)}
        return self

    def _head_scores(self, X: Any) -> Floats:
        bags = self._bags(X, reset=False)
        return bags.mean(self.probe_.scores(bags.tokens))
