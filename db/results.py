"""Reading a results folder as the union of its runs."""

from pathlib import Path

import duckdb
import pandas as pd

from probescope.db.connection import SUFFIX, attach_read_only, identifier, literal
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
        listed = self._connection.execute(
            "SELECT DISTINCT table_name FROM duckdb_columns() WHERE database_name = 'run_0'"
        )
        self.tables = sorted(name for (name,) in listed.fetchall())
        for table in map(identifier, self.tables):
            union = " UNION ALL BY NAME ".join(
                f"SELECT {literal(file.stem)} AS run, COLUMNS(lambda name: name != 'run') "
                f"FROM {alias}.{table}"
                for alias, file in files.items()
            )
            try:
                self._connection.execute(f"CREATE VIEW {table} AS {union}")
            except duckdb.Error as error:
                raise ProbescopeError(
                    f"A run in {path} has no readable table {table}. Move that file elsewhere."
                ) from error

    def table(self, name: str) -> pd.DataFrame:
        return self.sql(f"SELECT * FROM {identifier(name)}")

    def sql(self, query: str) -> pd.DataFrame:
        try:
            with self._connection.cursor() as cursor:
                return cursor.execute(query).df()
        except duckdb.Error as error:
            cause = " ".join(str(error).split("\n\n")[0].split())
            raise ProbescopeError(f"The query failed. {cause}") from error
