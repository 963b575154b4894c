"""A user's table, in whatever format and dialect it was saved."""

import csv
import io
import itertools
import json
import math
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import charset_normalizer

from probescope.errors import ProbescopeError
from probescope.pipelines.settings import suggestion

MAX_MEGABYTES = 200  # after decompression
MAX_ROWS = 1_000_000

# Latin code pages cannot be told apart by a few accents, so only the commonest is a candidate.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "cp1251", "cp932", "cp949", "gb18030"]
_HEADER_SEARCH_ROWS = 50
_NO_SEPARATOR = "\x1f"  # for a single column, in which a comma is only a comma
_SEPARATORS = (_NO_SEPARATOR, ",", ";", "\t", "|")
_TRUTH_WORDS = dict.fromkeys(("true", "t", "yes", "y"), True) | dict.fromkeys(
    ("false", "f", "no", "n"), False
)

_NumberedCells = tuple[int, Sequence[Any]]


@dataclass(frozen=True)
class Table:
    """Every row has every column. Cells of delimited text are strings; an absent value is None."""

    path: Path
    columns: tuple[str, ...]
    rows: list[dict[str, Any]]
    lines: list[int]
    unit: str = "line"  # what `lines` counts: "row" in a sheet, "record" in Parquet or a JSON list

    def find(self, *aliases: str) -> str | None:
        """The first alias that is a column."""
        return next((name for name in map(column_name, aliases) if name in self.columns), None)

    def where(self, index: int) -> str:
        """The place of `rows[index]`, to begin an error message with."""
        return f"{self.path}, {self.unit} {self.lines[index]}"


def column_name(heading: Any) -> str:
    return re.sub(r"[\s_-]+", "_", cell_text(heading).casefold())


def cell_text(cell: Any) -> str:
    """A cell as trimmed text, the same whether the format stored 7, 7.0 or "7"."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell).replace("\r\n", "\n").replace("\ufeff", "").strip()


def truth_value(cell: Any) -> bool | None:
    """The meaning of 1, 0.0, TRUE, no and their like; None for anything else."""
    word = cell_text(cell).casefold()
    if re.fullmatch(r"[01]([.,]0+)?", word):
        return word[0] == "1"
    return _TRUTH_WORDS.get(word)


def as_path(data: str, kind: str, names: Collection[str]) -> Path:
    """The file meant by `data`, which is none of the `names`. A bare word is taken for a typo."""
    path = Path(data).expanduser()
    if path.suffix or len(path.parts) > 1 or path.exists():
        return path
    raise ProbescopeError(
        f"'{data}' is neither a file nor a {kind}. {suggestion(data, list(names))}"
    )


def read_table(path: Path, expected: Collection[str]) -> Table:
    """Read at least one row. The header is the row that holds most of the `expected` names."""
    names = frozenset(map(column_name, expected))
    suffix = path.suffix.casefold()
    if not path.is_file():
        fault = "is a folder, not a file" if path.is_dir() else "does not exist"
        raise ProbescopeError(f"{path} {fault}. Check the path.")
    if suffix in (".xls", ".ods", ".numbers", ".gz", ".zip"):
        raise ProbescopeError(
            f"{path}: {suffix} files are not read. Save it as CSV, JSON Lines, Parquet or xlsx."
        )
    _check_size(path, path.stat().st_size)
    try:
        if suffix in (".parquet", ".pq"):
            table = _read_parquet(path)
        elif suffix in (".xlsx", ".xlsm"):
            table = _read_workbook(path, names)
        elif suffix in (".json", ".jsonl", ".ndjson"):
            table = _read_json(path)
        else:
            table = _read_delimited(path, names)
    except OSError as error:
        raise ProbescopeError(f"{path} cannot be read: {error.strerror or error}.") from error
    if not table.rows:
        raise ProbescopeError(f"{path} has no rows of data. Give a header and at least one row.")
    return table


def _check_size(path: Path, size: int) -> None:
    if size > MAX_MEGABYTES * 1_000_000:
        raise ProbescopeError(f"{path} holds over {MAX_MEGABYTES} MB. Keep a sample of its rows.")


def _check_row_count(path: Path, count: int) -> None:
    if count > MAX_ROWS:
        raise ProbescopeError(f"{path} has over {MAX_ROWS:,} rows. Keep a sample of them.")


def _text(path: Path) -> str:
    decoded = charset_normalizer.from_path(path, cp_isolation=_ENCODINGS).best()
    if decoded is None:
        raise ProbescopeError(f"{path} is not text in a known encoding. Save it as UTF-8.")
    return str(decoded)


def _headings(path: Path, cells: Iterable[Any]) -> list[str]:
    headings = [column_name(cell) for cell in cells]
    seen = set()
    for heading in filter(None, headings):
        if heading in seen:
            raise ProbescopeError(f"{path} has two columns named '{heading}'. Rename one.")
        seen.add(heading)
    return headings


def _header_rank(rows: Iterable[_NumberedCells], names: frozenset[str]) -> tuple[int, bool, int]:
    """The likeliest header's known names, whether it has several cells, and minus its line."""
    ranks = [
        (len(names & headings), len(headings) > 1, -line)
        for line, cells in itertools.islice(rows, _HEADER_SEARCH_ROWS)
        if (headings := set(map(column_name, cells)) - {""})
    ]
    return max(ranks, default=(-1, False, 0))


