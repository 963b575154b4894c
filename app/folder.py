"""The runs that the dashboard serves, as they are at this moment."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from probescope.app.serving import serving
from probescope.db.connection import SUFFIX
from probescope.db.reader import Run
from probescope.db.results import run_files
from probescope.errors import ProbescopeError
from probescope.pipelines import EXAMPLE_RUN
from probescope.pipelines.core.progress import RunStatus, unfinished_runs

_open = lru_cache(maxsize=256)(Run)  # Results are remembered for each `Run`.


@dataclass(frozen=True)
class Folder:
    runs: dict[str, Run]  # the readable ones, newest first, and then the example
    faults: list[str]  # a line for each of the others


def read_folder(path: Path) -> Folder:
    """The runs of a results folder, or the one in a run file."""
    dated, faults = [], []
    for file in _files(path):
        try:
            run = _served(file, path)
            dated.append(((file != EXAMPLE_RUN, run.info.created_at), run))
        except ProbescopeError as error:
            faults.append(str(error))
    dated.sort(key=lambda entry: entry[0], reverse=True)
    return Folder({run.name: run for _, run in dated}, faults)


def versions(path: Path) -> dict[str, tuple[int, int]]:
    """Changes when a run appears, goes, or publishes a stage. It opens no file."""
    found = {}
    with suppress(ProbescopeError):  # A file that went while we looked shows at the next look.
        for run in map(_open, _files(path)):
            found[run.name] = run.version
    return found


def activity(path: Path) -> list[RunStatus]:
    """Those of its runs that are running, stopped or failed."""
    if path.is_dir():
        return unfinished_runs(path)
    return [status for status in unfinished_runs(path.parent) if status.run + SUFFIX == path.name]


def _files(path: Path) -> list[Path]:
    """A run of the user's own with the example's name takes its place."""
    own = run_files(path) if path.exists() else []
    beside = serving().example and all(file.stem != EXAMPLE_RUN.stem for file in own)
    return [*own, EXAMPLE_RUN] if beside else own


def _served(file: Path, path: Path) -> Run:
    # A folder that someone sent could link to a private run, and so publish it.
    linked = file.parent == path and file.is_symlink()
    if linked and serving().shared and not file.resolve().is_relative_to(path.resolve()):
        raise ProbescopeError(
            f"{file.name} is a link that leads out of the results folder, so it is not shared. "
            "Copy the run into the folder."
        )
    return _open(file)
