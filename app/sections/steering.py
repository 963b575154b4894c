"""What the pages say about steering."""

from probescope.app.names import counted, p_value
from probescope.probes.nulls import SPECIFIC_P

EXPLANATION = (
    "Does the model use a direction? We add it just before a true statement's object, then "
    "subtract it, and watch the log-probability of the correct object and of random tokens. The "
    "effect β3 is how much more the correct object gains from plus over minus than random tokens "
    "do."
)


_PLAINLY = {
    "specific": "That is more than random directions do",
    "not specific": "That does not stand out from what random directions do",
    "too few random directions to tell": "There are too few random directions to tell",
}


def verdict(null_p_value: float, nulls: int) -> str:
    return f"{_outcome(null_p_value, nulls)} ({_among(null_p_value, nulls)})"


def plain_verdict(null_p_value: float, nulls: int) -> str:
    """For a reader who has not met the word "specific"."""
    return f"{_PLAINLY[_outcome(null_p_value, nulls)]} ({_among(null_p_value, nulls)})"


def _outcome(null_p_value: float, nulls: int) -> str:
    if null_p_value <= SPECIFIC_P:
        return "specific"
    return "too few random directions to tell" if 1 / (nulls + 1) > SPECIFIC_P else "not specific"


def _among(null_p_value: float, nulls: int) -> str:
    return f"{p_value(null_p_value)} among {counted(nulls, 'random direction')}, uncorrected"
