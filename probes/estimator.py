"""What the probes share as scikit-learn classifiers."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Floats, Ints, Labels
from probescope.probes.bags import Bags
from probescope.probes.compiled import compiled
from probescope.probes.linear import LinearProbe
from probescope.probes.nulls import unit
from probescope.probes.scaler import Scaler

FLOAT_ROWS = {"dtype": (np.float64, np.float32), "order": "C"}
NO_DIRECTION = "No direction tells the classes apart; use another layer or more rows."


class ProbeEstimator(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier that z-scores its training data, and predicts through `probe_` alone."""

    classes_: Labels
    probe_: LinearProbe
    scale_: Floats  # (hidden size,): `probe_.readout * scale_` are the weights on z-scores
    settings_: dict[str, Any]  # facts of the fit, fit for JSON

    def decision_function(self, X: Any) -> Floats:
        """The log-odds of `classes_[1]` for two classes, else (rows, classes) logits."""
        check_is_fitted(self, "probe_")
        logits = self.probe_.logits(self._head_scores(X))
        return logits[:, 1] - logits[:, 0] if len(self.classes_) == 2 else logits

    def predict_proba(self, X: Any) -> Floats:
        """(rows, classes), in the order of `classes_`."""
        check_is_fitted(self, "probe_")
        return self.probe_.probabilities(self._head_scores(X))

    def predict(self, X: Any) -> Labels:
        """The likeliest class of each row, with no abstention."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        labels: Labels = self.classes_[likeliest]
        return labels

    def _head_scores(self, X: Any) -> Floats:
        return self.probe_.scores(validate_data(self, X, reset=False, **FLOAT_ROWS))

    def _training_rows(self, X: ArrayLike, y: ArrayLike) -> tuple[Floats, Ints]:
        rows, labels = validate_data(self, X, y, **FLOAT_ROWS)
        return rows, self._encode(labels)

    def _encode(self, labels: Labels) -> Ints:
        """Set `classes_`, and give each row's place in it."""
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise NotEstimableError(
                f"The training rows hold one class, {self.classes_[0]}; add rows of another."
            )
        if len(self.classes_) > 2 and not self.__sklearn_tags__().classifier_tags.multi_class:
            raise NotEstimableError(
                f"Only binary classification is supported by {type(self).__name__}; "
                "give it the true and false rows alone."
            )
        return codes

    def _set_probe(
        self,
        scaler: Scaler,
        weights: Floats,
        bias: Floats,
        *,
        steer: Floats | None = None,
        softmax: tuple[Floats, Floats] | None = None,
    ) -> None:
        """From (heads, hidden size) weights on z-scores. Without `softmax`, scores are logits."""
        readout, intercept = scaler.fold(weights, bias)
        steer = readout if steer is None else steer
        require_directions(weights)
        count = len(self.classes_)
        softmax = softmax or (np.eye(count)[:, -len(readout) :], np.zeros(count))
        classes = tuple(str(label) for label in self.classes_)
        self.probe_ = LinearProbe(classes, readout, intercept, unit(steer), *softmax)
        self.scale_ = scaler.scale

    def _stopped_short(self, remedy: str) -> None:
        """Warn that the fit hit its limit, and keep that in `settings_`, where a run finds it."""
        self.settings_["stopped_short"] = True
        message = f"{type(self).__name__} reached its limit of steps before its tolerance. {remedy}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


class BinaryProbeEstimator(ProbeEstimator):
    """A probe for two classes, with one head that is positive for `classes_[1]`."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class BagEstimator(ProbeEstimator):
    """A probe of whole bags: a list of (tokens, hidden size) arrays, or `Bags`.

    The rows of a single (rows, hidden size) array are taken as bags of one token each.
    """

    def _training_bags(self, X: Any, y: ArrayLike) -> tuple[Bags, Ints]:
        bags = self._bags(X, reset=True)
        labels = column_or_1d(y, warn=True)
        check_consistent_length(bags.lengths, labels)
        return bags, self._encode(labels)

    def _bags(self, X: Any, reset: bool) -> Bags:
        if not isinstance(X, Bags):
            items = X if isinstance(X, Sequence) else np.atleast_1d(np.asarray(X))
            if not any(np.asarray(item).ndim == 2 for item in items):
                return Bags.singletons(validate_data(self, X, reset=reset, **FLOAT_ROWS))
            X = Bags.merge(list(items))
        return Bags(validate_data(self, X.tokens, reset=reset, **FLOAT_ROWS), X.index, X.offsets)


def bag_means(bags: Bags) -> Floats:
    """(bags, hidden size), in float64, with no copy of the tokens."""
    return _bag_means(bags.tokens, bags.index, bags.offsets)


@compiled
def _bag_means(tokens: Floats, index: Ints, offsets: Ints) -> Floats:
    means = np.zeros((len(offsets) - 1, tokens.shape[1]))
    for bag in range(len(means)):
        members = index[offsets[bag] : offsets[bag + 1]]
        share = 1 / len(members)
        for token in members:
            for j in range(tokens.shape[1]):
                means[bag, j] += share * tokens[token, j]
    return means


def require_directions(weights: Floats) -> None:
    """Refuse weights on z-scores of which a row is zero, but for rounding."""
    if not (np.linalg.norm(weights, axis=-1) > 1e-12).all():
        raise NotEstimableError(NO_DIRECTION)


def require_positive(name: str, value: float) -> None:
    """Refuse a parameter that is not a positive, finite number."""
    if not 0 < value < np.inf:
        raise NotEstimableError(f"{name} is {value}; give a positive, finite number.")
