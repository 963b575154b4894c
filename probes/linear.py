"""What every activation probe comes down to once it is fitted."""

from dataclasses import dataclass

from scipy.special import softmax

from probescope.probes.arrays import Floats


@dataclass(frozen=True)
class LinearProbe:
    """Linear heads on raw activations, and a softmax over the heads' scores.

    Every scaler is folded into the weights. A two-class probe has one head, whose score is
    positive for `classes[1]`; a probe with more classes has one head for each class.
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
        return tokens @ self.readout.T.astype(tokens.dtype) + self.intercept

    def probabilities(self, scores: Floats) -> Floats:
        """(rows, heads), of a last token or of a bag's maxima -> (rows, classes)."""
        probabilities: Floats = softmax(scores @ self.softmax_weights.T + self.softmax_bias, axis=1)
        return probabilities
