"""What all sections of a study file have in common."""

import difflib
from typing import Any

from pydantic import BaseModel, ConfigDict, model_validator


def suggestion(word: str, choices: list[str]) -> str:
    """The remedy for a word that is not one of the choices."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    closest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    if closest:
        return f"Did you mean '{by_lower_case[closest[0]]}'?"
    return f"Choose from: {', '.join(choices)}."


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key '{key}'. {suggestion(key, list(cls.model_fields))}")
        return given
