"""Rivals as columns of a regression.

A cue is a (rows, k) matrix, with NaN in a row whose value is unknown. A rival enters in several
shapes, since a line alone would leave part of a curved dependence behind, to pass for an effect.
No cue uses a label.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeAlias

import numpy as np
from scipy import sparse
from scipy.special import logit

from probescope.probes.arrays import Floats, Ints
from probescope.probes.ranks import normal_scores, numbered, ranks

# A sparse cue has a single 1 in each row: the indicators of more categories than are worth a
# column each.
CueColumns: TypeAlias = Floats | sparse.csr_array

MOST_COLUMNS = 12


def count_cue(counts: Floats) -> Floats:
    """A built-in cue, such as a length: its value, logarithm, rank and normal score."""
    if len(np.unique(counts)) <= 2:  # every shape of a flag is the same column
        return counts[:, None]
    logarithm = np.log1p(counts - counts.min(initial=0))
    return np.column_stack([counts, logarithm, ranks(counts), normal_scores(counts)])


def numeric_cue(values: Floats) -> Floats:
    """A user's numbers. Few distinct ones may be codes, so each then gets a column of its own."""

    def shapes(known: Floats) -> Floats:
        distinct, numbers = np.unique(known, return_inverse=True)
        if len(distinct) <= MOST_COLUMNS:
            return np.eye(len(distinct))[numbers]
        excess = known - distinct[0]
        logarithm = np.log(known) if distinct[0] > 0 else np.log1p(excess)
        return np.column_stack([excess, logarithm, ranks(known), normal_scores(known)])

    return _where_known(values, shapes)


def categorical_cue(values: Iterable[Hashable]) -> CueColumns:
    """Indicators of a user's categories. None and NaN are one more category."""
    distinct, numbers = numbered(value if value == value else None for value in values)
    indicators = indicator_matrix(numbers)
    return indicators if len(distinct) > MOST_COLUMNS else indicators.toarray()


def indicator_matrix(numbers: Ints) -> sparse.csr_array:
    """(rows, categories), from each row's category number."""
    return sparse.csr_array((np.ones(len(numbers)), numbers, np.arange(len(numbers) + 1)))


def judgement_columns(p_judge: Floats) -> Floats:
    """The rank, from 0 to 2, then the log-odds, the probability and the normal score."""

    def shapes(known: Floats) -> Floats:
        return np.column_stack(
            [2 * ranks(known), _bounded(logit(known)), known, normal_scores(known)]
        )

    return _where_known(p_judge, shapes)


def confidence_columns(log_probability: Floats) -> Floats:
    """The normal score, then the value, the rank and the exponential."""

    def shapes(known: Floats) -> Floats:
        exponential = np.exp(known - known.max())
        return np.column_stack([normal_scores(known), known, ranks(known), exponential])

    return _where_known(_bounded(log_probability), shapes)


def _bounded(values: Floats) -> Floats:
    """A probability that was rounded to 0 or 1 counts as the most extreme of the others."""
    finite = values[np.isfinite(values)]
    return np.clip(values, finite.min(), finite.max()) if len(finite) else np.sign(values)


def _where_known(values: Floats, shapes: Callable[[Floats], Floats]) -> Floats:
    known = np.isfinite(values)
    if not known.any():
        return np.full((len(values), 1), np.nan)
    found = shapes(values[known].astype(np.float64))
    columns = np.full((len(values), found.shape[1]), np.nan)
    columns[known] = found
    return columns
