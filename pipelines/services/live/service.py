"""The one way from the dashboard to the model."""

import logging
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.services.live.limits import REQUESTS, STEERING_REQUESTS
from probescope.pipelines.services.live.queue import ModelQueue
from probescope.pipelines.services.run_model import identity, loaded_model

T = TypeVar("T")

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
        yield from work(model)

    return _queue.run(identity(run), steps(), on_wait, long=long)
