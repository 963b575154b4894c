"""The model behind a stored run, loaded once for the process."""

import threading
from functools import lru_cache

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.cached_model import CachedModel, open_checkpoint
from probescope.pipelines.progress import Progress

_lock = threading.Lock()
# One at a time: a folder of runs can name more models than fit in memory.
_open_checkpoint = lru_cache(maxsize=1)(open_checkpoint)


def live_model(run: Run, progress: Progress | None = None) -> CachedModel:
    """Call it for each request. What the request computes is dropped with the result."""
    info = run.info
    if info.model is None or info.dtype is None:
        raise ProbescopeError(
            f"The run '{run.name}' was made without a model. Run it again with --model."
        )
    with _lock:
        checkpoint = _open_checkpoint(info.model, info.model_revision, "auto", info.dtype)
    if checkpoint.revision != info.model_revision:
        raise ProbescopeError(
            f"The model's files have changed since the run '{run.name}' was made, so its probes "
            "no longer apply. Restore them, or run the study again."
        )
    return CachedModel(checkpoint, {}, progress or Progress())
