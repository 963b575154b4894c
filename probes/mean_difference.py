"""The mean-difference probe (Marks and Tegmark, 2024)."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from probescope.probes.estimator import BinaryProbeEstimator
from probescope.probes.scaler import Scaler
from probescope.probes.scatter import discriminant, remove_class_means


class MeanDifference(BinaryProbeEstimator):
    """Reads along `inv(Sigma) (mu+ - mu-)`, and steers along the plain `mu+ - mu-`.

    Sigma is the pooled covariance, shrunk. The boundary is midway between the means.
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """X is (rows, hidden size); y holds two classes."""
        rows, codes = self._training_rows(X, y)
        scaler = Scaler.fit(rows)
        residuals = scaler.transform(rows)
        negative, positive = remove_class_means(residuals, codes)
        difference = positive - negative
        weights, shrinkage = discriminant(residuals, difference)
        bias = np.array([-weights @ (positive + negative) / 2])
        self._set_probe(scaler, weights[None], bias, steer=difference[None] * scaler.scale)
        self.settings_ = {"shrinkage": shrinkage}
        return self
