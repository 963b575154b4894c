"""What the pages say about steering."""

from probescope.app.wording import counted, p_value
from probescope.pipelines.steering.effects import SPECIFIC_P

EXPLANATION = (
    "Does the model use a direction? We add it just before a true statement's object, then "
    "subtract it, and watch the log-probability of the correct object and of random tokens. The "
    "effect β3 is how much more the correct object gains from plus over minus than random tokens "
    "do."
)


def plain_verdict(null_p_value: float, nulls: int) -> str:
    """For a reader who has not met the word "specific"."""
    word, _, among = verdict(null_p_value, nulls).partition(" (")
    plain = {
        "specific": "That is more than random directions do",
        "not specific": "That does not stand out from what random directions do",
    }
    return f"{plain.get(word, f'There are {word}')} ({among}"


def verdict(null_p_value: float, nulls: int) -> str:
    among = f"{p_value(null_p_value)} among {counted(nulls, 'random direction')}, uncorrected"
    if null_p_value <= SPECIFIC_P:
        return f"specific ({among})"
    if 1 / (nulls + 1) > SPECIFIC_P:
        return f"too few random directions to tell ({among})"
    return f"not specific ({among})"
