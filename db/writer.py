"""Publishing a run file. A published file is only ever replaced, whole, by a rename."""

import glob
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pandas as pd
import pyarrow as pa
from filelock import FileLock, Timeout

from probescope.db.catalogue import attach, copy_migrated, schema_script
from probescope.db.connection import FORMAT_VERSION, identifier, in_memory, literal, unreadable
from probescope.errors import ProbescopeError
from probescope.files import DRAFT_SUFFIX, check_writable, drafted

AUDIT_TABLES = ("audits", "audit_verdicts", "audit_estimates")


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Be the only process that computes the stages of the run at `path`."""
    check_writable(path)
    try:
        held = FileLock(_beside(path, "lock"), timeout=0).acquire()
    except Timeout:
        raise ProbescopeError(
            f"The run '{path.stem}' is in progress in another process. "
            "Wait for it, or choose another --name."
        ) from None
    with held:
        yield


@contextmanager
def publishing(path: Path) -> Iterator[None]:
    """Wait for others to finish publishing to `path`, and keep them out. It may be nested."""
    check_writable(path)
    with FileLock(_beside(path, "publishing.lock"), is_singleton=True):
        yield


def publish(
    path: Path,
    tables: Mapping[str, pd.DataFrame],
    stage: str = "",
    seconds: float = 0,
    *,
    fresh: bool,
) -> None:
    """Add rows to the run at `path`, or, if `fresh`, to a new run in its place.

    An audit takes the place of one of the same name. A run of an earlier format is migrated.
    """
    with publishing(path):
        file = path.resolve()
        for left_by_a_kill in file.parent.glob(f".{glob.escape(file.name)}.*{DRAFT_SUFFIX}"):
            shutil.rmtree(left_by_a_kill)
        try:
            with drafted(path) as draft, in_memory() as connection:
                _begin(connection, draft, None if fresh else path)
                for audit in tables["audits"]["audit"] if "audits" in tables else ():
                    for name in AUDIT_TABLES:
                        connection.execute(f"DELETE FROM {name} WHERE audit = ?", [audit])
                for name, rows in tables.items():
                    _append(connection, name, rows)
                connection.execute(
                    "UPDATE stages SET seconds = ?, format_version = ? WHERE stage = ?",
                    [seconds, FORMAT_VERSION, stage],
                )
                connection.execute("COMMIT; CHECKPOINT draft")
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


def _beside(path: Path, ending: str) -> Path:
    file = path.resolve()
    return file.with_name(f".{file.stem}.{ending}")


def _begin(connection: duckdb.DuckDBPyConnection, draft: Path, published: Path | None) -> None:
    # The oldest storage version lets any DuckDB client open the run.
    connection.execute(f"ATTACH {literal(str(draft))} AS draft (STORAGE_VERSION 'v1.0.0')")
    if published is None:
        connection.execute(f"USE draft; BEGIN; {schema_script()}")
    else:
        migrated = attach(connection, {"published": published})["published"]
        # Unlike a copy of the file, this leaves no half-empty blocks behind at every stage.
        copy_migrated(connection, "published", "draft", migrated)
        connection.execute("BEGIN")


def _append(connection: duckdb.DuckDBPyConnection, name: str, rows: pd.DataFrame) -> None:
    if rows.empty:
        return
    # from_pandas turns NaN into NULL.
    connection.register("new_rows", pa.Table.from_pandas(rows, preserve_index=False))
    connection.execute(f"INSERT INTO {identifier(name)} BY NAME SELECT * FROM new_rows")
    connection.unregister("new_rows")
