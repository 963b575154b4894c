"""One estimate in words."""

from typing import NamedTuple

from probescope.pipelines.analyses.audit.record import Row
from probescope.probes.estimate import Estimate

_EXTRA_DIGITS = 4


class Scale(NamedTuple):
    style: str  # a format, with a place for the digits
    digits: int
    null: float | None = None


AUC, AUC_GAP = Scale(".{}f", 2, 0.5), Scale("+z.{}f", 2, 0)
SHARE, SHARE_GAP = Scale(".{}%", 0), Scale("+z.{}%", 0, 0)
SHIFT = Scale("+.{}g", 3, 0)


def interval(row: Row, scale: Scale = AUC) -> str:
    """With enough digits to tell the bounds from each other, and from the null value."""
    if row["high"] - row["low"] < 1e-12:
        return (
            f"{row['value']:{scale.style.format(scale.digits)}} [no interval: all resamples agree]"
        )
    marks = {round(mark, 12) for mark in (row["low"], row["high"], scale.null) if mark is not None}
    for extra in range(_EXTRA_DIGITS + 1):
        style = scale.style.format(scale.digits + extra)
        if len({format(mark, style) for mark in marks}) == len(marks):
            break
    level = "" if row["level"] == 0.95 else f"{row['level']:.0%}: "
    return f"{row['value']:{style}} [{level}{row['low']:{style}} to {row['high']:{style}}]"


def count(row: Row) -> str:
    return f"{row['n']:,} {row['unit']}{'s' * (row['n'] != 1)}"


def amount(row: Row, scale: Scale = AUC) -> str:
    return f"{interval(row, scale)} on {count(row)}"


def side(row: Row, middle: float = 0.5) -> int:
    """1 or -1 where the interval lies wholly above or below `middle`, and else 0."""
    return Estimate(row["value"], row["low"], row["high"]).side_of(middle)


def refusal(subject: str, row: Row) -> str:
    return f"{subject}: {row['reason'][0].lower()}{row['reason'][1:]}"
