"""A fitted scikit-learn estimator's scores and weights, and which way is true."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pandas as pd

from probescope.errors import ProbescopeError
from probescope.pipelines.data.cells import cell_text
from probescope.pipelines.data.labels import word_meanings
from probescope.probes.arrays import Floats

_BLOCK_ROWS = 512
_LEAST_PROBABILITY = 1e-15  # for a finite score where a forest is unanimous


class NotLinearError(ProbescopeError):
    """The estimator has no one direction."""


def true_and_false(classes: Iterable[Any]) -> tuple[int, int]:
    """Where the true class and the false class are, by the rule for a file's labels."""
    words = [cell_text(label).casefold() for label in classes]
    meanings = word_meanings(words)
    coded = len(words) > 2 and any(word.lstrip("-").isdigit() for word in words)
    if coded or meanings.count("true") != 1 or meanings.count("false") != 1:
        raise ProbescopeError(
            f"Cannot tell which of the classes {', '.join(words)[:200]} means true and which "
            'false. Fit with the labels "true", "false" and "neither", or give one vector that '
            "points toward true."
        )
    return meanings.index("true"), meanings.index("false")


def true_against_false(classes: Iterable[Any], rows: Floats) -> Floats:
    """From a row for each class, or one row for the second of two, the true less the false."""
    classes = list(classes)
    true, false = true_and_false(classes)
    if (len(rows), len(classes)) == (1, 2):
        rows = np.array([np.zeros_like(rows[0]), rows[0]])
    if len(rows) != len(classes):
        raise ProbescopeError(
            f"There are {len(rows)} rows of weights for {len(classes)} classes. Give one a class."
        )
    contrast: Floats = rows[true] - rows[false]
    return contrast


def score_function(estimator: Any) -> Callable[[Floats], Floats]:
    """True against false, by its decision function or its log-odds; or a regressor's value."""
    kind, classifies = type(estimator).__name__, hasattr(estimator, "classes_")
    methods = ("decision_function", "predict_proba") if classifies else ("predict",)
    method = next((name for name in methods if hasattr(estimator, name)), None)
    if method is None or not hasattr(estimator, "n_features_in_"):
        raise ProbescopeError(
            f"This {kind} is not a fitted estimator. Give a file, a vector, a torch module, a "
            "function, or something like LogisticRegression().fit(activations, labels)."
        )
    if getattr(_last_step(estimator), "decision_function_shape", None) == "ovo" and (
        classifies and len(estimator.classes_) > 2
    ):
        raise ProbescopeError("This SVC scores classes in pairs. Fit LinearSVC instead.")
    names = getattr(estimator, "feature_names_in_", None)

    def scores(points: Floats) -> Floats:
        points = points.astype(np.float64)
        given = points if names is None else pd.DataFrame(points, columns=names)
        columns = np.asarray(getattr(estimator, method)(given), np.float64).reshape(len(points), -1)
        if method == "predict_proba":
            columns = np.log(np.maximum(columns, _LEAST_PROBABILITY))
        if classifies:
            return true_against_false(estimator.classes_, columns.T)
        if columns.shape[1] > 1:
            raise ProbescopeError(f"This {kind} has several outputs. Fit it to one.")
        return columns[:, 0]

    return scores


def _last_step(estimator: Any) -> Any:
    return estimator.steps[-1][1] if hasattr(estimator, "steps") else estimator


def fold_estimator(estimator: Any) -> tuple[Floats, float | None]:
    """The readout and intercept. A regressor has no boundary, and so no intercept.

    They are measured, from the scores of the origin and the unit vectors. That folds in any scaler
    or projection of a pipeline, and shows up any step that is not linear.
    """
    scores, width = score_function(estimator), estimator.n_features_in_
    kind, classifies = type(estimator).__name__, hasattr(estimator, "classes_")
    last = _last_step(estimator)
    if getattr(last, "decision_function_shape", None) and len(estimator.classes_) > 2:
        raise NotLinearError("SVC scores three classes in pairs. Fit LinearSVC instead.")
    (intercept,) = scores(np.zeros((1, width)))
    starts = range(0, width, _BLOCK_ROWS)
    blocks = (np.eye(min(_BLOCK_ROWS, width - start), width, start) for start in starts)
    readout = np.concatenate([scores(block) for block in blocks]) - intercept
    points = np.random.default_rng(0).normal(size=(16, width)) * np.logspace(-1, 3, 16)[:, None]
    error = np.abs(scores(points) - points @ readout - intercept)
    # A tree or a kernel may be flat wherever it was tried.
    flat = not readout.any() and not hasattr(last, "coef_")
    if flat or (error > 1e-5 * (np.abs(points) @ np.abs(readout) + abs(intercept))).any():
        raise NotLinearError(
            f"This {kind} is not linear in the activations, so it has no one direction. "
            "Use a linear model, with no steps before it but scalers and projections."
        )
    return readout, float(intercept) if classifies else None
