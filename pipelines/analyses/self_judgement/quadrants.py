"""A domain's judged answers, and their quadrants under each rule and threshold."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from probescope.pipelines.core.context import Tables
from probescope.pipelines.core.examples import Kind
from probescope.pipelines.core.study import SelfJudgementSettings
from probescope.probes.arrays import Bools, Floats, Ints, Labels
from probescope.probes.quadrants import (
    LEFT_OUT,
    QUADRANTS,
    absolute_judgements,
    lower_bound,
    quadrant_letters,
    relative_judgements,
    whole_pairs,
)

Rule = Literal["absolute", "relative"]
RULES: tuple[Rule, ...] = ("absolute", "relative")

_SLIDER_PERCENTS = {"absolute": range(50, 100), "relative": range(5, 51)}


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
        """Equal for the two answers of a pair."""
        return self.question_numbers if self.pair is None else self.pair

    @property
    def question_numbers(self) -> Ints:
        """Each answer's question, numbered from 0."""
        return np.unique(self.question_id, return_inverse=True)[1]

    @property
    def unpaired(self) -> bool:
        """Whether there are answers, but no correct one has a wrong one beside it."""
        pairs = self.pair_numbers
        return len(pairs) > 0 and not np.isin(pairs[self.correct], pairs[~self.correct]).any()


def main_threshold(rule: Rule, settings: SelfJudgementSettings) -> float:
    """The study's tau or share, whichever the rule takes."""
    return settings.tau if rule == "absolute" else settings.share


def main_sample(answers: JudgedAnswers, rule: Rule, settings: SelfJudgementSettings) -> Labels:
    """Each answer's quadrant letter, or "" where the experiments leave it out."""
    judgements = _judgements(answers, rule, main_threshold(rule, settings))
    if _main_filter(answers, rule) == "pairs":
        judgements = whole_pairs(judgements, answers.pair_numbers)
    return quadrant_letters(answers.correct, judgements)


def cell_counts(answers: JudgedAnswers, settings: SelfJudgementSettings) -> Counter[str]:
    """The rows of each cell in the absolute rule's main sample."""
    letters = main_sample(answers, "absolute", settings)
    return Counter({cell: int(np.count_nonzero(letters == cell)) for cell in QUADRANTS})


def single_row_sample(answers: JudgedAnswers, rule: Rule, threshold: float) -> Labels:
    """As `main_sample`, but an answer is kept whatever becomes of its question's other answers."""
    return quadrant_letters(answers.correct, _judgements(answers, rule, threshold))


def quadrant_tables(answers: JudgedAnswers, settings: SelfJudgementSettings) -> Tables:
    """The cells' counts at every threshold, and each answer's cell in the main sample."""
    sweep = [row for rule in RULES for row in _sweep(answers, rule, settings)]
    keys = {"domain": answers.domain, "question_id": answers.question_id, "sample": answers.sample}
    rows = pd.concat(
        pd.DataFrame(keys | {"rule": rule, "quadrant": main_sample(answers, rule, settings)})
        for rule in RULES
    )
    return {
        "quadrant_sweep": pd.DataFrame(sweep),
        "answer_quadrants": rows[rows["quadrant"] != LEFT_OUT].reset_index(drop=True),
    }


def _sweep(
    answers: JudgedAnswers, rule: Rule, settings: SelfJudgementSettings
) -> Iterator[dict[str, Any]]:
    questions = answers.question_numbers
    main = (main_threshold(rule, settings), _main_filter(answers, rule))
    for threshold in sorted({main[0], *(percent / 100 for percent in _SLIDER_PERCENTS[rule])}):
        by_filter = {"rows": _judgements(answers, rule, threshold)}
        if main[1] == "pairs":
            by_filter["pairs"] = whole_pairs(by_filter["rows"], answers.pair_numbers)
        low_cut, high_cut = _cuts(answers, rule, threshold, by_filter["rows"])
        for name, judgements in by_filter.items():
            letters = quadrant_letters(answers.correct, judgements)
            kept_questions = len(np.unique(questions[judgements != 0]))
            for quadrant in QUADRANTS:
                yield {
                    "domain": answers.domain,
                    "rule": rule,
                    "threshold": threshold,
                    "filter": name,
                    "main": (threshold, name) == main,
                    "quadrant": quadrant,
                    "n": np.count_nonzero(letters == quadrant),
                    "questions": kept_questions,
                    "low_cut": low_cut,
                    "high_cut": high_cut,
                }


def _cuts(
    answers: JudgedAnswers, rule: Rule, threshold: float, judgements: Ints
) -> tuple[float | None, float | None]:
    """Inclusive bounds on `p_judge`; under the relative rule, the innermost values kept."""
    if rule == "absolute":
        return lower_bound(threshold), threshold
    rejected, endorsed = answers.p_judge[judgements < 0], answers.p_judge[judgements > 0]
    return max(rejected.tolist(), default=None), min(endorsed.tolist(), default=None)


def _judgements(answers: JudgedAnswers, rule: Rule, threshold: float) -> Ints:
    if rule == "absolute":
        return absolute_judgements(answers.p_judge, threshold)
    return relative_judgements(answers.log_odds, threshold)


def _main_filter(answers: JudgedAnswers, rule: Rule) -> str:
    by_pairs = rule == "absolute" and answers.kind != "choice" and not answers.unpaired
    return "pairs" if by_pairs else "rows"
