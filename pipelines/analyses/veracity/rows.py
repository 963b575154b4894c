"""Statements at one layer, as arrays."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from probescope.probes.arrays import Bools, Floats, Ints, Labels
from probescope.probes.bags import Bags

LABELS = ("true", "false", "neither")
OUTCOMES = (*LABELS, "abstain")
TRUE, FALSE, NEITHER, ABSTAIN = range(len(OUTCOMES))


def label_codes(labels: Labels, names: tuple[str, ...] = LABELS) -> Ints:
    return np.array([names.index(label) for label in labels], np.intp)


@dataclass(frozen=True)
class Rows:
    ids: Ints  # statement ids
    texts: Labels
    labels: Labels
    subjects: Labels
    negated: Bools
    bags: Bags  # with no layer, the tokens have no features
    masks: Bools  # a flag for each token of each bag

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def last(self) -> Floats:
        return self.bags.last(self.bags.tokens)

    def where(self, keep: Bools) -> "Rows":
        """The flagged rows. They share these rows' tokens, so nothing large is copied."""
        inside = np.repeat(keep, self.bags.lengths)
        offsets = np.r_[0, np.cumsum(self.bags.lengths[keep])]
        return Rows(
            self.ids[keep],
            self.texts[keep],
            self.labels[keep],
            self.subjects[keep],
            self.negated[keep],
            Bags(self.bags.tokens, self.bags.index[inside], offsets),
            self.masks[inside],
        )

    def compact(self) -> "Rows":
        """The same rows, holding no tokens but their own."""
        return replace(self, bags=self.bags.select(np.arange(len(self))))
