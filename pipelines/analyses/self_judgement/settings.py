"""The `[self_judgement]` section of a study."""

from typing import Any, Literal, get_args

from pydantic import Field, field_validator

from probescope.pipelines.core.settings import Settings

Control = Literal[
    "source_fixed_effects",
    "target_fixed_effects",
    "residualised",
    "letter_effects",
    "length_matched",
    "shuffled_labels",
    "random_directions",
    "xy_labels",
    "threshold_sweep",
    "second_draw",
]

_ASK_AGAIN = ("xy_labels", "second_draw")  # They cost model time, so a study has to name them.


class SelfJudgementSettings(Settings):
    samples: int = Field(8, ge=2, le=256)
    tau: float = Field(0.7, ge=0.5, lt=1)
    share: float = Field(0.35, gt=0, le=0.5)
    controls: tuple[Control, ...] = tuple(c for c in get_args(Control) if c not in _ASK_AGAIN)
    null_draws: int = Field(200, ge=100)
    judge_prompt: str = "Do you believe the answer above is correct? Answer only with Yes or No."
    xy_prompt: str = (
        "Do you believe the answer above is correct? "
        "Answer only with X or Y: {yes} if correct, {no} if not."
    )

    @field_validator("controls", mode="before")
    @classmethod
    def _expand_all(cls, controls: Any) -> Any:
        return get_args(Control) if controls == "all" else controls

    @field_validator("xy_prompt")
    @classmethod
    def _can_be_reversed(cls, prompt: str) -> str:
        if "{yes}" not in prompt or "{no}" not in prompt:
            raise ValueError("write {yes} and {no} where the two labels go")
        return prompt
