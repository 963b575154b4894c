"""The runs that the dashboard serves, as they are at this moment."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from probescope.db.connection import SUFFIX
from probescope.db.reader import Run
from probescope.db.results import run_files
from probescope.errors import ProbescopeError
from probescope.pipelines.status import Status, unfinished_runs

_open = lru_cache(maxsize=256)(Run)  # Attaching a file costs more than most queries.


@dataclass(frozen=True)
class Folder:
    runs: dict[str, Run]  # the readable ones, newest first
    faults: list[str]  # a line for each of the others


def read_folder(path: Path) -> Folder:
    if not path.exists():
        return Folder({}, ["The results have been moved or deleted. Serve them from their place."])
    dated, faults = [], []
    for run in map(_open, run_files(path)):
        try:
            dated.append((run.info.created_at, run))
        except ProbescopeError as error:
            faults.append(str(error))
    dated.sort(key=lambda entry: entry[0], reverse=True)
    return Folder({run.name: run for _, run in dated}, faults)


def versions(path: Path) -> dict[str, tuple[int, int]]:
    """Changes when a run appears, goes, or publishes a stage. It opens no file."""
    found = {}
    with suppress(ProbescopeError):  # A file that went while we looked shows at the next look.
        for run in map(_open, run_files(path)):
            found[run.name] = run.version
    return found


def activity(path: Path) -> list[Status]:
    if path.is_dir():
        return unfinished_runs(path)
    return [status for status in unfinished_runs(path.parent) if status.run + SUFFIX == path.name]
