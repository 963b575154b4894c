"""A domain's judged answers: what the model work hands to the analyses."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from probescope.pipelines.core.examples import Kind
from probescope.probes.arrays import Bools, Floats, Ints, Labels


@dataclass(frozen=True)
class JudgedAnswers:
    """One draw's answers with a usable judgement; every array has one entry for each.

    A pair has its correct and its incorrect answer, or neither of them; a log may also have
    answers in no pair. A forced-choice question has a row for each usable option, and `sample` is
    the letter's number.
    """

    domain: str
    kind: Kind
    question_id: Labels
    sample: Ints
    correct: Bools
    log_odds: Floats
    p_judge: Floats  # as logged, where it was: the absolute rule's bounds are inclusive
    xy_log_odds: Floats | None  # NaN where the X/Y judgement is unusable; None if not asked
    log_prob: Floats
    n_tokens: Ints
    rendered_length: Ints
    activations: Callable[[int], Floats]  # layer -> (rows, hidden size), read from the cache
    pair: Ints | None = None  # None when no question has more than one

    @property
    def pair_numbers(self) -> Ints:
        return self.question_numbers if self.pair is None else self.pair

    @property
    def question_numbers(self) -> Ints:
        return np.unique(self.question_id, return_inverse=True)[1]

    @property
    def unpaired(self) -> bool:
        """Whether there are answers, but no correct one has a wrong one beside it."""
        pairs = self.pair_numbers
        return len(pairs) > 0 and not np.isin(pairs[self.correct], pairs[~self.correct]).any()
