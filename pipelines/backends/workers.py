"""Who does a list of independent jobs: this process, or the workers of a Ray cluster."""

import logging
import os
import pickle
import platform
import sys
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

from probescope.errors import ProbescopeError

T = TypeVar("T")
R = TypeVar("R")

LOCAL = "local"

_INSTALL = "In the clone, run: pip install '.[model,ray]'"
_ATTEMPTS = 3
_START_SECONDS = 600


class Workers(Protocol):
    count: int

    def map(self, job: Callable[[T], R], items: Sequence[T]) -> Iterator[tuple[T, R]]:
        """Each item with its result, as they finish. A job may be run more than once."""

    def opener(self, model: T) -> Callable[[], T]:
        """What a job calls to have that model where it runs. A process opens it only once."""


class InProcess:
    count = 1

    def map(self, job: Callable[[T], R], items: Sequence[T]) -> Iterator[tuple[T, R]]:
        return ((item, job(item)) for item in items)

    def opener(self, model: T) -> Callable[[], T]:
        return lambda: model


IN_PROCESS: Workers = InProcess()


@dataclass(frozen=True)
class Cluster:
    address: str = LOCAL  # which starts one on this machine
    workers: int | None = None  # else one for each GPU, or for each machine if there are none


@contextmanager
def ray_workers(
    cluster: Cluster, cache: Path, device: str, device_map: str | None
) -> Iterator[Workers]:
    """Each holds one model, and must see the folder `cache`, to which all of them write."""
    cache.mkdir(parents=True, exist_ok=True)
    with connected(cluster) as ray, tempfile.NamedTemporaryFile(dir=cache) as marker:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        resources = worker_resources(
            nodes, cluster.workers, on_cpu=device == "cpu", whole_nodes=bool(device_map)
        )
        yield RayWorkers(ray, resources, Path(marker.name))


@contextmanager
def connected(cluster: Cluster) -> Iterator[Any]:
    """Yields the `ray` module."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    if cluster.address == LOCAL:
        # Whatever its name says, this is what keeps Ray on loopback on Linux too.
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    try:
        import ray
        from ray._private.node import Node
    except ModuleNotFoundError as error:
        raise ProbescopeError(f"--ray needs Ray. {_INSTALL}") from error
    # A head's API server asks cloud metadata addresses where it runs, even with the dashboard and
    # the statistics off, and has no other work then. Ray has no option against it, so this private
    # method is replaced, and pyproject.toml allows only the versions in which that was checked.
    if not hasattr(Node, "start_api_server"):
        raise ProbescopeError(f"--ray cannot use Ray {ray.__version__}. {_INSTALL}")
    Node.start_api_server = lambda *args, **kwargs: None
    try:
        ray.init(
            cluster.address,
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
        )
    except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        raise ProbescopeError(
            f"Cannot use the Ray cluster '{cluster.address}': {str(error).splitlines()[0]} "
            "Give --ray the HOST:PORT that `ray start --head` printed, or no address."
        ) from error
    try:
        with redirect_stdout(sys.stderr):  # Ray prints its own errors among the results.
            yield ray
    finally:
        ray.shutdown()


def worker_resources(
    nodes: Sequence[Mapping[str, float]], count: int | None, *, on_cpu: bool, whole_nodes: bool
) -> list[dict[str, float]]:
    """What each worker asks Ray for. The workers of a machine share its cores equally."""
    on_gpu = not on_cpu and any(node.get("GPU") for node in nodes)
    unit = "GPU" if on_gpu else "CPU"
    nodes = [node for node in nodes if node.get(unit)]
    capacity = [1 if on_gpu and whole_nodes else int(node[unit]) for node in nodes]
    count = count or (sum(capacity) if on_gpu else len(nodes))
    if not 0 < count <= sum(capacity):
        raise ProbescopeError(
            f"The Ray cluster has room for {sum(capacity)} workers. Add CPUs, or lower --workers."
        )
    turns = sorted((turn, number) for number, room in enumerate(capacity) for turn in range(room))
    placed = [number for _, number in turns[:count]]
    return [
        {
            "num_cpus": int(nodes[number].get("CPU", 0)) // placed.count(number),
            "num_gpus": int(nodes[number]["GPU"]) // capacity[number] if on_gpu else 0,
        }
        for number in placed
    ]


class RayWorkers:
    """Replaces a worker that dies, and gives its job to the next free one."""

    def __init__(self, ray: Any, resources: list[dict[str, float]], marker: Path) -> None:
        self._ray, self._marker, self.count = ray, marker, len(resources)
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

    def opener(self, model: T) -> Callable[[], T]:
        return partial(_unpickle_once, pickle.dumps(model))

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


@lru_cache(maxsize=1)
def _unpickle_once(pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)
    except ModuleNotFoundError as error:
        raise ProbescopeError(
            f"A Ray worker on {platform.node()} lacks {error.name}. {_INSTALL}"
        ) from error


def _check_shared(marker: Path) -> None:
    if not marker.exists():
        raise ProbescopeError(
            f"A Ray worker on {platform.node()} cannot see the cache {marker.parent}. "
            "Set PROBESCOPE_CACHE to a folder that has the same path on every machine."
        )
