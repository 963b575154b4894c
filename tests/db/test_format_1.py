"""A run of format version 1, which every later version must open whole."""

import hashlib
import json
import shutil
from pathlib import Path

import duckdb
import pytest
from run_files import write_run
from typer.testing import CliRunner

import probescope
from probescope.cli import app
from probescope.db.connection import FORMAT_VERSION
from probescope.db.reader import Run
from probescope.db.writer import publish

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
RUN = FIXTURES / "run.duckdb"
# Recorded with plain DuckDB when the file was made.
CONTENTS = json.loads((FIXTURES / "run-contents.json").read_text())


def assert_whole(path, but=()):
    results = probescope.open(path)
    for table, recorded in CONTENTS.items():
        if table in but:
            continue
        columns = ", ".join(f'"{name}"' for name in recorded["columns"].split())
        records = results.records(f"SELECT {columns} FROM {table}")
        rows = sorted(json.dumps(list(row.values()), default=str) for row in records)
        assert len(rows) == recorded["rows"] > 0, table
        assert hashlib.sha256("\n".join(rows).encode()).hexdigest()[:16] == recorded["sha256"], (
            table
        )


def test_every_stored_value_is_read_and_the_file_is_left_alone(tmp_path):
    path = Path(shutil.copy(RUN, tmp_path))
    assert_whole(path)
    assert path.read_bytes() == RUN.read_bytes()
    assert list(tmp_path.iterdir()) == [path]


def test_publishing_migrates_it_and_keeps_what_its_owner_added(tmp_path):
    path, new = Path(shutil.copy(RUN, tmp_path)), write_run(tmp_path / "new.duckdb")
    with duckdb.connect(path) as connection:
        connection.execute(
            "CREATE TABLE mine AS SELECT 7; ALTER TABLE notes ADD more INT DEFAULT 8"
        )
    publish(path, {}, fresh=False)

    assert_whole(path, but=["run_info"])
    assert Run(path).records("run_info") == [
        row | {"format_version": FORMAT_VERSION} for row in Run(RUN).records("run_info")
    ]
    columns = "SELECT table_name, column_name, data_type, is_nullable FROM duckdb_columns"
    with duckdb.connect(path) as migrated, duckdb.connect(new) as fresh:
        assert set(migrated.sql(columns).fetchall()) > set(fresh.sql(columns).fetchall())
        kept = "SELECT DISTINCT mine.*, more, format_version FROM mine, notes, stages"
        assert migrated.sql(kept).fetchall() == [(7, 8, 1)]


def test_its_study_is_shown_without_folders_and_they_are_kept_apart(tmp_path):
    path, study = Path(shutil.copy(RUN, tmp_path)), json.loads(Run(RUN).table("run_info").study[0])
    study["model"], study["statements"][0]["data"] = "private/tuned", "private/it's mine.csv"
    with duckdb.connect(path) as connection:
        connection.execute(
            "UPDATE run_info SET model = '/private/tuned', study = ?", [json.dumps(study)]
        )
    for _ in range(2):
        (row,) = Run(path).records("run_info")
        assert "private" not in row["study"]
        assert json.loads(row["study"])["statements"][0]["data"] == "it's mine.csv"
        assert json.loads(row["study_with_paths"]) == study
        publish(path, {}, fresh=False)


@pytest.mark.parametrize(("command", "out"), [("report", "a.html"), ("export", "a.safetensors")])
def test_commands_work_on_it(command, out, tmp_path):
    arguments = [command, str(RUN), "--out", str(tmp_path / out)]
    assert CliRunner().invoke(app, arguments, catch_exceptions=False).exit_code == 0
    assert b"SmolLM2-135M-Instruct" in (tmp_path / out).read_bytes()


def test_a_later_format_is_refused(tmp_path):
    later = shutil.copy(RUN, tmp_path)
    with duckdb.connect(later) as connection:
        connection.execute("UPDATE run_info SET format_version = 1000")
    with pytest.raises(probescope.ProbescopeError, match=r"format version 1000.*Upgrade"):
        probescope.open(later)
