"""The model behind a stored run."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.backends.array_layers import Layout
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.backends.stored_arrays import StoredArrays
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.core.study import stored_study
from probescope.pipelines.services.held_model import held_as, hold

if TYPE_CHECKING:
    from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint

Identity: TypeAlias = tuple[str | None, str | None, str | None]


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
    return CachedModel(_checkpoint(run, trusted_model), {}, progress or Progress())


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
    held = held_as(*identity(run))
    return held is not None and held.is_loaded


def _checkpoint(run: Run, trusted_model: str | None) -> "Checkpoint":
    name, dtype = require_model(run)
    revision = run.info.model_revision
    # A run records a folder by its whole path.
    names = (trusted_model, str(Path(trusted_model).resolve())) if trusted_model else ()
    trusted, held = name in names, held_as(*identity(run))
    if held and (trusted or not held.own_code):
        return held
    checkpoint = hold(name, revision, "auto", dtype, _device_map(run), trusted)
    if checkpoint.revision != revision:
        raise ProbescopeError(
            f"The model's files have changed since the run '{run.name}' was made, so its "
            "probes no longer apply. Restore them, or run the study again."
        )
    return checkpoint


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
