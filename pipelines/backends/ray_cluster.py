"""Starting or joining a Ray cluster, and dividing it among workers."""

import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import Any

from probescope.errors import ProbescopeError

LOCAL = "local"


@dataclass(frozen=True)
class Cluster:
    address: str = LOCAL  # which starts one on this machine
    workers: int | None = None  # else one for each GPU, or for each machine if there are none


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
        raise ProbescopeError(
            "--ray needs Ray. In the clone, run: pip install '.[model,ray]'"
        ) from error
    # A head's API server asks cloud metadata addresses where it runs, even with the dashboard and
    # the statistics off, and has no other work then. Ray has no option against it, so this private
    # method is replaced, and pyproject.toml allows only the versions in which that was checked.
    if not hasattr(Node, "start_api_server"):
        raise ProbescopeError(
            f"--ray cannot use Ray {ray.__version__}. In the clone, run: pip install '.[model,ray]'"
        )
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
