"""The probes that a study can name. Each is an estimator, and one line here."""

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
