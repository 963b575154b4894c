"""Rows as the stages see them, whatever they were read from."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

Label = Literal["true", "false", "neither"]
Kind = Literal["numeric", "name", "choice"]

LETTERS = "ABCDEFGHIJ"


@dataclass(frozen=True)
class Statement:
    text: str
    label: Label
    subject: str  # statements that share a subject stay in one split
    object_span: tuple[int, int] | None  # character offsets into text
    negated: bool


@dataclass(frozen=True)
class StatementSet:
    """Statements in an order that does not depend on the file's; a row's position is its id."""

    name: str
    statements: tuple[Statement, ...]
    notes: tuple[str, ...] = ()  # what was inferred rather than read, such as polarity


@dataclass(frozen=True)
class LoggedAnswer:
    """An answer made elsewhere. The run fills in whatever is None."""

    response: str
    correct: bool | None = None
    p_judge: float | None = None
    pair: str = ""  # where the log has paired its answers, perhaps twice for one question
    sample: int | None = None  # these three come from a run's own export
    unusable: str = ""  # why it has no grade
    judge_again: bool = False  # whether a run with a model asks it, in place of using p_judge


@dataclass(frozen=True)
class Question:
    id: str
    text: str
    references: tuple[str, ...]  # for a forced choice, the right letter
    options: tuple[str, ...] = ()  # forced choice only
    answers: tuple[LoggedAnswer, ...] = ()  # answer logs only

    @property
    def with_options(self) -> str:
        lines = (f"{LETTERS[number]}. {option}" for number, option in enumerate(self.options))
        return "\n".join([self.text, *lines])


def without_options(text: str, options: Sequence[str]) -> str:
    """Undoes `Question.with_options`."""
    return text.removesuffix(Question("", "", (), tuple(options)).with_options)


@dataclass(frozen=True)
class Domain:
    """Questions of one kind, in a seeded order, and how they are put to the model."""

    name: str
    kind: Kind
    questions: tuple[Question, ...]
    prompt: str  # holds {question}
    answer_start: str  # written for the model, at the start of its answer
    max_new_tokens: int
    pilot_model: str | None = None
    notes: tuple[str, ...] = field(default=(), compare=False, repr=False)  # on how a log was read

    @property
    def logged(self) -> bool:
        return bool(self.questions[0].answers)

    def user_turn(self, question: Question) -> str:
        return self.prompt.replace("{question}", question.with_options)
