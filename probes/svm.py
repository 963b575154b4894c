"""One-against-rest hinge SVMs on one activation a statement."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Floats, Ints
from probescope.probes.estimator import (
    NO_DIRECTION,
    ProbeEstimator,
    require_directions,
    require_positive,
)
from probescope.probes.hinge import NEARLY_OPTIMAL, HingeFit, HingeRows, HingeSolver
from probescope.probes.logistic import fit_softmax_head
from probescope.probes.scaler import Scaler


class MulticlassSVM(ProbeEstimator):
    """A hinge SVM for each class, then a class-balanced softmax over their scores.

    Each of N rows costs `C / N`, as in sAwMIL.
    `settings_["flat"]` flags any head whose weights cannot be told from zero.
    """

    def __init__(self, C: float = 10.0) -> None:
        self.C = C

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """X is (rows, hidden size)."""
        require_positive("C", self.C)
        rows, codes = self._training_rows(X, y)
        scaler = Scaler.fit(rows)
        solver = HingeSolver(rows, scaler)
        index, margin = np.arange(len(rows)), np.ones(len(rows))
        cost = margin * self.C / len(rows)
        signs = [np.where(codes == code, 1.0, -1) for code in range(len(self.classes_))]
        with ThreadPoolExecutor() as pool:
            heads = list(pool.map(solver.solve, [HingeRows(index, s, margin, cost) for s in signs]))
        flat = [head.flat for head in heads]
        weights, bias, scores = stack_heads(solver, heads, flat, index)
        self._set_probe(scaler, weights, bias, softmax=fit_softmax_head(scores, codes))
        self.settings_ = {
            "C": float(self.C),
            "flat": dict(zip(self.probe_.heads, flat, strict=True)),
        }
        if any(head.stopped_short for head in heads):
            self._stopped_short(NEARLY_OPTIMAL)
        return self


def stack_heads(
    solver: HingeSolver, fits: Sequence[HingeFit], flat: Sequence[bool], tokens: Ints
) -> tuple[Floats, Floats, Floats]:
    """Weights (heads, hidden size), biases (heads,) and the scores (tokens, heads) of `tokens`.

    A `flat` head scores 0, or z-scoring would blow up its rounding. Not all may be flat.
    """
    if all(flat):
        raise NotEstimableError(NO_DIRECTION)
    weights = np.array([fit.weights for fit in fits])
    require_directions(weights)
    scores = np.column_stack([solver.scores(fit, tokens) for fit in fits])
    scores[:, flat] = 0
    return weights, np.array([fit.bias for fit in fits]), scores
