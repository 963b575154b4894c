"""Contrast-consistent search (Burns, Ye, Klein and Steinhardt, 2023)."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.utils.extmath import randomized_svd
from sklearn.utils.validation import check_consistent_length, column_or_1d, validate_data

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Floats, Ints
from probescope.probes.estimator import (
    FLOAT_ROWS,
    BinaryProbeEstimator,
    require_directions,
    require_positive,
)
from probescope.probes.scaler import Scaler

LEAST_PAIRS = 10
_STARTS = 10


class CCS(BinaryProbeEstimator):
    """A direction along which the two rows of each pair get opposite, confident probabilities.

    The labels set only its sign. Any feature that differs within pairs satisfies it as well as
    truth does, so it is kept from reading the mean difference that negation makes. The search
    starts from each of the main axes of the pairs' differences, and keeps the lowest loss.
    """

    def __init__(self, weight_decay: float = 0.01) -> None:
        self.weight_decay = weight_decay

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        pairs: ArrayLike | None = None,
        negated: ArrayLike | None = None,
    ) -> Self:
        """X is (rows, hidden size), and y holds two classes, with None for an unlabelled row.

        With no y, the classes are 0 and 1, and which of them is true is arbitrary.

        `pairs` has a whole number for each row: one that the two rows of a pair share, or -1.
        `negated` flags the rows that negate their partner, or that end in "No" where it has "Yes".
        """
        require_positive("weight_decay", self.weight_decay)
        rows = validate_data(self, X, **FLOAT_ROWS)
        codes = self._codes(y, len(rows))
        members = _members(pairs, len(rows))
        flags = np.zeros(len(rows)) if negated is None else np.asarray(negated)
        if flags.shape != codes.shape or not np.isin(flags, (0, 1)).all():
            raise NotEstimableError("`negated` does not fit the rows; give True or False for each.")
        paired = rows[members.ravel()]
        scaler = Scaler.fit(paired)
        z = scaler.transform(paired).astype(np.float64).reshape(2, -1, rows.shape[1])

        # The paper centres each side on its own mean. Taking out the axis between the two means
        # does as much, and leaves a probe that needs no side to score a row.
        negation = np.subtract(*flags[members].astype(np.float64)) @ (z[0] - z[1])
        if size := negation @ negation:
            z -= (z @ negation)[..., None] * negation / size
        differences = z[0] - z[1]
        require_directions(np.abs(differences).max(axis=0) * (np.abs(differences).max() > 1e-6))
        _, sizes, axes = randomized_svd(differences, _STARTS, random_state=0)
        searches = [
            minimize(objective, np.r_[start, 0], (z, self.weight_decay), "L-BFGS-B", jac=True)
            for size, axis in zip(sizes, axes, strict=True)
            if size > 1e-6 * sizes[0]
            for start in [axis * 2 * np.sqrt(len(differences)) / size]
        ]
        best = min(searches, key=lambda search: search.fun)
        point = best.x
        if y is not None:
            scores = scaler.transform(rows) @ point[:-1]
            point = point * np.sign(scores[codes == 1].mean() - scores[codes == 0].mean())
        self._set_probe(scaler, point[None, :-1], point[-1:])
        self.settings_ = {"pairs": len(differences), "loss": float(best.fun)}
        return self

    def _codes(self, y: ArrayLike | None, rows: int) -> Ints:
        """Each row's class, or -1."""
        codes = np.full(rows, -1)
        if y is None:
            self.classes_ = np.arange(2)
            return codes
        labels = column_or_1d(np.asarray(y, object))
        check_consistent_length(codes, labels)
        known = np.array([label is not None for label in labels])
        if not known.any():
            raise NotEstimableError("No row has a label; give some, or leave y out.")
        codes[known] = self._encode(np.array(labels[known].tolist()))
        return codes


def objective(point: Floats, pairs: Floats, weight_decay: float) -> tuple[float, Floats]:
    """The loss and its gradient. `pairs` is (2, pairs, features), and the bias ends `point`."""
    weights = point[:-1]
    p = expit(pairs @ weights + point[-1])
    excess, lesser = p.sum(axis=0) - 1, p.min(axis=0)
    loss = np.mean(excess**2 + lesser**2) + weight_decay * weights @ weights / 2
    is_lesser = np.arange(2)[:, None] == p.argmin(axis=0)
    slopes = 2 * (excess + lesser * is_lesser) * p * (1 - p) / len(excess)
    return loss, np.r_[np.tensordot(slopes, pairs) + weight_decay * weights, slopes.sum()]


def _members(pairs: ArrayLike | None, rows: int) -> Ints:
    """(2, pairs): the rows of each. A row whose partner is not among these is left out."""
    numbers = np.full(rows, -1) if pairs is None else np.asarray(pairs)
    if numbers.shape != (rows,) or numbers.dtype.kind not in "iu":
        raise NotEstimableError("`pairs` does not fit the rows; give a whole number for each.")
    distinct, inverse, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    if (counts[distinct >= 0] > 2).any():
        raise NotEstimableError("More than two rows share a number in `pairs`; give each its own.")
    paired = np.flatnonzero((numbers >= 0) & (counts[inverse] == 2))
    if len(paired) < 2 * LEAST_PAIRS:
        raise NotEstimableError(
            f"CCS needs {LEAST_PAIRS} pairs of a true and a false row, and the training rows have "
            f"{len(paired) // 2}. Add each statement's negation, or give each pair its own group."
        )
    return paired[np.argsort(numbers[paired], kind="stable")].reshape(-1, 2).T
