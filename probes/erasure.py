"""Erasing rivals from activations within labels, by LEACE (Belrose et al., 2023).

What is erased is each rival less its mean within each label. The rival itself follows the label,
so erasing it would erase much of the label too.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import solve

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Floats, Ints, Labels
from probescope.probes.bags import Bags
from probescope.probes.linear import LinearProbe
from probescope.probes.nulls import unit
from probescope.probes.scaler import Scaler

_NOTHING = 1e-5  # of a standard deviation
_FEATURES_A_PRIOR_ROW = 4
_BLOCK_ROWS = 256  # widened to float64 at a time


@dataclass(frozen=True)
class Eraser:
    """The projection `x - (x - mean) @ readers @ directions`. It needs no label and no rival."""

    mean: Floats  # (hidden size,)
    readers: Floats  # (hidden size, rank)
    directions: Floats  # (rank, hidden size)

    @classmethod
    def fit(cls, bags: Bags, labels: Labels, rivals: Floats) -> Self:
        """After it, no feature covaries with a rival within the labels, over these tokens.

        `labels` is (bags,) and `rivals` is (bags, k), with NaN where a value is unknown. A bag's
        tokens take its values. For a probe of one token a row, give `Bags.singletons`.
        """
        if not len(bags) == len(labels) == len(rivals):
            raise NotEstimableError("Give one label, and one value of each rival, for each row.")
        repeats, count = bags.repeats, len(bags.index)
        concept = _within_labels(np.column_stack([rivals]), labels, bags.lengths)
        of_tokens = np.zeros((len(bags.tokens), concept.shape[1]))
        np.add.at(of_tokens, bags.index, np.repeat(concept, bags.lengths, axis=0))

        scaler = Scaler.fit(bags.tokens, repeats)
        rows = scaler.transform(bags.tokens)
        covariance = rows.T @ of_tokens.astype(rows.dtype) / count
        basis, sizes, _ = np.linalg.svd(covariance.astype(np.float64), full_matrices=False)
        basis = basis[:, sizes > _NOTHING]
        if basis.shape[1] >= np.count_nonzero(scaler.gain):
            raise NotEstimableError(
                "Erasing these rivals would leave nothing of the activations; ignore fewer."
            )
        rows *= np.sqrt(repeats / count).astype(rows.dtype)[:, None]
        readers = _whitened(rows, basis, len(bags))
        readers = readers @ np.linalg.inv(basis.T @ readers)
        return cls(scaler.mean, readers * scaler.gain[:, None], basis.T * scaler.scale)

    @property
    def rank(self) -> int:
        return len(self.directions)

    def transform(self, tokens: Floats) -> Floats:
        """(rows, hidden size), worked out in float64 and kept in the tokens' own precision."""
        erased = np.empty_like(tokens)
        for start in range(0, len(tokens), _BLOCK_ROWS):
            block = tokens[start : start + _BLOCK_ROWS]
            part = (block - self.mean) @ self.readers @ self.directions
            erased[start : start + _BLOCK_ROWS] = block - part
        return erased

    def transform_bags(self, bags: Bags) -> Bags:
        return replace(bags, tokens=self.transform(bags.tokens))

    def fold(self, probe: LinearProbe) -> LinearProbe:
        """The probe that gives on raw activations what `probe` gives on erased ones.

        A steering vector that was the unit readout is so again. Any other is a difference of
        activations, not a reader of them, and stays as it is.
        """
        removed = probe.readout @ self.directions.T @ self.readers.T
        readout = probe.readout - removed
        follows = np.isclose(probe.steer, unit(probe.readout), atol=1e-6).all(axis=1, keepdims=True)
        return replace(
            probe,
            readout=readout,
            intercept=probe.intercept + removed @ self.mean,
            steer=np.where(follows, unit(readout), probe.steer),
        )


def _within_labels(rivals: Floats, labels: Labels, weights: Ints) -> Floats:
    """Uncorrelated columns of unit variance that span the rivals less their labels' means."""
    known = np.isfinite(rivals)
    values = np.where(known, rivals, 0.0)
    # A column that the label decides must come out as zero, whatever its rounding errors.
    spans = np.ptp(values, axis=0)
    values /= np.where(spans > 0, spans, np.inf)
    for label in np.unique(labels):
        rows = labels == label
        means = weights[rows] @ values[rows] / np.maximum(weights[rows] @ known[rows], 1)
        values[rows] -= means * known[rows]
    basis, sizes, _ = np.linalg.svd(values / np.sqrt(len(values)), full_matrices=False)
    kept = sizes > _NOTHING**2
    if not kept.any():
        raise NotEstimableError(
            "The rivals do not vary within a label, so they cannot be told from it; "
            "add rows where they do."
        )
    if kept.sum() >= len(values) - len(np.unique(labels)):
        raise NotEstimableError("The rivals have as many columns as there are rows; ignore fewer.")
    columns: Floats = basis[:, kept] * np.sqrt(len(values))
    return columns


def _whitened(rows: Floats, vectors: Floats, count: int) -> Floats:
    """`inv(rows.T @ rows + ridge) @ vectors`, up to a factor, through the smaller Gram matrix.

    Without the ridge, a prior worth a row for every four features, the readers would interpolate
    the training rows and add noise to all others. The erasure is exact with any ridge.
    """
    ridge = rows.shape[1] / (_FEATURES_A_PRIOR_ROW * count)
    wide = len(rows) < rows.shape[1]
    gram = (rows @ rows.T if wide else rows.T @ rows).astype(np.float64)
    gram.flat[:: len(gram) + 1] += ridge
    solved: Floats = solve(gram, rows @ vectors if wide else vectors, assume_a="pos")
    return vectors - rows.T @ solved if wide else solved
