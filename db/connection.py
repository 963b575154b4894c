"""What the readers and the writer share: connections, quoting and the format's version."""

from pathlib import Path, PureWindowsPath
from typing import Any

import duckdb

from probescope.errors import ProbescopeError

FORMAT_VERSION = 2
SUFFIX = ".duckdb"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """For the few statements, such as ATTACH, that take no parameters."""
    return "'" + text.replace("'", "''") + "'"


def model_name(model: str) -> str:
    """A run records a folder by its whole path, of which only the last name is ever shown."""
    path = PureWindowsPath(model)  # which knows both separators
    return path.name if path.anchor else model


def in_memory(**settings: str | int) -> duckdb.DuckDBPyConnection:
    # Connecting to a path would reuse this process's open instance, which outlives a rename.
    return duckdb.connect(
        ":memory:",
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": "",  # No spilling: a reader may have nowhere to write.
            **settings,
        },
    )


def fetch_records(cursor: duckdb.DuckDBPyConnection) -> list[dict[str, Any]]:
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def unreadable(path: Path) -> ProbescopeError:
    return ProbescopeError(
        f"{path.name} is damaged, open for writing elsewhere, or not a probescope run. "
        "Close it in other programs, copy it again, or remake it with `probescope run --replace`."
    )
