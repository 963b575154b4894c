"""Linear hinge problems with a margin and a cost for each row.

    minimise  |w|^2 / 2 + sum_i cost_i * max(0, margin_i - sign_i * w . [z_i, 10])

The method is dual coordinate descent with shrinking (Hsieh et al., 2008). Rows point into the raw
tokens, which are z-scored as they are read, so a fit makes no copy of them.

A bag's mean is nearly a mixture of other rows, which makes plain descent crawl at large C. So each
sweep is damped: it also pays `damping * |w - last w|^2 / 2`, which lets the dual variables take
longer steps and vanishes at the optimum (a proximal-point method).

After a few sweeps only the rows near the margin still move, and they need hundreds more. Those
sweeps run on a table of the rows' products, at a cost that does not grow with the hidden size.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Floats, Ints
from probescope.probes.compiled import compiled
from probescope.probes.scaler import Scaler

INTERCEPT_FEATURE = 10.0
# Duality gaps, as shares of the dual objective. The weights can be off by a gap's square root. On
# real activations, 1e-5 already changes which tokens sAwMIL picks in one fit of ten.
TOLERANCE = 1e-6
ACCEPTABLE = 2e-4  # for a degenerate problem, where descent crawls before it reaches the first
NEARLY_OPTIMAL = f"Its objective is within {ACCEPTABLE:.2%} of the optimum. Lower C to get closer."
_ROUNDING = 1e-13
MAX_SWEEPS = 200_000
_PATIENCE = 10  # times the work that an acceptable fit took
_LEAST_PROOFS = 60  # before giving up, however soon that was

# These set the speed only. They were tuned on real activations, for C from 0.1 to 100.
_DAMPING = 3.2
_PROOFS_WITHOUT_PROGRESS = 12
_PASSES_BETWEEN_PROOFS = 3
_TABLE_ROWS = 3072  # 88 MB at a hidden size of 4,096
_PRODUCTS_A_VISIT = 35  # a table is made once the sweeps have cost about as much as it will
_TABLE_GROWTH = 0.6
_TABLE_SWEEPS = 300  # between proofs, unless they first cut the gap to this share:
_TABLE_PROGRESS = 3e-3


@dataclass(frozen=True)
class HingeRows:
    """Row `i` is token `index[i]`; numbers past the last token go on into the extra points."""

    index: Ints
    sign: Floats
    margin: Floats
    cost: Floats


@dataclass(frozen=True)
class HingeFit:
    """A solution, and how near to the optimum it is."""

    weights: Floats  # on z-scores
    bias: float
    objective: float
    gap: float  # the optimum is at most this far below `objective`
    stopped_short: bool = False  # of the tolerance

    @property
    def flat(self) -> bool:
        """Whether the optimal weights may be zero, so that the direction found means nothing."""
        return bool(self.weights @ self.weights / 2 <= max(self.gap, 1e-24))


class HingeSolver:
    """Solves any number of problems on the same points, from any number of threads."""

    def __init__(
        self,
        tokens: Floats,
        scaler: Scaler,
        extra: Floats | None = None,
        tolerance: float = TOLERANCE,
    ) -> None:
        """`tokens` and `extra` are raw, (points, hidden size); `extra` is for the bags' means."""
        extra = np.empty((0, tokens.shape[1])) if extra is None else extra
        self._points = (tokens, extra, _aligned(scaler.mean))
        self._scaler, self._tolerance = scaler, tolerance
        self._precision = _aligned(scaler.gain**2)
        self._metric = np.r_[scaler.scale, 1 / INTERCEPT_FEATURE]
        lengths = [_square_lengths(part, scaler.mean, self._precision) for part in (tokens, extra)]
        self._curvature = np.concatenate(lengths) + INTERCEPT_FEATURE**2

    def scores(self, fit: HingeFit, index: Ints) -> Floats:
        """The scores of the numbered points."""
        return _scores(*self._points, index, np.r_[fit.weights * self._scaler.gain, fit.bias])

    def solve(self, rows: HingeRows) -> HingeFit:
        """Weights whose objective is provably within the tolerance, or at least `ACCEPTABLE`."""
        best, deadline = None, np.inf
        for proofs, (fit, work) in enumerate(self._descend(rows)):
            bound = fit.objective - fit.gap
            if fit.gap <= self._tolerance * bound:
                return fit
            if fit.gap <= (best.gap if best else ACCEPTABLE * bound):
                best, deadline = fit, min(deadline, _PATIENCE * work)
            if work > deadline and proofs >= _LEAST_PROOFS:
                break
        if best is None:
            raise NotEstimableError("The hinge solver did not converge; lower C.")
        return replace(best, stopped_short=True)

    def _descend(self, rows: HingeRows) -> Iterator[tuple[HingeFit, int]]:
        """A fit at each proof, and the rows visited until then."""
        count, priority = len(rows.index), np.sqrt(rows.cost)
        dual, slope = np.zeros(count), np.zeros(count)
        active: Ints = np.arange(count)
        # Both are readouts of centred raw tokens, the bias last. They meet at the optimum.
        implied = np.zeros(len(self._metric))  # the dual variables' own
        readout = _aligned(implied)
        damping = _DAMPING * math.sqrt(rows.cost.sum()) * math.cbrt(len(readout) / count)
        table, near = _Table(self._points, self._scaler, rows), active
        proven_gap, least_gap, bound, violation = np.inf, np.inf, 0.0, np.inf
        sweep, stalled, visits, work = 0, 0, 0, 0
        while sweep < MAX_SWEEPS:
            target = self._tolerance * bound / 2
            if due := table.admit(near, slope, work + visits):
                sweeps = table.settle(damping, target, sweep, dual, readout, implied)
                sweep, visits = sweep + sweeps, visits + sweeps * len(table.members)
            else:
                order = _visiting_order(active, priority, sweep)
                violation = _sweep(
                    *self._points, self._precision, self._curvature, damping, rows.index,
                    rows.sign, rows.margin, rows.cost, order, dual, slope, readout, implied,
                )  # fmt: skip
                sweep, visits = sweep + 1, visits + len(order)
                gap = _slackness(active, dual, slope, rows.cost) + self._penalty(readout - implied)
                target = max(target, proven_gap / 10 if proven_gap < np.inf else 0)
                due = gap <= target or visits > _PASSES_BETWEEN_PROOFS * count or not len(active)

            bound = _dot(dual, rows.margin) - self._penalty(implied)
            if due:
                # The sweep saw only the active rows, under moving weights. This is the proof.
                slope = rows.sign * _scores(*self._points, rows.index, readout) - rows.margin
                objective = self._penalty(readout) + (rows.cost * np.maximum(-slope, 0)).sum()
                proven_gap = max(objective - bound, _ROUNDING * objective)
                work, visits, active = work + visits + count, 0, np.arange(count)
                weights = readout[:-1] * self._scaler.scale
                yield HingeFit(weights, readout[-1], objective, proven_gap), work
                stalled = 0 if proven_gap < least_gap else stalled + 1
                least_gap = min(least_gap, proven_gap)
                if stalled == _PROOFS_WITHOUT_PROGRESS:
                    # Damped sweeps can cycle; undamped ones always converge.
                    damping, least_gap = damping / 2, np.inf
            active = _unsettled(active, dual, slope, rows.cost, 2 * violation)
            near = _unsettled(active.copy(), dual, slope, rows.cost, 0.0)

    def _penalty(self, readout: Floats) -> float:
        weights = readout * self._metric
        return _dot(weights, weights) / 2


