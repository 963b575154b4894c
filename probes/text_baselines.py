"""What can be told from a statement's text, with no model."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Floats

_MAX_ITERATIONS = 2000


class TextBaseline(BaseEstimator):  # type: ignore[misc]
    """Class-balanced logistic regression on features of each text."""

    def __init__(self, C: float = 10.0) -> None:
        self.C = C

    def fit(self, X: Iterable[Any], y: ArrayLike) -> Self:
        """X holds the texts."""
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise NotEstimableError("The training rows hold one class; add rows of another.")
        regression = LogisticRegression(C=self.C, class_weight="balanced", max_iter=_MAX_ITERATIONS)
        features = self._features(with_contexts=getattr(X, "ndim", 1) == 2)
        self.pipeline_ = make_pipeline(features, regression).fit(X, codes)
        if regression.n_iter_.max() >= _MAX_ITERATIONS:
            raise NotEstimableError("Logistic regression did not converge; lower C.")
        self.settings_ = {"C": float(self.C), "features": regression.n_features_in_}
        return self

    def logits(self, X: Iterable[Any]) -> Floats:
        """(texts, classes), in the order of `classes_`."""
        check_is_fitted(self, "pipeline_")
        scores: Floats = self.pipeline_.decision_function(X)
        return scores if scores.ndim == 2 else np.column_stack([np.zeros_like(scores), scores])

    def _features(self, with_contexts: bool) -> Any:
        raise NotImplementedError


class CharNgrams(TextBaseline):
    """Reads the TF-IDF of runs of one to four characters.

    Where X is (texts, 2), it also reads the words of the contexts in the second column.
    """

    def _features(self, with_contexts: bool) -> Any:
        characters = TfidfVectorizer(analyzer="char", ngram_range=(1, 4), lowercase=False)
        if not with_contexts:
            return characters
        return make_column_transformer((characters, 0), (TfidfVectorizer(ngram_range=(1, 2)), 1))


class CueBaseline(TextBaseline):
    """Reads (texts, k) numbers that describe the texts, such as their lengths, in their place."""

    def _features(self, with_contexts: bool) -> Any:
        return StandardScaler()
