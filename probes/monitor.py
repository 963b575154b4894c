"""A score's figures as a monitor, with 95% intervals over whole groups of rows.

A score is higher for true. `groups` names each row's question. Errors come from each group's part
in a figure, not from resamples, which for a large table would not fit in memory.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from scipy.special import bdtr

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Bools, Floats, Ints, Labels
from probescope.probes.estimate import Estimate
from probescope.probes.intervals import (
    auc_interval,
    difference_interval,
    fewest_groups,
    share_interval,
)
from probescope.probes.quadrants import in_cells
from probescope.probes.ranks import numbered, share_below

Groups: TypeAlias = Sequence[Hashable] | Labels

FALSE_POSITIVE_RATE = 0.01
BIN_EDGES = (0, 0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99, 1)
# The first cell over the second: correctness twice, the judgement twice, then the conflicts.
CELL_PAIRS = ("AC", "BD", "AB", "CD", "CB")
LEAST_IN_A_CELL = 10


@dataclass(frozen=True)
class Recall:
    recall: Estimate  # the share of false rows that score below the threshold
    threshold: float
    controls: int  # the rows that set it


@dataclass(frozen=True)
class Bin:
    """The rows whose probability lies from `low` up to `high`."""

    low: float
    high: float
    rows: int
    predicted: float  # their mean probability
    observed: Estimate  # the share that are true


def auc(scores: Floats, true: Bools, groups: Groups) -> Estimate:
    """Ties count half."""
    numbers = numbered(groups)[1]
    return _closed(auc_interval(_auc_statistics(scores, true, numbers), true, numbers), len(true))


def auc_difference(first: Floats, second: Floats, true: Bools, groups: Groups) -> Estimate:
    """The first score's AUC less the second's, on the same rows."""
    numbers = numbered(groups)[1]
    both = np.array([_auc_statistics(scores, true, numbers) for scores in (first, second)])
    one, other = (auc_interval(statistics, true, numbers) for statistics in both)
    return _closed(difference_interval(one, other, both), len(true))


def cell_aucs(scores: Floats, quadrants: Labels, groups: Groups) -> dict[str, Estimate]:
    """The AUC for each of `CELL_PAIRS`."""
    numbers = numbered(groups)[1]

    def between(pair: str) -> Estimate:
        rows = in_cells(quadrants, pair)
        first = quadrants[rows] == pair[0]
        fewest = min(first.sum(), (~first).sum())
        if fewest < LEAST_IN_A_CELL or fewest_groups(first, numbers[rows]) < 2:
            reason = f"Each cell needs {LEAST_IN_A_CELL} rows, of more than one question; add rows."
            return Estimate.not_estimable(reason, len(first))
        return auc(scores[rows], first, numbers[rows])

    return {pair: between(pair) for pair in CELL_PAIRS}


def recall(
    scores: Floats,
    true: Bools,
    groups: Groups,
    controls: Floats | None = None,
    control_groups: Groups | None = None,
    rate: float = FALSE_POSITIVE_RATE,
) -> Recall:
    """The share of false rows that are flagged when `rate` of the control rows are.

    `controls` are the scores of benign rows, each its own group by default; without them, the true
    rows serve. The threshold is the highest control score below which a new control row falls
    with a chance of at most `rate`. The interval is for the recall at exactly that rate.
    """
    numbers = numbered(groups)[1]
    if controls is None:
        controls, control_groups = scores[true], numbers[true]
    if true.all():
        raise NotEstimableError("There are no false rows to flag.")
    place = int(round(rate * (len(controls) + 1), 9))
    if not place:
        raise NotEstimableError(
            f"{len(controls)} control rows cannot set a threshold at {rate:.2%} false positives; "
            f"give {int(np.ceil(round(1 / rate, 9))) - 1} or more."
        )
    threshold = float(np.sort(controls)[place - 1])
    lowest, highest = _quantile_bounds(controls, control_groups, rate)
    false = scores[~true]
    found = _share(false < threshold, numbers[~true])
    # The two sources of error are independent, so their reaches add in squares.
    down = np.hypot(found.value - found.low, found.value - np.mean(false < lowest))
    up = np.hypot(found.high - found.value, np.mean(false < highest) - found.value)
    low, high = max(found.value - float(down), 0.0), min(found.value + float(up), 1.0)
    return Recall(replace(found, low=low, high=high), threshold, len(controls))


def brier(probabilities: Floats, true: Bools, groups: Groups) -> Estimate:
    """The mean squared error of the probabilities of true."""
    _check_probabilities(probabilities)
    return _share((probabilities - true) ** 2, numbered(groups)[1])


def reliability(probabilities: Floats, true: Bools, groups: Groups) -> tuple[Bin, ...]:
    """The bins that have rows. The outer ones are narrow, since overconfidence gathers there."""
    _check_probabilities(probabilities)
    numbers, bins = numbered(groups)[1], np.digitize(probabilities, BIN_EDGES[1:-1])
    found = []
    for number, (low, high) in enumerate(pairwise(BIN_EDGES)):
        if (rows := bins == number).any():
            observed = _share(true[rows], numbers[rows])
            found.append(
                Bin(low, high, int(rows.sum()), float(probabilities[rows].mean()), observed)
            )
    return tuple(found)


def share(flags: Bools, groups: Groups) -> Estimate:
    """Of the rows that are flagged."""
    return _share(flags, numbered(groups)[1])


def share_difference(flags: Bools, first: Bools, groups: Groups) -> Estimate:
    """The flagged share of the `first` rows, less that of the others."""
    numbers, sides = numbered(groups)[1], (first, ~first)
    one, other = (_share(flags[side], numbers[side]) for side in sides)
    terms = (side * (flags - flags[side].mean()) / side.sum() for side in sides)
    both = np.array([_as_statistics(0, each, numbers) for each in terms])
    return _closed(difference_interval(one, other, both), len(flags))


def _quantile_bounds(values: Floats, groups: Groups | None, rate: float) -> tuple[float, float]:
    """Order statistics that hold the `rate` quantile between them, each with a chance of 97.5%.

    Too few values cannot bound it from below. Values of one group count as fewer, by as much as
    the lowest tenth of them gathers in groups: the lowest hundredth is too few to tell.
    """
    ordered, worth = np.sort(values), float(len(values))
    low = values <= ordered[int(len(values) * max(rate, 0.1))]
    if groups is not None and not low.all():
        spread = np.bincount(numbered(groups)[1], low - low.mean())
        worth /= max(spread @ spread / (len(values) * low.var()), 1)
    count = round(worth)
    at_most = bdtr(np.arange(count + 1), count, rate)
    first, last = np.searchsorted(at_most, [0.025, 0.975]) + np.array([0, 1])
    padded = np.concatenate([[-np.inf], ordered, [np.inf]])
    places = np.minimum(np.round(np.array([first, last]) * len(values) / count), len(values) + 1)
    lowest, highest = padded[places.astype(int)]
    return float(lowest), float(highest)


def _auc_statistics(scores: Floats, true: Bools, groups: Ints) -> Floats:
    """DeLong's terms, summed within groups (Obuchowski, 1997)."""
    if true.all() or not true.any():
        raise NotEstimableError("An AUC needs both true and false rows.")
    wins = share_below(scores[true], scores[~true])
    losses = 1 - share_below(scores[~true], scores[true])
    terms = np.empty(len(scores))
    terms[true], terms[~true] = ((each - wins.mean()) / len(each) for each in (wins, losses))
    return _as_statistics(float(wins.mean()), terms, groups)


def _share(values: Floats | Bools, groups: Ints) -> Estimate:
    if not np.ptp(groups):
        return Estimate.not_estimable("The rows are all of one question; add rows.", len(values))
    mean = float(values.mean())
    statistics = _as_statistics(mean, (values - mean) / len(values), groups)
    return _closed(share_interval(statistics, len(values), len(statistics) - 1), len(values))


def _as_statistics(value: float, terms: Floats, groups: Ints) -> Floats:
    """The value, then one number a group, spread as resamples would be: what `intervals` takes."""
    sums = np.bincount(np.unique(groups, return_inverse=True)[1], terms)
    return np.append(value, value + np.sqrt(len(sums)) * sums)


def _closed(estimate: Estimate, rows: int) -> Estimate:
    return replace(estimate, replicates=None, n=rows)


def _check_probabilities(values: Floats) -> None:
    if not ((values >= 0) & (values <= 1)).all():
        raise NotEstimableError("The scores are not probabilities; give values from 0 to 1.")
