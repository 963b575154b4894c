"""One-against-rest hinge SVMs on one activation a statement."""

from concurrent.futures import ThreadPoolExecutor
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from probescope.errors import NotEstimableError
from probescope.probes.estimator import (
    NO_DIRECTION,
    ProbeEstimator,
    require_directions,
    require_positive,
)
from probescope.probes.hinge import HingeRows, HingeSolver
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
        if all(head.flat for head in heads):
            raise NotEstimableError(NO_DIRECTION)
        weights = np.array([head.weights for head in heads])
        require_directions(weights)
        scores = np.column_stack([solver.scores(head, index) for head in heads])
        scores[:, [head.flat for head in heads]] = 0  # or z-scoring would blow up their rounding
        bias = np.array([head.bias for head in heads])
        self._set_probe(scaler, weights, bias, softmax=fit_softmax_head(scores, codes))
        flat = {name: head.flat for name, head in zip(self.probe_.heads, heads, strict=True)}
        self.settings_ = {"C": float(self.C), "flat": flat}
        return self
