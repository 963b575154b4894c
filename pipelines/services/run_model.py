"""The model behind a stored run. The process holds one: a folder can name more than fit."""

import gc
import threading
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.backends.array_layers import Layout
from probescope.pipelines.backends.cached_model import CachedModel, open_checkpoint
from probescope.pipelines.backends.stored_arrays import StoredArrays
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.core.study import stored_study

if TYPE_CHECKING:
    from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint

Identity: TypeAlias = tuple[str | None, str | None, str | None]

_lock = threading.Lock()


@dataclass
class _Held:
    checkpoint: "Checkpoint"
    trusted: bool


_held: dict[Identity, _Held] = {}


def identity(run: Run) -> Identity:
    """Equal for runs that can share a model."""
    info = run.info
    return info.model, info.model_revision, info.dtype


def require_model(run: Run) -> tuple[str, str]:
    """Its name and dtype."""
    info = run.info
    if info.arrays:
        raise ProbescopeError(
            f"The run '{run.name}' was made from stored activations, so it has no model to read "
            "new text or to steer. For that, run the study with --model."
        )
    if info.model is None or info.dtype is None:
        raise ProbescopeError(
            f"The run '{run.name}' was made without a model. Run it again with --model."
        )
    return info.model, info.dtype


def live_model(
    run: Run, progress: Progress | None = None, trusted_model: str | None = None
) -> CachedModel:
    """Call it for each request. What the request computes is dropped with the result.

    Anyone can write a run file, so a model's own code runs only if it is `trusted_model`.
    """
    return CachedModel(_hold(run, trusted_model).checkpoint, {}, progress or Progress())


def loaded_model(run: Run, trusted_model: str | None = None) -> CachedModel:
    """As `live_model`, with the weights loaded now and not on first use."""
    model = live_model(run, None, trusted_model)
    _ = model.checkpoint.network
    return model


def stored_arrays(run: Run) -> StoredArrays:
    """The activations of a run that was made from files, where it found them."""
    info, study = run.info, stored_study(run)
    assert info.arrays is not None
    arrays = StoredArrays(Layout(study.array_layers, study.depth, study.tensor))
    for file in info.arrays.files:
        arrays.add(file)
    if not arrays.held or arrays.info.model_revision != info.model_revision:
        raise ProbescopeError(
            f"The activations in {info.model} have changed since the run '{run.name}' was made. "
            "Restore them, or run the study again."
        )
    return arrays


def is_loaded(run: Run) -> bool:
    """Whether this process already holds the weights of the run's model."""
    held = _held.get(identity(run))
    return held is not None and held.checkpoint.is_loaded


def _hold(run: Run, trusted_model: str | None) -> _Held:
    name, dtype = require_model(run)
    info, key = run.info, identity(run)
    # A run records a folder by its whole path.
    names = (trusted_model, str(Path(trusted_model).resolve())) if trusted_model else ()
    trusted = name in names
    with _lock:
        if key not in _held or _held[key].trusted != trusted:
            checkpoint = open_checkpoint(
                name,
                info.model_revision,
                "auto",
                dtype,
                device_map=_device_map(run),
                trust_remote_code=trusted,
            )
            if checkpoint.revision != info.model_revision:
                raise ProbescopeError(
                    f"The model's files have changed since the run '{run.name}' was made, so its "
                    "probes no longer apply. Restore them, or run the study again."
                )
            if _held:
                _held.clear()
                gc.collect()  # A traced model refers to itself, and would stay beside the next.
            _held[key] = _Held(checkpoint, trusted)
        return _held[key]


def _device_map(run: Run) -> str | None:
    """A run made on several GPUs may be opened on a laptop."""
    device_map = stored_study(run).device_map
    if device_map is None or not find_spec("torch"):
        return None
    from probescope.pipelines.backends.nnsight.devices import several_gpus

    return device_map if several_gpus() else None


def model_type_of(run: Run, trusted_model: str | None = None) -> str:
    """transformers' name for the architecture. A run of format 1 leaves it to its model to say."""
    if run.info.arrays:
        return ""
    return run.info.model_type or str(live_model(run, None, trusted_model).info.model_type)
