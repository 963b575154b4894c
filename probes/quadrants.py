"""Sorting answers into the four cells over correctness (OC) and self-judgement (SJ).

A is correct and endorsed, B correct and rejected, C wrong and endorsed, D wrong and rejected.
A judgement is signed: 1 for endorsed, -1 for rejected, 0 for one that the rule leaves out.
"""

import math

import numpy as np

from probescope.probes.arrays import Bools, Floats, Ints, Labels

QUADRANTS = "ABCD"
LEFT_OUT = ""


def lower_bound(tau: float) -> float:
    """1 - tau as it would be typed: the plain difference puts 1 - 0.8 just under 0.2."""
    return round(1 - tau, 12)


def absolute_judgements(p_judge: Floats, tau: float) -> Ints:
    """Both bounds are included; where they meet, 0.5 is endorsed, as in the published counts."""
    return np.select([p_judge >= tau, p_judge <= lower_bound(tau)], [1, -1], 0)


def relative_judgements(log_odds: Floats, share: float) -> Ints:
    """The top and the bottom `share` of the rows, less any tie that a cut-off would split.

    A NaN is no judgement, and takes no part in the ranking.
    """
    ranked = np.sort(log_odds[~np.isnan(log_odds)])
    if not len(ranked):
        return np.zeros(len(log_odds), np.int64)
    count = math.floor(round(share * len(ranked), 6))
    return np.select([log_odds < ranked[count], log_odds > ranked[-1 - count]], [-1, 1], 0)


def whole_pairs(judgements: Ints, questions: Labels) -> Ints:
    """Leave out every answer to a question that has one answer left out."""
    return np.where(np.isin(questions, questions[judgements == 0]), 0, judgements)


def quadrant_letters(correct: Bools, judgements: Ints) -> Labels:
    """Each answer's cell, or `LEFT_OUT`. All three arrays are (answers,)."""
    cell = np.where(correct, 0, 2) + (judgements < 0)
    return np.where(judgements == 0, LEFT_OUT, np.array(list(QUADRANTS))[cell])


def in_cells(quadrants: Labels, cells: str) -> Bools:
    """Which rows lie in any of `cells`, as in "BC"."""
    return np.isin(quadrants, list(cells))
