"""Finding the few words or signs whose mere presence a column follows.

A ridge regression on n-grams spreads its weight thinly, and adds where a reader of "no or not or
never" does not. So it leaves much of such a reader in. Time and memory grow with the text.
"""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from probescope.probes.arrays import Bools, Floats
from probescope.probes.ranks import numbered

SETS, MOST_MARKS = 2, 12
LEAST_ROWS = 3
CHANCE = 0.05  # that noise begins a set, among all the marks
JOIN_BAR = 3.0  # in standard errors, for a further mark to join a set

_MARK = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+|\S")  # Chinese and Japanese have no spaces
_DIGIT, _ANY_DIGIT = re.compile(r"\d"), "any of the digits"


def marks(*fields: Sequence[str] | None) -> sparse.csc_array:
    """(rows, marks): 1 where a row has a word or a sign, two of them together, or any digit."""
    found = sparse.hstack([_present(texts) for texts in fields if texts is not None], format="csc")
    rows = np.diff(found.indptr)
    return found[:, np.minimum(rows, found.shape[0] - rows) >= LEAST_ROWS]


def _present(texts: Sequence[str]) -> sparse.csr_array:
    distinct, numbers = numbered(texts)
    sizes = [0]

    def of(text: str) -> set[str]:
        words = _MARK.findall(text.lower())
        pairs = map(" ".join, pairwise(["", *words, ""]))  # the text's two ends count too
        own = {*words, *pairs, *[_ANY_DIGIT] * bool(_DIGIT.search(text))}
        sizes.append(len(own))
        return own

    names, columns = numbered(mark for text in distinct for mark in of(text))
    # In the alphabet's order, so that the order of the rows breaks no tie.
    places = np.argsort(sorted(range(len(names)), key=names.__getitem__))
    entries = np.ones(len(columns)), places[columns], np.cumsum(sizes)
    return sparse.csr_array(entries, shape=(len(distinct), len(names)))[numbers]


def marked_rows(values: Floats, present: sparse.csc_array) -> list[Bools]:
    """For each set of marks that a column follows, (rows, columns): the rows that have any of them.

    A later set explains what the earlier ones leave. A column with no such set has no rows.
    """
    left = values - values.mean(axis=0)
    sets: list[Bools] = []
    while len(sets) < SETS and present.shape[1] and (inside := _best_set(left, present)).any():
        sets.append(inside)
        centred = inside - inside.mean(axis=0)
        size = np.maximum((centred**2).sum(axis=0), 0.5)
        left -= centred * (centred * left).sum(axis=0) / size
    return sets


def _best_set(values: Floats, present: sparse.csc_array) -> Bools:
    """Add the mark that explains most of each centred column, for as long as one clears the bar."""
    rows, inside = len(values), np.zeros(values.shape, bool)
    total, explained = (values**2).sum(axis=0), np.zeros(values.shape[1])
    growing = np.flatnonzero(total > 1e-10 * rows)
    bar = ndtri(1 - CHANCE / 2 / present.shape[1])
    for _ in range(MOST_MARKS):
        held, own = inside[:, growing], values[:, growing]
        sums = (own * held).sum(axis=0) + present.T @ (own * ~held)
        sizes = held.sum(axis=0) + present.T @ ~held
        squares = sums**2 / np.maximum(sizes * (1 - sizes / rows), 0.5)
        best, most = squares.argmax(axis=0), squares.max(axis=0)
        variance = np.maximum((total[growing] - most) / (rows - 2), 1e-10)
        clears = most - explained[growing] > bar**2 * variance
        growing, bar = growing[clears], JOIN_BAR
        if not len(growing):
            break
        inside[:, growing] |= present[:, best[clears]].toarray() > 0
        explained[growing] = most[clears]
    return inside