class _Table:
    """The products of some rows' signed z-scores, in float32.

    Their rounding slows nothing and stays in no result, as each use starts from exact slopes.
    """

    def __init__(
        self, points: tuple[Floats, Floats, Floats], scaler: Scaler, rows: HingeRows
    ) -> None:
        self._points, self._gain, self._rows = points, scaler.gain, rows
        # With many more rows than features, a row of the table is dearer to read than a token.
        room = min(len(rows.index), 2 * len(scaler.gain) + 256, _TABLE_ROWS)
        self._z = np.empty((room, len(scaler.gain) + 1), np.float32)
        self._products = np.empty((room, room), np.float32)
        self.members: Ints = np.empty(0, np.intp)

    def admit(self, near: Ints, slope: Floats, work: int) -> bool:
        """Take in the rows that can move, the steepest first, if a table is worth its cost."""
        if len(self.members):
            new = np.setdiff1d(near, self.members, assume_unique=True)
            most = int(_TABLE_GROWTH * len(self.members)) + 32
            new = new[np.argsort(-np.abs(slope[new]), kind="stable")[:most]]
            if len(self.members) + len(new) <= len(self._z):
                self._extend(new)
                return True
            self.members = near[:0]
        if len(near) <= len(self._z) and 0 < len(near) ** 2 <= _PRODUCTS_A_VISIT * work:
            self._extend(near)
        return len(self.members) > 0

    def _extend(self, new: Ints) -> None:
        old, self.members = len(self.members), np.r_[self.members, new]
        added = slice(old, len(self.members))
        z, rows = self._z[added], self._rows
        _signed_z_scores(*self._points, self._gain, rows.index[new], rows.sign[new], z)
        np.matmul(z, z.T, out=self._products[added, added])
        np.matmul(z, self._z[:old].T, out=self._products[added, :old])
        self._products[:old, added] = self._products[added, :old].T

    def settle(
        self,
        damping: float,
        target: float,
        sweep: int,
        dual: Floats,
        readout: Floats,
        implied: Floats,
    ) -> int:
        """Do what sweeps of the members would do, in place. Returns how many they were."""
        members, rows = self.members, self._rows
        index, sign, lag = rows.index[members], rows.sign[members], readout - implied
        slope = sign * _scores(*self._points, index, readout) - rows.margin[members]
        settled, lag_dual = dual[members], np.zeros(len(members))
        sweeps = _table_sweeps(
            self._products, damping, rows.cost[members], target, sweep,
            settled, slope, sign * _scores(*self._points, index, lag), lag_dual,
        )  # fmt: skip
        _add_all(*self._points, self._gain**2, index, sign * (settled - dual[members]), implied)
        readout[:] = implied + (damping / (1 + damping)) ** sweeps * lag
        _add_all(*self._points, self._gain**2, index, sign * lag_dual, readout)
        dual[members] = settled
        return sweeps


