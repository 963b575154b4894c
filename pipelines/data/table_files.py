"""From bytes to a table: delimited text, workbooks, JSON and Parquet, in any dialect."""

import csv
import io
import itertools
import json
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from probescope.errors import ProbescopeError
from probescope.pipelines.core.examples import LETTERS
from probescope.pipelines.data.cells import cell_text, column_name
from probescope.pipelines.data.column_words import is_heading
from probescope.pipelines.data.table import (
    BYTES_A_VALUE,
    MAX_MEGABYTES,
    MAX_ROWS,
    TOO_DEEP,
    Table,
    check_size,
    from_records,
    headings,
)

_JSON = (".json", ".jsonl", ".ndjson")
_PARQUET = (".parquet", ".pq")
_WORKBOOK = (".xlsx", ".xlsm")
SUFFIXES = (".csv", ".tsv", ".txt", *_JSON, *_PARQUET, *_WORKBOOK)
REFUSED_SUFFIXES = (".xls", ".ods", ".numbers", ".gz", ".zip", ".arrow", ".pkl", ".pickle")

_HEADER_SEARCH_ROWS = 50
_NO_SEPARATOR = "\x1f"  # for a single column, in which a comma is only a comma
_SEPARATORS = (_NO_SEPARATOR, ",", ";", "\t", "|")
_TOTALS = re.compile(r"((grand )?totals?|sum):?(\|[-\d.,]+)*", re.IGNORECASE)
_MAX_LINES = 10 * MAX_ROWS  # with empty ones, and those inside cells

_NumberedCells = tuple[int, Sequence[Any]]
_BYTES_A_CONTAINER = 32


def read_table(path: Path, expected: Collection[str], encoding: str | None = None) -> Table:
    """Read at least one row. The header is the row that holds most of the `expected` names."""
    names = frozenset(map(column_name, expected)) - {""}
    suffix = path.suffix.casefold()
    if not path.is_file():
        fault = "is not a file" if path.exists() else "does not exist"
        raise ProbescopeError(f"{path} {fault}. Check the path.")
    if suffix in REFUSED_SUFFIXES:
        raise ProbescopeError(
            f"{path}: {suffix} files are not read. Save it as CSV, JSON Lines, Parquet or xlsx."
        )
    check_size(path, path.stat().st_size)
    try:
        if suffix in _PARQUET:
            table = _read_parquet(path)
        elif suffix in _WORKBOOK:
            table = _read_workbook(path, names)
        elif suffix in _JSON:
            table = _read_json(path, _text(path, encoding), names)
        else:
            table = _read_delimited(path, _text(path, encoding), names)
    except OSError as error:
        raise ProbescopeError(f"{path} cannot be read: {error.strerror or error}.") from error
    if not table.rows:
        raise ProbescopeError(f"{path} has no rows of data. Give a header and at least one row.")
    return table


def _text(path: Path, encoding: str | None) -> str:
    """Only Unicode's forms show in the bytes. A code page has to be named, and is never guessed."""
    data = path.read_bytes()
    try:
        return data.decode(encoding or json.detect_encoding(data)).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = 1 + len(re.findall(rb"\r\n?|\n", error.object[: error.start]))
        raise ProbescopeError(
            f"{path}, line {line}: not {encoding or 'UTF-8'} text. Save it as UTF-8, or name its "
            "encoding, as in --encoding cp1252 (Windows, Western Europe), cp1250 (Central Europe), "
            "cp1251 (Cyrillic), cp932 (Japanese), gb18030 (Chinese), cp949 (Korean) or mac-roman."
        ) from None
    except LookupError:
        raise ProbescopeError(
            f"'{encoding}' is no text encoding. Name one such as cp1252 or utf-8."
        ) from None


def _read_delimited(path: Path, text: str, names: frozenset[str]) -> Table:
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


def _read_workbook(path: Path, names: frozenset[str]) -> Table:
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
    kept: list[_NumberedCells] = []
    empty: list[int] = []
    for line, cells in below_titles:
        if not any(map(cell_text, cells)) or cells == header:  # joined files repeat their header
            if unit == "row" or len(cells) > 1:
                empty.append(len(kept) + len(empty))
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
    table = Table(path, columns, rows, lines, unit, typed_as_text=True, empty=empty)
    return replace(table, header=header[:width], given=[cells for _, cells in kept])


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


def _read_json(path: Path, text: str, names: frozenset[str]) -> Table:
    check_size(path, _BYTES_A_CONTAINER * (text.count("{") + text.count("[")))
    values = list(itertools.islice(_json_values(path, text), MAX_ROWS + 1))
    if len(values) == 1 and (records := _document_records(path, values[0][1], names)) is not None:
        return from_records(path, list(enumerate(records, 1)), "record")
    return from_records(path, values, "line")


