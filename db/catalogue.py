"""Reading run files that anyone may have made.

A file supplies rows and nothing else. Its views, macros and generated columns are SQL by a
stranger, which could show local paths or never end, so queries go through views made here from our
own schema, and the file is never on the search path.
"""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import resources
from pathlib import Path
from typing import NamedTuple

import duckdb

from probescope.db.connection import FORMAT_VERSION, identifier, in_memory, literal, unreadable
from probescope.db.migrations import STEPS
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
    attach(connection, files)
    return connection.execute("USE memory.main")


def attach(connection: duckdb.DuckDBPyConnection, files: Mapping[str, Path]) -> dict[str, set[str]]:
    """Show each run in today's format, and shut the disk. Gives each one's migrated tables."""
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
    migrated = {}
    for schema, path in files.items():
        try:
            migrated[schema] = _expose(connection, schema, path)
        except (duckdb.Error, json.JSONDecodeError) as error:
            raise unreadable(path) from error
    return migrated


def copy_migrated(
    connection: duckdb.DuckDBPyConnection, schema: str, target: str, migrated: set[str]
) -> None:
    """Fill the empty database `target` with an attached run, and with all that its owner added."""
    connection.execute(f"COPY FROM DATABASE {schema}_file TO {target}; USE {target}")
    tables, views = _schema()
    stored, script = _tables(connection, target), []
    for name, columns in tables.items():
        defined = {
            key: f"{identifier(key)} {column.type}" + " NOT NULL" * column.required
            for key, column in columns.items()
        }
        if name not in stored:
            script.append(f"CREATE TABLE {name} ({', '.join(defined.values())})")
            continue
        script += [f"ALTER TABLE {name} ADD {defined[k]}" for k in columns if k not in stored[name]]
        script += [
            f"ALTER TABLE {name} ALTER {identifier(key)} DROP NOT NULL"
            for key, found in stored[name].items()
            if found.required and key in columns and not columns[key].required
        ]
        if name in migrated:
            script.append(
                f"DELETE FROM {name}; INSERT INTO {name} BY NAME FROM memory.{schema}.{name}"
            )
    script += [view.replace("CREATE", "CREATE OR REPLACE", 1) for view in views.values()]
    connection.execute(
        ";".join([*script, f"UPDATE run_info SET format_version = {FORMAT_VERSION}"])
    )


def _expose(connection: duckdb.DuckDBPyConnection, schema: str, path: Path) -> set[str]:
    tables, views = _schema()
    stored = _tables(connection, f"{schema}_file")
    version = _format(connection, schema, stored, path)
    queries = {}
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
        queries[name] = f"SELECT {selected} {source}"

    def show(names: Iterable[str]) -> None:
        connection.execute(";".join(f"CREATE OR REPLACE VIEW {n} AS {queries[n]}" for n in names))

    connection.execute(f"CREATE SCHEMA IF NOT EXISTS memory.{schema}; USE memory.{schema}")
    show(tables)
    migrated: set[str] = set()
    for earlier in range(version, FORMAT_VERSION):
        changes = STEPS[earlier](connection)
        queries |= {n: f"WITH {n} AS ({queries[n]}) {query}" for n, query in changes.items()}
        show(changes)
        migrated.update(changes)
    connection.execute(";".join(views.values()))
    return migrated


def _fits(found: _Column | None, expected: _Column) -> bool:
    if found is None:
        return not expected.required
    return found in (expected, expected._replace(required=True))


def _format(connection: duckdb.DuckDBPyConnection, schema: str, stored: _Tables, path: Path) -> int:
    expected = _schema()[0]["run_info"]["format_version"]
    if stored.get("run_info", {}).get("format_version") != expected:
        raise unreadable(path)
    rows = connection.execute(f"SELECT format_version FROM {schema}_file.main.run_info LIMIT 2")
    if len(versions := rows.fetchall()) != 1 or (version := int(versions[0][0])) < 1:
        raise unreadable(path)
    if version > FORMAT_VERSION:
        raise ProbescopeError(
            f"{path.name} has format version {version}, and this probescope reads up to "
            f"{FORMAT_VERSION}. Upgrade probescope."
        )
    return version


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
