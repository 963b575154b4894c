"""The demo's study as after an install, in this checkout and in an earlier commit."""

import io
import os
import shutil
import subprocess
import tarfile
import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from benchmarks.models import ROOT
from benchmarks.results import Result, Unmeasured, timed_python
from probescope.pipelines.backends.cached_model import open_checkpoint

_WORK = "The demo's study, to its end"


def measure(
    folder: Path, commit: str = "2568e61", study: str = "pipelines/demo.toml"
) -> Result | Unmeasured:
    command = ["git", "-C", ROOT, "archive", commit]
    archive = shutil.which("git") and subprocess.run(command, capture_output=True, check=False)
    if not archive or archive.returncode:
        return Unmeasured(_WORK, f"needs git, and a clone whose history has commit {commit}")
    model = tomllib.loads((ROOT / study).read_text(encoding="utf-8"))["model"]
    open_checkpoint(model).network.plain_pass((0,))  # downloads it
    with TemporaryDirectory(dir=folder) as earlier:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(earlier, filter="data")
        seconds, baseline_seconds = (_run(tree, study, folder) for tree in (ROOT, Path(earlier)))
    agreement = "both finish; not compared, since the methods differ"
    return Result(_WORK, f"commit {commit}", baseline_seconds, seconds, 1.5, agreement, goal=2.5)


def _run(tree: Path, study: str, folder: Path) -> float:
    with (
        TemporaryDirectory(dir=folder) as out,
        patch.dict(os.environ, PROBESCOPE_CACHE=f"{out}/cache", NUMBA_CACHE_DIR=f"{out}/numba"),
    ):
        return timed_python("-m", "probescope", "run", study, "--out", out, tree=tree)[1]
