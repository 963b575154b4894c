"""How much one request may ask of the model."""

from dataclasses import dataclass

from probescope.errors import ProbescopeError
from probescope.pipelines.data.statement_text import MAX_CHARACTERS
from probescope.pipelines.data.table import text_problem

MAX_DOSE = 100.0
REQUESTS = 12  # waiting or working, in the dashboard
STEERING_REQUESTS = 6  # among those, so that there is always room for a probe


@dataclass(frozen=True)
class Limits:
    """The most that one request may hold."""

    characters: int  # of a statement
    conversation_characters: int  # of a question, an answer, or a transcript
    statements: int  # steered at once
    # Each token of an object runs again for every direction, sign and dose.
    object_tokens: int | None = None
    nulls: int | None = None  # None is all that the run holds


OWN = Limits(MAX_CHARACTERS, 20_000, 500)
SHARED = Limits(300, 2_000, 8, object_tokens=12, nulls=19)


def check_probed(text: str, limits: Limits, *, transcript: bool) -> None:
    """As `check_typed`, of a statement or a transcript."""
    if transcript:
        check_typed("transcript", text, limits.conversation_characters)
    else:
        check_typed("statement", text, limits.characters)


def check_typed(what: str, text: str, characters: int) -> None:
    """Refuse a text that is empty, too long or broken. `what` names it in the error."""
    if not text.strip():
        raise ProbescopeError(f"The {what} is empty. Type one.")
    if problem := text_problem(text, what, characters):
        raise ProbescopeError(problem[0].upper() + problem[1:])
