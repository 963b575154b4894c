"""OC and SJ effects within questions, free of whatever a question's answers have in common."""

import numpy as np

from probescope.probes.arrays import Floats, Labels
from probescope.probes.quadrants import in_cells
from probescope.probes.regression import WeightedRegression

_OC, _SJ = 0, 1


def within_questions(quadrants: Labels, questions: Labels, weights: Floats) -> WeightedRegression:
    """The regression on signed OC, SJ and their product, with an intercept for each question.

    The answers to a question must share a weight; a weight of 2 is then two separate questions.
    Demeaning the design is enough, since that makes it orthogonal to the outcome's question means.
    """
    oc, sj = (np.where(in_cells(quadrants, cells), 1.0, -1.0) for cells in ("AB", "AC"))
    _, question, sizes = np.unique(questions, return_inverse=True, return_counts=True)
    columns = [x - (np.bincount(question, x) / sizes)[question] for x in (oc, sj, oc * sj)]
    return WeightedRegression.on(np.column_stack(columns), weights)


def source_contrasts(regression: WeightedRegression) -> Floats:
    """The stand-ins for W_meta and W_truth: (2, weightings, rows).

    On pairs this is the regression of correct-minus-incorrect differences on [2, s+ - s-, s+ + s-].
    """
    return np.array([regression.contrast(_SJ), regression.contrast(_OC)], np.float32)


def target_effects(regression: WeightedRegression, scores: Floats) -> Floats:
    """From (2, [weightings,] rows) scores, z-scored under each weighting: (5, weightings).

    In order: W_meta's SJ coefficient, W_truth's OC coefficient, their difference, and each score's
    SJ minus OC. Being linear in the z-scores, their mean over layers is the fit to mean z-scores.
    """
    meta, truth = (
        regression.coefficients(score) / _spread(score, regression.weights) for score in scores
    )
    sj, oc = meta[_SJ], truth[_OC]
    return np.array([sj, oc, sj - oc, sj - meta[_OC], truth[_SJ] - oc])


def _spread(score: Floats, weights: Floats) -> Floats:
    centred = score - score.mean(axis=-1, keepdims=True, dtype=np.float64)
    total = weights.sum(axis=1)
    variance = np.vecdot(weights, centred**2) / total - (np.vecdot(weights, centred) / total) ** 2
    return np.sqrt(np.where(variance > 0, variance, np.nan))
