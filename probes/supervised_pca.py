"""Logistic regression on whitened principal components of the class scatter."""

from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Floats, Ints
from probescope.probes.estimator import BinaryProbeEstimator
from probescope.probes.logistic import fit_logistic
from probescope.probes.scaler import Scaler
from probescope.probes.scatter import remove_class_means

RIDGE = 1e-8


@dataclass(frozen=True)
class _Components:
    scaler: Scaler
    whitener: Floats  # (hidden size, components), the largest first
    projections: Floats  # (rows, components)
    rank: int


class SupervisedPCA(BinaryProbeEstimator):
    """Keeps `k` eigenvectors of the between-class plus the within-class covariance.

    A `k` beyond the data's rank is lowered to it; `settings_["k"]` is the number used.
    """

    def __init__(self, k: int = 100) -> None:
        self.k = k

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """X is (rows, hidden size); y holds two classes."""
        _require_count(self.k)
        rows, codes = self._training_rows(X, y)
        return self._fit_components(_decompose(rows, codes, self.k), codes)

    @classmethod
    def path(cls, X: ArrayLike, y: ArrayLike, ks: Iterable[int]) -> list[Self]:
        """A fitted probe for each of `ks` up to the data's rank, from one eigendecomposition."""
        ks = list(ks)
        for k in ks:
            _require_count(k)
        template = cls()
        rows, codes = template._training_rows(X, y)
        components = _decompose(rows, codes, max(ks, default=0))
        probes = [copy(template).set_params(k=k) for k in ks if k <= components.rank]
        return [probe._fit_components(components, codes) for probe in probes]

    def _fit_components(self, components: _Components, codes: Ints) -> Self:
        k = min(int(self.k), components.rank)
        weights, bias = fit_logistic(np.ascontiguousarray(components.projections[:, :k]), codes)
        self._set_probe(components.scaler, weights @ components.whitener[:, :k].T, bias)
        self.settings_ = {"k": k, "rank": components.rank}
        return self


def _require_count(k: object) -> None:
    if not isinstance(k, Integral) or int(k) < 1:
        raise NotEstimableError(f"k is {k}; give a whole number of components, 1 or more.")


def _decompose(rows: Floats, codes: Ints, most: int) -> _Components:
    scaler = Scaler.fit(rows)
    z = scaler.transform(rows)
    # In float32 the scatter's rounding errors would exceed the ridge, and be whitened into signal.
    residuals = z.astype(np.float64)
    means = remove_class_means(residuals, codes)
    residuals /= np.sqrt(max(len(rows) - 2, 1))
    # `factor.T @ factor` is the within-class plus the between-class covariance.
    factor = np.vstack([residuals, means * np.sqrt(np.bincount(codes) / len(rows))[:, None]])
    del residuals
    # With fewer rows than features, the rows' own products have the same spectrum, far cheaper.
    wide = len(factor) < factor.shape[1]
    values, vectors = np.linalg.eigh(factor @ factor.T if wide else factor.T @ factor)
    rank = int(np.count_nonzero(values > RIDGE))
    kept = np.arange(len(values))[::-1][: min(most, rank)]
    values, vectors = values[kept], vectors[:, kept]
    if wide:
        vectors = factor.T @ (vectors / np.sqrt(values))
    whitener = vectors / np.sqrt(values + RIDGE)
    return _Components(scaler, whitener, z @ whitener.astype(z.dtype), rank)
