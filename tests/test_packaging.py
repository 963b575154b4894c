import ast
import shutil
import subprocess
import sys
import tomllib
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
FOLDERS = ("app", "db", "pipelines", "probes")


@pytest.mark.slow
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


def declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    return {canonicalize_name(r.name): r for group in groups for r in map(Requirement, group)}


def test_every_library_that_is_imported_is_declared():
    modules = set()
    for folder in (*FOLDERS, "probescope/cli"):
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.Import):
                    modules |= {alias.name for alias in node.names}
                elif isinstance(node, ast.ImportFrom):
                    modules.add(node.module)
    tops = {name.partition(".")[0] for name in modules} - {"probescope", *sys.stdlib_module_names}
    providers = metadata.packages_distributions()
    needed = {canonicalize_name(providers.get(top, [top])[0]) for top in tops}
    assert "torch" in needed
    assert needed - declared().keys() == set()


def test_the_tested_versions_lie_in_the_declared_ranges():
    ranges = declared()
    for line in (ROOT / "constraints.txt").read_text(encoding="utf-8").splitlines()[1:]:
        name, version = line.split("==")
        assert version in ranges[name].specifier, name
