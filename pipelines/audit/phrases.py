"""One estimate in words."""

from probescope.pipelines.audit.record import Row


def interval(row: Row, style: str = ".2f") -> str:
    level = "" if row["level"] == 0.95 else f"{row['level']:.0%}: "
    return f"{row['value']:{style}} [{level}{row['low']:{style}} to {row['high']:{style}}]"


def count(row: Row) -> str:
    return f"{row['n']:,} {row['unit']}{'s' * (row['n'] != 1)}"


def amount(row: Row, style: str = ".2f") -> str:
    return f"{interval(row, style)} on {count(row)}"


def side(row: Row, middle: float = 0.5) -> int:
    """1 or -1 where the interval lies wholly above or below `middle`, and else 0."""
    return int(row["low"] > middle) - int(row["high"] < middle)


def refusal(subject: str, row: Row) -> str:
    return f"{subject}: {row['reason'][0].lower()}{row['reason'][1:]}"
