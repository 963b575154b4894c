"""Reading run files that anyone may have made.

A file supplies rows and nothing else. Its views, macros and generated columns are SQL by a
stranger, which could show local paths or never end, so queries go through views made here from our
own schema, and the file is never on the search path.
"""

from collections.abc import Mapping
from functools import cache
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import duckdb

from probescope.db.connection import FORMAT_VERSION, identifier, in_memory, literal, unreadable
from probescope.errors import ProbescopeError


class _Column(NamedTuple):
    type: str
    required: bool
    expression: str | None  # its default, or what generates it


_Tables = dict[str, dict[str, _Column]]


def schema_script() -> str:
    folder = resources.files("probescope.db") / "schema"
    scripts = sorted(folder.iterdir(), key=lambda file: file.name)
    return "\n".join(script.read_text(encoding="utf-8") for script in scripts)


def table_names() -> list[str]:
    """Of the schema's tables and views."""
    tables, views = _schema()
    return sorted([*tables, *views])


def attach_read_only(files: Mapping[str, Path], **settings: str | int) -> duckdb.DuckDBPyConnection:
    """A connection with each run in the schema that its key names, and no other way to the disk."""
    connection = in_memory(**settings)
    for schema, path in files.items():
        file = path.resolve()
        # DuckDB would replay it while attaching. A published run never has one.
        if file.with_name(f"{file.name}.wal").exists():
            raise ProbescopeError(
                f"{path.name} has a .wal file beside it, so another program is changing it. "
                "Close that program, or delete the .wal file."
            )
        try:
            connection.execute(
                f"ATTACH {literal(str(file))} AS {schema}_file (TYPE DUCKDB, READ_ONLY)"
            )
        except duckdb.Error as error:
            raise unreadable(path) from error
    connection.execute("SET enable_external_access = false; SET lock_configuration = true")
    for schema, path in files.items():
        try:
            _expose(connection, schema, path)
        except duckdb.Error as error:
            raise unreadable(path) from error
    return connection.execute("USE memory.main")


def _expose(connection: duckdb.DuckDBPyConnection, schema: str, path: Path) -> None:
    tables, views = _schema()
    stored = _tables(connection, f"{schema}_file")
    _check_format(connection, f"{schema}_file", stored, path)
    script = [f"CREATE SCHEMA IF NOT EXISTS memory.{schema}", f"USE memory.{schema}"]
    for name, columns in tables.items():
        # A table, or a column that may be NULL, is empty in a run made before it was added.
        found = stored.get(name, {})
        if found and not all(_fits(found.get(key), column) for key, column in columns.items()):
            raise unreadable(path)
        selected = ", ".join(
            ("" if key in found else f"NULL::{column.type} AS ") + identifier(key)
            for key, column in columns.items()
        )
        source = f"FROM {schema}_file.main.{name}" if found else "WHERE false"
        script.append(f"CREATE VIEW {name} AS SELECT {selected} {source}")
    connection.execute(";".join([*script, *views.values()]))


def _fits(found: _Column | None, expected: _Column) -> bool:
    if found is None:
        return not expected.required
    return found in (expected, expected._replace(required=True))


def _check_format(
    connection: duckdb.DuckDBPyConnection, database: str, stored: _Tables, path: Path
) -> None:
    expected = _schema()[0]["run_info"]["format_version"]
    if stored.get("run_info", {}).get("format_version") != expected:
        raise unreadable(path)
    rows = connection.execute(f"SELECT format_version FROM {database}.main.run_info LIMIT 2")
    if len(versions := rows.fetchall()) != 1:
        raise unreadable(path)
    if versions[0][0] > FORMAT_VERSION:
        raise ProbescopeError(
            f"{path.name} has format version {versions[0][0]}, and this probescope reads up to "
            f"{FORMAT_VERSION}. Upgrade probescope."
        )


@cache
def _schema() -> tuple[_Tables, dict[str, str]]:
    """Our tables' columns, and the statement that makes each of our views."""
    with in_memory() as connection:
        views = connection.execute(schema_script()).execute(
            "SELECT view_name, sql FROM duckdb_views() WHERE NOT internal ORDER BY view_oid"
        )
        statements = dict(views.fetchall())
        return _tables(connection, "memory"), statements


def _tables(connection: duckdb.DuckDBPyConnection, database: str) -> _Tables:
    # duckdb_columns() would bind the file's views, and binding evaluates their constants.
    names = connection.execute(
        "SELECT table_name FROM duckdb_tables() WHERE database_name = ? AND schema_name = 'main'",
        [database],
    ).fetchall()
    tables: _Tables = {}
    for (name,) in names:
        place = literal(f"{database}.main.{identifier(name)}")
        columns = connection.execute(f"FROM pragma_table_info({place})").fetchall()
        tables[name] = {key: _Column(*column) for _, key, *column, _ in columns}
    return tables
