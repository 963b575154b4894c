"""The one named model that a process holds between calls. A second might not fit beside it."""

import gc
import threading
from typing import TYPE_CHECKING

from probescope.pipelines.backends.cached_model import open_checkpoint

if TYPE_CHECKING:
    from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint

_held: dict[object, "Checkpoint"] = {}
_lock = threading.Lock()


def hold(
    name: str, revision: str | None, device: str, dtype: str, device_map: str | None, trust: bool
) -> "Checkpoint":
    """The model as its files are now. If that is the one held, its weights are used again."""
    with _lock:
        found = open_checkpoint(
            name, revision, device, dtype, device_map=device_map, trust_remote_code=trust
        )
        key = found.name, found.revision, found.device, found.dtype, device_map
        if key not in _held:
            had_weights = any(each.is_loaded for each in _held.values())
            _held.clear()
            if had_weights:
                gc.collect()  # A traced model refers to itself, and would stay beside the next.
            _held[key] = found
        return _held[key]


def held_as(name: str | None, revision: str | None, dtype: str | None) -> "Checkpoint | None":
    """The held model, if it is this one, whatever has become of its files."""
    held = next(iter(list(_held.values())), None)
    same = held and (held.name, held.revision, held.dtype) == (name, revision, dtype)
    return held if same else None
