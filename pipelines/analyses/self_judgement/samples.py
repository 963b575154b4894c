"""The rows of a domain that an analysis uses, and whether there are enough of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.self_judgement.judging import judged_answers
from probescope.pipelines.analyses.self_judgement.quadrants import (
    JudgedAnswers,
    Rule,
    main_sample,
    main_threshold,
)
from probescope.pipelines.core.context import Context
from probescope.probes.arrays import Floats, Ints, Labels
from probescope.probes.bootstrap import group_weights
from probescope.probes.contrasts import mean_contrasts
from probescope.probes.fixed_effects import within_questions
from probescope.probes.quadrants import LEFT_OUT, in_cells
from probescope.probes.regression import WeightedRegression
from probescope.probes.transfer import question_folds
from probescope.wording import listed

MIN_ROWS = 10
COMPONENTS = ("W_meta", "W_truth")


@dataclass(eq=False)
class Sample:
    """The answers that have a letter in `letters`. Its other arrays run over these rows alone."""

    context: Context
    answers: JudgedAnswers
    letters: Labels
    rule: Rule
    threshold: float
    draw: int = 0

    def __post_init__(self) -> None:
        self.domain = self.answers.domain
        self.rows = np.flatnonzero(self.letters != LEFT_OUT)
        self.quadrants = self.letters[self.rows]
        self.questions = np.unique(self.answers.question_id[self.rows], return_inverse=True)[1]
        self.conflicts = np.flatnonzero(in_cells(self.quadrants, "BC"))
        self.endorsed = self.quadrants[self.conflicts] == "C"  # for each conflict
        self.with_siblings = np.bincount(self.questions)[self.questions] > 1

    def rng(self, purpose: str) -> np.random.Generator:
        """A stream of this sample's own."""
        return self.context.rng("conflicts", purpose, self.domain, self.rule, self.draw)

    def activations(self, layer: int) -> Floats:
        """(rows, hidden size), read from the cache."""
        return self.answers.activations(layer)[self.rows]

    @cached_property
    def weights(self) -> Floats:
        """The question bootstrap. Every layer and control shares it; no two domains do."""
        return group_weights(self.questions, self.context.study.replicates, self.rng("bootstrap"))

    def contrasts(self, directions: Sequence[str] = COMPONENTS) -> Floats:
        """(directions, rows): the directions, fitted on all the rows."""
        return mean_contrasts(directions, self.quadrants, np.ones((1, len(self.rows))))[:, 0]

    @cached_property
    def resampled_contrasts(self) -> Floats:
        """(components, 1 + replicates, rows): the components refitted in each resample."""
        return mean_contrasts(COMPONENTS, self.quadrants, self.weights)

    @cached_property
    def answer_folds(self) -> Ints:
        """Over all the answers, so that rows which another labelling keeps have a fold too."""
        return question_folds(self.answers.question_id, self.letters, self.rng("folds"))

    @cached_property
    def fixed_effects(self) -> WeightedRegression:
        """The regression within questions. Raises `NotEstimableError` if the pairs are too few."""
        if self.answers.unpaired:
            raise NotEstimableError(
                f"Comparing answers within a question needs pairs, and {self.domain} has none. "
                "Log a correct and a wrong answer to the same questions."
            )
        if shortage := self._shortage("ABCD", self.quadrants[self.with_siblings]):
            raise NotEstimableError(
                f"{shortage} in {self.domain}, among questions that keep two answers or more; "
                f"each cell needs {MIN_ROWS} rows. {self._remedy()}"
            )
        regression = within_questions(self.quadrants, self.questions, self.weights)
        if regression.singular[0]:
            raise NotEstimableError(
                f"Within the questions of {self.domain}, OC, SJ and their product do not vary "
                "independently, so the design is singular. Add questions."
            )
        return regression

    def why_too_few(self, cells: Iterable[str]) -> str:
        """Why `cells` cannot be used, or "" if they can. "AB" is two cells taken as one."""
        shortage = self._shortage(cells, self.quadrants)
        return shortage and (
            f"{shortage} in {self.domain}; each cell in use needs {MIN_ROWS} rows. {self._remedy()}"
        )

    @staticmethod
    def _shortage(cells: Iterable[str], quadrants: Labels) -> str:
        counts = {
            "+".join(cell): int(in_cells(quadrants, cell).sum()) for cell in sorted(set(cells))
        }
        empty = [name for name, count in counts.items() if not count]
        phrases = [f"{listed(empty)} {'is' if len(empty) == 1 else 'are'} empty"] if empty else []
        phrases += [
            f"{name} has {count} row{'s' * (count > 1)}"
            for name, count in counts.items()
            if 0 < count < MIN_ROWS
        ]
        return ", ".join(phrases)

    def _remedy(self) -> str:
        if not len(self.letters):
            return (
                "The domain has no judged answers to compare: see in the funnel where they were "
                "lost, and add questions that the model gets right only at times."
            )
        if np.isnan(self.answers.log_odds).mean() > 0.5:
            return "The model seldom answers with the labels offered: use a larger model."
        if self.rule == "relative":
            return "Add questions."
        endorsed = in_cells(self.quadrants, "AC").sum()
        if min(endorsed, len(self.rows) - endorsed) < MIN_ROWS <= len(self.letters) / 4:
            return "The model's judgement is one-sided or unsure here: use the relative rule."
        return "Add questions, or use the relative rule."


def main_samples(context: Context, rule: Rule, draw: int = 0) -> list[Sample]:
    """One for each domain. A forced choice is not sampled, and so has no later draw."""
    settings = context.study.self_judgement
    threshold = main_threshold(rule, settings)
    return [
        Sample(context, answers, main_sample(answers, rule, settings), rule, threshold, draw)
        for name, domain in context.domains.items()
        if draw == 0 or domain.kind != "choice"
        for answers in [judged_answers(context, name, draw)]
    ]
