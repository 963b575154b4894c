"""Linear hinge problems with a margin and a cost for each row.

    minimise  |w|^2 / 2 + sum_i cost_i * max(0, margin_i - sign_i * w . [z_i, 10])

The method is dual coordinate descent with shrinking (Hsieh et al., 2008). Rows point into the raw
tokens, which are z-scored as they are read, so a fit holds nothing of the tokens' size.

A bag's mean is nearly a mixture of other rows, which makes plain descent crawl at large C. So each
sweep is damped: it also pays `damping * |w - last w|^2 / 2`, which lets the dual variables take
longer steps and vanishes at the optimum (a proximal-point method).
"""

import math
from dataclasses import dataclass

import numpy as np

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Floats, Ints
from probescope.probes.compiled import compiled
from probescope.probes.scaler import Scaler

INTERCEPT_FEATURE = 10.0
TOLERANCE = 2e-4  # the duality gap, as a share of the dual objective; more leaves directions loose
MAX_SWEEPS = 200_000

# These two set the speed only. They were tuned on real activations, for C from 0.1 to 100.
_DAMPING_PER_COST = 0.15
_PASSES_BETWEEN_PROOFS = 3


@dataclass(frozen=True)
class HingeRows:
    """Row `i` is token `index[i]`; numbers past the last token go on into the extra points."""

    index: Ints
    sign: Floats
    margin: Floats
    cost: Floats


@dataclass(frozen=True)
class HingeFit:
    weights: Floats  # on z-scores
    bias: float
    objective: float
    gap: float  # the optimum is at most this far below `objective`

    @property
    def flat(self) -> bool:
        """Whether the optimal weights may be zero, so that the direction found means nothing."""
        return bool(self.weights @ self.weights / 2 <= max(self.gap, 1e-24))


class HingeSolver:
    """Solves any number of problems on the same points, from any number of threads."""

    def __init__(self, tokens: Floats, scaler: Scaler, extra: Floats | None = None) -> None:
        """`tokens` and `extra` are raw, (points, hidden size); `extra` is for the bags' means."""
        extra = np.empty((0, tokens.shape[1])) if extra is None else extra
        self._points = (tokens, extra, scaler.mean)
        self._scaler = scaler
        self._precision = scaler.gain**2
        self._metric = np.r_[scaler.scale, 1 / INTERCEPT_FEATURE]
        lengths = [_square_lengths(part, scaler.mean, self._precision) for part in (tokens, extra)]
        self._curvature = np.concatenate(lengths) + INTERCEPT_FEATURE**2

    def scores(self, fit: HingeFit, index: Ints) -> Floats:
        """The scores of the numbered points."""
        return _scores(*self._points, index, np.r_[fit.weights * self._scaler.gain, fit.bias])

    def solve(self, rows: HingeRows, tolerance: float = TOLERANCE) -> HingeFit:
        """Weights whose objective is provably within `tolerance` of the optimum."""
        rng = np.random.default_rng(0)
        count = len(rows.index)
        dual, slope = np.zeros(count), np.zeros(count)
        active: Ints = np.arange(count)
        # Both are readouts of centred raw tokens, the bias last. They meet at the optimum.
        readout = implied = np.zeros(len(self._metric))  # `implied` is the dual variables' own
        damping = _DAMPING_PER_COST * rows.cost.sum()
        proven_gap, visits = np.inf, 0
        for _ in range(MAX_SWEEPS):
            anchor = damping * readout
            readout = (anchor + implied) / (1 + damping)
            order = _visiting_order(active, rows.cost, rng)
            violation = _sweep(
                *self._points, self._precision, self._curvature, 1 / (1 + damping),
                rows.index, rows.sign, rows.margin, rows.cost, order, dual, slope, readout,
            )  # fmt: skip
            implied = (1 + damping) * readout - anchor
            visits += len(order)

            bound = (dual * rows.margin).sum() - self._penalty(implied)
            gap = _slackness(active, dual, slope, rows.cost) + self._penalty(readout - implied)
            target = max(tolerance * bound / 2, proven_gap / 10 if proven_gap < np.inf else 0)
            if gap <= target or visits > _PASSES_BETWEEN_PROOFS * count or not len(active):
                # The sweep saw only the active rows, under moving weights. This is the proof.
                slope = rows.sign * _scores(*self._points, rows.index, readout) - rows.margin
                objective = self._penalty(readout) + (rows.cost * np.maximum(-slope, 0)).sum()
                if objective - bound <= tolerance * bound:
                    weights = readout[:-1] * self._scaler.scale
                    return HingeFit(weights, readout[-1], objective, objective - bound)
                if objective - bound > proven_gap:
                    damping /= 2  # damped sweeps can cycle; undamped ones always converge
                proven_gap, visits, active = objective - bound, 0, np.arange(count)
            active = _unsettled(active, dual, slope, rows.cost, 2 * violation)
        raise NotEstimableError("The hinge solver did not converge; lower C.")

    def _penalty(self, readout: Floats) -> float:
        return float(np.square(readout * self._metric).sum() / 2)


