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


class Results:
    """One run or a folder of them. Every table gains a `run` column: the file's name."""

    def __init__(self, path: Path) -> None:
        files = {f"run_{number}": file for number, file in enumerate(run_files(path))}
        if not files:
            raise ProbescopeError(f"{path} holds no runs. Make one with `probescope run`.")
        self.runs = {file.stem: Run(file) for file in files.values()}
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
