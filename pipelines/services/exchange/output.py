"""Writing a file that the user has named, and CSV that is safe to open in a spreadsheet."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic_core import to_jsonable_python

from probescope.errors import ProbescopeError
from probescope.files import drafted

# Text that only looks escaped is escaped too, so that a reader can always undo it.
_FORMULA_START = re.compile(r"'* *[=+\-@\t\r]")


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


def csv_bytes(frame: pd.DataFrame) -> bytes:
    """Text that could run as a formula gets a leading apostrophe. Lists become JSON."""
    cells = frame.copy()
    for position, (_, column) in enumerate(frame.items()):
        if not pd.api.types.is_numeric_dtype(column):
            cells.isetitem(position, np.array([_cell(value) for value in column], object))
    cells.columns = pd.Index([_cell(str(name)) for name in frame.columns])
    # The byte-order mark makes Excel read accents rightly. With CRLF, a lone CR is quoted too.
    return cells.to_csv(index=False, lineterminator="\r\n").encode("utf-8-sig")


def _cell(value: object) -> object:
    if isinstance(value, list | tuple | dict | np.ndarray):
        return json.dumps(to_jsonable_python(value, fallback=_plain), ensure_ascii=False)
    if isinstance(value, str) and _FORMULA_START.match(value):
        return f"'{value}"
    return value


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
