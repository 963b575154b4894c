"""Publishing a run file. A published file is only ever replaced, whole, by a rename."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
from filelock import FileLock, Timeout

from probescope.db.catalogue import schema_script
from probescope.db.connection import identifier, in_memory, literal, unreadable
from probescope.errors import ProbescopeError


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Hold the right to publish `path`."""
    lock = FileLock(path.with_name(f".{path.stem}.lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise ProbescopeError(
            f"The run '{path.stem}' is in progress in another process. "
            "Wait for it, or choose another --name."
        ) from None
    try:
        yield
    finally:
        lock.release()


def publish(
    path: Path,
    tables: Mapping[str, pd.DataFrame],
    stage: str,
    seconds: float,
    *,
    fresh: bool,
    replacing: Mapping[str, Mapping[str, object]] | None = None,
) -> None:
    """Add a stage's rows to the run at `path`, or, if `fresh`, to a new run in its place.

    `replacing` names, for a table, the column values of the rows that go first.
    """
    draft = path.with_name(f".{path.stem}.draft")
    leftovers = (draft, draft.with_name(f"{draft.name}.wal"))
    for leftover in leftovers:
        leftover.unlink(missing_ok=True)
    try:
        with in_memory() as connection:
            # The oldest storage version lets any DuckDB client open the run.
            connection.execute(
                f"ATTACH {literal(str(draft.resolve()))} AS draft (STORAGE_VERSION 'v1.0.0')"
            )
            if not fresh:
                connection.execute(
                    f"ATTACH {literal(str(path.resolve()))} AS published (TYPE DUCKDB, READ_ONLY)"
                )
            # An audit may be added to a run that someone sent, whose tables can hold expressions.
            connection.execute("SET enable_external_access = false; USE draft; BEGIN")
            # Unlike a copy of the file, this leaves no half-empty blocks behind at every stage.
            connection.execute(
                schema_script() if fresh else "COPY FROM DATABASE published TO draft"
            )
            for name, equals in (replacing or {}).items():
                tests = " AND ".join(f"{identifier(column)} = ?" for column in equals)
                connection.execute(
                    f"DELETE FROM {identifier(name)} WHERE {tests}", list(equals.values())
                )
            for name, rows in tables.items():
                _append(connection, name, rows)
            connection.execute("UPDATE stages SET seconds = ? WHERE stage = ?", [seconds, stage])
            connection.execute("COMMIT; CHECKPOINT draft")
        draft.replace(path)
    except (
        OSError,
        duckdb.IOException,
        duckdb.TransactionException,
        duckdb.FatalException,
    ) as error:
        raise ProbescopeError(
            f"Could not write {path}: {str(error).splitlines()[0]} "
            "Free some disk space and repeat the command; published results are intact."
        ) from error
    except duckdb.CatalogException as error:
        raise unreadable(path) from error
    finally:
        for leftover in leftovers:
            leftover.unlink(missing_ok=True)


def _append(connection: duckdb.DuckDBPyConnection, name: str, rows: pd.DataFrame) -> None:
    if rows.empty:
        return
    # from_pandas turns NaN into NULL.
    connection.register("new_rows", pa.Table.from_pandas(rows, preserve_index=False))
    connection.execute(f"INSERT INTO {identifier(name)} BY NAME SELECT * FROM new_rows")
    connection.unregister("new_rows")
