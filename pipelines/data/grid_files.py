"""Tables with a header row: delimited text, and workbooks."""

import csv
import io
import itertools
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from probescope.errors import ProbescopeError
from probescope.pipelines.data.cells import cell_text, column_name
from probescope.pipelines.data.column_roles import is_heading
from probescope.pipelines.data.records import LETTERS
from probescope.pipelines.data.table import MAX_ROWS, Table, check_size, headings

_HEADER_SEARCH_ROWS = 50
_NO_SEPARATOR = "\x1f"  # for a single column, in which a comma is only a comma
_SEPARATORS = (_NO_SEPARATOR, ",", ";", "\t", "|")
_TOTALS = re.compile(r"((grand )?totals?|sum):?(\|[-\d.,]+)*", re.IGNORECASE)
_MAX_LINES = 10 * MAX_ROWS  # with empty ones, and those inside cells

_NumberedCells = tuple[int, Sequence[Any]]


def read_delimited(path: Path, text: str, names: frozenset[str]) -> Table:
    check_size(path, rows=max(text.count("\n"), text.count("\r")) * MAX_ROWS // _MAX_LINES)
    separators: Sequence[str] = _SEPARATORS
    if declared := re.match(r'"?sep=([^"\r\n])"?(?=[\r\n])', text, re.IGNORECASE):
        separators, text = declared[1], text[declared.end() :]
    lines = io.StringIO(text, newline=None).readlines()
    for separator in separators:
        if header := _implied_header(lines, separator, names):
            grid = itertools.chain([(0, header)], _records(path, lines, 1, separator))
            return replace(_from_grid(path, grid, 0, "line"), separator=separator)
    # Searched line by line, so that a stray quote in a title cannot swallow the header.
    top = [line[:10_000] for line in lines[:_HEADER_SEARCH_ROWS]]

    def rank(separator: str) -> tuple[int, bool, int]:
        split = (next(csv.reader([x], delimiter=separator, skipinitialspace=True)) for x in top)
        return _header_rank(enumerate(split, 1), names)

    separator = max(separators, key=rank)
    header_line = max(1, -rank(separator)[2])
    table = _from_grid(path, _records(path, lines, header_line, separator), header_line, "line")
    return replace(table, separator=separator)


def read_workbook(path: Path, names: frozenset[str]) -> Table:
    import openpyxl

    def grid(sheet: Any) -> Iterator[_NumberedCells]:
        sheet.reset_dimensions()  # some writers record a wrong extent
        size = 0
        for line, cells in enumerate(sheet.iter_rows(values_only=True), 1):
            # A small file can skip to a far cell, or use one long text many times.
            size += 8 * len(cells) + sum(len(c) for c in filter(None, cells) if isinstance(c, str))
            check_size(path, size, rows=line // 2)
            yield line, cells

    try:
        with path.open("rb") as file:
            check_size(path, sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
            sheets = openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets
            ranks = [_header_rank(grid(sheet), names) for sheet in sheets]
            best = max(ranks)
            rivals = [s.title for s, r in zip(sheets, ranks, strict=True) if r[0] == best[0] > 0]
            if len(rivals) > 1:
                raise ProbescopeError(
                    f"{path} has such a table on several sheets ({', '.join(rivals)}). "
                    "Save the one you mean as its own file."
                )
            return _from_grid(path, grid(sheets[ranks.index(best)]), -best[2], "row")
    except (zipfile.BadZipFile, zlib.error, LookupError, SyntaxError, ValueError) as error:
        raise ProbescopeError(f"{path} is not a valid xlsx file. Save it again.") from error


def _implied_header(lines: list[str], separator: str, names: frozenset[str]) -> list[str]:
    """MMLU's layout has no header: a question, its options, and the right one's letter."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        top = [[c.strip() for c in row] for row in itertools.islice(reader, _HEADER_SEARCH_ROWS)]
    except csv.Error:
        return []
    rows = list(filter(any, top))
    if not rows or not 4 <= len(rows[0]) <= len(LETTERS) + 2:
        return []
    letters = list(LETTERS[: len(rows[0]) - 2])
    fits = all(len(row) == len(rows[0]) and row[-1] in letters for row in rows)
    known = "question" in names and not names.intersection(map(column_name, rows[0][:1]))
    return ["question", *letters, "answer"] if fits and known else []


def _header_rank(rows: Iterable[_NumberedCells], names: frozenset[str]) -> tuple[int, bool, int]:
    """The likeliest header's known names, whether it has several cells, and minus its line."""
    ranks = [
        (sum(is_heading(cell, names) for cell in found), len(found) > 1, -line)
        for line, cells in itertools.islice(rows, _HEADER_SEARCH_ROWS)
        if (found := set(map(column_name, filter(None, cells))) - {""})
    ]
    return max(ranks, default=(-1, False, 0))


def _from_grid(path: Path, grid: Iterable[_NumberedCells], header_line: int, unit: str) -> Table:
    below_titles = (row for row in grid if row[0] >= header_line)
    _, header = next(below_titles, (0, ()))
    names = headings(path, header)
    while names and not names[-1]:
        names.pop()
    width = len(names)
    kept = []
    for line, cells in below_titles:
        if not any(map(cell_text, cells)) or cells == header:  # joined files repeat their header
            continue
        if unit == "line" and (len(cells) < width or any(map(cell_text, cells[width:]))):
            raise ProbescopeError(
                f"{path}, line {line}: expected {width} cells, found {len(cells)}. "
                "Give every column a cell, and put text that holds the separator in double quotes."
            )
        kept.append((line, cells[:width]))
        check_size(path, 8 * width * len(kept), len(kept))
    if kept and _TOTALS.fullmatch("|".join(filter(None, map(cell_text, kept[-1][1])))):
        raise ProbescopeError(f"{path}, {unit} {kept[-1][0]}: this row holds totals. Delete it.")
    rows = [
        {name: cell for name, cell in itertools.zip_longest(names, cells) if name}
        for _, cells in kept
    ]
    columns, lines = tuple(filter(None, names)), [line for line, _ in kept]
    return Table(path, columns, rows, lines, unit, typed_as_text=True)


def _records(path: Path, lines: list[str], first: int, separator: str) -> Iterator[_NumberedCells]:
    reader = csv.reader(lines[first - 1 :], delimiter=separator, skipinitialspace=True, strict=True)
    line = first
    try:
        for cells in reader:
            yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        raise ProbescopeError(
            f"{path}, line {line}: an unbalanced quote or a cell over {csv.field_size_limit():,} "
            "characters. Put the whole cell in double quotes, and double each quote inside it."
        ) from error
