"""Numbers and users' text as readers see them, in the terminal, on a page and in a report."""

import re
from collections.abc import Iterable, Sequence
from math import isnan

NOT_ESTIMABLE = "not estimable"
NO_INTERVAL = "no interval"
_EXTRA_DIGITS = 4
_NOISE = 1e-9  # a smaller difference is rounding error
_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def number(value: float | None, digits: int = 2) -> str:
    """With `digits` decimals, or two significant digits where those would round it to nothing."""
    if value is None or isnan(value):
        return NOT_ESTIMABLE
    text = f"{value:.{digits}f}"
    if float(text) == 0:
        text = f"{value:.2g}" if abs(value) > _NOISE else f"{0:.{digits}f}"
    return text.replace("-", "\N{MINUS SIGN}")


def span(low: float | None, high: float | None, digits: int = 2, *, null: float = 0.0) -> str:
    """Such as "0.61 to 0.78". Bounds that are missing or equal are no interval.

    Decimals are added until the bounds differ from each other, from 0, and from `null`: the value
    that means no effect, such as an AUC's 0.5.
    """
    if low is None or high is None or isnan(high - low) or abs(high - low) <= _NOISE:
        return NO_INTERVAL
    digits = _enough_digits(digits, _distinctions(low, high, null))
    return f"{number(low, digits)} to {number(high, digits)}"


def interval(
    value: float | None,
    low: float | None,
    high: float | None,
    digits: int = 2,
    *,
    null: float = 0.0,
    level: float = 0.95,
) -> str:
    """Such as "0.70 [0.61 to 0.78]", all with the decimals that `span` needs.

    A `level` other than 95% is named in the brackets.
    """
    if value is None or isnan(value):
        return NOT_ESTIMABLE
    pairs = [] if low is None or high is None else _distinctions(low, high, null)
    digits = _enough_digits(digits, [(value, 0.0), *pairs])
    bounds = span(low, high, digits, null=null)
    named = "" if level == 0.95 or bounds == NO_INTERVAL else f"{100 * level:g}%: "
    return f"{number(value, digits)} {bracketed(named + bounds)}"


def percent(value: float, low: float, high: float) -> str:
    """Such as "57% [48 to 66]", from shares. Nothing is rounded onto 0, 50 or 100."""
    shares = [100 * share for share in (value, low, high)]
    digits = _enough_digits(0, [(share, mark) for share in shares for mark in (0, 50, 100)])
    middle, *bounds = (f"{share:.{digits}f}" for share in shares)
    return f"{middle}% {bracketed(' to '.join(bounds) if high - low > _NOISE else NO_INTERVAL)}"


def listed(names: Sequence[str]) -> str:
    """Such as "a, b and c"."""
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def bracketed(bounds: str) -> str:
    """In square brackets, within which no line breaks."""
    return f"[{bounds}]".replace(" ", "\N{NO-BREAK SPACE}")


def p_value(value: float | None) -> str:
    """Such as "p = 0.050" or "p < 0.001"."""
    if value is None:
        return NOT_ESTIMABLE
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def counted(count: int, noun: str) -> str:
    """Such as "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def duration(seconds: float) -> str:
    """In whole seconds, or from 90 on in whole minutes."""
    return f"{max(seconds, 1):.0f} s" if seconds < 90 else f"{seconds / 60:.0f} min"


def _distinctions(low: float, high: float, null: float) -> list[tuple[float, float]]:
    return [(low, high), *((bound, mark) for bound in (low, high) for mark in (0.0, null))]


def _enough_digits(digits: int, pairs: Iterable[tuple[float, float]]) -> int:
    """The fewest decimals at which no pair of different numbers looks equal, within reason."""
    different = [(a, b) for a, b in pairs if abs(a - b) > _NOISE]
    tried = range(digits, digits + _EXTRA_DIGITS + 1)
    return next((n for n in tried if all(round(a, n) != round(b, n) for a, b in different)), digits)


def printable(text: str) -> str:
    """On one line, with the characters that could steer a terminal spelt out."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)
