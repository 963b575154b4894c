"""Who does a list of independent jobs: this process, or the workers of a cluster."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

if TYPE_CHECKING:
    from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint

T = TypeVar("T")
R = TypeVar("R")


class Workers(Protocol):
    def map(self, job: Callable[[T], R], items: Sequence[T]) -> Iterator[tuple[T, R]]:
        """Each item with its result, as they finish. A job may be run more than once."""

    def opener(self, checkpoint: "Checkpoint") -> Callable[[], "Checkpoint"]:
        """What a job calls to have that model where it runs."""


class InProcess:
    def map(self, job: Callable[[T], R], items: Sequence[T]) -> Iterator[tuple[T, R]]:
        return ((item, job(item)) for item in items)

    def opener(self, checkpoint: "Checkpoint") -> Callable[[], "Checkpoint"]:
        return lambda: checkpoint


IN_PROCESS: Workers = InProcess()
