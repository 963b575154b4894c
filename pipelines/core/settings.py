"""What all sections of a study file have in common."""

import difflib
from collections.abc import Collection
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationInfo, model_validator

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
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any, info: ValidationInfo) -> Any:
        for key in given if isinstance(given, dict) and info.context != STORED else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggestion(key, list(cls.model_fields))}")
        return given