def _visiting_order(active: Ints, cost: Floats, rng: np.random.Generator) -> Ints:
    """Visit rows in proportion to their costs: a much-repeated token's dual has far to go."""
    costs = cost[active]
    visits = np.maximum(np.rint(costs * len(costs) / costs.sum()), 1)
    return rng.permutation(np.repeat(active, visits.astype(np.intp)))


@compiled
def _slackness(active: Ints, dual: Floats, slope: Floats, cost: Floats) -> float:
    """The active rows' part of the duality gap."""
    total = 0.0
    for i in active:
        total += dual[i] * slope[i] + cost[i] * max(-slope[i], 0.0)
    return total


@compiled
def _unsettled(active: Ints, dual: Floats, slope: Floats, cost: Floats, reach: float) -> Ints:
    """Leave out the rows that are held at a bound by a slope of more than `reach`."""
    kept = 0
    for i in active:
        if not ((dual[i] == 0 and slope[i] > reach) or (dual[i] == cost[i] and slope[i] < -reach)):
            active[kept] = i
            kept += 1
    return active[:kept]


@compiled
def _sweep(
    tokens: Floats,
    extra: Floats,
    mean: Floats,
    precision: Floats,
    curvature: Floats,
    response: float,
    index: Ints,
    sign: Floats,
    margin: Floats,
    cost: Floats,
    order: Ints,
    dual: Floats,
    slope: Floats,
    readout: Floats,
) -> float:
    """Optimise each row in turn, in place. Returns the typical slope of the rows that moved."""
    squares = 0.0
    moved = 0
    for i in order:
        point = index[i]
        slope[i] = sign[i] * _score(tokens, extra, mean, point, readout) - margin[i]
        best = min(max(dual[i] - slope[i] / (response * curvature[point]), 0.0), cost[i])
        if best == dual[i]:
            continue
        step = response * sign[i] * (best - dual[i])
        dual[i] = best
        squares += slope[i] ** 2
        moved += 1
        if point < len(tokens):
            _add(tokens[point], mean, precision, step, readout)
        else:
            _add(extra[point - len(tokens)], mean, precision, step, readout)
    return math.sqrt(squares / max(moved, 1))


@compiled
def _scores(tokens: Floats, extra: Floats, mean: Floats, index: Ints, readout: Floats) -> Floats:
    scores = np.empty(len(index))
    for i in range(len(index)):
        scores[i] = _score(tokens, extra, mean, index[i], readout)
    return scores


@compiled
def _score(tokens: Floats, extra: Floats, mean: Floats, point: int, readout: Floats) -> float:
    total: float = readout[-1]
    if point < len(tokens):
        for j in range(len(mean)):
            total += (tokens[point, j] - mean[j]) * readout[j]
    else:
        for j in range(len(mean)):
            total += (extra[point - len(tokens), j] - mean[j]) * readout[j]
    return total


@compiled
def _add(point: Floats, mean: Floats, precision: Floats, step: float, readout: Floats) -> None:
    for j in range(len(mean)):
        readout[j] += step * (point[j] - mean[j]) * precision[j]
    readout[-1] += step * INTERCEPT_FEATURE**2


@compiled
def _square_lengths(points: Floats, mean: Floats, precision: Floats) -> Floats:
    lengths = np.empty(len(points))
    for i in range(len(points)):
        total = 0.0
        for j in range(len(mean)):
            total += (points[i, j] - mean[j]) ** 2 * precision[j]
        lengths[i] = total
    return lengths
