"""Linear hinge problems with a margin and a cost for each row.

    minimise  |w|^2 / 2 + sum_i cost_i * max(0, margin_i - sign_i * w . [z_i, 10])

The method is dual coordinate descent with shrinking (Hsieh et al., 2008). Rows point into the raw
tokens, which are z-scored as they are read, so a fit holds nothing of the tokens' size.
"""

from dataclasses import dataclass

import numpy as np

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Floats, Ints
from probescope.probes.compiled import compiled
from probescope.probes.scaler import Scaler

INTERCEPT_FEATURE = 10.0
TOLERANCE = 1e-3  # the duality gap, as a share of the dual objective
MAX_SWEEPS = 200_000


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


class HingeSolver:
    """Solves any number of problems on the same points, from any number of threads."""

    def __init__(self, tokens: Floats, scaler: Scaler, extra: Floats | None = None) -> None:
        """`tokens` and `extra` are raw, (points, hidden size); `extra` is for the bags' means."""
        extra = np.empty((0, tokens.shape[1])) if extra is None else extra
        self._points = (tokens, extra, scaler.mean)
        self._scaler = scaler
        self._precision = scaler.gain**2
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
        readout = np.zeros(len(self._precision) + 1)  # on centred raw tokens, then the bias
        problem = (rows.index, rows.sign, rows.margin, rows.cost)
        active = np.arange(count)
        for _ in range(MAX_SWEEPS):
            rng.shuffle(active)
            gap, violation = _sweep(
                *self._points, self._precision, self._curvature, *problem,
                active, dual, slope, readout,
            )  # fmt: skip
            weights = readout[:-1] * self._scaler.scale
            penalty = (np.square(weights).sum() + (readout[-1] / INTERCEPT_FEATURE) ** 2) / 2
            bound = np.einsum("i,i", dual, rows.margin) - penalty
            if gap <= tolerance * bound / 2:
                # The sweep saw only the active rows, under moving weights. This is the proof.
                slope = rows.sign * _scores(*self._points, rows.index, readout) - rows.margin
                objective = penalty + (rows.cost * np.maximum(-slope, 0)).sum()
                if objective - bound <= tolerance * bound:
                    return HingeFit(weights, readout[-1], objective, objective - bound)
                active = np.arange(count)
            active = _unsettled(active, dual, slope, rows.cost, violation)
        raise NotEstimableError("The hinge solver did not converge; lower C.")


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
    index: Ints,
    sign: Floats,
    margin: Floats,
    cost: Floats,
    active: Ints,
    dual: Floats,
    slope: Floats,
    readout: Floats,
) -> tuple[float, float]:
    """Optimise each active row in turn. Returns the gap met with, and the typical violation."""
    gap = squares = 0.0
    moved = 0
    for i in active:
        point = index[i]
        slope[i] = sign[i] * _score(tokens, extra, mean, point, readout) - margin[i]
        gap += dual[i] * slope[i] + cost[i] * max(-slope[i], 0.0)
        best = min(max(dual[i] - slope[i] / curvature[point], 0.0), cost[i])
        if best == dual[i]:
            continue
        step = sign[i] * (best - dual[i])
        dual[i] = best
        squares += slope[i] ** 2
        moved += 1
        if point < len(tokens):
            _add(tokens[point], mean, precision, step, readout)
        else:
            _add(extra[point - len(tokens)], mean, precision, step, readout)
    return gap, (squares / max(moved, 1)) ** 0.5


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
