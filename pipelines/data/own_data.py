"""From what a user names to a table: a file, or a Hugging Face dataset."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from probescope.errors import ProbescopeError
from probescope.pipelines.core.settings import suggestion
from probescope.pipelines.data.column_roles import USUAL_NAMES
from probescope.pipelines.data.data_source import DataSource
from probescope.pipelines.data.hf_dataset import read_dataset
from probescope.pipelines.data.table import Table
from probescope.pipelines.data.table_file import REFUSED_SUFFIXES, SUFFIXES, read_table


def open_table(
    source: DataSource, chosen: Mapping[Any, str] | None, named: Collection[str]
) -> Table:
    """`source.data` is none of the `named` sets, so a bare word is taken for a typo of one."""
    expected = [*USUAL_NAMES, *(chosen or {}).values()]
    if is_dataset(source.data):
        return read_dataset(source, expected).with_fields()
    path = Path(source.data).expanduser()
    if not (path.suffix or len(path.parts) > 1 or path.exists()):
        raise ProbescopeError(
            f"'{source.data}' is neither a file nor a named set. "
            f"{suggestion(source.data, list(named))}"
        )
    if source.config or source.split or source.revision:
        raise ProbescopeError(
            f"{path} is not a Hugging Face dataset. Leave out config, split and revision."
        )
    return read_table(path, expected, source.encoding).with_fields()


def is_dataset(data: str) -> bool:
    """A folder, or a name on the hub: owner/name, where no folder is called owner."""
    path = Path(data).expanduser()
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", data, re.ASCII) or path.parent.exists():
        return bool(data) and path.is_dir()
    return path.suffix.casefold() not in (*SUFFIXES, *REFUSED_SUFFIXES)


def check_no_reading_options(source: DataSource) -> None:
    """For a named set, whose layout is known."""
    for key in ("columns", "labels", "encoding", "config", "split", "revision"):
        if getattr(source, key):
            raise ProbescopeError(f"'{source.data}' is a named set, and takes no {key}. Drop that.")
