"""Probes: what a fitted one does, and the kinds that a study can name."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

Pooling: TypeAlias = Literal["last_token", "bag", "text"]


@dataclass(frozen=True)
class Recipe:
    estimator: str  # module:Class in probescope.probes, imported when it is fitted
    pooling: Pooling = "last_token"  # what it is fitted on
    binary: bool = False  # fitted and calibrated on true and false rows alone
    searched: Literal["C", "k"] | None = None  # the parameter that validation chooses
    options: tuple[str, ...] = ()  # keys of [veracity] that the constructor takes
    inputs: tuple[str, ...] = ()  # fields of `Rows` that `fit` takes
    one_against_rest: bool = False  # its is-true and is-false heads are compared
    shuffled: bool = False  # never sees the training rows' real labels

    @property
    def poolings(self) -> tuple[Pooling, ...]:
        """How it is scored."""
        return ("text",) if self.pooling == "text" else ("last_token", "bag")

    def direction_name(self, probe: str, head: str) -> str:
        return probe if self.binary else f"{probe}_{head}"


PROBES = {
    "sawmil": Recipe(
        "sawmil:SawMIL",
        "bag",
        searched="C",
        options=("eta",),
        inputs=("masks",),
        one_against_rest=True,
    ),
    "svm": Recipe("svm:MulticlassSVM", searched="C", one_against_rest=True),
    "mean_difference": Recipe("mean_difference:MeanDifference", binary=True),
    "ttpd": Recipe("ttpd:TTPD", binary=True, inputs=("negated",)),
    "supervised_pca": Recipe("supervised_pca:SupervisedPCA", binary=True, searched="k"),
    "logistic": Recipe("last_token_logistic:LastTokenLogistic"),
    "shuffled_labels": Recipe("last_token_logistic:LastTokenLogistic", shuffled=True),
    "char_ngrams": Recipe("text_baselines:CharNgrams", "text"),
    "length": Recipe("text_baselines:TextLength", "text"),
}


PROBE_NAMES = {
    "sawmil": "sAwMIL",
    "svm": "SVM",
    "mean_difference": "Mean difference",
    "ttpd": "TTPD",
    "supervised_pca": "Supervised PCA",
    "logistic": "Logistic regression",
    "zero_shot_original": "Zero-shot",
    "zero_shot_true_false": "Zero-shot, true/false",
    "zero_shot_shuffled": "Zero-shot, shuffled",
    "char_ngrams": "Character n-grams",
    "length": "Text length",
    "shuffled_labels": "Shuffled labels",
}


def direction_name(direction: str) -> str:
    """A name that is not ours, such as that of a user's file, stays as it is."""
    probe, _, head = direction.rpartition("_")
    if probe in PROBE_NAMES and head in ("true", "false", "neither"):
        return f"{PROBE_NAMES[probe]} is-{head}"
    return PROBE_NAMES.get(direction, direction)
