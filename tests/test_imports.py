import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

SCRIPT = """
import runpy, sys
import probescope

run = sys.argv[1]
assert len(probescope.open(run).table("probe_metrics"))
for arguments in ["--help"], ["run", "--help"], ["sql", run, "FROM probe_metrics"], ["report", run]:
    sys.argv[1:] = arguments
    try:
        runpy.run_module("probescope", run_name="__main__")
    except SystemExit as end:
        assert not end.code, arguments
    assert not {"torch", "transformers", "nnsight"} & set(sys.modules), arguments
"""


def test_help_and_stored_results_never_import_torch(tiny_run, tmp_path):
    command = [sys.executable, "-c", SCRIPT, tiny_run]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Usage" in done.stdout
