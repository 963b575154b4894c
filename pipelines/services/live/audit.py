"""A visitor's probe, audited on a run in short turns at the model. Nothing of it is stored."""

import os
from collections import ChainMap
from collections.abc import Callable, Generator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from queue import SimpleQueue
from typing import Any, NamedTuple, TypeVar

from probescope.db.reader import Run
from probescope.pipelines.backends.cache import Cache, DiskCache
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.core.probe import Probe
from probescope.pipelines.core.progress import Listener
from probescope.pipelines.services.audit.commands import audit_probe
from probescope.pipelines.services.audit.storing import Audit
from probescope.pipelines.services.audit.uploads import ProbeChoices

T = TypeVar("T")


class Step(NamedTuple):
    title: str
    fraction: float


def audit_steps(
    run: Run, probe: Probe, choices: ProbeChoices, model: CachedModel | None
) -> Generator[Step | Audit, None, None]:
    """Progress, and last the audit. A run of stored activations takes no `model`."""
    return _in_steps(
        lambda listener: audit_probe(
            probe,
            run.path,
            checkpoint=model.checkpoint if model else None,
            cache=_private_cache(),
            store=False,
            pool=choices.pool,
            higher=choices.higher,
            any_model=choices.any_model,
            steer=choices.steer,
            on_progress=listener,
        )
    )


def _private_cache() -> Cache:
    """It reads what the run left in the activation cache, and keeps what is new in memory."""
    disk: Any = DiskCache()
    return ChainMap({}, disk) if os.access(disk.folder, os.R_OK | os.X_OK) else {}


def _in_steps(work: Callable[[Listener], T]) -> Generator[Step | T, None, None]:
    """`work` stands still at each report of its progress, and ends there if this is closed."""
    reports: SimpleQueue[Step | None] = SimpleQueue()
    go_on: SimpleQueue[bool] = SimpleQueue()

    def pause(title: str, done: int, total: int) -> None:
        reports.put(Step(title, done / total))
        if not go_on.get():
            raise CancelledError

    with ThreadPoolExecutor(1) as thread:
        result = thread.submit(work, pause)
        result.add_done_callback(lambda _: reports.put(None))
        try:
            while step := reports.get():
                yield step
                go_on.put(True)
        finally:
            go_on.put(False)
    yield result.result()
