"""The `[veracity]` section of a study."""

from typing import Any, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, field_validator

from probescope.pipelines.analyses.veracity.prompts import PROMPTS, Phrasing, Prompt
from probescope.pipelines.analyses.veracity.registry import PROBES
from probescope.pipelines.core.settings import Settings, as_entries, require_known

VALIDATION_PARTS = 5


class ZeroShot(Settings):
    phrasing: Phrasing
    datasets: tuple[str, ...] | None = Field(None, min_length=1)  # else all


class VeracitySettings(Settings):
    layers: tuple[NonNegativeInt, ...] | None = Field(None, min_length=1)  # else the study's
    format: Literal["plain", "chat"] = "plain"
    split: Literal["subject", "entity"] = "subject"
    alpha: float = Field(0.1, gt=0, lt=1)
    probes: tuple[str, ...] = tuple(PROBES)
    C: PositiveFloat | Literal["search"] = 10.0
    eta: float | None = Field(None, gt=0, le=1)  # else the masked share
    folds: int = Field(1, ge=1, le=VALIDATION_PARTS)  # how many parts are held out in turn
    zero_shot: tuple[ZeroShot, ...] = ()
    prompts: dict[Phrasing, Prompt] = PROMPTS

    @field_validator("probes")
    @classmethod
    def _known_probes(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            if name.startswith("zero_shot"):
                raise ValueError('zero-shot has a key of its own. Write zero_shot = ["original"]')
            require_known(name, PROBES)
        return tuple(dict.fromkeys(names))

    @field_validator("C", mode="wrap")
    @classmethod
    def _one_message_for_both_kinds(cls, given: Any, validate: Any) -> Any:
        try:
            return validate(given)
        except ValueError:
            raise ValueError('give a positive number, or "search"') from None

    @field_validator("zero_shot", mode="before")
    @classmethod
    def _expand_names(cls, entries: Any) -> Any:
        return as_entries(entries, "phrasing")

    @field_validator("prompts", mode="before")
    @classmethod
    def _fill_in_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        merged: dict[str, Any] = {name: prompt.model_dump() for name, prompt in PROMPTS.items()}
        for name, prompt in given.items():
            require_known(name, merged)
            changes = {"text": prompt} if isinstance(prompt, str) else prompt
            merged[name] = merged[name] | changes if isinstance(changes, dict) else changes
        return merged
