"""Examples and questions as the analyses see them, whatever they were read from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import cycle
from typing import Literal

import numpy as np

from probescope.probes.arrays import Ints, Labels

Label = Literal["true", "false", "neither"]
Format = Literal["plain", "chat"]
Kind = Literal["numeric", "name", "choice"]

LABELS = ("true", "false", "neither")
OUTCOMES = (*LABELS, "abstain")
TRUE, FALSE, NEITHER, ABSTAIN = range(len(OUTCOMES))
ROLES = ("user", "assistant")
LETTERS = "ABCDEFGHIJ"


@dataclass(frozen=True)
class Message:
    """One turn of a conversation."""

    role: str  # such as user, assistant or system
    content: str


@dataclass(frozen=True)
class Span:
    """Characters of one message: by default, all of the last."""

    message: int = -1
    start: int = 0
    end: int | None = None


@dataclass(frozen=True)
class Example:
    """Plain text or a conversation, and the span of it at which a model is read."""

    content: str | tuple[Message, ...]
    label: Label | None = None
    group: str = ""  # examples of one group, such as a subject, stay in one split
    object_span: tuple[int, int] | None = None  # the characters of `text` that settle the label
    negated: bool = False
    span: Span = Span()
    columns: Mapping[str, object] = field(default_factory=dict, compare=False)  # the user's others

    @classmethod
    def chat(cls, *turns: str) -> "Example":
        """A conversation in which the user speaks first, and takes turns with the assistant."""
        return cls(tuple(map(Message, cycle(ROLES), turns)))

    @property
    def messages(self) -> tuple[Message, ...]:
        """Plain text counts as one message from the user."""
        return (Message("user", self.content),) if isinstance(self.content, str) else self.content

    @cached_property
    def text(self) -> str:
        """The characters that are read."""
        return self.messages[self.span.message].content[self.span.start : self.span.end]

    def formatted(self, format: Format) -> "Example":
        """In the chat format, plain text goes through the model's template too."""
        return self if format == "plain" else replace(self, content=self.messages)


@dataclass(frozen=True)
class StatementSet:
    """Statements in an order that does not depend on the file's; a row's position is its id."""

    name: str
    statements: tuple[Example, ...]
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
    """A question with its right answers, and any answers that a log gave to it."""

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

    def asking(self, question: Question) -> Example:
        """The question, and the start of an answer for the model to continue."""
        return Example.chat(self.user_turn(question), self.answer_start)


def label_codes(labels: Labels, names: tuple[str, ...] = LABELS) -> Ints:
    """Each label's position in `names`."""
    return np.array([names.index(label) for label in labels], np.intp)