def _aligned(vector: Floats) -> Floats:
    """A copy that starts on a cache line, where the sweeps read it half as fast again."""
    room = np.empty(len(vector) + 8)
    start = -room.ctypes.data % 64 // room.itemsize
    room[start : start + len(vector)] = vector
    return room[start : start + len(vector)]


@compiled
def _visiting_order(active: Ints, priority: Floats, sweep: int) -> Ints:
    """Shuffled, with costly rows several times over: a much-repeated token's dual has far to go."""
    total = 0.0
    for i in active:
        total += priority[i]
    order = np.empty(2 * len(active), np.intp)
    state, filled = sweep + 1, 0
    for i in active:
        for _ in range(max(int(priority[i] * len(active) / total + 0.5), 1)):
            # A linear congruential generator: numpy's shuffle would cost a third of a small sweep.
            state = state * 6364136223846793005 + 1442695040888963407
            place = ((state >> 33) & 0x7FFFFFFF) * (filled + 1) >> 31
            order[filled] = order[place]
            order[place] = i
            filled += 1
    return order[:filled]


@compiled
def _dot(first: Floats, second: Floats) -> float:
    """BLAS would wake its threads for a long one, and its sum would depend on their number."""
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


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
    damping: float,
    index: Ints,
    sign: Floats,
    margin: Floats,
    cost: Floats,
    order: Ints,
    dual: Floats,
    slope: Floats,
    readout: Floats,
    implied: Floats,
) -> float:
    """Optimise each row in turn, in place. Returns the typical slope of the rows that moved."""
    response = 1 / (1 + damping)
    for j in range(len(readout)):
        anchor = damping * readout[j]
        readout[j] = response * (anchor + implied[j])
        implied[j] = -anchor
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
        _add(tokens, extra, mean, precision, point, step, readout)
    for j in range(len(readout)):
        implied[j] += (1 + damping) * readout[j]
    return math.sqrt(squares / max(moved, 1))


