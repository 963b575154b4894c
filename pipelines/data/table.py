"""A user's table, the limits on its size, and the conversations that its cells may hold."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from probescope.errors import ProbescopeError
from probescope.pipelines.data.cells import (
    MAX_DEPTH,
    cell_text,
    column_name,
    plain_text,
    structured,
    too_deep,
)

MAX_MEGABYTES = 200  # after unpacking
MAX_ROWS = 1_000_000
_MOST_FIELDS = 100  # an object with more is a mapping, and its keys are data

TOO_DEEP = f"lists and objects are nested over {MAX_DEPTH} deep. Flatten them."
BYTES_A_VALUE = 8

CHAT_COLUMNS = ("messages", "conversations", "conversation", "chat")


class TableLimits(NamedTuple):
    megabytes: int  # after unpacking
    rows: int
    columns: int


_lowered: ContextVar[TableLimits | None] = ContextVar("table limits", default=None)


@dataclass(frozen=True)
class Table:
    """Every row has every column. Cells of delimited text are strings; an absent value is None."""

    path: Path
    columns: tuple[str, ...]
    rows: list[dict[str, Any]]
    lines: list[Any]  # where each row stands
    unit: str = "line"  # "row" in a sheet, "record" in Parquet or a JSON list, "index" in memory
    typed_as_text: bool = False  # from CSV or a sheet, not from JSON or Parquet
    separator: str = ""
    parts: list[str] = field(default_factory=list)  # each row's file or split, if there are several
    empty: Sequence[int] = ()  # the skipped rows' places among all rows; a blank line is no row
    array_rows: Sequence[int] = ()  # each row's in stored activations, if it has any
    notes: tuple[str, ...] = ()  # on those
    header: Sequence[Any] = ()  # of a grid, as it is spelt
    given: Sequence[Any] = ()  # each row as the file has it: an object, or cells under `header`

    def array_row(self, index: int) -> int | None:
        return self.array_rows[index] if self.array_rows else None

    def records(self) -> list[dict[str, Any]]:
        """The rows under the file's own headings, with no field of an object made a column."""
        names = ["" if heading is None else str(heading) for heading in self.header]
        names = [f"Unnamed: {n}" if name in names[:n] else name for n, name in enumerate(names)]
        return [dict(zip_longest(names, row)) if names else row for row in self.given]

    def find(self, name: str) -> str | None:
        """The column of that name, however its words are joined."""
        if (wanted := column_name(name)) in self.columns:
            return wanted
        joined = wanted.replace("_", "")
        return next((c for c in self.columns if joined and c.replace("_", "") == joined), None)

    def first(self, column: str) -> Any:
        """The column's first cell that is not empty."""
        return next((row[column] for row in self.rows if cell_text(row[column])), None)

    def fields(self, column: str) -> list[str]:
        inner = [other for other in self.columns if other.startswith(f"{column}.")]
        return inner if inner and isinstance(structured(self.first(column)), dict) else []

    def besides(self, columns: Iterable[str]) -> list[str]:
        """The columns that are neither among these nor fields of them."""
        taken = {each for column in columns for each in (column, *self.fields(column))}
        return [column for column in self.columns if column not in taken]

    def with_fields(self) -> "Table":
        """Each field of a column of objects becomes a column too, as in question.stem."""
        columns, rows = list(self.columns), self.rows
        for column in columns:  # grows, so that fields of fields are reached
            first = next((row[column] for row in rows if cell_text(row[column])), None)
            if not isinstance(structured(first), dict):
                continue
            objects = [x if isinstance(x := structured(row[column]), dict) else {} for row in rows]
            keys = dict.fromkeys(key for each in objects for key in each)
            names = {f"{column}.{column_name(key)}": key for key in keys}
            if len(names) <= _MOST_FIELDS:
                new = {name: key for name, key in names.items() if name not in columns}
                columns += new
                check_size(self.path, BYTES_A_VALUE * len(columns) * len(rows), 0, len(columns))
                rows = [
                    row | {name: own.get(key) for name, key in new.items()}
                    for row, own in zip(rows, objects, strict=True)
                ]
        return replace(self, columns=tuple(columns), rows=rows)

    def lacks(self, what: str, remedy: str) -> ProbescopeError:
        """An error that lists the columns that there are."""
        held = ", ".join(self.columns)[:200]
        return ProbescopeError(f"{self.path} has no {what} (it has: {held}). {remedy}")

    def fault(self, index: int, problem: object) -> ProbescopeError:
        """An error that names the place of `rows[index]`."""
        return ProbescopeError(f"{self.place(index)}: {problem}")

    def place(self, index: int) -> str:
        return _place(self.parts[index] if self.parts else self.path, self.unit, self.lines[index])

    def position(self, index: int) -> str:
        """As `place`, for others to read, so it names no folder."""
        part = f"{Path(self.parts[index]).name}, " if len(self._distinct_parts) > 1 else ""
        return f"{part}{self.unit} {self.lines[index]}"

    @cached_property
    def _distinct_parts(self) -> set[str]:
        return set(self.parts)

    def text(self, index: int, cell: Any, role: str, limit: int, *, verbatim: bool = False) -> str:
        """A cell of that row as text. A run's own export is read `verbatim`."""
        if isinstance(cell, list | dict | bytes):
            raise self.fault(index, f"the {role} is not text. Give one plain value.")
        text = cell_text(cell) if verbatim else plain_text(cell)
        if problem := text_problem(text, role, limit, verbatim=verbatim):
            raise self.fault(index, problem)
        return text


