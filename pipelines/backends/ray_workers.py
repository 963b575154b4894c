"""Workers on a Ray cluster. Each holds one model, and writes to the cache that all share."""

import logging
import platform
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from probescope.errors import ProbescopeError
from probescope.pipelines.backends.cache import DiskCache
from probescope.pipelines.backends.cached_model import open_checkpoint
from probescope.pipelines.backends.ray_cluster import Cluster, connected, worker_resources
from probescope.pipelines.core.study import Study

if TYPE_CHECKING:
    from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint

T = TypeVar("T")
R = TypeVar("R")

_ATTEMPTS = 3
_START_SECONDS = 600


class RayWorkers:
    """Replaces a worker that dies, and gives its job to the next free one."""

    def __init__(
        self, ray: Any, study: Study, resources: list[dict[str, float]], marker: Path
    ) -> None:
        self._ray, self._study, self._marker = ray, study, marker
        self._actor = ray.remote(_Worker)
        self._resources: dict[Any, dict[str, float]] = {}
        self._idle: list[Any] = []
        # For each call: its worker, and the number of its item, or None if the worker is starting.
        self._calls: dict[Any, tuple[Any, int | None]] = {}
        for wanted in resources:
            self._start(wanted)

    def map(self, job: Callable[[T], R], items: Sequence[T]) -> Iterator[tuple[T, R]]:
        if not items:
            return
        shared_job = self._ray.put(job)
        waiting, left = deque(range(len(items))), len(items)
        deaths: Counter[int | None] = Counter()
        while left:
            while waiting and self._idle:
                worker, taken = self._idle.pop(), waiting.popleft()
                self._calls[worker.run.remote(shared_job, items[taken])] = worker, taken
            call = self._next_finished()
            worker, number = self._calls.pop(call)
            try:
                result = self._ray.get(call)
            except self._ray.exceptions.RayTaskError as error:
                if isinstance(error.cause, ProbescopeError | OSError):
                    raise error.cause from None
                raise
            except (self._ray.exceptions.RayActorError, self._ray.exceptions.OutOfMemoryError):
                deaths[number] += 1
                self._replace(worker, deaths[number])
                waiting.extendleft(() if number is None else (number,))
                continue
            self._idle.append(worker)
            if number is not None:
                left -= 1
                yield items[number], result

    def opener(self, checkpoint: "Checkpoint") -> Callable[[], "Checkpoint"]:
        weights = checkpoint.name, checkpoint.revision, checkpoint.dtype, checkpoint.own_code
        return partial(_reopen, *weights, self._study.device, self._study.device_map)

    def _start(self, resources: dict[str, float]) -> None:
        # It gets work only once it answers, so one whose machine has gone holds nothing up.
        worker = self._actor.options(**resources).remote()
        self._resources[worker] = resources
        self._calls[worker.run.remote(_check_shared, self._marker)] = worker, None

    def _replace(self, worker: Any, deaths: int) -> None:
        if deaths == _ATTEMPTS:
            raise ProbescopeError(
                f"{_ATTEMPTS} Ray workers died on the same step, perhaps for lack of memory. "
                "Use fewer --workers, and repeat the command; finished work is kept."
            )
        logging.getLogger(__name__).warning("A Ray worker died. Another takes over its work.")
        self._ray.kill(worker)
        self._start(self._resources.pop(worker))

    def _next_finished(self) -> Any:
        working = any(number is not None for _, number in self._calls.values())
        finished, _ = self._ray.wait(list(self._calls), timeout=None if working else _START_SECONDS)
        if not finished:
            raise ProbescopeError(
                f"No Ray worker started in {_START_SECONDS // 60} minutes. See with `ray status` "
                "whether the cluster has free CPUs or GPUs, and repeat the command."
            )
        return finished[0]


class _Worker:
    def run(self, job: Callable[[T], R], item: T) -> R:
        return job(item)


@contextmanager
def ray_workers(cluster: Cluster, study: Study) -> Iterator[RayWorkers]:
    folder = DiskCache().folder
    folder.mkdir(parents=True, exist_ok=True)
    with connected(cluster) as ray, tempfile.NamedTemporaryFile(dir=folder) as marker:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        resources = worker_resources(
            nodes, cluster.workers, on_cpu=study.device == "cpu", whole_nodes=bool(study.device_map)
        )
        yield RayWorkers(ray, study, resources, Path(marker.name))


@lru_cache(maxsize=1)
def _reopen(
    name: str, revision: str, dtype: str, own_code: bool, device: str, device_map: str | None
) -> "Checkpoint":
    checkpoint = open_checkpoint(
        name, revision, device, dtype, device_map=device_map, trust_remote_code=own_code
    )
    if checkpoint.revision != revision:
        raise ProbescopeError(
            f"The files of '{name}' differ between machines. Put the model in a shared folder."
        )
    return checkpoint


def _check_shared(marker: Path) -> None:
    if not marker.exists():
        raise ProbescopeError(
            f"A Ray worker on {platform.node()} cannot see the cache {marker.parent}. "
            "Set PROBESCOPE_CACHE to a folder that has the same path on every machine."
        )
