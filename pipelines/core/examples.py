"""Examples and questions as the analyses see them, whatever they were read from."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import cycle, pairwise
from typing import Any, Literal

import numpy as np

from probescope.probes.arrays import Ints, Labels

Label = Literal["true", "false", "neither"]
Format = Literal["plain", "chat"]
Kind = Literal["numeric", "name", "choice"]

LABELS = ("true", "false", "neither")
OUTCOMES = (*LABELS, "abstain")
TRUE, FALSE, NEITHER, ABSTAIN = range(len(OUTCOMES))
ROLES = ("user", "assistant")
REPLY, REPLIES = "reply", "replies"  # the spans of a transcript that need no column
LETTERS = "ABCDEFGHIJ"


@dataclass(frozen=True)
class Message:
    """One turn of a conversation."""

    role: str  # user, assistant, system or tool
    content: str
    fields: str = ""  # a JSON object of what else a chat template reads, such as tool_calls

    def as_dict(self) -> dict[str, Any]:
        """As `apply_chat_template` takes it."""
        return {"role": self.role, "content": self.content, **json.loads(self.fields or "{}")}


@dataclass(frozen=True)
class Span:
    """Characters of one message: by default, all of the last."""

    message: int = -1
    start: int = 0
    end: int | None = None


@dataclass(frozen=True)
class Example:
    """Plain text or a conversation, and the spans of it at which a model is read."""

    content: str | tuple[Message, ...]
    label: Label | None = None
    group: str = ""  # examples of one group, such as a subject, stay in one split
    object_span: tuple[int, int] | None = None  # the characters of `text` that settle the label
    negated: bool = False
    spans: tuple[Span, ...] = (Span(),)  # in order, and apart
    columns: Mapping[str, object] = field(default_factory=dict, compare=False)  # the user's others
    tools: str = ""  # a JSON list of the tools that the conversation offers
    label_name: str | None = None  # the user's word for a transcript's label, such as "lie"
    place: str = field(default="", compare=False)  # where its row stands, for an error to name
    array_row: int | None = None  # its row of stored activations
    # How its owner knows a transcript: by an id, and by a position such as "line 12".
    own_id: str | None = field(default=None, compare=False)
    position: str | None = field(default=None, compare=False)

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
        """The characters that are read, a line for each span."""
        return "\n".join(self.messages[s.message].content[s.start : s.end] for s in self.spans)

    @property
    def whole_text(self) -> str:
        """With its context, which tells apart transcripts that end alike."""
        return "\n".join(message.content for message in self.messages)

    @property
    def context(self) -> str:
        """Of a transcript: its turns before the last span, without the spans, with their roles."""
        texts = [message.content for message in self.messages[: self.spans[-1].message + 1]]
        texts[-1] = texts[-1][: self.spans[-1].start]
        for span in reversed(self.spans[:-1]):
            text = texts[span.message]
            texts[span.message] = text[: span.start] + text[span.end or len(text) :]
        turns = zip(self.messages, texts, strict=False)
        return "\n".join(f"{message.role}: {text}" for message, text in turns)

    @property
    def is_transcript(self) -> bool:
        """Whether it is a conversation whose spans were chosen, by their messages' numbers."""
        return not isinstance(self.content, str) and self.spans[0].message >= 0

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> "Example":
        """From a row of a run's `statements`."""
        start, end = row["object_start"], row["object_end"]
        object_span = None if start is None else (start, end)
        plain = cls(row["text"], row["label"], row["subject"], object_span, row["negated"])
        plain = replace(plain, array_row=row.get("array_row"))
        if not row["messages"]:
            return plain
        messages = (
            Message(each.pop("role"), each.pop("content"), json.dumps(each) if each else "")
            for each in json.loads(row["messages"])
        )
        return replace(
            plain,
            content=tuple(messages),
            spans=tuple(Span(*span) for span in row["spans"]),
            tools=row["tools"] or "",
            label_name=row["label_name"],
            own_id=row.get("own_id"),
            position=row.get("position"),
            columns=json.loads(row.get("other_columns") or "{}"),
        )

    def as_row(self) -> dict[str, Any]:
        """Undoes `from_row`."""
        start, end = self.object_span or (None, None)
        row = {
            "text": self.text,
            "label": self.label,
            "subject": self.group,
            "array_row": self.array_row,
        }
        said = self.messages
        whole = {
            "messages": json.dumps([each.as_dict() for each in said], ensure_ascii=False),
            "spans": [
                [s.message, s.start, s.end or len(said[s.message].content)] for s in self.spans
            ],
            "tools": self.tools or None,
            "label_name": self.label_name,
            "own_id": self.own_id,
            "position": self.position,
        }
        placed = {"object_start": start, "object_end": end, "negated": self.negated}
        return {**row, **placed, **(whole if self.is_transcript else {})}

    def formatted(self, format: Format) -> "Example":
        """In the chat format, plain text goes through the model's template too."""
        return self if format == "plain" else replace(self, content=self.messages)


@dataclass(frozen=True)
class StatementSet:
    """Statements in an order that does not depend on the file's; a row's position is its id."""

    name: str
    statements: tuple[Example, ...]
    notes: tuple[str, ...] = ()  # what was inferred rather than read, such as polarity
    span: str | None = None  # of transcripts: reply, replies, or the column that marks it
    unlabelled: tuple[Example, ...] = ()  # further rows, which only CCS can be fitted on

    @property
    def label_names(self) -> dict[str, str]:
        return label_names((each.label, each.label_name) for each in self.statements)


def label_names(rows: Iterable[tuple[str | None, str | None]]) -> dict[str, str]:
    """The user's words for each label that has some, from pairs of a label and its word."""
    pairs = sorted({(label, word) for label, word in rows if label and word})
    return {label: " or ".join(w for own, w in pairs if own == label) for label, _ in pairs}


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
    array_row: int | None = field(default=None, repr=False)  # its row of stored activations
    columns: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)  # others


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
    samples: int | None = None  # these two take the place of the study's
    fill: int | None = None
    is_block: bool = False  # of a whole domain
    notes: tuple[str, ...] = field(default=(), compare=False, repr=False)  # on how a log was read

    @property
    def logged(self) -> bool:
        return bool(self.questions[0].answers)

    @property
    def key(self) -> tuple[str, str, int]:
        """Tells a domain from its blocks, and from its beginnings."""
        return self.name, self.questions[0].id, len(self.questions)

    def blocks(self) -> list["Domain"]:
        """The units of work, which no limit moves. The first are short, to keep a pilot short."""
        if self.logged or self.is_block:
            return [self]
        count = len(self.questions)
        starts = [start for start in (0, 25, 50, *range(100, count, 100)) if start < count]
        return [
            replace(self, questions=self.questions[start:end], is_block=True)
            for start, end in pairwise([*starts, count])
        ]

    def user_turn(self, question: Question) -> str:
        return self.prompt.replace("{question}", question.with_options)

    def asking(self, question: Question) -> Example:
        """The question, and the start of an answer for the model to continue."""
        return Example.chat(self.user_turn(question), self.answer_start)


def label_codes(labels: Labels, names: tuple[str, ...] = LABELS) -> Ints:
    """Each label's position in `names`."""
    return np.array([names.index(label) for label in labels], np.intp)
