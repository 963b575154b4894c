"""What a benchmark gives, and how it is timed, checked and printed."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")

HEADER = (
    "| Work | Baseline | Baseline, s | Ours, s | Ratio | Target | Agreement |\n"
    "|---|---|---:|---:|---:|---:|---|"
)


class DisagreementError(Exception):
    """The two sides gave different answers, so their times mean nothing."""


@dataclass(frozen=True)
class Result:
    work: str
    baseline: str
    baseline_seconds: float
    seconds: float
    target: float  # for the ratio; one below 1 is shown as a percentage
    agreement: str
    product_seconds: float | None = None  # where the product asks more accuracy than the row

    def markdown(self) -> str:
        ratio = self.baseline_seconds / self.seconds
        show = "{:.0%}".format if self.target < 1 else lambda times: f"{_rounded(times)} times"
        seconds, times = _rounded(self.seconds), show(ratio)
        if self.product_seconds:
            seconds += f" ({_rounded(self.product_seconds)})"
            times += f" ({_rounded(self.baseline_seconds / self.product_seconds)})"
        cells = [
            self.work,
            self.baseline,
            _rounded(self.baseline_seconds),
            seconds,
            times,
            show(self.target) + ("" if ratio >= self.target else ", **missed**"),
            self.agreement,
        ]
        return f"| {' | '.join(cells)} |"


def timed(work: Callable[[], T], repeats: int = 1) -> tuple[T, float]:
    """The answer, and the shortest of the times that it took."""
    seconds = []
    for _ in range(repeats):
        start = perf_counter()
        answer = work()
        seconds.append(perf_counter() - start)
    return answer, min(seconds)


def within(tolerance: float, difference: float, of: str) -> str:
    if not difference <= tolerance:  # NaN fails too
        raise DisagreementError(f"{of} differ by {difference:.2g}; {tolerance:g} is allowed.")
    return f"{of} within {difference:.0e}"


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
