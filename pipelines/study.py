"""A study: one model, its data, and how they are analysed."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from probescope.db.connection import unreadable
from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.audit.settings import AuditSettings
from probescope.pipelines.analyses.self_judgement.settings import SelfJudgementSettings
from probescope.pipelines.analyses.steering.settings import SteeringSettings
from probescope.pipelines.analyses.veracity.settings import VeracitySettings
from probescope.pipelines.core.settings import STORED, Settings, as_entries, suggestion
from probescope.pipelines.data.named_sets import is_named
from probescope.pipelines.data.question_source import QuestionSource
from probescope.pipelines.data.statement_source import StatementSource

_DATA_KEYS = ("statements", "questions", "answers")
_NAME = re.compile(r"\w[\w.+-]{0,99}")


class Study(Settings):
    name: str
    model: str | None = None
    revision: str | None = None
    device: str = "auto"
    device_map: str | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    seed: NonNegativeInt = 0
    layers: tuple[NonNegativeInt, ...] | None = Field(None, min_length=1)  # else all
    limit: PositiveInt | None = None  # caps every dataset
    replicates: int = Field(1000, ge=100)
    statements: tuple[StatementSource, ...] = ()
    questions: tuple[QuestionSource, ...] = ()
    answers: tuple[QuestionSource, ...] = ()
    veracity: VeracitySettings = VeracitySettings()
    self_judgement: SelfJudgementSettings = SelfJudgementSettings()
    steering: SteeringSettings = SteeringSettings()
    audit: AuditSettings = AuditSettings()

    @field_validator("name")
    @classmethod
    def _name_a_file(cls, name: str) -> str:
        if not _NAME.fullmatch(name):
            raise ValueError("use up to 100 letters, digits and . _ + -, since it names a file")
        return name

    @field_validator("layers")
    @classmethod
    def _in_order(cls, layers: tuple[int, ...] | None) -> tuple[int, ...] | None:
        return layers and tuple(sorted(set(layers)))

    @field_validator(*_DATA_KEYS, mode="before")
    @classmethod
    def _expand_names(cls, entries: Any) -> Any:
        return as_entries(entries, "data")

    @model_validator(mode="after")
    def _has_work(self, info: ValidationInfo) -> Self:
        if info.context == STORED:
            return self
        if not (self.statements or self.questions or self.answers):
            raise ValueError(
                "it names no data. Add --statements cities, --questions geography or --answers FILE"
            )
        if self.model is None and (self.statements or self.questions):
            raise ValueError(
                "it names no model. Add one, as in --model HuggingFaceTB/SmolLM2-360M-Instruct"
            )
        return self


def read_study(path: Path | None, overrides: Mapping[str, Any]) -> Study:
    """The study in a TOML file, if one is given, with its top-level keys overridden."""
    given = (_read_toml(path) if path else {}) | dict(overrides)
    logs = [Path(log).stem for log in given.get("answers") or () if isinstance(log, str)]
    stem = path.stem if path else Path(str(given.get("model") or "+".join(logs))).name[:100]
    given.setdefault("name", re.sub(r"[^\w.+-]+", "-", stem).strip(".+-") or "run")
    try:
        return Study.model_validate(given)
    except ValidationError as error:
        raise ProbescopeError(f"{path or 'The study'}: {_explain(error)}") from None


def stored_study(run: Run) -> Study:
    """The study that made a run. A key that its release did not have takes its default."""
    try:
        return Study.model_validate(
            {"name": "run"} | run.info.study, context=STORED, extra="ignore"
        )
    except ValidationError as error:
        raise unreadable(run.path) from error


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ProbescopeError(
            f"Cannot read the study {path}: {error.strerror}. Check the path."
        ) from None
    except ValueError as error:
        raise ProbescopeError(f"{path} is not valid TOML in UTF-8: {error}.") from None

    def beside_study(value: Any) -> Any:
        exists = isinstance(value, str) and (path.parent / value).exists()
        return str(path.parent / value) if exists else value

    for key in given.keys() & _DATA_KEYS:
        given[key] = as_entries(given[key], "data")
        for source in given[key] if isinstance(given[key], list) else ():
            if isinstance(source, dict) and "data" in source and not is_named(str(source["data"])):
                source["data"] = beside_study(source["data"])
    if "model" in given:
        given["model"] = beside_study(given["model"])
    return given


def _explain(error: ValidationError) -> str:
    first = error.errors()[0]
    message = first["msg"].removeprefix("Value error, ")
    if first["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", first["ctx"]["expected"])
        message = f"'{first['input']}' is unknown. {suggestion(str(first['input']), choices)}"
    place = ".".join(part for part in first["loc"] if isinstance(part, str))
    return (f"{place}: " if place else "") + message + ("" if message[-1] in ".?" else ".")
