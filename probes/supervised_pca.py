"""Logistic regression on whitened principal components of the class scatter."""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from numbers import Integral
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import eigh
from scipy.linalg.blas import dsyrk
from sklearn.utils import gen_batches

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Floats, Ints
from probescope.probes.estimator import BinaryProbeEstimator
from probescope.probes.logistic import fit_logistic
from probescope.probes.scaler import Scaler

RIDGE = 1e-8
_BLOCK_ROWS = 1024  # widened to float64 at a time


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
    # With fewer rows than features, the rows' own products have the same spectrum, far cheaper.
    wide = len(rows) + 2 < rows.shape[1]
    if wide:
        factor = np.vstack(list(_factor(rows, codes, scaler)))
        products = (factor @ factor.T).T
    else:
        products = np.zeros((rows.shape[1], rows.shape[1]), order="F")
        for block in _factor(rows, codes, scaler):
            products = dsyrk(1.0, block.T, 1.0, products, lower=True, overwrite_c=True)
    values, vectors = eigh(products, overwrite_a=True, check_finite=False, driver="evd")
    del products
    rank = int(np.count_nonzero(values > RIDGE))
    kept = np.arange(len(values))[::-1][: min(most, rank)]
    values, vectors = values[kept], vectors[:, kept]
    if wide:
        vectors = factor.T @ (vectors / np.sqrt(values))
    vectors /= np.sqrt(values + RIDGE)
    narrow, projections = vectors.astype(rows.dtype), np.empty((len(rows), len(kept)), rows.dtype)
    for part in gen_batches(len(rows), _BLOCK_ROWS):
        projections[part] = scaler.transform(rows[part]) @ narrow
    return _Components(scaler, vectors, projections, rank)


def _factor(rows: Floats, codes: Ints, scaler: Scaler) -> Iterator[Floats]:
    """Blocks of rows of F, where `F.T @ F` is the within-class plus the between-class covariance.

    In float32 the rounding errors would exceed the ridge, and be whitened into signal.
    """
    parts, counts = list(gen_batches(len(rows), _BLOCK_ROWS)), np.bincount(codes)
    shares = (codes == np.arange(len(counts))[:, None]) / counts[:, None]
    means = np.sum([shares[:, part] @ scaler.transform(rows[part]) for part in parts], axis=0)
    for part in parts:
        yield (scaler.transform(rows[part]) - means[codes[part]]) / np.sqrt(max(len(rows) - 2, 1))
    yield means * np.sqrt(counts / len(rows))[:, None]
