"""Reading a results folder as the union of its runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pandas as pd

from probescope.db.catalogue import attach_read_only, table_names
from probescope.db.connection import SUFFIX, fetch_records, identifier, literal
from probescope.db.reader import Run
from probescope.errors import ProbescopeError


def run_files(path: Path) -> list[Path]:
    """The run file at `path`, or those in the folder at `path`."""
    if path.is_dir():
        return sorted(file for file in path.glob(f"[!.]*{SUFFIX}") if file.is_file())
    if not path.is_file():
        raise ProbescopeError(f"{path} does not exist. Give a run file or a results folder.")
    return [path]


def some_runs(path: Path) -> list[Run]:
    runs = list(map(Run, run_files(path)))
    if not runs:
        raise ProbescopeError(f"{path} holds no runs. Make one with `probescope run`.")
    return runs


def only_run(path: Path) -> Run:
    """The run file at `path`, or the only one in that folder."""
    first, *others = some_runs(path)
    if others:
        raise ProbescopeError(
            f"{path} holds {1 + len(others)} runs. Name one run file, such as {first.path}."
        )
    return first


class Results:
    """One run or a folder of them. Every table gains a `run` column: the file's name."""

    def __init__(self, path: Path) -> None:
        runs = some_runs(path)
        files = {f"run_{number}": run.path for number, run in enumerate(runs)}
        self.runs = {run.name: run for run in runs}
        self._connection = attach_read_only(files)
        self.tables = table_names()
        for table in map(identifier, self.tables):
            union = " UNION ALL BY NAME ".join(
                f"SELECT {literal(file.stem)} AS run, COLUMNS(lambda name: name != 'run') "
                f"FROM {schema}.{table}"
                for schema, file in files.items()
            )
            self._connection.execute(f"CREATE VIEW {table} AS {union}")

    def table(self, name: str) -> pd.DataFrame:
        return self.sql(f"SELECT * FROM {identifier(name)}")

    def sql(self, query: str) -> pd.DataFrame:
        with self._executed(query) as cursor:
            return cursor.df()

    def records(self, query: str) -> list[dict[str, Any]]:
        """As `sql`, in plain Python values, with None for NULL."""
        with self._executed(query) as cursor:
            return fetch_records(cursor)

    @contextmanager
    def _executed(self, query: str) -> Iterator[duckdb.DuckDBPyConnection]:
        try:
            with self._connection.cursor() as cursor:
                yield cursor.execute(query)
        except duckdb.Error as error:
            cause = " ".join(str(error).split("\n\n")[0].split())
            raise ProbescopeError(f"The query failed. {cause}") from error
