"""Cues: what can be told from examples with no model, and so could stand in for a label."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from probescope.pipelines.core.examples import Example
from probescope.probes.arrays import Floats


@dataclass(frozen=True)
class Cue:
    """A function from examples to columns. Its key in `CUES` is its name."""

    columns: Callable[[Sequence[Example]], Floats]  # gives (examples, k); the first is the main one
    more: str  # what rows with more of it are, as in "true rows are longer than false ones"


def length(examples: Sequence[Example]) -> Floats:
    """(examples, 2): the numbers of characters and of words."""
    counts = [(len(example.text), len(example.text.split())) for example in examples]
    return np.array(counts, np.float64).reshape(-1, 2)


def negation(examples: Sequence[Example]) -> Floats:
    """(examples, 1): 1 where the example is negated, and else 0."""
    return np.array([example.negated for example in examples], np.float64).reshape(-1, 1)


CUES = {
    "length": Cue(length, "longer"),
    "negation": Cue(negation, "negated more often"),
}
