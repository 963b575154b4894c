"""The `[self_judgement]` section of a study."""

from typing import Literal

from pydantic import Field

from probescope.pipelines.settings import Settings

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

# The other two controls ask the model again, so a study has to name them.
_OFFLINE_CONTROLS: tuple[Control, ...] = (
    "source_fixed_effects",
    "target_fixed_effects",
    "residualised",
    "letter_effects",
    "length_matched",
    "shuffled_labels",
    "random_directions",
    "threshold_sweep",
)


class SelfJudgementSettings(Settings):
    samples: int = Field(8, ge=2)
    tau: float = Field(0.7, ge=0.5, lt=1)
    share: float = Field(0.35, gt=0, le=0.5)
    controls: tuple[Control, ...] = _OFFLINE_CONTROLS
    null_draws: int = Field(200, ge=100)