@compiled
def _table_sweeps(
    products: Floats,
    damping: float,
    cost: Floats,
    target: float,
    first: int,
    dual: Floats,
    slope: Floats,
    lag_slope: Floats,
    lag_dual: Floats,
) -> int:
    """`_sweep` again and again, with the rows' slopes kept in place of the weights.

    The lag is `readout - implied`. Each sweep shrinks it, and adds rows to it by `lag_dual`.
    """
    response, size = 1 / (1 + damping), len(dual)
    everyone, priority = np.arange(size), np.sqrt(cost)
    change = np.zeros(size, np.float32)  # of the slopes, in this sweep
    for sweep in range(_TABLE_SWEEPS):
        for i in range(size):
            slope[i] -= response * lag_slope[i]
            lag_slope[i] *= 1 - response
            lag_dual[i] *= 1 - response
        for i in _visiting_order(everyone, priority, first + sweep):
            best = dual[i] - (slope[i] + change[i]) / (response * products[i, i])
            best = min(max(best, 0.0), cost[i])
            if best == dual[i]:
                continue
            step = np.float32(response * (best - dual[i]))
            lag_dual[i] -= (1 - response) * (best - dual[i])
            dual[i] = best
            for j in range(size):
                change[j] += step * products[i, j]
        for i in range(size):
            slope[i] += change[i]
            lag_slope[i] -= damping * change[i]
            change[i] = 0
        gap = _slackness(everyone, dual, slope, cost) + abs(_dot(lag_dual, lag_slope)) / 2
        if sweep == 0:
            target = max(target, _TABLE_PROGRESS * gap)
        if gap <= target:
            return sweep + 1
    return _TABLE_SWEEPS


@compiled
def _signed_z_scores(
    tokens: Floats, extra: Floats, mean: Floats, gain: Floats, index: Ints, sign: Floats, z: Floats
) -> None:
    for i in range(len(index)):
        point, factor = index[i], sign[i]
        if point < len(tokens):
            for j in range(len(mean)):
                z[i, j] = factor * (tokens[point, j] - mean[j]) * gain[j]
        else:
            for j in range(len(mean)):
                z[i, j] = factor * (extra[point - len(tokens), j] - mean[j]) * gain[j]
        z[i, -1] = factor * INTERCEPT_FEATURE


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
def _add_all(
    tokens: Floats,
    extra: Floats,
    mean: Floats,
    precision: Floats,
    index: Ints,
    steps: Floats,
    readout: Floats,
) -> None:
    for i in range(len(index)):
        if steps[i] != 0:
            _add(tokens, extra, mean, precision, index[i], steps[i], readout)


@compiled
def _add(
    tokens: Floats,
    extra: Floats,
    mean: Floats,
    precision: Floats,
    point: int,
    step: float,
    readout: Floats,
) -> None:
    if point < len(tokens):
        for j in range(len(mean)):
            readout[j] += step * (tokens[point, j] - mean[j]) * precision[j]
    else:
        for j in range(len(mean)):
            readout[j] += step * (extra[point - len(tokens), j] - mean[j]) * precision[j]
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
