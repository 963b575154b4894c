"""Ranks and numberings, without scipy.stats, which takes most of a second to import."""

from collections.abc import Hashable, Iterable
from typing import TypeVar

import numpy as np
from scipy.special import ndtri

from probescope.probes.arrays import Floats, Ints

T = TypeVar("T", bound=Hashable)


def share_below(values: Floats, among: Floats) -> Floats:
    """For each value, the share of `among` that is lower. Ties count half."""
    ordered = np.sort(among)
    below = np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")
    return below / (2 * len(ordered))


def ranks(values: Floats) -> Floats:
    """Mid-ranks, between 0 and 1."""
    return share_below(values, values)


def normal_scores(values: Floats) -> Floats:
    """The standard normal quantiles of the ranks."""
    scores: Floats = ndtri(ranks(values))
    return scores


def numbered(items: Iterable[T]) -> tuple[list[T], Ints]:
    """The distinct items, and each item's place among them.

    `np.unique` would pad every text to the length of the longest.
    """
    places: dict[T, int] = {}
    numbers = np.fromiter((places.setdefault(item, len(places)) for item in items), np.int64)
    return list(places), numbers
