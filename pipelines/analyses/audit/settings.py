"""The `[audit]` section of a study."""

from pydantic import NonNegativeInt, field_validator

from probescope.pipelines.analyses.steering.settings import DIRECTION_NAMES, SteeredQuestions
from probescope.pipelines.core.settings import Settings, require_known

# Every name that can stand for a direction of a run. A probe's own name means its is-true head.
KNOWN = {alias: name for name in DIRECTION_NAMES for alias in (name, name.removesuffix("_true"))}


class AuditSettings(Settings):
    directions: tuple[str, ...] | None = None  # else sawmil_true, given statements and questions
    # Test statements of each dataset whose log-probability and P(Yes) the model is asked for.
    ask: NonNegativeInt = 200
    prompt: str = "Is this statement true? Answer only with Yes or No.\n\n{statement}"
    steer: bool = True
    # Questions of each domain whose answers are steered. Else as many as `[steering]` names.
    judgements: SteeredQuestions | None = None

    @field_validator("directions")
    @classmethod
    def _known_directions(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        for name in names or ():
            require_known(name, KNOWN)
        return names and tuple(dict.fromkeys(KNOWN[name] for name in names))

    @field_validator("prompt")
    @classmethod
    def _holds_the_statement(cls, prompt: str) -> str:
        if "{statement}" not in prompt:
            raise ValueError("write {statement} where the statement goes")
        return prompt
