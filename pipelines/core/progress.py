"""Reporting how far long work has come."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")

# Called with a task's title, the work done and the work in all.
Listener = Callable[[str, int, int], None]


class Progress:
    def __init__(self, *listeners: Listener) -> None:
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
