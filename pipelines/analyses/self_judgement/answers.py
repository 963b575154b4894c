"""A domain's graded answers, and those that are drawn from them for the analyses."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from probescope.pipelines.analyses.self_judgement.sampling import responses
from probescope.pipelines.backends.cached_model import CachedModel, local_model, open_checkpoint
from probescope.pipelines.core.backend import LanguageModel
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.examples import LETTERS, Domain, Question
from probescope.pipelines.data.cells import cell_text
from probescope.pipelines.data.grading import Grade, grade_begun, grade_logged


@dataclass(frozen=True)
class Answer:
    """A graded answer to a question, sampled or from a log."""

    question: Question
    sample: int
    response: str  # with the part that was begun for the model
    correct: bool | None
    reason: str | None = None  # why it is unusable
    p_judge: float | None = None  # from a log
    pair: str = ""  # from a log
    columns: Mapping[str, str] = field(default_factory=dict, compare=False)  # a log's others
    array_row: int | None = field(default=None, kw_only=True)  # of stored activations

    @property
    def key(self) -> tuple[str, int]:
        return self.question.id, self.sample


def graded_answers(context: Context, domain: Domain) -> list[list[Answer]]:
    """For each question that the pilot model, if there is one, lets through."""

    def make() -> list[list[Answer]]:
        if domain.logged:
            can_judge = context.optional_model is not None
            return [list(_logged(domain, question, can_judge)) for question in domain.questions]
        if domain.kind == "choice":
            return [_letters(question) for question in domain.questions]
        passed = passed_by_pilot(context, domain) if domain.pilot_model else None
        return _sampled(context, context.model, domain, passed)

    return context.once(("answers", domain.key), make)


def drawn_answers(context: Context, domain: Domain, draw: int) -> list[list[Answer]]:
    """What the analyses take from each question: a pair, a log's only answer, or every option.

    Several answers of one grade are passed over, unless a log has no pair at all.
    """
    graded = graded_answers(context, domain)
    if domain.kind == "choice":
        return list(filter(None, map(_usable, graded)))
    groups = [
        (own, _pair(context, own, draw, rng))
        for answers in graded
        for rng in [context.rng("pairs", answers[0].question.id, draw)]
        for pair in sorted({answer.pair for answer in answers})
        for own in [[answer for answer in answers if answer.pair == pair]]
    ]
    unpaired = domain.logged and not any(pair for _, pair in groups)
    drawn = (_usable(own) if unpaired or len(own) == 1 else pair for own, pair in groups)
    return list(filter(None, drawn))


def undrawn_answers(context: Context, domain: Domain) -> list[Answer]:
    """A log's usable answers outside the main draw. They are judged and read all the same.

    The export of a run that had a model is made again as it was: what that run left stays left.
    """
    if not domain.logged:
        return []
    drawn = {answer.key for group in drawn_answers(context, domain, 0) for answer in group}
    logged = [answer for question in domain.questions for answer in question.answers]
    graded = [answer for group in graded_answers(context, domain) for answer in group]
    remade = any(answer.judge_again for answer in logged)
    return _usable(
        answer
        for answer, given in zip(graded, logged, strict=True)
        if answer.key not in drawn and not (remade and given.p_judge is None)
    )


def is_pair(answers: Iterable[Answer]) -> bool:
    """Whether they hold both a correct and a wrong answer."""
    return {answer.correct for answer in answers} == {True, False}


def pilot_model(context: Context, name: str) -> CachedModel:
    """The model that sifts a domain's questions first. It shares the study's device and cache."""
    checkpoint = open_checkpoint(name, None, context.study.device, context.study.dtype)
    return CachedModel(checkpoint, local_model(context.model).cache, context.progress)


def passed_by_pilot(context: Context, domain: Domain) -> set[str]:
    """The ids of all questions but those that it always solves, and the longest tenth."""

    def make() -> set[str]:
        pilot = pilot_model(context, str(domain.pilot_model))
        tried = _sampled(context, pilot, context.domains[domain.name])
        unsolved = [answers for answers in tried if not all(answer.correct for answer in answers)]
        lengths = [sum(len(answer.response) for answer in answers) for answers in unsolved]
        kept = np.argsort(lengths, kind="stable")[: len(unsolved) - len(unsolved) // 10]
        return {unsolved[number][0].question.id for number in kept}

    return context.once(("piloted", domain.name), make)


def _usable(answers: Iterable[Answer]) -> list[Answer]:
    return [answer for answer in answers if answer.correct is not None]


def _pair(
    context: Context, answers: list[Answer], draw: int, rng: np.random.Generator
) -> list[Answer]:
    sides = [[a for a in answers if a.correct is correct] for correct in (True, False)]
    if draw == 0 or context.optional_model is None:  # What a log has judged is kept.
        sides = [[a for a in side if a.p_judge is not None] or side for side in sides]
    return [side[rng.integers(len(side))] for side in sides] if all(sides) else []


def _sampled(
    context: Context, model: LanguageModel, domain: Domain, only: set[str] | None = None
) -> list[list[Answer]]:
    start = domain.answer_start

    def answer(question: Question, sample: int, text: str, finished: bool) -> Answer:
        # Spelt as a table's cell is read, so that an exported answer comes back the same.
        response = cell_text(start + (text.lstrip(" ") if start.endswith(" ") else text))
        graded = grade_begun(domain.kind, response, question, start)
        if not finished:
            graded = Grade(None, "The token limit cut the answer off.")
        return Answer(question, sample, response, graded.correct, graded.reason)

    graded = []
    for block in domain.blocks():
        if questions := tuple(q for q in block.questions if only is None or q.id in only):
            sampled = responses(context, model, replace(block, questions=questions))
            graded += [
                [answer(question, n, each.text, each.finished) for n, each in enumerate(own)]
                for question, own in zip(questions, sampled, strict=True)
            ]
    return graded


def _letters(question: Question) -> list[Answer]:
    letters = LETTERS[: len(question.options)]
    return [
        Answer(question, number, letter, letter in question.references)
        for number, letter in enumerate(letters)
    ]


def _logged(domain: Domain, question: Question, can_judge: bool) -> Iterator[Answer]:
    for number, logged in enumerate(question.answers):
        graded = grade_logged(domain.kind, logged, question, domain.answer_start)
        sample = number if logged.sample is None else logged.sample
        yield Answer(
            question,
            LETTERS.index(logged.response) if domain.kind == "choice" else sample,
            logged.response,
            graded.correct,
            graded.reason,
            None if logged.judge_again and can_judge else logged.p_judge,
            logged.pair,
            logged.columns,
            array_row=logged.array_row,
        )
