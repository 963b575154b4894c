"""Sparse-aware multiple-instance learning: a probe on all the tokens of a statement."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Bools, Floats
from probescope.probes.bags import Bags
from probescope.probes.estimator import BagEstimator, bag_means, require_positive
from probescope.probes.hinge import NEARLY_OPTIMAL, TOLERANCE, HingeFit, HingeRows, HingeSolver
from probescope.probes.logistic import fit_softmax_head
from probescope.probes.scaler import Scaler
from probescope.probes.svm import stack_heads

LEAST_POSITIVE_SHARE = 0.05


@dataclass(frozen=True)
class Head:
    """The two stages of one class against the rest."""

    bag_fit: HingeFit
    picked: Bools  # for each token of the bags: whether the last stage took it as positive
    fit: HingeFit
    eta: float
    mask_ignored: bool

    @property
    def flat(self) -> bool:
        """Whether either stage's weights cannot be told from zero."""
        return self.bag_fit.flat or self.fit.flat


class SawMIL(BagEstimator):
    """A head for each class, then a class-balanced softmax over the heads' maxima in a bag.

    A head is fitted to bags, used to pick the tokens that carry the class, and refitted to tokens.
    `eta` is the share of a positive bag's tokens that may be picked; None takes the masked share.
    `settings_["flat"]` flags any head whose weights, at either stage, cannot be told from zero.

    Bags are a list of (tokens, hidden size) arrays, or `Bags`. The rows of a single
    (rows, hidden size) array are taken as bags of one token each.
    """

    def __init__(self, C: float = 10.0, eta: float | None = None) -> None:
        self.C = C
        self.eta = eta

    def fit(
        self,
        X: Bags | Sequence[ArrayLike] | Floats,
        y: ArrayLike,
        masks: Bools | Sequence[ArrayLike] | None = None,
    ) -> Self:
        """X holds the bags and y their labels; `masks` marks the tokens that can carry a label.

        Give an array of flags for each bag, or one flat array. None marks the last two tokens.
        """
        require_positive("C", self.C)
        if self.eta is not None and not 0 < self.eta <= 1:
            raise NotEstimableError(f"eta is {self.eta}; give a share above 0 and up to 1.")
        bags, codes = self._training_bags(X, y)
        mask = bags.flat_mask(masks)
        scaler = Scaler.fit(bags.tokens, bags.repeats)
        solver = bag_solver(bags, scaler)
        fit = partial(fit_head, solver, bags, mask, self.C, self.eta)
        positives = [codes == code for code in range(len(self.classes_))]
        with ThreadPoolExecutor() as pool:
            heads = list(pool.map(fit, positives))
        fits, flat = [head.fit for head in heads], [head.flat for head in heads]
        weights, bias, scores = stack_heads(solver, fits, flat, np.arange(len(bags.tokens)))
        softmax = fit_softmax_head(bags.maximum(scores), codes)
        self._set_probe(scaler, weights, bias, softmax=softmax)
        named = dict(zip(self.probe_.heads, heads, strict=True))
        self.settings_ = {
            "C": float(self.C),
            "eta": {name: head.eta for name, head in named.items()},
            "mask_ignored": {name: head.mask_ignored for name, head in named.items()},
            "flat": {name: head.flat for name, head in named.items()},
        }
        if any(head.bag_fit.stopped_short or head.fit.stopped_short for head in heads):
            self._stopped_short(NEARLY_OPTIMAL)
        return self

    def _head_scores(self, X: Any) -> Floats:
        bags = self._bags(X, reset=False)
        return bags.maximum(self.probe_.scores(bags.tokens))


def bag_solver(bags: Bags, scaler: Scaler, tolerance: float = TOLERANCE) -> HingeSolver:
    """Its points are the distinct tokens, and then each bag's mean."""
    means = bags.tokens if bags.are_rows else bag_means(bags)
    return HingeSolver(bags.tokens, scaler, means, tolerance)


def fit_head(
    solver: HingeSolver, bags: Bags, mask: Bools, C: float, eta: float | None, positive: Bools
) -> Head:
    """`mask` has a flag for each token of the bags, and `positive` one for each bag."""
    inside = np.repeat(positive, bags.lengths)
    eta = float(mask[inside].mean() if eta is None else eta)
    if eta == 0:
        raise NotEstimableError("The masks mark no token of one class; mark some, or set eta.")
    first = solver.solve(bag_rows(bags, positive, C))
    distinct, where = np.unique(bags.index[inside], return_inverse=True)
    picked = np.zeros_like(inside)
    picked[inside], ignored = relabel(solver.scores(first, distinct)[where], mask[inside], eta)
    last = solver.solve(token_rows(bags, picked, C))
    return Head(first, picked, last, eta, ignored)


def bag_rows(bags: Bags, positive: Bools, C: float) -> HingeRows:
    """The first stage: every token of a negative bag, and the mean of each positive bag.

    A mean's margin is what it would score with one token at +1 and all the others at -1.
    """
    outside = bags.index[np.repeat(~positive, bags.lengths)]
    tokens, repeats = np.unique(outside, return_counts=True)
    lengths = bags.lengths[positive]
    return HingeRows(
        index=np.r_[tokens, len(bags.tokens) + np.flatnonzero(positive)],
        sign=np.repeat([-1.0, 1.0], [len(tokens), len(lengths)]),
        margin=np.r_[np.ones(len(tokens)), (2 - lengths) / lengths],
        cost=np.r_[C * repeats / len(outside), np.full(len(lengths), C / len(lengths))],
    )


def relabel(scores: Floats, mask: Bools, eta: float) -> tuple[Bools, bool]:
    """Which tokens of the positive bags are positive, and whether the mask had to be ignored."""
    high = scores >= np.quantile(scores, 1 - eta)
    ignored = bool((high & mask).mean() < LEAST_POSITIVE_SHARE)
    return (high if ignored else high & mask), ignored


def token_rows(bags: Bags, picked: Bools, C: float) -> HingeRows:
    """The last stage: a row for each distinct token and label, weighted by its repeats."""
    pairs, repeats = np.unique(2 * bags.index.astype(np.intp) + picked, return_counts=True)
    return HingeRows(
        index=pairs // 2,
        sign=2.0 * (pairs % 2) - 1,
        margin=np.ones(len(pairs)),
        cost=C * repeats / len(picked),
    )
