"""An entry of a study's `questions` or `answers` list."""

from typing import Literal

from pydantic import PositiveInt, field_validator

from probescope.pipelines.data.data_source import DataSource
from probescope.pipelines.data.records import Kind

Role = Literal[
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
    columns: dict[Role, str] | None = None  # the file's name for each role, where it is unusual
    labels: dict[str, Meaning] | None = None  # what a grade means, or which option a code names
    kind: Kind | None = None  # else told from the references
    prompt: str | None = None
    answer_start: str | None = None
    max_new_tokens: PositiveInt | None = None
    pilot_model: str | None = None

    @field_validator("prompt")
    @classmethod
    def _holds_the_question(cls, prompt: str | None) -> str | None:
        if prompt is not None and prompt.count("{question}") != 1:
            raise ValueError("write {question} once, where the question goes")
        return prompt
