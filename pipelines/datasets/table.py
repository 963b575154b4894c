"""A user's table, and the limits on its size."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from probescope.errors import ProbescopeError
from probescope.pipelines.datasets.cells import cell_text, column_name, plain_text
from probescope.pipelines.settings import suggestion

MAX_MEGABYTES = 200  # after unpacking
MAX_ROWS = 1_000_000

Role = TypeVar("Role", bound=str)


@dataclass(frozen=True)
class Table:
    """Every row has every column. Cells of delimited text are strings; an absent value is None."""

    path: Path
    columns: tuple[str, ...]
    rows: list[dict[str, Any]]
    lines: list[int]
    unit: str = "line"  # what `lines` counts: "row" in a sheet, "record" in Parquet or a JSON list
    typed_as_text: bool = False  # from CSV or a sheet, not from JSON or Parquet
    separator: str = ""
    parts: list[str] = field(default_factory=list)  # each row's file or split, if there are several

    def find(self, *aliases: str) -> str | None:
        """The first alias that is a column."""
        return next((name for name in map(column_name, aliases) if name in self.columns), None)

    def roles(
        self, usual: Mapping[Role, Sequence[str]], chosen: Mapping[Role, str]
    ) -> dict[Role, str]:
        """The column of each role that has one. Choosing "" leaves a role without."""
        for name in chosen.values():
            if name and not self.find(name):
                hint = suggestion(name, list(self.columns[:50]))
                raise ProbescopeError(f"{self.path} has no column '{name}'. {hint}")
        taken = set(map(column_name, chosen.values()))
        found = {
            role: self.find(chosen[role])
            if role in chosen
            else self.find(*(name for name in names if name not in taken))
            for role, names in usual.items()
        }
        return {role: column for role, column in found.items() if column}

    def missing(self, role: str) -> ProbescopeError:
        return ProbescopeError(
            f"{self.path} has no '{role}' column (it has: {', '.join(self.columns)[:200]}). "
            f"Name one so in a header row, or add --columns {role}=NAME."
        )

    def where(self, index: int) -> str:
        """The place of `rows[index]`, to begin an error message with."""
        return f"{self.parts[index] if self.parts else self.path}, {self.unit} {self.lines[index]}"

    def fault(self, index: int, problem: object) -> ProbescopeError:
        return ProbescopeError(f"{self.where(index)}: {problem}")

    def text(self, index: int, cell: Any, role: str, limit: int, *, verbatim: bool = False) -> str:
        """A cell of that row as text. A run's own export is read `verbatim`."""
        if isinstance(cell, list | dict | bytes):
            raise self.fault(index, f"the {role} is not text. Give one plain value.")
        text = cell_text(cell) if verbatim else plain_text(cell)
        if len(text) > limit:
            raise self.fault(
                index,
                f"the {role} has {len(text):,} characters, and the limit is {limit:,}. "
                "Shorten it, or leave it out.",
            )
        if re.search(r"[\ud800-\udfff]", text) or ("\0" in text and not verbatim):
            raise self.fault(index, f"the {role} holds a NUL or a broken character. Type it again.")
        return text


def headings(path: Path, cells: Iterable[Any]) -> list[str]:
    names = [column_name(cell) for cell in cells]
    seen = set()
    for name in filter(None, names):
        if name in seen:
            raise ProbescopeError(f"{path} has two columns named '{name[:60]}'. Rename one.")
        seen.add(name)
    return names


def check_size(path: Path, size: int = 0, rows: int = 0) -> None:
    if size > MAX_MEGABYTES * 1_000_000:
        raise ProbescopeError(
            f"{path} holds over {MAX_MEGABYTES} MB of data. Keep fewer rows or columns."
        )
    if rows > MAX_ROWS:
        raise ProbescopeError(f"{path} has over {MAX_ROWS:,} rows. Keep a sample of them.")
