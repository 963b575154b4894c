"""What every activation probe comes down to once it is fitted."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from probescope.probes.arrays import Floats

_BLOCK_ROWS = 64  # widened to float64 at a time; few enough to stay in the processor's cache


@dataclass(frozen=True)
class LinearProbe:
    """Linear heads on raw activations, and a softmax over the heads' scores.

    Every scaler is folded into the weights. There is either a head for each class, or, for two
    classes, a single head whose score is positive for `classes[1]`. The SVM and sAwMIL always have
    a head for each class.
    """

    classes: tuple[str, ...]
    readout: Floats  # (heads, hidden size)
    intercept: Floats  # (heads,)
    steer: Floats  # (heads, hidden size), unit rows
    softmax_weights: Floats  # (classes, heads)
    softmax_bias: Floats  # (classes,)

    @property
    def heads(self) -> tuple[str, ...]:
        """The class that each head detects."""
        return self.classes[-len(self.readout) :]

    def scores(self, tokens: Floats) -> Floats:
        """(rows, hidden size) -> (rows, heads)."""
        return project(tokens, self.readout) + self.intercept

    def logits(self, scores: Floats) -> Floats:
        """(rows, heads), of a last token or of a bag's maxima -> (rows, classes)."""
        return scores @ self.softmax_weights.T + self.softmax_bias

    def probabilities(self, scores: Floats) -> Floats:
        """The softmax of `logits`."""
        probabilities: Floats = softmax(self.logits(scores), axis=1)
        return probabilities


def project(tokens: Floats, vectors: Floats) -> Floats:
    """(rows, hidden size) on (k, hidden size) -> (rows, k)."""
    # In float32, a massive activation would cancel against the intercept and leave noise.
    columns = vectors.T.astype(np.float64)
    products = np.empty((len(tokens), len(vectors)))
    for start in range(0, len(tokens), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        products[block] = tokens[block] @ columns
    return products
