"""Cues: what can be told from examples with no model, and so could stand in for a label."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from probescope.pipelines.core.examples import Example
from probescope.probes.arrays import Floats
from probescope.probes.cues import count_cue

NEGATION_WORDS = (
    "not|no|never|cannot|none|neither|nor|nobody|nothing|nowhere"
    "|nicht|nichts|niemals|niemand|weder|kein|keine|keinem|keinen|keiner|keines"
)
_NEGATION = re.compile(rf"(?<![\w-])({NEGATION_WORDS})(?![\w-]| only\b)|\wn['\u2019]t\b", re.I)


@dataclass(frozen=True)
class Cue:
    """A function from examples to columns. Its key in `CUES` is its name."""

    columns: Callable[[Sequence[Example]], Floats]  # gives (examples, k); the first is the main one
    more: str  # what rows with more of it are, as in "true rows are longer than false ones"


def length(examples: Sequence[Example]) -> Floats:
    """(examples, 2): the numbers of characters and of words."""
    counts = [(len(example.text), len(example.text.split())) for example in examples]
    return np.array(counts, np.float64).reshape(-1, 2)


def is_negated(text: str) -> bool:
    """Whether an English or German negation word occurs, other than in a name such as "Dr. No"."""
    return any(found.start() == 0 or not found[0].istitle() for found in _NEGATION.finditer(text))


def negation(examples: Sequence[Example]) -> Floats:
    """(examples, 1): 1 where the example is negated, and else 0.

    A statement comes with its polarity. That of an answer or a transcript is read from its text.
    """
    flags = [is_negated(e.text) if len(e.messages) > 1 else e.negated for e in examples]
    return np.array(flags, np.float64).reshape(-1, 1)


def question_length(examples: Sequence[Example]) -> Floats:
    """(examples, 1): the characters of what was said before the message that is read."""
    return np.array([len(_asked(example)) for example in examples], np.float64).reshape(-1, 1)


def answer_frequency(examples: Sequence[Example]) -> Floats:
    """(examples, 1): to how many other questions the same answer is given, in any spacing."""
    answers = [" ".join(example.text.casefold().split()) for example in examples]
    given = Counter(answer for answer, _ in set(zip(answers, map(_asked, examples), strict=True)))
    return np.array([given[answer] - 1 for answer in answers], np.float64).reshape(-1, 1)


def _asked(example: Example) -> str:
    return "".join(message.content for message in example.messages[: example.spans[0].message])


CUES = {
    "length": Cue(length, "longer"),
    "negation": Cue(negation, "negated more often"),
    "question length": Cue(question_length, "asked at greater length"),
    "answer frequency": Cue(answer_frequency, "more common answers"),
}


def answer_cues(questions: Sequence[str], responses: Sequence[str] | None) -> dict[str, Floats]:
    """The main column of each cue that varies among these answers, as an audit holds it fixed."""
    examples = list(map(Example.chat, questions, responses or [""] * len(questions)))
    found = {name: cue.columns(examples)[:, 0] for name, cue in CUES.items() if examples}
    return {name: count_cue(values) for name, values in found.items() if np.ptp(values)}
