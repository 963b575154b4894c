"""Probes: what a fitted one does, and the kinds that a study can name."""

from dataclasses import dataclass, field
from typing import Literal, Protocol, TypeAlias, runtime_checkable

from probescope.errors import ProbescopeError
from probescope.pipelines.core.examples import LABELS
from probescope.probes.arrays import Floats
from probescope.probes.bags import Bags

# What of an example is scored: its last token, its whole bag of tokens, their mean, their mean
# under learned weights, or its text.
Pooling: TypeAlias = Literal["last_token", "bag", "mean", "attention", "text"]


def linear_poolings(own: Pooling) -> tuple[Pooling, ...]:
    """How a probe with a direction is scored: on the last token, the bag, and as it was fitted."""
    return tuple(dict.fromkeys(("last_token", "bag", own)))


@dataclass(frozen=True)
class Scores:
    """A probe's scores of some examples. Only a linear probe has heads, and scores each token."""

    classes: tuple[str, ...]
    logits: Floats  # (examples, classes)
    heads: dict[str, Floats] = field(default_factory=dict)  # each head's score of each example
    tokens: dict[str, Floats] = field(default_factory=dict)  # and of each token of each bag
    attention: Floats | None = None  # the logit of each token's weight in its bag


@runtime_checkable
class Probe(Protocol):
    """A fitted function from the token activations of one layer to scores."""

    @property
    def layer(self) -> int: ...

    @property
    def pooling(self) -> Pooling:
        """What it was fitted on."""

    @property
    def classes(self) -> tuple[str, ...]:
        """Its polarity: the label that each column of its logits speaks for."""

    def score(self, bags: Bags) -> dict[Pooling, Scores]:
        """Under its own pooling, and under any other that it allows."""


@dataclass(frozen=True)
class Recipe:
    """How a kind of probe or baseline is fitted."""

    title: str
    estimator: str  # module:Class in probescope.probes, imported when it is fitted
    pooling: Pooling = "last_token"  # what it is fitted on
    linear: bool = True  # if it reads activations: whether a `LinearProbe` scores its tokens
    binary: bool = False  # fitted and calibrated on true and false rows alone
    searched: Literal["C", "k"] | None = None  # the parameter that validation chooses
    options: tuple[str, ...] = ()  # keys of [veracity] that the constructor takes
    inputs: tuple[str, ...] = ()  # what else `fit` takes: `masks`, `negated`, `pairs`
    cue: str | None = None  # a baseline is given this cue's columns in place of the texts
    one_against_rest: bool = False  # its is-true and is-false heads are compared
    shuffled: bool = False  # never sees the training rows' real labels
    default: bool = True  # fitted when a study names no probes

    @property
    def storable(self) -> bool:
        return self.linear and self.pooling != "text"

    @property
    def has_direction(self) -> bool:
        return self.storable and self.pooling != "attention"

    @property
    def poolings(self) -> tuple[Pooling, ...]:
        """How it is scored."""
        return linear_poolings(self.pooling) if self.has_direction else (self.pooling,)

    def direction_name(self, probe: str, head: str) -> str:
        return probe if self.binary else f"{probe}_{head}"


PROBES = {
    "sawmil": Recipe(
        "sAwMIL",
        "sawmil:SawMIL",
        "bag",
        searched="C",
        options=("eta",),
        inputs=("masks",),
        one_against_rest=True,
    ),
    "svm": Recipe("SVM", "svm:MulticlassSVM", searched="C", one_against_rest=True),
    "mean_difference": Recipe("Mean difference", "mean_difference:MeanDifference", binary=True),
    "ttpd": Recipe("TTPD", "ttpd:TTPD", binary=True, inputs=("negated",)),
    "supervised_pca": Recipe(
        "Supervised PCA", "supervised_pca:SupervisedPCA", binary=True, searched="k"
    ),
    "logistic": Recipe("Logistic regression", "last_token_logistic:LastTokenLogistic"),
    "mean_logistic": Recipe("Mean logistic", "mean_logistic:MeanLogistic", "mean", default=False),
    "attention": Recipe("Attention", "attention:AttentionPooled", "attention", default=False),
    "ccs": Recipe("CCS", "ccs:CCS", binary=True, inputs=("pairs", "negated"), default=False),
    "shuffled_labels": Recipe(
        "Shuffled labels", "last_token_logistic:LastTokenLogistic", shuffled=True
    ),
    "char_ngrams": Recipe("Character n-grams", "text_baselines:CharNgrams", "text"),
    "length": Recipe("Text length", "text_baselines:CueBaseline", "text", cue="length"),
}

DEFAULT_PROBES = tuple(name for name, recipe in PROBES.items() if recipe.default)

# As readers see them named and ordered: probes, prompting, text baselines, and shuffled labels.
PROBE_NAMES = {
    **{name: r.title for name, r in PROBES.items() if r.pooling != "text" and not r.shuffled},
    "zero_shot_original": "Zero-shot",
    "zero_shot_true_false": "Zero-shot, true/false",
    "zero_shot_shuffled": "Zero-shot, shuffled",
    **{name: r.title for name, r in PROBES.items() if r.pooling == "text"},
    **{name: r.title for name, r in PROBES.items() if r.shuffled},
}


def direction_name(direction: str) -> str:
    """As readers see it. A name that is not ours, such as that of a user's file, stays as it is."""
    probe, _, head = direction.rpartition("_")
    if probe in PROBE_NAMES and head in LABELS:
        return f"{PROBE_NAMES[probe]} is-{head}"
    return PROBE_NAMES.get(direction, direction)


def no_direction(probe: str) -> ProbescopeError:
    """The error for asking of a probe that is not linear what only a linear one can do."""
    if probe in PROBES and PROBES[probe].pooling == "attention":
        return ProbescopeError(
            f"{probe} weighs each text's tokens anew, so it has no one direction to compare or "
            "steer along. Choose a linear probe, such as mean_logistic."
        )
    return ProbescopeError(
        f"{probe} is not linear, so it has no direction to store, export or colour tokens by. "
        "Choose a linear probe, such as sawmil."
    )