def text_problem(text: str, role: str, limit: int, *, verbatim: bool = False) -> str | None:
    """Why a model cannot be given this text, with the remedy."""
    if len(text) > limit:
        return (
            f"the {role} has {len(text):,} characters, and the limit is {limit:,}. "
            "Shorten it, or leave it out."
        )
    if re.search(r"[\ud800-\udfff]", text) or ("\0" in text and not verbatim):
        return f"the {role} holds a NUL or a broken character. Type it again."
    return None


def row_fault(path: Path | str, unit: str, line: object, problem: object) -> ProbescopeError:
    """An error that begins with where the row stands."""
    return ProbescopeError(f"{_place(path, unit, line)}: {problem}")


def _place(path: Path | str, unit: str, line: object) -> str:
    return f"At index {line!r}" if unit == "index" else f"{path}, {unit} {line}"


def headings(path: Path, cells: Iterable[Any]) -> list[str]:
    """The columns' names in one spelling. Two alike are refused."""
    names = [column_name(cell) for cell in cells]
    seen = set()
    for name in filter(None, names):
        if name in seen:
            raise ProbescopeError(f"{path} has two columns named '{name[:60]}'. Rename one.")
        seen.add(name)
    check_size(path, columns=len(seen))
    return names


@contextmanager
def lower_limits(limits: TableLimits) -> Iterator[None]:
    """For the tables that this thread reads meanwhile."""
    token = _lowered.set(limits)
    try:
        yield
    finally:
        _lowered.reset(token)


def check_size(path: Path, size: int = 0, rows: int = 0, columns: int = 0) -> None:
    """Refuse more bytes, rows or columns than a table may have."""
    megabytes, most_rows, most_columns = _lowered.get() or (MAX_MEGABYTES, MAX_ROWS, columns)
    if size > megabytes * 1_000_000:
        raise ProbescopeError(
            f"{path} holds over {megabytes} MB of data. Keep fewer rows or columns."
        )
    if rows > most_rows:
        raise ProbescopeError(f"{path} has over {most_rows:,} rows. Keep a sample of them.")
    if columns > most_columns:
        raise ProbescopeError(f"{path} has over {most_columns:,} columns. Keep those you need.")


def from_records(path: Path, records: Sequence[tuple[Any, Any]], unit: str) -> Table:
    """From objects, each with its place. One that is wholly empty is skipped."""
    check_size(path, rows=len(records))
    rows, lines, empty, given = [], [], [], []
    names_of: dict[tuple[str, ...], list[str]] = {}
    for place, (line, record) in enumerate(records):
        if not isinstance(record, dict):
            raise row_fault(path, unit, line, 'not an object. Write each row as {"column": value}.')
        if too_deep(record):
            raise row_fault(path, unit, line, TOO_DEEP)
        if any(map(cell_text, record.values())):
            if (keys := tuple(record)) not in names_of:
                names_of[keys] = headings(path, keys)
            rows.append(dict(zip(names_of[keys], record.values(), strict=True)))
            lines.append(line)
            given.append(record)
        else:
            empty.append(place)
    blank = dict.fromkeys(name for names in names_of.values() for name in names)
    # Unlike rows grow when filled in.
    check_size(path, BYTES_A_VALUE * len(blank) * len(rows), columns=len(blank))
    return Table(
        path, tuple(blank), [blank | row for row in rows], lines, unit, empty=empty, given=given
    )


def is_chat(cell: Any) -> bool:
    messages = structured(cell)
    first = messages[0] if isinstance(messages, list) and messages else None
    return isinstance(first, dict) and ("role" in first or "from" in first)
