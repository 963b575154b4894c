"""Reading one run file."""

import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from datetime import datetime
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

from probescope.db.connection import attach_read_only, fetch_records, identifier, unreadable
from probescope.errors import ProbescopeError


@dataclass(frozen=True)
class RunInfo:
    study: dict[str, Any]
    study_hash: str
    model: str | None
    model_revision: str | None
    n_layers: int | None
    hidden_size: int | None
    dtype: str | None
    device: str | None
    libraries: dict[str, str]
    created_at: datetime


class Run:
    """A run file as it is now: a stage published later shows in the next query. Thread-safe."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.stem
        self._lock = threading.Lock()
        self._opened: tuple[tuple[int, int], duckdb.DuckDBPyConnection] | None = None

    @property
    def version(self) -> tuple[int, int]:
        """Changes whenever a stage is published."""
        try:
            status = self.path.stat()
        except FileNotFoundError:
            raise ProbescopeError(
                f"There is no run file {self.path.name}. Make it with `probescope run`."
            ) from None
        return status.st_ino, status.st_mtime_ns

    @property
    def info(self) -> RunInfo:
        (row,) = self.records("run_info", [field.name for field in fields(RunInfo)])
        return RunInfo(**row | {key: json.loads(row[key]) for key in ("study", "libraries")})

    def table(self, name: str, columns: Sequence[str] = (), /, **equals: object) -> pd.DataFrame:
        """The rows of a table or view whose columns equal the keywords; None matches NULL."""
        return self.query(*_select(name, columns, equals))

    def records(
        self, name: str, columns: Sequence[str] = (), /, **equals: object
    ) -> list[dict[str, Any]]:
        """As `table`, in plain Python values, with None for NULL."""
        return self.query_records(*_select(name, columns, equals))

    def query(self, sql: str, parameters: Sequence[object] = ()) -> pd.DataFrame:
        with self._executed(sql, parameters) as cursor:
            return cursor.df()

    def query_records(self, sql: str, parameters: Sequence[object] = ()) -> list[dict[str, Any]]:
        with self._executed(sql, parameters) as cursor:
            return fetch_records(cursor)

    @contextmanager
    def _executed(
        self, sql: str, parameters: Sequence[object]
    ) -> Iterator[duckdb.DuckDBPyConnection]:
        try:
            with self._cursor() as cursor:
                yield cursor.execute(sql, parameters)
        except _DAMAGE as error:
            raise unreadable(self.path) from error

    def _cursor(self) -> duckdb.DuckDBPyConnection:
        with self._lock:
            version = self.version
            if self._opened is None or self._opened[0] != version:
                self._opened = version, attach_read_only({"run_file": self.path})
            # Threads that share a connection get each other's rows.
            return self._opened[1].cursor().execute("USE run_file")


_DAMAGE = (
    duckdb.BinderException,  # a missing column
    duckdb.CatalogException,  # a missing table
    duckdb.IOException,
    duckdb.PermissionException,
    duckdb.SerializationException,
)


def _select(
    name: str, columns: Sequence[str], equals: dict[str, object]
) -> tuple[str, list[object]]:
    selected = ", ".join(map(identifier, columns)) or "*"
    tests = " AND ".join(f"{identifier(column)} IS NOT DISTINCT FROM ?" for column in equals)
    return f"SELECT {selected} FROM {identifier(name)} WHERE {tests or 'true'}", [*equals.values()]
