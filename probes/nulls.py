"""Random directions that share the data's covariance, and a statistic's rank among them."""

import numpy as np

from probescope.probes.arrays import Floats

SPECIFIC_P = 0.05  # the rank p-value up to which an effect stands out from the nulls


def unit(vectors: Floats) -> Floats:
    """Scale along the last axis to length 1."""
    scaled: Floats = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    return scaled


def null_directions(activations: Floats, draws: int, rng: np.random.Generator) -> Floats:
    """Unit random-sign sums of the centred rows: (draws, hidden size).

    An isotropic draw would be too easy to beat: most of it points where activations never vary.
    """
    signs = np.where(rng.random((draws, len(activations))) < 0.5, -1.0, 1.0)
    return unit(signs @ (activations - activations.mean(axis=0, dtype=np.float64)))


def rank_p_value(observed: float, nulls: Floats) -> float:
    """The share of the nulls, the observation counted among them, that are at least as large."""
    return float((1 + np.count_nonzero(nulls >= observed)) / (len(nulls) + 1))
