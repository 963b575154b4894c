"""What a benchmark gives, and how it is timed, checked and printed."""

import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import TypeVar

T = TypeVar("T")

HEADER = (
    "| Work | Baseline | Baseline, s | Ours, s | Result | Floor | Goal | Agreement |\n"
    "|---|---|---:|---:|---:|---:|---:|---|"
)


class DisagreementError(Exception):
    """The two sides gave different answers, so their times mean nothing."""


@dataclass(frozen=True)
class Result:
    """The floor and the goal are for the ratio of the times. A goal below 1 shows it as a share."""

    work: str
    baseline: str
    baseline_seconds: float
    seconds: float
    floor: float | None
    agreement: str
    goal: float | None = None

    def markdown(self) -> str:
        ratio = self.baseline_seconds / self.seconds
        share = self.goal is not None and self.goal < 1
        show = "{:.0%}".format if share else lambda times: f"{_rounded(times)} times"
        marks = (_marked(each, show, lambda at: ratio >= at) for each in (self.floor, self.goal))
        times = map(_rounded, (self.baseline_seconds, self.seconds))
        return _line(self.work, self.baseline, *times, show(ratio), *marks, self.agreement)


@dataclass(frozen=True)
class Limit:
    """A figure with no baseline, which must not exceed its floor and should not exceed its goal."""

    work: str
    figure: float
    unit: str
    floor: float
    goal: float | None = None
    agreement: str = ""

    def markdown(self) -> str:
        def show(number: float) -> str:
            return f"{_rounded(number)} {self.unit}"

        limits = self.floor, self.goal
        marks = (_marked(each, show, lambda most: self.figure <= most) for each in limits)
        return _line(self.work, "", "", "", show(self.figure), *marks, self.agreement)


@dataclass(frozen=True)
class Unmeasured:
    work: str
    reason: str

    def markdown(self) -> str:
        return _line(self.work, "", "", "", "**not measured**", "", "", self.reason)


def timed(work: Callable[[], T], repeats: int = 1) -> tuple[T, float]:
    """The answer, and the shortest of the times that it took."""
    earlier = [timed(work)[1] for _ in range(repeats - 1)]  # Their answers are freed at once.
    start = perf_counter()
    answer = work()
    return answer, min([perf_counter() - start, *earlier])


def timed_python(*arguments: object, tree: Path) -> tuple[str, float]:
    """What a fresh process printed, and its time. With -c or -m, it imports from `tree`."""
    command = [sys.executable, *map(str, arguments)]
    done, seconds = timed(
        lambda: subprocess.run(command, cwd=tree, capture_output=True, text=True, check=False)
    )
    if done.returncode:
        raise SystemExit(f"A process in {tree} ended with {done.returncode}:\n{done.stderr}")
    return done.stdout, seconds


def within(tolerance: float, difference: float, of: str) -> str:
    if not difference <= tolerance:  # NaN fails too
        raise DisagreementError(f"{of} differ by {difference:.2g}; {tolerance:g} is allowed.")
    return f"{of} within {difference:.0e}"


def agreeing(of: str, tolerance: float, ours: float, theirs: float) -> str:
    """Of both sides' errors against plain float32. Only ours is held to the tolerance."""
    within(tolerance, ours, f"{of}: ours and float32's")
    return f"{of}: {ours:.2g} (at most {tolerance:g}; baseline {theirs:.2g})"


def _marked(target: float | None, show: Callable[[float], str], met: Callable[..., bool]) -> str:
    return "" if target is None else f"{show(target)}, {'met' if met(target) else '**missed**'}"


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def _rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"
