"""The plain baseline: logistic regression on one activation a statement."""

from typing import Self

from numpy.typing import ArrayLike

from probescope.probes.estimator import ProbeEstimator, require_positive
from probescope.probes.logistic import fit_logistic
from probescope.probes.scaler import Scaler


class LastTokenLogistic(ProbeEstimator):
    """Ridge-penalised, with `C` as in scikit-learn: the cost of each row, not of their mean.

    Two classes give one head; more give a multinomial fit with a head for each.
    """

    def __init__(self, C: float = 1.0) -> None:
        self.C = C

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """X is (rows, hidden size)."""
        require_positive("C", self.C)
        rows, codes = self._training_rows(X, y)
        scaler = Scaler.fit(rows)
        self._set_probe(scaler, *fit_logistic(scaler.transform(rows), codes, self.C))
        self.settings_ = {"C": float(self.C)}
        return self
