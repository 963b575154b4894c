"""Reading one run file."""

import sys
import threading
import weakref
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, TypeAlias

import duckdb
import pandas as pd
from cachetools import LRUCache, cached
from pydantic import BaseModel, Json, ValidationError

from probescope import files
from probescope.db.catalogue import attach_read_only
from probescope.db.connection import (
    FORMAT_VERSION,
    fetch_records,
    identifier,
    model_name,
    unreadable,
)
from probescope.errors import ProbescopeError

_CONTAINERS = frozenset((list, dict))
# An open file keeps the blocks that it has read, so only a few stay open. The latest results are
# remembered instead, which lets a page read a whole folder without opening it all again.
_MOST_OPEN = 8
_OPEN_SETTINGS: dict[str, str | int] = {"memory_limit": "512MB", "threads": 1, "async_threads": 0}
_REMEMBERED_BYTES = 128_000_000  # of all runs together
_LARGEST_REMEMBERED = 4_000_000

Records: TypeAlias = list[dict[str, Any]]


class ArrayOrigin(BaseModel, frozen=True):
    """Of activations that a user made elsewhere."""

    files: tuple[str, ...]  # whole paths, which are never shown
    has_tokens: bool  # else one vector a row
    depth: int | None  # of the model, where that is known


class RunInfo(BaseModel, frozen=True):
    study: Json[dict[str, Any]]
    study_hash: str
    model: str | None
    model_revision: str | None
    n_layers: int | None
    hidden_size: int | None
    dtype: str | None
    device: str | None
    libraries: Json[dict[str, str]]
    created_at: datetime
    arithmetic: str | None
    model_type: str | None
    arrays: Json[ArrayOrigin] | None = None  # where set, `model` names their files

    @property
    def depth(self) -> int | None:
        """The model's number of blocks. With stored activations, `n_layers` may be only a bound."""
        return self.arrays.depth if self.arrays else self.n_layers

    @property
    def model_name(self) -> str | None:
        """The model as it may be shown."""
        return self.model and model_name(self.model)


@dataclass(eq=False)
class _Published:
    """One version of a run file."""

    version: tuple[int, int]
    connection: duckdb.DuckDBPyConnection | None = None
    token: object = field(default_factory=object)  # stands for it, and does not keep it open


def _question(_: "Run", published: _Published, sql: str, parameters: Sequence[object]) -> Hashable:
    values = (tuple(each) if isinstance(each, list) else each for each in parameters)
    return published.token, sql, *values


def _bytes(rows: Records) -> int:
    """A result that is too large to be remembered counts as more than there is room for."""

    def of(value: object) -> int:
        inner = len(value) * of(value[0]) if isinstance(value, list) and value else 0
        return sys.getsizeof(value) + inner

    size = 1000
    for row in rows:
        size += sys.getsizeof(row) + sum(map(of, row.values()))
        if size > _LARGEST_REMEMBERED:
            return _REMEMBERED_BYTES + 1
    return size


class Run:
    """A run file as it is now: a stage published later shows in the next query. Thread-safe."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.name = path.stem
        self._lock = threading.Lock()
        self._published: _Published | None = None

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
        (row,) = self.records("run_info")
        try:
            return RunInfo.model_validate(row)
        except ValidationError as error:
            raise unreadable(self.path) from error

    @property
    def outdated_stages(self) -> list[str]:
        """The titles of those that a release with an earlier format computed."""
        stages = self.records("stages", ["title", "format_version"])
        return [row["title"] for row in stages if 0 < (row["format_version"] or 0) < FORMAT_VERSION]

    def table(self, name: str, columns: Sequence[str] = (), /, **equals: object) -> pd.DataFrame:
        """The rows of a table or view whose columns equal the keywords; None matches NULL."""
        return self.query(*_select(name, columns, equals))

    def records(self, name: str, columns: Sequence[str] = (), /, **equals: object) -> Records:
        """As `table`, in plain Python values, with None for NULL."""
        return self.query_records(*_select(name, columns, equals))

    def query(self, sql: str, parameters: Sequence[object] = ()) -> pd.DataFrame:
        with self._cursor(self._current()) as cursor:
            return cursor.execute(sql, parameters).df()

    def query_records(self, sql: str, parameters: Sequence[object] = ()) -> Records:
        return [_copied(row) for row in self._fetch(self._current(), sql, parameters)]

    # With a condition, threads that ask at the same moment wait for one answer.
    @cached(LRUCache(_REMEMBERED_BYTES, _bytes), _question, condition=threading.Condition())
    def _fetch(self, published: _Published, sql: str, parameters: Sequence[object]) -> Records:
        with self._cursor(published) as cursor:
            return fetch_records(cursor.execute(sql, parameters))

    def _current(self) -> _Published:
        with self._lock:
            version = self.version
            if self._published is None or self._published.version != version:
                self._published = _Published(version)
            return self._published

    @contextmanager
    def _cursor(self, published: _Published) -> Iterator[duckdb.DuckDBPyConnection]:
        with self._lock:
            connection = published.connection or attach_read_only(
                {"main": self.path}, **_OPEN_SETTINGS
            )
            if not files.OPEN_FILES_BLOCK:  # or no stage could be published meanwhile
                with _open_lock:
                    _open[weakref.ref(published)], published.connection = None, connection
        try:
            # Threads that share a connection get each other's rows.
            with connection.cursor() as cursor:
                yield cursor
        except duckdb.Error as error:
            raise unreadable(self.path) from error


class _OpenFiles(LRUCache[weakref.ref[_Published], None]):
    """The keys are weak, so that a file also closes once it is replaced or its `Run` is dropped."""

    def popitem(self) -> tuple[weakref.ref[_Published], None]:
        oldest, _ = super().popitem()
        if idle := oldest():
            idle.connection = None  # It closes when the queries that hold it have ended.
        return oldest, None


_open, _open_lock = _OpenFiles(_MOST_OPEN), threading.Lock()


def _copied(value: Any) -> Any:
    """As `deepcopy` would give it, which takes a call for each number of a vector."""
    if type(value) not in _CONTAINERS:
        return value
    if _CONTAINERS.isdisjoint(map(type, value.values() if type(value) is dict else value)):
        return value.copy()
    if type(value) is dict:
        return {name: _copied(cell) for name, cell in value.items()}
    return [_copied(cell) for cell in value]


def _select(
    name: str, columns: Sequence[str], equals: dict[str, object]
) -> tuple[str, list[object]]:
    selected = ", ".join(map(identifier, columns)) or "*"
    tests = " AND ".join(f"{identifier(column)} IS NOT DISTINCT FROM ?" for column in equals)
    return f"SELECT {selected} FROM {identifier(name)} WHERE {tests or 'true'}", [*equals.values()]
