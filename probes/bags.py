"""Bags of token vectors, with each distinct vector held once."""

from dataclasses import dataclass

import numpy as np

from probescope.probes.arrays import Floats, Ints


@dataclass(frozen=True)
class Bags:
    """Bag `i` is `tokens[index[offsets[i] : offsets[i + 1]]]`. No bag is empty.

    Texts that begin alike have the same first vectors, so `tokens` is often less than half as
    long as `index`.
    """

    tokens: Floats  # (distinct tokens, hidden size)
    index: Ints  # (tokens of all bags,)
    offsets: Ints  # (bags + 1,)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Ints:
        return np.diff(self.offsets)

    def last(self, per_token: Floats) -> Floats:
        """Each bag's last row of `per_token`, which has a row for each distinct token."""
        return per_token[self.index[self.offsets[1:] - 1]]

    def maximum(self, per_token: Floats) -> Floats:
        """Each bag's column-wise maximum of `per_token`."""
        maxima: Floats = np.maximum.reduceat(per_token[self.index], self.offsets[:-1])
        return maxima

    def members(self, bags: Ints) -> Ints:
        """Where the tokens of the numbered bags lie in `index`, and so in a flat mask."""
        lengths = self.lengths[bags]
        shift = self.offsets[bags] - (np.cumsum(lengths) - lengths)
        positions: Ints = np.repeat(shift, lengths) + np.arange(lengths.sum())
        return positions

    def select(self, bags: Ints) -> "Bags":
        """The numbered bags, with only the tokens that they use."""
        used, index = np.unique(self.index[self.members(bags)], return_inverse=True)
        return Bags(self.tokens[used], index, np.r_[0, np.cumsum(self.lengths[bags])])
