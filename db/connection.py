"""Opening run files so that they can neither be changed nor reach anything else."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import duckdb

from probescope.errors import ProbescopeError

FORMAT_VERSION = 1
SUFFIX = ".duckdb"


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    """For the few statements, such as ATTACH, that take no parameters."""
    return "'" + text.replace("'", "''") + "'"


def in_memory() -> duckdb.DuckDBPyConnection:
    # Connecting to a path would reuse this process's open instance, which outlives a rename.
    return duckdb.connect(
        ":memory:",
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(Path(tempfile.gettempdir()) / "probescope-spill"),
        },
    )


def attach_read_only(files: Mapping[str, Path]) -> duckdb.DuckDBPyConnection:
    """A connection with each file attached under its key, and no other access to the disk."""
    connection = in_memory()
    for alias, path in files.items():
        try:
            connection.execute(
                f"ATTACH {literal(str(path.resolve()))} AS {alias} (TYPE DUCKDB, READ_ONLY)"
            )
        except duckdb.Error as error:
            raise unreadable(path) from error
    # A view inside a file that someone sent could otherwise call read_text.
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")
    for alias, path in files.items():
        _check_format(connection, alias, path)
    return connection


def fetch_records(cursor: duckdb.DuckDBPyConnection) -> list[dict[str, Any]]:
    names = [column[0] for column in cursor.description]
    return [dict(zip(names, row, strict=True)) for row in cursor.fetchall()]


def unreadable(path: Path) -> ProbescopeError:
    return ProbescopeError(
        f"{path.name} is damaged, open for writing elsewhere, or not a probescope run. "
        "Close it in other programs, copy it again, or remake it with `probescope run --replace`."
    )


def _check_format(connection: duckdb.DuckDBPyConnection, alias: str, path: Path) -> None:
    try:
        row = connection.execute(f"SELECT format_version FROM {alias}.run_info").fetchone()
    except duckdb.Error as error:
        raise unreadable(path) from error
    if row is None:
        raise unreadable(path)
    if row[0] > FORMAT_VERSION:
        raise ProbescopeError(
            f"{path.name} has format version {row[0]}, and this probescope reads up to "
            f"{FORMAT_VERSION}. Upgrade probescope."
        )
