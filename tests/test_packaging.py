import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = ("app", "db", "pipelines", "probes")


def test_a_wheel_from_a_clone_without_symlinks_holds_every_file(tmp_path):
    clone = tmp_path / "clone"
    for folder in (*FOLDERS, "probescope"):
        skipped = shutil.ignore_patterns(
            "__pycache__", *(FOLDERS if folder == "probescope" else ())
        )
        shutil.copytree(ROOT / folder, clone / folder, ignore=skipped)
    expected = {
        "probescope/" + path.relative_to(clone).as_posix().removeprefix("probescope/")
        for path in clone.rglob("*")
        if path.is_file()
    }
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, clone)
    build = [
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--no-isolation",
        "--outdir",
        tmp_path,
        clone,
    ]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == expected
