"""What every entry of a study's `statements`, `questions` and `answers` lists has."""

from pathlib import Path
from typing import Any

from pydantic import PositiveInt, field_validator

from probescope.pipelines.core.settings import Settings


class DataSource(Settings):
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
