"""The papers' public files, each pinned to a commit and a SHA-256."""

import csv
import functools
import os
from pathlib import Path

import pooch

from probescope.errors import ProbescopeError
from probescope.pipelines.backends.cache import cache_folder

_ORIGIN = "https://raw.githubusercontent.com"


@functools.cache
def _registry() -> dict[str, dict[str, str]]:
    with (Path(__file__).parent / "tables" / "published.tsv").open(encoding="utf-8") as file:
        return {entry["file"]: entry for entry in csv.DictReader(file, delimiter="\t")}


def published_files(folder: str) -> list[str]:
    """The relative paths that `fetch` knows under a folder, such as "mmlu/test"."""
    return sorted(name for name in _registry() if name.startswith(f"{folder.rstrip('/')}/"))


def fetch(relative_path: str) -> Path:
    """A checked copy of the file: from PROBESCOPE_DATA if it is there, else downloaded once."""
    entry = _registry()[relative_path]
    url = f"{_ORIGIN}/{entry['repo']}/{entry['commit']}/{entry['path']}"
    folder = os.environ.get("PROBESCOPE_DATA")
    if folder and (local := Path(folder).expanduser() / relative_path).is_file():
        if pooch.file_hash(str(local)) != entry["sha256"]:
            raise ProbescopeError(
                f"{local} differs from the published file (SHA-256). Replace it with {url}"
            )
        return local
    target = cache_folder() / "published" / relative_path
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        pooch.retrieve(url, f"sha256:{entry['sha256']}", fname=target.name, path=target.parent)
    except OSError as error:
        raise ProbescopeError(
            f"Could not download {url} to {target.parent} ({type(error).__name__}). Check the "
            f"connection, or set PROBESCOPE_DATA to a folder that holds it as {relative_path}."
        ) from error
    except ValueError as error:
        raise ProbescopeError(
            f"The download of {url} differs from the published file (SHA-256). Try again, or set "
            f"PROBESCOPE_DATA to a folder that holds it as {relative_path}."
        ) from error
    return target
