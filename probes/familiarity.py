"""Whether a text is like the calibration rows: the conformal p-value of its distance."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from probescope.probes import conformal
from probescope.probes.arrays import Floats
from probescope.probes.bags import Bags


@dataclass(frozen=True)
class Familiarity:
    """A text stands for the mean of its tokens: a last token is much the same full stop in all."""

    centre: Floats
    gain: Floats
    distances: Floats  # of the calibration rows, sorted

    @classmethod
    def fit(cls, training: Bags, calibration: Bags) -> Self:
        """The z-scoring comes from `training`, and the distances from `calibration`."""
        centre = reduce(np.add, _means(training)) / len(training)
        squares = reduce(np.add, (np.square(mean - centre) for mean in _means(training)))
        spread = np.sqrt(squares / len(training))
        varies = spread > np.finfo(np.float32).eps * reduce(np.maximum, map(abs, _means(training)))
        gain = np.divide(1, spread, out=np.zeros_like(spread), where=varies)
        # Rounded as they will be stored, before the calibration rows are measured with them.
        fitted = cls(centre.astype(np.float32), gain.astype(np.float32), np.zeros(0))
        return replace(fitted, distances=np.sort(fitted.distance(calibration)))

    def distance(self, bags: Bags) -> Floats:
        """Each bag's mean squared z-score."""
        return np.array([np.square((m - self.centre) * self.gain).mean() for m in _means(bags)])

    def p_values(self, bags: Bags) -> Floats:
        """At most `a` for at most a share `a` of texts drawn as the calibration rows were."""
        return conformal.p_values(self.distances, self.distance(bags))


def _means(bags: Bags) -> Iterator[Floats]:
    """One at a time: together, in float64, they can be larger than the layer."""
    for index in np.split(bags.index, bags.offsets[1:-1]):
        yield bags.tokens[index].mean(axis=0, dtype=np.float64)
