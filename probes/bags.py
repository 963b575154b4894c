"""Bags of token vectors, with each distinct vector held once."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Bools, Floats, Ints

DEFAULT_MASK_TOKENS = 2


@dataclass(frozen=True)
class Bags:
    """Bag `i` is `tokens[index[offsets[i] : offsets[i + 1]]]`. No bag is empty.

    Texts that begin alike have the same first vectors, so `tokens` is often less than half as
    long as `index`.
    """

    tokens: Floats  # (distinct tokens, hidden size)
    index: Ints  # (tokens of all bags,)
    offsets: Ints  # (bags + 1,)

    @classmethod
    def merge(cls, bags: Sequence[ArrayLike]) -> "Bags":
        """From one (tokens, hidden size) array a bag. Tokens equal in every bit are held once."""
        arrays = [np.asarray(bag) for bag in bags]
        if not arrays:
            raise NotEstimableError("There are no bags; give at least one.")
        for number, bag in enumerate(arrays):
            if bag.ndim != 2 or bag.size == 0 or bag.shape[1] != arrays[0].shape[1]:
                raise NotEstimableError(
                    f"Bag {number} has shape {bag.shape}; give each bag as (tokens, hidden size), "
                    "with at least one token and the same hidden size."
                )
        dtype = np.result_type(np.float32, *{bag.dtype for bag in arrays})
        numbers: dict[bytes, int] = {}
        index = [
            numbers.setdefault(token.tobytes(), len(numbers))
            for bag in arrays
            for token in bag.astype(dtype, copy=False)
        ]
        tokens = np.frombuffer(bytearray().join(numbers), dtype).reshape(len(numbers), -1)
        return cls(tokens, np.array(index), np.cumsum([0, *map(len, arrays)]))

    @classmethod
    def singletons(cls, tokens: Floats) -> "Bags":
        """A bag for each row."""
        return cls(tokens, np.arange(len(tokens)), np.arange(len(tokens) + 1))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> Ints:
        """(bags,): how many tokens each has."""
        return np.diff(self.offsets)

    @property
    def are_rows(self) -> bool:
        """Whether bag `i` is row `i` of `tokens` alone, so that pooling needs no copy."""
        return len(self.tokens) == len(self) and np.array_equal(self.index, np.arange(len(self)))

    @property
    def repeats(self) -> Ints:
        """How often each distinct token occurs."""
        return np.bincount(self.index, minlength=len(self.tokens))

    def flat_mask(self, masks: Bools | Sequence[ArrayLike] | None) -> Bools:
        """A flag for each entry of `index`, from such flags or from an array of them a bag.

        None marks the last two tokens of each bag.
        """
        if masks is None:
            to_end = np.repeat(self.offsets[1:], self.lengths) - np.arange(len(self.index))
            return to_end <= DEFAULT_MASK_TOKENS
        if len(masks) == len(self.index) and np.ndim(masks[0]) == 0:
            flat = np.asarray(masks)
        elif [np.shape(mask) for mask in masks] == [(length,) for length in self.lengths]:
            flat = np.concatenate(list(masks))
        else:
            raise NotEstimableError("The masks do not match the bags; give one flag a token.")
        if not np.isin(flat, (0, 1)).all():
            raise NotEstimableError("The masks are not boolean; give True or False for each token.")
        return flat.astype(bool)

    def softmax(self, logits: Floats) -> Floats:
        """A weight for each entry of `index`, from a logit for each distinct token.

        A bag's weights add up to 1.
        """
        weights = np.exp(logits[self.index] - np.repeat(self.maximum(logits), self.lengths))
        totals: Floats = np.add.reduceat(weights, self.offsets[:-1])
        return weights / np.repeat(totals, self.lengths)

    def weighted_sum(self, per_token: Floats, weights: Floats) -> Floats:
        """Each bag's sum of the rows of `per_token`, with a weight for each entry of `index`."""
        sums: Floats = np.add.reduceat(per_token[self.index] * weights[:, None], self.offsets[:-1])
        return sums

    def last(self, per_token: Floats) -> Floats:
        """Each bag's last row of `per_token`, which has a row for each distinct token."""
        return per_token[self.index[self.offsets[1:] - 1]]

    def maximum(self, per_token: Floats) -> Floats:
        """Each bag's column-wise maximum of `per_token`."""
        maxima: Floats = np.maximum.reduceat(per_token[self.index], self.offsets[:-1])
        return maxima

    def mean(self, per_token: Floats) -> Floats:
        """Each bag's column-wise mean of `per_token`."""
        sums = np.add.reduceat(per_token[self.index], self.offsets[:-1], dtype=np.float64)
        means: Floats = (sums.T / self.lengths).T
        return means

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


POOLS = {"last": Bags.last, "mean": Bags.mean, "max": Bags.maximum}
