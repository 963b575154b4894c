"""A measured value with its uncertainty, or the reason that there is none.

A calculation that cannot go on raises `NotEstimableError`. Whoever gathers results turns that into
`Estimate.not_estimable`, which is the only form in which a missing result is passed on or stored.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import nan
from typing import Literal, Self

SPECIFIC_P = 0.05  # the rank p-value up to which an effect stands out from the nulls

SteeringVerdict = Literal["specific", "not specific", "too few random directions to tell"]


@dataclass(frozen=True)
class NullBand:
    """What a statistic comes to on null draws, such as random directions or shuffled labels."""

    low: float
    high: float
    draws: int
    p_value: float  # the statistic's rank among the draws, uncorrected
    values: tuple[float, ...] = ()  # of each draw, where they are few enough to keep


@dataclass(frozen=True)
class Estimate:
    """Ask `estimable` before using the numbers: those that are unknown are NaN."""

    value: float
    low: float = nan
    high: float = nan
    replicates: int | None = None  # the valid resamples behind the interval
    n: int = 0  # the rows behind the value
    level: float = 0.95  # of the interval
    null: NullBand | None = None
    reason: str | None = None  # why there is no value, with the remedy

    @classmethod
    def not_estimable(cls, reason: str | Exception, n: int = 0) -> Self:
        """No value, although `n` rows were at hand."""
        return cls(nan, n=n, reason=str(reason))

    @property
    def estimable(self) -> bool:
        """Whether there is a value. If not, `reason` says why."""
        return self.reason is None

    def side_of(self, chance: float) -> int:
        """1 or -1 where the interval lies wholly above or below `chance`, and else 0."""
        return int(self.low > chance) - int(self.high < chance)


def null_reach(effects: Iterable[float]) -> float | None:
    """The size that a specific effect exceeds; with too few null directions, their largest."""
    sizes = sorted(map(abs, effects), reverse=True)
    beyond = int(round(SPECIFIC_P * (len(sizes) + 1), 9))
    return sizes[max(beyond - 1, 0)] if sizes else None


def steering_verdict(p_value: float, draws: int) -> SteeringVerdict:
    """The verdict on a steering effect that has this rank p-value among so many null directions."""
    if p_value <= SPECIFIC_P:
        return "specific"
    return "too few random directions to tell" if 1 / (draws + 1) > SPECIFIC_P else "not specific"
