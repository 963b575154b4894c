"""Random directions that share the data's covariance, and a statistic's rank among them."""

from collections.abc import Sequence

import numpy as np

from probescope.probes.arrays import Floats, Labels
from probescope.probes.bootstrap import summarise
from probescope.probes.estimate import NullBand

_BLOCK_ROWS = 2048  # widened to float64 at a time


def unit(vectors: Floats) -> Floats:
    """Scale along the last axis to length 1."""
    scaled: Floats = vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
    return scaled


def random_signs(shape: tuple[int, ...], rng: np.random.Generator) -> Floats:
    """(..., rows) of -1 and 1: as contrasts on centred rows, null directions of any length."""
    return rng.choice(np.array([-1, 1], np.float32), shape)


def null_directions(activations: Floats, draws: int, rng: np.random.Generator) -> Floats:
    """Unit random-sign sums of the centred rows: (draws, hidden size).

    An isotropic draw would be too easy to beat: most of it points where activations never vary.
    """
    # `random_signs` reads the stream in another way, and would change what a seed gives.
    signs = np.where(rng.random((draws, len(activations))) < 0.5, -1.0, 1.0)
    mean, sums = activations.mean(axis=0, dtype=np.float64), np.zeros((draws, activations.shape[1]))
    for start in range(0, len(activations), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        sums += signs[:, block] @ (activations[block] - mean)
    return unit(sums)


def null_scores(
    activations: Floats, groups: Labels, draws: int, rng: np.random.Generator
) -> Floats:
    """(draws, rows): each row's score on random-sign sums of the other groups' centred rows.

    A row's product with itself would swamp the rest in many dimensions, and so narrow the band.
    """
    centred = (activations - activations.mean(axis=0, dtype=np.float64)).astype(np.float32)
    signs = random_signs((draws, len(centred)), rng)
    scores: Floats = np.linalg.multi_dot([signs, centred, centred.T])
    order = np.argsort(groups, kind="stable")
    for rows in np.split(order, np.unique(groups[order], return_index=True)[1][1:]):
        scores[:, rows] -= signs[:, rows] @ (centred[rows] @ centred[rows].T)
    return scores


def rank_p_value(observed: float, nulls: Floats) -> float:
    """The share of the nulls, the observation counted among them, that are at least as large."""
    return float((1 + np.count_nonzero(nulls >= observed)) / (len(nulls) + 1))


def band_above(observed: float, nulls: Floats) -> NullBand:
    """The middle 95% of the finite `nulls` (draws,), and how many reach up to `observed`."""
    middle = summarise(np.r_[observed, nulls])
    valid = nulls[np.isfinite(nulls)]
    return NullBand(middle.low, middle.high, len(valid), rank_p_value(observed, valid))


def band_in_size(observed: float, nulls: Sequence[float]) -> NullBand:
    """The whole range of a few `nulls`, and how many are as large as `observed`, of either sign."""
    p_value = rank_p_value(abs(observed), np.abs(nulls))
    return NullBand(min(nulls), max(nulls), len(nulls), p_value, tuple(nulls))
