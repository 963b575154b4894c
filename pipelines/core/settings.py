"""What all sections of a study have in common, and the entries that name its data."""

import difflib
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

from probescope.pipelines.core.examples import Kind, Label

STORED = "stored"  # the validation context of a study that a run holds, and no user typed


def suggestion(word: str, choices: list[str]) -> str:
    """The remedy for a word that is not one of the choices."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    closest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if closest:
        return f"Did you mean '{by_lower_case[closest[0]]}'?"
    return f"Choose from: {', '.join(choices)}."


def require_known(name: str, choices: Collection[str]) -> None:
    """For a validator, whose ValueError pydantic reports with the key."""
    if name not in choices:
        raise ValueError(f"'{name}' is unknown. {suggestion(name, list(choices))}")


def as_entries(given: Any, key: str) -> Any:
    """A list of tables, from one entry or several. A bare word is the value of `key`."""
    listed = [given] if isinstance(given, str | dict) else given
    if not isinstance(listed, list | tuple):
        return given
    return [{key: entry} if isinstance(entry, str) else entry for entry in listed]


class Settings(BaseModel):
    """A frozen section of a study, which refuses a key that it does not know."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any, info: ValidationInfo) -> Any:
        for key in given if isinstance(given, dict) and info.context != STORED else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggestion(key, list(cls.model_fields))}")
        return given


class DataSource(Settings):
    """What every entry of a study's `statements`, `questions` and `answers` lists has."""

    data: str  # a named set, a file, or a Hugging Face dataset's name or folder
    name: str | None = None
    limit: PositiveInt | None = None
    encoding: str | None = None  # of text that is not UTF-8, UTF-16 or UTF-32
    config: str | None = None  # these three are for Hugging Face datasets
    split: str | None = None
    revision: str | None = None

    @field_validator("labels", mode="before", check_fields=False)
    @classmethod
    def _allow_unquoted_values(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {str(value): str(label).lower() for value, label in given.items()}

    @property
    def set_name(self) -> str:
        return self.name or "-".join(filter(None, (Path(self.data).stem or "data", self.config)))


StatementRole = Literal[
    "statement",
    "label",
    "subject",
    "object",
    "negated",
    "messages",
    "group",
    "system",
    "reply",
    "tools",
]


class StatementSource(DataSource):
    """An entry of a study's `statements` list."""

    columns: dict[StatementRole, str] | None = None  # the file's own name for a role
    labels: dict[str, Label] | None = None  # what each value in the label column means
    span: str | None = None  # of transcripts: reply (the default), replies, or a column of ranges


QuestionRole = Literal[
    "question",
    "context",
    "messages",
    "reference",
    "options",
    "wrong",
    "response",
    "correct",
    "p_judge",
    "id",
    "pair",
    "domain",
]
Meaning = Literal["true", "false", "neither", "a", "b", "c", "d", "e", "f", "g", "h", "i", "j"]


class QuestionSource(DataSource):
    """An entry of a study's `questions` or `answers` list."""

    columns: dict[QuestionRole, str] | None = None  # the file's own name for a role
    labels: dict[str, Meaning] | None = None  # what a grade means, or which option a code names
    kind: Kind | None = None  # else told from the references
    prompt: str | None = None
    answer_start: str | None = None
    max_new_tokens: PositiveInt | None = None
    pilot_model: str | None = None
    samples: int | None = Field(None, ge=2, le=256)  # else these two are as in [self_judgement]
    fill: NonNegativeInt | None = None

    @field_validator("prompt")
    @classmethod
    def _holds_the_question(cls, prompt: str | None) -> str | None:
        if prompt is not None and prompt.count("{question}") != 1:
            raise ValueError("write {question} once, where the question goes")
        return prompt
