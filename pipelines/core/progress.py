"""Reporting how far long work has come: to listeners, and in a status file for the dashboard."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, TypeVar

from pydantic import BaseModel, ValidationError

T = TypeVar("T")

# Called with a task's title, the work done and the work in all.
Listener = Callable[[str, int, int], None]
_BEAT_SECONDS = 1.0
_SILENCE_SECONDS = 30.0
_SUFFIX = ".status.json"
_RUN_SUFFIX = ".duckdb"  # Every command imports this module, and `db` would bring DuckDB with it.


class Progress:
    """Tells its listeners how far each task has come."""

    def __init__(self, *listeners: Listener) -> None:
        self._listeners = listeners

    @contextmanager
    def overall(self, total: int) -> Iterator[Callable[[str, int], None]]:
        """Hides the tasks within. Yields a function to call with a title and the work done."""
        listeners, self._listeners = self._listeners, ()

        def report(title: str, done: int) -> None:
            for listener in listeners:
                listener(title, done, total)

        try:
            yield report
        finally:
            self._listeners = listeners

    @contextmanager
    def task(self, title: str, total: int) -> Iterator[Callable[[int], None]]:
        """Yields a function to call with each amount of work done."""
        done = 0

        def advance(amount: int) -> None:
            nonlocal done
            done += amount
            if total:
                for listener in self._listeners:
                    listener(title, done, total)

        advance(0)
        yield advance

    def track(self, items: Sequence[T], title: str) -> Iterator[T]:
        with self.task(title, len(items)) as advance:
            for item in items:
                yield item
                advance(1)


class Pace:
    """A task's rate in the later half of its time, since a resumed one begins with cached work."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._reports = deque([(self._started, 0)])

    def seconds_left(self, done: int, total: int) -> float | None:
        """Takes each report of progress. One with no work done begins a new task."""
        now = time.monotonic()
        if not done:
            self._started = now
            self._reports.clear()
        self._reports.append((now, done))
        while len(self._reports) > 2 and self._reports[1][0] <= (self._started + now) / 2:
            self._reports.popleft()
        then, before = self._reports[0]
        return (now - then) * (total - done) / (done - before) if done > before else None


class RunStatus(BaseModel):
    """What a run's status file says."""

    run: str
    state: Literal["running", "stopped", "failed"] = "running"
    stage: str = "Starting"
    task: str = ""
    fraction: float = 0.0
    seconds_left: float | None = None  # of the task
    error: str | None = None
    updated: float = 0.0
    has_file: bool = False  # there was a run file of its name
    replacing: bool = False  # and that is an earlier run's


def status_name(run: str) -> str:
    """The name of a run's status file."""
    return f".{run}{_SUFFIX}"


def unfinished_runs(folder: Path) -> list[RunStatus]:
    """Runs that are working, or that ended early and have not been deleted since."""
    statuses = []
    for path in sorted(folder.glob(f".*{_SUFFIX}")):
        try:
            status = RunStatus.model_validate_json(path.read_bytes())
        except (FileNotFoundError, ValidationError):
            continue
        if status.state == "running" and time.time() - status.updated > _SILENCE_SECONDS:
            status.state = "stopped"
        deleted = status.has_file and not (folder / f"{status.run}{_RUN_SUFFIX}").exists()
        if status.state == "running" or not deleted:
            statuses.append(status)
    return statuses


class StatusFile:
    """Rewritten every second, so that a killed run is told from a slow one."""

    def __init__(self, run_path: Path, *, replace: bool = False) -> None:
        self._run_path, self._path = run_path, run_path.with_name(status_name(run_path.stem))
        self._replaced = self._version() if replace else None
        self._status = RunStatus(run=run_path.stem)
        self._pace = Pace()
        self._finished = threading.Event()
        self._heartbeat = threading.Thread(target=self._beat, daemon=True)

    def begin_stage(self, title: str) -> None:
        self._status = RunStatus(run=self._status.run, stage=title)

    def listen(self, title: str, done: int, total: int) -> None:
        self._status.task, self._status.fraction = title, done / total
        self._status.seconds_left = self._pace.seconds_left(done, total)

    def __enter__(self) -> "StatusFile":
        self._write()
        self._heartbeat.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self._finished.set()
        self._heartbeat.join()
        if error is None or self._status.stage == RunStatus.model_fields["stage"].default:
            self._path.unlink(missing_ok=True)  # finished, or refused before it began
            return
        if isinstance(error, Exception):
            self._status.state, self._status.error = "failed", str(error)
        else:
            self._status.state = "stopped"
        self._write()

    def _beat(self) -> None:
        while not self._finished.wait(_BEAT_SECONDS):
            self._write()

    def _version(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            found = self._run_path.stat()
            return found.st_ino, found.st_mtime_ns
        return None

    def _write(self) -> None:
        version = self._version()
        self._status.updated, self._status.has_file = time.time(), version is not None
        self._status.replacing = version is not None and version == self._replaced
        draft = self._path.with_suffix(".draft")
        with suppress(OSError):  # A full disk is reported by the stage that needs it.
            draft.write_text(self._status.model_dump_json(), encoding="utf-8")
            draft.replace(self._path)
