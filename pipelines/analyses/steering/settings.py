"""The `[steering]` section of a study."""

from typing import Annotated

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
)

from probescope.pipelines.analyses.veracity.registry import PROBES
from probescope.pipelines.core.settings import Settings, require_known
from probescope.probes.contrasts import DIRECTIONS

# Every direction that a run can hold.
DIRECTION_NAMES = (
    *dict.fromkeys(
        recipe.direction_name(name, head)
        for name, recipe in PROBES.items()
        if recipe.pooling != "text" and not recipe.shuffled
        for head in ("true", "false", "neither")
    ),
    *DIRECTIONS,
)


def _enough_for_an_interval(count: int) -> int:
    if 0 < count < 5:
        raise ValueError("give 5 questions or more, or 0 for none")
    return count


SteeredQuestions = Annotated[NonNegativeInt, AfterValidator(_enough_for_an_interval)]


class SteeringSettings(Settings):
    directions: tuple[str, ...] = ("sawmil_true",)
    doses: tuple[PositiveFloat, ...] = Field((1.0, 3.0), min_length=1)
    statements: int = Field(100, ge=2)
    best_layers: PositiveInt = 5
    nulls: PositiveInt = 19
    # Questions of each domain whose answers are steered along W_meta and W_truth.
    judgements: SteeredQuestions = 0

    @field_validator("directions")
    @classmethod
    def _known_directions(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        for name in names:
            require_known(name, DIRECTION_NAMES)
        return tuple(dict.fromkeys(names))