def _read_parquet(path: Path) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = list(map(file.metadata.row_group, range(file.metadata.num_row_groups)))
            chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
            check_size(path, sum(c.total_uncompressed_size for c in chunks), file.metadata.num_rows)
            check_size(path, BYTES_A_VALUE * sum(chunk.num_values for chunk in chunks))
            # One stored text can stand in many rows, so a row may be as large as its group.
            largest = max((group.total_byte_size for group in groups), default=0)
            step = min(4096, 1 + MAX_MEGABYTES * 1_000_000 // (largest + 1))
            return from_arrow(path, file.schema_arrow, file.iter_batches(batch_size=step))
    except (pyarrow.ArrowException, ValueError, OverflowError) as error:
        raise ProbescopeError(f"{path} is not a valid Parquet file. Write it again.") from error


def from_arrow(path: Path, schema: Any, batches: Iterable[Any]) -> Table:
    """Columns that Hugging Face has marked as a ClassLabel hold their names, not their codes."""
    import pyarrow

    headings(path, schema.names)
    unpacked = pyarrow.schema(
        field.with_type(field.type.value_type) if pyarrow.types.is_dictionary(field.type) else field
        for field in schema
    )
    kept, size = [], 0
    for batch in batches:
        kept.append(batch if unpacked.equals(schema) else batch.cast(unpacked))
        size += kept[-1].get_total_buffer_size()
        check_size(path, size)
    records = [record for batch in kept for record in batch.to_pylist()]
    table = from_records(path, list(enumerate(records, 1)), "record")
    stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    name_classes(table, stored.get("info", {}).get("features") or {})
    return table


def name_classes(table: Table, features: Mapping[str, Any]) -> None:
    """Replace the codes of each Hugging Face ClassLabel by their names, in place."""
    for key, feature in features.items():
        column = table.find(key)
        if column and isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            names = set(feature.get("names", ()))
            by_code = {str(n): name for n, name in enumerate(feature.get("names", ()))} | {"-1": ""}
            for row in table.rows:
                if not (isinstance(cell := row[column], str) and cell in names):
                    row[column] = by_code.get(cell_text(cell), cell)


def _document_records(path: Path, document: Any, names: frozenset[str]) -> list[Any] | None:
    """The rows of a file that is one JSON value; None if that value is itself a row."""
    if isinstance(document, list):
        return document
    if not isinstance(document, dict) or path.suffix.casefold() != ".json":
        return None
    cells = list(document.values())

    def count_known(keys: Iterable[str]) -> int:
        return sum(is_heading(column_name(key), names) for key in keys)

    known = count_known(document)
    header, grid = document.get("columns"), document.get("data")  # pandas' orient="split"
    if isinstance(header, list) and isinstance(grid, list):
        headings(path, header)
        if all(isinstance(row, list) and len(row) == len(header) for row in grid):
            return [dict(zip(map(str, header), row, strict=True)) for row in grid]
    if cells and all(isinstance(cell, dict) for cell in cells):
        # Columns of rows, or rows of columns: the keys that are names are the columns'.
        inner = count_known(cells[0])
        if inner > known or all(map(str.isdigit, document)):
            return cells
        if all(cell.keys() == cells[0].keys() for cell in cells) and len(cells) > 1:
            return [{key: column[row] for key, column in document.items()} for row in cells[0]]
    if known > 1 and all(isinstance(c, list) and len(c) == len(cells[0]) for c in cells):
        return [dict(zip(document, row, strict=True)) for row in zip(*cells, strict=True)]
    # As in {"data": [...]}, or {"train": [...], "test": [...]}.
    lists = [c for c in cells if isinstance(c, list) and c and isinstance(c[0], dict)]
    if known > 1:  # one row, which holds a list of its own
        return None
    tables = [rows for rows in lists if count_known(rows[0])]
    return [row for rows in tables or lists * (not known) for row in rows] or None


def _json_values(path: Path, text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value with its line, so JSON and JSON Lines may bear each other's suffix."""
    decoder = json.JSONDecoder()
    visible = re.compile(r"[^\s\ufeff]")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    line, start, end = 1, 0, 0
    while found := visible.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except RecursionError:
            raise ProbescopeError(f"{path}, line {line}: {TOO_DEEP}") from None
        except ValueError as error:
            one_document = line == 1 and path.suffix.casefold() == ".json"
            at = getattr(error, "lineno", line) if one_document else line
            raise ProbescopeError(
                f"{path}, line {at}: not valid JSON ({getattr(error, 'msg', error)}). Correct it."
            ) from error
        yield line, value