def _from_grid(path: Path, grid: Iterable[_NumberedCells], header_line: int, unit: str) -> Table:
    below_titles = (row for row in grid if row[0] >= header_line)
    _, header = next(below_titles, (0, ()))
    headings = _headings(path, header)
    while headings and not headings[-1]:
        headings.pop()
    width = len(headings)
    table = Table(path, tuple(filter(None, headings)), [], [], unit)
    for line, cells in below_titles:
        if not any(map(cell_text, cells)) or cells == header:  # joined files repeat their header
            continue
        if unit == "line" and (len(cells) < width or any(map(cell_text, cells[width:]))):
            raise ProbescopeError(
                f"{path}, line {line}: expected {width} cells, found {len(cells)}. "
                "Give every column a cell, and put text that holds the separator in double quotes."
            )
        paired = itertools.zip_longest(headings, cells[:width])
        table.rows.append({heading: cell for heading, cell in paired if heading})
        table.lines.append(line)
        _check_row_count(path, len(table.rows))
    return table


def _read_delimited(path: Path, names: frozenset[str]) -> Table:
    text = _text(path)
    separators: Sequence[str] = _SEPARATORS
    if declared := re.match(r'"?sep=([^"\r\n])"?(?=[\r\n])', text, re.IGNORECASE):
        separators, text = declared[1], text[declared.end() :]
    # Searched line by line, so that a stray quote in a title cannot swallow the header.
    lines = io.StringIO(text, newline=None).readlines()
    top = [line[:10_000] for line in lines[:_HEADER_SEARCH_ROWS]]

    def rank(separator: str) -> tuple[int, bool, int]:
        split = (next(csv.reader([x], delimiter=separator, skipinitialspace=True)) for x in top)
        return _header_rank(enumerate(split, 1), names)

    separator = max(separators, key=rank)
    header_line = max(1, -rank(separator)[2])
    return _from_grid(path, _records(path, lines, header_line, separator), header_line, "line")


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


def _read_workbook(path: Path, names: frozenset[str]) -> Table:
    import openpyxl

    def grid(sheet: Any) -> Iterator[_NumberedCells]:
        sheet.reset_dimensions()  # some writers record a wrong extent
        return enumerate(sheet.iter_rows(values_only=True), 1)

    try:
        with path.open("rb") as file:
            _check_size(path, sum(part.file_size for part in zipfile.ZipFile(file).infolist()))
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
    except (zipfile.BadZipFile, KeyError, SyntaxError, ValueError) as error:
        raise ProbescopeError(f"{path} is not a valid xlsx file. Save it again.") from error


def _read_parquet(path: Path) -> Table:
    import pyarrow
    import pyarrow.parquet

    records: list[Any] = []
    size = 0
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            _check_row_count(path, file.metadata.num_rows)
            _headings(path, file.schema_arrow.names)
            for batch in file.iter_batches(batch_size=1024):
                size += batch.nbytes
                _check_size(path, size)
                records += batch.to_pylist()
    except pyarrow.ArrowException as error:
        raise ProbescopeError(f"{path} is not a valid Parquet file. Write it again.") from error
    return _from_records(path, list(enumerate(records, 1)), "record")


def _read_json(path: Path) -> Table:
    values = list(_json_values(path, _text(path)))
    if len(values) == 1:
        document = values[0][1]
        if isinstance(document, list):
            return _from_records(path, list(enumerate(document, 1)), "record")
        if isinstance(document, dict) and path.suffix.casefold() == ".json":
            lists = [v for v in document.values() if v and isinstance(v, list)]
            if len(lists) == 1 and isinstance(lists[0][0], dict):  # as in {"data": [...]}
                return _from_records(path, list(enumerate(lists[0], 1)), "record")
    return _from_records(path, values, "line")


def _json_values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value with its line, so JSON and JSON Lines may bear each other's suffix."""
    decoder = json.JSONDecoder()
    visible = re.compile(r"[^\s\ufeff]")
    line, start, end = 1, 0, 0
    while found := visible.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            one_document = line == 1 and path.suffix.casefold() == ".json"
            at = getattr(error, "lineno", line) if one_document else line
            raise ProbescopeError(
                f"{path}, line {at}: not valid JSON ({getattr(error, 'msg', error)}). Correct it."
            ) from error
        yield line, value


def _from_records(path: Path, records: list[tuple[int, Any]], unit: str) -> Table:
    _check_row_count(path, len(records))
    rows, lines = [], []
    for line, record in records:
        if not isinstance(record, dict):
            raise ProbescopeError(
                f'{path}, {unit} {line}: not an object. Write each row as {{"column": value}}.'
            )
        if any(map(cell_text, record.values())):
            rows.append(dict(zip(_headings(path, record), record.values(), strict=True)))
            lines.append(line)
    blank = dict.fromkeys(column for row in rows for column in row)
    _check_size(path, 8 * len(blank) * len(rows))  # rows with unlike keys grow when filled in
    return Table(path, tuple(blank), [blank | row for row in rows], lines, unit)
