"""A user's table, in whatever format and dialect it was saved."""

import json
import re
from collections.abc import Collection
from pathlib import Path

from probescope.errors import ProbescopeError
from probescope.pipelines.data.cells import column_name
from probescope.pipelines.data.grid_files import read_delimited, read_workbook
from probescope.pipelines.data.record_files import read_json, read_parquet
from probescope.pipelines.data.table import Table, check_size

_JSON = (".json", ".jsonl", ".ndjson")
_PARQUET = (".parquet", ".pq")
_WORKBOOK = (".xlsx", ".xlsm")
SUFFIXES = (".csv", ".tsv", ".txt", *_JSON, *_PARQUET, *_WORKBOOK)
REFUSED_SUFFIXES = (".xls", ".ods", ".numbers", ".gz", ".zip", ".arrow", ".pkl", ".pickle")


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
            table = read_parquet(path)
        elif suffix in _WORKBOOK:
            table = read_workbook(path, names)
        elif suffix in _JSON:
            table = read_json(path, _text(path, encoding), names)
        else:
            table = read_delimited(path, _text(path, encoding), names)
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
