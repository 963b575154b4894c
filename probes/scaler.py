"""Z-scoring that is safe for massive and for near-constant features."""

from dataclasses import dataclass

import numpy as np

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Floats, Ints
from probescope.probes.compiled import compiled

_ROUNDING_STEPS = 4  # a feature whose spread is within this many rounding errors is constant


@dataclass(frozen=True)
class Scaler:
    """`z = (x - mean) * gain`. A constant feature has scale 1 and gain 0, so it is never read."""

    mean: Floats
    scale: Floats
    gain: Floats

    @classmethod
    def fit(cls, rows: Floats, repeats: Ints | None = None) -> "Scaler":
        """The mean and standard deviation of the rows, each counted `repeats` times."""
        weights = np.ones(len(rows)) if repeats is None else repeats.astype(np.float64)
        mean, variance = _moments(rows, weights)
        if not np.isfinite(variance).all():
            raise NotEstimableError("The activations hold NaN or infinity; extract in float32.")
        deviation = np.sqrt(np.maximum(variance, 0))
        varies = deviation > _ROUNDING_STEPS * np.finfo(rows.dtype).eps * np.abs(mean)
        if not varies.any():
            raise NotEstimableError("Every row has the same activations; use another layer.")
        scale = np.where(varies, deviation, 1.0)
        return cls(mean, scale, varies / scale)

    def transform(self, rows: Floats) -> Floats:
        """Z-scores, worked out in float64 and kept in the rows' own precision."""
        return _z_scores(rows, self.mean, self.gain)

    def fold(self, weights: Floats, bias: Floats) -> tuple[Floats, Floats]:
        """The (heads, features) weights and the biases that give the same scores on raw rows."""
        raw = weights * self.gain
        return raw, bias - raw @ self.mean


@compiled
def _moments(rows: Floats, weights: Floats) -> tuple[Floats, Floats]:
    # One pass is enough when sums are taken about a row of the data, not about zero.
    origin = rows[np.argmax(weights)]
    first, second = np.zeros(rows.shape[1]), np.zeros(rows.shape[1])
    total = 0.0
    for i in range(len(rows)):
        weight = weights[i]
        total += weight
        for j in range(rows.shape[1]):
            offset = np.float64(rows[i, j]) - origin[j]
            first[j] += weight * offset
            second[j] += weight * offset * offset
    for j in range(rows.shape[1]):
        second[j] = second[j] / total - (first[j] / total) ** 2
        first[j] = first[j] / total + origin[j]
    return first, second


@compiled
def _z_scores(rows: Floats, mean: Floats, gain: Floats) -> Floats:
    scores = np.empty_like(rows)
    for i in range(len(rows)):
        for j in range(rows.shape[1]):
            scores[i, j] = (rows[i, j] - mean[j]) * gain[j]
    return scores
