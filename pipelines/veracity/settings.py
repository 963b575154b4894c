"""The `[veracity]` section of a study."""

from typing import Literal

from pydantic import Field, NonNegativeInt

from probescope.pipelines.settings import Settings


class VeracitySettings(Settings):
    layers: tuple[NonNegativeInt, ...] | None = Field(None, min_length=1)  # else the study's
    format: Literal["plain", "chat"] = "plain"
    alpha: float = Field(0.1, gt=0, lt=1)
