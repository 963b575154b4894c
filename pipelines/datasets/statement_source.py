"""An entry of a study's `statements` list."""

from pathlib import Path
from typing import Any, Literal

from pydantic import PositiveInt, field_validator

from probescope.pipelines.datasets.records import Label
from probescope.pipelines.settings import Settings

Role = Literal["statement", "label", "subject", "object", "negated"]


class StatementSource(Settings):
    data: str  # a dataset's name, or a file
    name: str | None = None
    limit: PositiveInt | None = None
    columns: dict[Role, str] | None = None  # the file's name for each role, where it is unusual
    labels: dict[str, Label] | None = None  # what each value in the label column means

    @field_validator("labels", mode="before")
    @classmethod
    def _allow_unquoted_values(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {str(value): str(label).lower() for value, label in given.items()}

    @property
    def set_name(self) -> str:
        return self.name or Path(self.data).stem
