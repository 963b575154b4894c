"""Writing a file that the user has named, and CSV that is safe to open in a spreadsheet."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic_core import to_json, to_jsonable_python

from probescope.errors import ProbescopeError
from probescope.files import drafted

# Text that only looks escaped is escaped too, so that a reader can always undo it.
_FORMULA_START = re.compile(r"'* *[=+\-@\t\r]")
_SIGNED_NUMBER = re.compile(r"[+-](\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?")


@contextmanager
def new_file(path: Path, *, replace: bool) -> Iterator[Path]:
    """Yields a draft to write, which takes the name `path` if all goes well."""
    if path.is_dir():
        raise ProbescopeError(f"{path} is a folder. Name a file.")
    if path.exists() and not replace:
        raise ProbescopeError(
            f"{path} exists. Choose another name, or overwrite it with --replace "
            "(in Python, replace=True)."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with drafted(path) as draft:
        yield draft


def table_writer(path: Path) -> Callable[[pd.DataFrame], bytes]:
    """For the format that the file's name asks for."""
    writers: dict[str, Callable[[pd.DataFrame], bytes]] = {
        ".csv": partial(csv_bytes, spare_numbers=True),
        ".jsonl": _json_lines,
        ".parquet": _parquet,
    }
    if path.suffix.casefold() not in writers:
        raise ProbescopeError(f"The suffix of --out picks the format. Use {', '.join(writers)}.")
    return writers[path.suffix.casefold()]


def _json_lines(frame: pd.DataFrame) -> bytes:
    rows = frame.to_dict("records")
    return b"".join(to_json(row, fallback=_plain, inf_nan_mode="null") + b"\n" for row in rows)


def _parquet(frame: pd.DataFrame) -> bytes:
    try:
        return frame.to_parquet(index=False)
    except (TypeError, ValueError, NotImplementedError, OverflowError) as error:
        raise ProbescopeError(
            f"Parquet cannot hold these rows ({error.args[-1]}). End --out in .jsonl."
        ) from error


def csv_bytes(frame: pd.DataFrame, *, spare_numbers: bool = False) -> bytes:
    """Text that could run as a formula gets a leading apostrophe. Lists become JSON.

    With `spare_numbers`, a text that is only a signed number, such as -1.50, stays as it is.
    """
    cells = frame.copy()
    for position, (_, column) in enumerate(frame.items()):
        if not pd.api.types.is_numeric_dtype(column):
            cells.isetitem(position, np.array([_cell(x, spare_numbers) for x in column], object))
    cells.columns = pd.Index([_cell(str(name)) for name in frame.columns])
    # The byte-order mark makes Excel read accents rightly. With CRLF, a lone CR is quoted too.
    return cells.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig")


def _cell(value: object, spare_numbers: bool = False) -> object:
    if spare_numbers and isinstance(value, str) and _SIGNED_NUMBER.fullmatch(value):
        return value
    if isinstance(value, list | tuple | dict | np.ndarray):
        return json.dumps(to_jsonable_python(value, fallback=_plain), ensure_ascii=False)
    if isinstance(value, str) and _FORMULA_START.match(value):
        return f"'{value}"
    return value


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
