"""`Section`, which a page and the report both draw, and what sections are built with."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from probescope.app.charts.style import Drawing
from probescope.app.markup import Tone
from probescope.app.names import Row
from probescope.app.serving import for_owner
from probescope.db.reader import Run
from probescope.wording import interval, number

Rows: TypeAlias = pd.DataFrame | Sequence[Mapping[str, object]]

MOST_TOLD = 4
_AUCS = {"meta_sj", "truth_oc", "mix_c_over_b", "oc_c_over_b", "auc_true_false", "auc_neither"}


@dataclass(frozen=True)
class Sentence:
    text: str
    # Pages by title, each with its menus as a link names them.
    evidence: Mapping[str, Mapping[str, object]] = field(default_factory=dict)


class Notice(NamedTuple):
    text: str
    tone: Tone = "info"


class Tile(NamedTuple):
    name: str
    value: str
    detail: str
    colour: str


class Chart(NamedTuple):
    """`draw(table)` makes it, which a page need do only once for all its visitors."""

    table: pd.DataFrame  # A column `pick` has what a click on each mark chooses, `spelt`.
    draw: partial[Drawing]
    data: Rows | None = None  # for download, in place of `table`


class TextTable(NamedTuple):
    rows: Sequence[Mapping[str, object]]
    data: Rows | None = None  # the unrounded numbers, for download


@dataclass(frozen=True)
class Section:
    """One finding. Its parts are drawn in this order, and any may be left out."""

    title: str = ""  # A page reads it as Markdown, so it never holds a user's text.
    tiles: Sequence[Tile] = ()
    sentences: Sequence[Sentence] = ()
    notices: Sequence[Notice] = ()
    charts: Sequence[Chart] = ()
    caption: str = ""  # With no chart, it goes under the table.
    table: TextTable | None = None
    refusals: Sequence[str] = ()  # what is not estimable, and why
    # Where one function makes many sections: what `export` calls this one, and what it is of.
    name: str = ""
    view: Mapping[str, object] = field(default_factory=dict)
    saved_caption: str = ""  # for a chart that is saved apart from the text that explains it
    # The visitor's own file that it is of, in place of the run. A page then caches nothing of it.
    upload: str = ""


def estimate(row: Row, value: str = "value", prefix: str = "", digits: int = 2) -> str:
    """A row's value with its interval. `prefix` begins the names of the interval's two columns."""
    return interval(row[value], row[f"{prefix}low"], row[f"{prefix}high"], digits, null=chance(row))


def rounded(rows: Sequence[Row], digits: int) -> TextTable:
    """The rows with their floats at so many decimals, and a dash for None."""

    def cell(value: object) -> object:
        if value is None:
            return "\N{EN DASH}"
        return number(value, digits) if isinstance(value, float) else value

    return TextTable([{name: cell(value) for name, value in row.items()} for row in rows], rows)


def chance(row: Row) -> float:
    """The value of a row's statistic or metric that means no effect."""
    return 0.5 if row.get("statistic", row.get("metric")) in _AUCS else 0.0


def measured(rows: Iterable[Row]) -> list[Row]:
    """Those that could be estimated."""
    return [row for row in rows if row["status"] == "ok"]


def refusals(rows: Iterable[Row], name: Callable[[Row], str] | None = None) -> list[str]:
    """Each distinct reason among the rows that are not estimable, with what it applies to."""
    said = []
    for reason, own in grouped((r for r in rows if r["status"] != "ok"), "reason").items():
        subject = f" ({'; '.join(dict.fromkeys(map(name, own)))})" if name else ""
        said.append(f"Not estimable{subject}: {reason}")
    return said


def absent(run: Run, what: str, remedy: str, title: str = "") -> Section:
    """Says that the run lacks `what`, and how to get it unless it may still come."""
    text = f"This run has no {what}. {for_owner(remedy, 'The Overview shows what it has.')}"
    if run.records("stages", ["stage"], seconds=None):
        text = f"This run has no {what} yet. Published stages appear here by themselves."
    return Section(title, notices=[Notice(text)])


def shortened(sentences: Iterable[Sentence], page: str) -> list[Sentence]:
    """The first few, and a link to the `page` that has the rest."""
    told = list(sentences)
    left = len(told) - MOST_TOLD
    return [*told[:MOST_TOLD], Sentence(f"And {left} more.", {page: {}})] if left > 0 else told


def grouped(rows: Iterable[Row], *columns: str) -> dict[Any, list[Row]]:
    """By one column's value, or by a tuple of several, in order of first appearance."""
    groups: dict[Any, list[Row]] = {}
    for row in rows:
        groups.setdefault(itemgetter(*columns)(row), []).append(row)
    return groups


def crossed(
    rows: Sequence[Row],
    line: Callable[[Row], dict[str, str]],
    column: Callable[[Row], str],
    cell: Callable[[Row], str] = estimate,
) -> TextTable:
    """A table with a cell for each row. `line` gives the first cells of the row's line."""
    blank = dict.fromkeys(map(column, rows), "")
    lines: dict[tuple[str, ...], dict[str, str]] = {}
    for row in rows:
        first = line(row)
        lines.setdefault(tuple(first.values()), first | blank)[column(row)] = cell(row)
    return TextTable(list(lines.values()), rows)
