"""The one way from the dashboard to the model: visitors take turns, a short step at a time."""

import logging
import threading
from collections.abc import Callable, Generator, Hashable, Iterable
from contextlib import closing
from dataclasses import dataclass
from itertools import takewhile
from typing import TypeVar

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.services.live.limits import REQUESTS, STEERING_REQUESTS
from probescope.pipelines.services.run_model import identity, loaded_model

T = TypeVar("T")

_CALL_SECONDS = 0.25


@dataclass(eq=False)
class _Request:
    model: Hashable
    long: bool


class ModelQueue:
    """Work runs in its visitor's own thread, so that no result can reach anyone else.

    Short and long requests alternate, and within each kind it is first come, first served. A
    request waits until all earlier ones for another model have ended: one model is held at a time.
    """

    def __init__(self, places: int, long_places: int) -> None:
        self._places, self._long_places = places, long_places
        self._changed = threading.Condition()
        self._admitted: list[_Request] = []
        self._waiting: list[_Request] = []
        self._working: _Request | None = None
        self._last_was_long = False

    def run(
        self,
        model: Hashable,
        steps: Generator[T, None, None],
        on_wait: Callable[[int], None],
        *,
        long: bool = False,
    ) -> Generator[T, None, None]:
        """Advance `steps` once a turn. Closing this generator gives up the place.

        While others go first, `on_wait` is told how many others there are. It may raise.
        """
        request = self._admit(_Request(model, long))
        try:
            with closing(steps):
                while True:
                    self._take_turn(request, on_wait)
                    try:
                        result = next(steps)
                    except StopIteration:
                        return
                    finally:
                        with self._changed:
                            self._working, self._last_was_long = None, long
                            self._changed.notify_all()
                    yield result
        finally:
            with self._changed:
                self._admitted.remove(request)
                self._waiting = [other for other in self._waiting if other is not request]
                self._changed.notify_all()

    def _admit(self, request: _Request) -> _Request:
        with self._changed:
            long = sum(other.long for other in self._admitted)
            if len(self._admitted) >= self._places or (request.long and long >= self._long_places):
                raise ProbescopeError(
                    "The model is busy with other visitors' requests. Try again in a minute."
                )
            self._admitted.append(request)
        return request

    def _take_turn(self, request: _Request, on_wait: Callable[[int], None]) -> None:
        with self._changed:
            self._waiting.append(request)
        while True:
            with self._changed:
                if self._changed.wait_for(lambda: self._next() is request, _CALL_SECONDS):
                    self._waiting.remove(request)
                    self._working = request
                    return
                others = len(self._admitted) - 1
            on_wait(others)

    def _next(self) -> _Request | None:
        if self._working:
            return None
        model = self._admitted[0].model
        same = list(takewhile(lambda other: other.model == model, self._admitted))
        ready = [request for request in self._waiting if request in same]
        return min(ready, key=lambda request: request.long == self._last_was_long, default=None)


_queue = ModelQueue(REQUESTS, STEERING_REQUESTS)


def queued(
    run: Run,
    work: Callable[[CachedModel], Iterable[T]],
    on_wait: Callable[[int], None],
    *,
    long: bool = False,
    shared: bool = False,
    trusted_model: str | None = None,
) -> Generator[T, None, None]:
    """Each item of `work` takes one turn at the run's model. Close the generator to give up."""

    def steps() -> Generator[T, None, None]:
        try:
            model = loaded_model(run, trusted_model)
        except ProbescopeError as error:
            if not shared:
                raise
            # The cause can name the server's folders, and only its owner can mend it.
            logging.getLogger(__name__).error("%s", error)
            raise ProbescopeError(
                "This server cannot load the run's model. Its log tells its owner why."
            ) from None
        if shared:  # Other visitors' pages need one. torch is imported only now.
            from probescope.pipelines.backends.nnsight.devices import leave_a_core

            leave_a_core()
        yield from work(model)

    return _queue.run(identity(run), steps(), on_wait, long=long)
