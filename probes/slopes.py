"""Slopes of several scores on one label, with rivals held fixed and errors by question."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from probescope.probes.arrays import Bools, Floats
from probescope.probes.cues import CueColumns, indicator_matrix
from probescope.probes.marks import marked_rows, marks
from probescope.probes.ranks import numbered
from probescope.probes.words import without_words

# Columns have unit variance, so what is left below this variance is rounding.
_NOTHING = 1e-10
# Without floors, a score that is exactly a rival would give a ratio of rounding errors.
_LEAST_ERROR, _LEAST_SPREAD = 1e-5, 1e-3
# The words are fitted with some error, which is all that is left of a label that they decide.
_LEAST_LEFT_BY_WORDS = 0.01
# Where the rivals leave little of a label and hardly a row goes against them, no rows are alike in
# all but the label. A slope would rest on the shape of the regression alone.
LITTLE_LEFT, _LEAST_AGAINST = 0.1, 10
_MARKS_BAR = 4.0  # in standard errors
_DEMEANING_ROUNDS = 30


@dataclass(frozen=True)
class Statistic:
    """A value for each score, with each question's part in its error. NaN is not estimable.

    Sums of statistics have the sums of these terms, so they need no fit of their own.
    """

    value: Floats  # (scores,)
    terms: Floats  # (questions, scores)

    def __sub__(self, other: "Statistic") -> "Statistic":
        return Statistic(self.value - other.value, self.terms - other.terms)

    def __mul__(self, factor: float | Floats) -> "Statistic":
        return Statistic(self.value * factor, self.terms * factor)

    def __getitem__(self, scores: int | slice) -> "Statistic":
        kept = scores if isinstance(scores, slice) else [scores]
        return Statistic(self.value[kept], self.terms[:, kept])

    @property
    def error(self) -> Floats:
        error: Floats = np.maximum(np.linalg.norm(self.terms, axis=0), _LEAST_ERROR)
        return error

    @property
    def t(self) -> Floats:
        return self.value / self.error


@dataclass(frozen=True)
class Fit:
    slope: Statistic
    spread: Statistic  # the standard deviation of the residuals
    label_left: float  # the share of the label's variance that the rivals leave


@dataclass(frozen=True)
class Regressions:
    """All that the scores and the steps of a ladder share."""

    scores: Floats  # (rows, scores), centred
    columns: Floats  # (rows, columns), standardised
    scales: Floats  # (columns,)
    places: dict[str, range]  # each name's columns
    categories: dict[str, sparse.csr_array]
    questions: sparse.csr_array  # (rows, questions)
    score_words: Floats  # what the words predict of `scores`
    column_words: Floats  # and of `columns`
    score_marks: list[Bools]  # each (rows, scores): where a set of words that it follows occurs
    spelt_out: Bools  # (columns,): whether a set of words gives it, as a system prompt's may

    @classmethod
    def of(
        cls,
        scores: Floats,
        named: Mapping[str, CueColumns],
        questions: Sequence[str],
        responses: Sequence[str] | None,
        subjects: Sequence[str] | None = None,
    ) -> Self:
        dense = {name: cue for name, cue in named.items() if isinstance(cue, np.ndarray)}
        categories = {name: cue for name, cue in named.items() if name not in dense}
        columns = np.hstack(list(dense.values()), dtype=np.float64)
        scales = np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), np.inf)
        columns = (columns - columns.mean(axis=0)) / scales
        ends = np.cumsum([cue.shape[1] for cue in dense.values()])
        places = {n: range(e - dense[n].shape[1], e) for n, e in zip(dense, ends, strict=True)}
        scores = scores - scores.mean(axis=0)
        both = np.hstack([scores, columns])
        both -= without_words(both, questions, responses, subjects)
        asked = indicator_matrix(numbered(subjects or questions)[1])
        score_words, column_words = np.hsplit(both, [scores.shape[1]])
        present = marks(questions, responses)
        sets = [each & _adds(each, scores, columns) for each in marked_rows(scores, present)]
        text = score_words, column_words, sets, _spelt_out(columns, present)
        return cls(scores, columns, scales, places, categories, asked, *text)

    def fit(self, label: str, rivals: Sequence[str], words: bool = False) -> Fit:
        """The least-squares slopes on the first column of `label`."""
        first = self.places[label][0]
        held = [first, *(place for name in rivals for place in self.places.get(name, ()))]
        categories = [self.categories[name] for name in rivals if name in self.categories]
        y, design = (_within(categories, each) for each in (self.scores, self.columns[:, held]))
        owns: list[Floats] = []  # controls of each score's own
        if words:
            # The words' part of the label, and of the score, is what they add to the other columns.
            y_words = _within(categories, self.score_words)
            design_words = _within(categories, self.column_words[:, held])
            rest = design - design_words
            owns = [_within(categories, each.astype(np.float64)) for each in self.score_marks]
            owns.append(y_words - design_words @ _solve(rest, y - y_words)[0])
            contrast = np.append(1, -_solve(rest[:, 1:], rest[:, 0])[0])
            part = design_words @ contrast
            # Where each answer is as often right as wrong, the other folds predict the opposite of
            # a row's label. That is no knowledge of words, and holding it fixed only costs power.
            if part @ design @ contrast > 0:
                design = np.column_stack([design, part])

        controls = design[:, 1:]
        stacked = np.column_stack([design[:, 0], y, *owns])
        coefficients, rank = _solve(controls, stacked)
        stacked -= controls @ coefficients
        x, (y, *owns) = stacked[:, :1], np.hsplit(stacked[:, 1:], 1 + len(owns))
        label_left = float(np.mean(x**2))
        if words and self.spelt_out[first]:
            x = np.zeros_like(x)
        x, spent = np.broadcast_to(x, y.shape), np.zeros(y.shape[1])
        while owns:
            own = owns.pop()
            spent += (own**2).mean(axis=0) >= _NOTHING
            x, y, *owns = (_less_own(each, own) for each in (x, y, *owns))

        rows, groups = self.questions.shape
        free = rows - rank - 2 - spent - sum(map(self._spanning, categories))
        information = (x**2).sum(axis=0)
        least = _LEAST_LEFT_BY_WORDS if words else _NOTHING
        against = (np.abs(x) > np.ptp(self.columns[:, first]) / 2).sum(axis=0)
        apart = (information < LITTLE_LEFT * rows) & (against < _LEAST_AGAINST)
        information[(information < least * rows) | apart | (free < 1)] = np.nan
        free = np.maximum(free, 1)
        slope = (x * y).sum(axis=0) / information
        residuals = y - x * slope
        correction = np.sqrt(groups / (groups - 1) * (rows - 1) / free)
        terms = self.questions.T @ (x * residuals) * correction / information
        squares = residuals**2
        spread = np.maximum(np.sqrt(squares.sum(axis=0) / free), _LEAST_SPREAD)
        spread_terms = self.questions.T @ (squares - squares.mean(axis=0)) / (2 * rows * spread)
        return Fit(
            Statistic(slope, terms) * (1 / self.scales[first]),
            Statistic(spread, spread_terms),
            label_left,
        )

    def effective_questions(self, label: str) -> float:
        """How many questions of equal weight a slope on `label` rests on (Carter et al., 2017).

        With ten wrong answers among a thousand, it is about ten.
        """
        weights = self.questions.T @ self.columns[:, self.places[label][0]] ** 2
        return float(weights.sum() ** 2 / (weights @ weights))

    def _spanning(self, indicators: sparse.csr_array) -> int:
        """What categories cost in degrees of freedom. Clustering pays for those in a question."""
        return int((np.diff((indicators.T @ self.questions).tocsr().indptr) > 1).sum())


def _adds(marked: Bools, scores: Floats, columns: Floats) -> Bools:
    """Whether each score follows its marks beyond the columns.

    A score that reads a label also follows that label's words. Holding them fixed costs power.
    """
    x, y = (v - columns @ _solve(columns, v)[0] for v in (marked - marked.mean(axis=0), scores))
    return np.asarray(
        (x * y).sum(axis=0) ** 2 > _MARKS_BAR**2 * (x**2).sum(axis=0) * y.var(axis=0) + _NOTHING
    )


def _spelt_out(columns: Floats, present: sparse.csc_array) -> Bools:
    found = np.zeros(columns.shape[1], bool)
    flags = ((columns == columns.min(axis=0)) | (columns == columns.max(axis=0))).all(axis=0)
    for inside in marked_rows(columns[:, flags], present)[:1]:
        left = _less_own(columns[:, flags], inside - inside.mean(axis=0))
        found[flags] = left.var(axis=0) < _LEAST_LEFT_BY_WORDS
    return found


def _solve(design: Floats, outcomes: Floats) -> tuple[Floats, int]:
    """Least-squares coefficients, and the design's rank. Columns may be collinear."""
    sizes, axes = np.linalg.eigh(design.T @ design)
    kept = sizes > _NOTHING * len(design)
    inverse = axes[:, kept] / sizes[kept] @ axes[:, kept].T
    return inverse @ (design.T @ outcomes), int(kept.sum())


def _less_own(values: Floats, own: Floats) -> Floats:
    """Each column's residuals on the same column of `own`."""
    size = (own**2).sum(axis=0)
    size[size < _NOTHING * len(own)] = np.inf
    residuals: Floats = values - own * (own * values).sum(axis=0) / size
    return residuals


def _within(categories: Sequence[sparse.csr_array], values: Floats) -> Floats:
    """Less the means of each category: the same as a column for each, and far smaller."""
    values = values - values.mean(axis=0)
    for _ in range(_DEMEANING_ROUNDS if len(categories) > 1 else 1):
        for indicators in categories:
            sizes = np.maximum(indicators.sum(axis=0), 1)
            values -= indicators @ (indicators.T @ values / sizes[:, None])
    return np.asarray(values)
