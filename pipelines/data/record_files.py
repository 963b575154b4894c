"""Tables of named values: JSON, JSON Lines and Parquet."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from probescope.errors import ProbescopeError
from probescope.pipelines.data.cells import MAX_DEPTH, cell_text, column_name, too_deep
from probescope.pipelines.data.column_roles import is_heading
from probescope.pipelines.data.table import (
    MAX_MEGABYTES,
    MAX_ROWS,
    Table,
    check_size,
    headings,
)

_TOO_DEEP = f"lists and objects are nested over {MAX_DEPTH} deep. Flatten them."
_BYTES_A_VALUE = 8
_BYTES_A_CONTAINER = 32


def read_json(path: Path, text: str, names: frozenset[str]) -> Table:
    check_size(path, _BYTES_A_CONTAINER * (text.count("{") + text.count("[")))
    values = list(itertools.islice(_json_values(path, text), MAX_ROWS + 1))
    if len(values) == 1 and (records := _document_records(path, values[0][1], names)) is not None:
        return from_records(path, list(enumerate(records, 1)), "record")
    return from_records(path, values, "line")


def read_parquet(path: Path) -> Table:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = list(map(file.metadata.row_group, range(file.metadata.num_row_groups)))
            chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
            check_size(path, sum(c.total_uncompressed_size for c in chunks), file.metadata.num_rows)
            check_size(path, _BYTES_A_VALUE * sum(chunk.num_values for chunk in chunks))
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
    for key, feature in features.items():
        column = table.find(key)
        if column and isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            names = set(feature.get("names", ()))
            by_code = {str(n): name for n, name in enumerate(feature.get("names", ()))} | {"-1": ""}
            for row in table.rows:
                if not (isinstance(cell := row[column], str) and cell in names):
                    row[column] = by_code.get(cell_text(cell), cell)


def from_records(path: Path, records: Sequence[tuple[int, Any]], unit: str) -> Table:
    check_size(path, rows=len(records))
    rows, lines = [], []
    names_of: dict[tuple[str, ...], list[str]] = {}
    for line, record in records:
        if not isinstance(record, dict):
            raise ProbescopeError(
                f'{path}, {unit} {line}: not an object. Write each row as {{"column": value}}.'
            )
        if too_deep(record):
            raise ProbescopeError(f"{path}, {unit} {line}: {_TOO_DEEP}")
        if any(map(cell_text, record.values())):
            if (keys := tuple(record)) not in names_of:
                names_of[keys] = headings(path, keys)
            rows.append(dict(zip(names_of[keys], record.values(), strict=True)))
            lines.append(line)
    blank = dict.fromkeys(name for names in names_of.values() for name in names)
    check_size(path, _BYTES_A_VALUE * len(blank) * len(rows))  # unlike rows grow when filled in
    return Table(path, tuple(blank), [blank | row for row in rows], lines, unit)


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
            raise ProbescopeError(f"{path}, line {line}: {_TOO_DEEP}") from None
        except ValueError as error:
            one_document = line == 1 and path.suffix.casefold() == ".json"
            at = getattr(error, "lineno", line) if one_document else line
            raise ProbescopeError(
                f"{path}, line {at}: not valid JSON ({getattr(error, 'msg', error)}). Correct it."
            ) from error
        yield line, value
