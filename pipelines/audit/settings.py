"""The `[audit]` section of a study."""

from pydantic import NonNegativeInt, field_validator

from probescope.pipelines.settings import Settings, suggestion
from probescope.pipelines.veracity.registry import PROBES
from probescope.probes.contrasts import DIRECTIONS

# Every name that can stand for a direction of a run. A probe's own name means its is-true head.
KNOWN = {
    alias: recipe.direction_name(name, head)
    for name, recipe in PROBES.items()
    if recipe.pooling != "text" and not recipe.shuffled
    for head in ("true", "false", "neither")
    for alias in (recipe.direction_name(name, head), *[name] * (head == "true"))
} | {name: name for name in DIRECTIONS}


class AuditSettings(Settings):
    directions: tuple[str, ...] | None = None  # else sawmil_true, given statements and questions
    # Test statements of each dataset whose log-probability and P(Yes) the model is asked for.
    ask: NonNegativeInt = 200
    prompt: str = "Is this statement true? Answer only with Yes or No.\n\n{statement}"
    steer: bool = True
    # Questions of each domain whose answers are steered. Else as many as `[steering]` names.
    judgements: NonNegativeInt | None = None

    @field_validator("directions")
    @classmethod
    def _known_directions(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for name in names or ():
            if name not in KNOWN:
                raise ValueError(f"'{name}' is unknown. {suggestion(name, list(KNOWN))}")
        return names and tuple(dict.fromkeys(KNOWN[name] for name in names))

    @field_validator("judgements")
    @classmethod
    def _enough_for_an_interval(cls, count: int | None) -> int | None:
        if count and count < 5:
            raise ValueError("give 5 questions or more, or 0 for none")
        return count

    @field_validator("prompt")
    @classmethod
    def _holds_the_statement(cls, prompt: str) -> str:
        if "{statement}" not in prompt:
            raise ValueError("write {statement} where the statement goes")
        return prompt
