"""A run of format version 1, which every later version must open whole."""

import hashlib
import json
import shutil
from pathlib import Path

import duckdb
import pytest
from typer.testing import CliRunner

import probescope
from probescope.cli import app

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
RUN = FIXTURES / "run.duckdb"
# Recorded with plain DuckDB when the file was made.
CONTENTS = json.loads((FIXTURES / "run-contents.json").read_text())


def test_every_stored_value_is_read():
    results = probescope.open(RUN)
    for table, recorded in CONTENTS.items():
        columns = ", ".join(f'"{name}"' for name in recorded["columns"].split())
        records = results.records(f"SELECT {columns} FROM {table}")
        rows = sorted(json.dumps(list(row.values()), default=str) for row in records)
        assert len(rows) == recorded["rows"] > 0, table
        assert hashlib.sha256("\n".join(rows).encode()).hexdigest()[:16] == recorded["sha256"], (
            table
        )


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
