"""The model that a function of the Python API is given: a name, a folder, or one that is loaded."""

import os
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from probescope.errors import ProbescopeError
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.core.backend import IN_MEMORY
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.services.exchange.probe_file import Card
from probescope.pipelines.services.held_model import hold

if TYPE_CHECKING:
    from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint


def is_loaded(model: object) -> bool:
    """Whether it is meant as a model, and not as the name of one."""
    return not isinstance(model, str | os.PathLike | None)


def model_opener(
    model: Any,
    tokenizer: Any = None,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> Callable[[], "Checkpoint"]:
    """Call the result before each use, since a loaded model may have been changed meanwhile."""
    if not is_loaded(model):
        if tokenizer is not None:
            raise ProbescopeError("A named model brings its own tokenizer. Leave out tokenizer=.")
        named = (str(model), revision, device, dtype, device_map, trust_remote_code)
        return cache(partial(hold, *named))
    if revision or device_map or device != "auto":
        raise ProbescopeError(
            "A loaded model is read as it is and where it is. Leave out revision, device and "
            "device_map."
        )
    if not hasattr(model, "named_modules"):
        raise ProbescopeError(
            f"A {type(model).__name__} is not a model. Give a name, a folder, or a loaded "
            "transformers or nnsight model."
        )
    from probescope.pipelines.backends.nnsight.borrowed import borrow

    return partial(borrow, model, tokenizer, dtype, trust_remote_code)


def backend_opener(
    card: Card | None,
    model: Any,
    any_model: bool,
    revision: str | None,
    dtype: str | None,
    **loading: Any,
) -> Callable[[], CachedModel]:
    """For a probe. Its card, if it has one, gives what the user leaves out of `model_opener`'s."""
    refusal = None
    if card is None or card.arrays:
        refusal = "" if model is not None else "The probe does not say how to load its model."
    elif card.model_revision.startswith(IN_MEMORY):
        if not (is_loaded(model) or (model and any_model)):
            refusal = f"The probe was fitted on {card.model}, so load those weights in Python."
    elif model is None and card.model_is_folder:
        refusal = f"The probe was fitted on a model in a folder called {card.model}."
    elif model is None or not (is_loaded(model) or any_model):
        revision = revision or card.model_revision
    named = card.model if card and model is None else model
    dtype = dtype or (card.dtype if card else "auto")
    opener = model_opener(named, revision=revision, dtype=dtype, **loading)

    def open_backend() -> CachedModel:
        if refusal:
            raise ProbescopeError(
                f"{refusal} Give the model with --model, or in Python: load_probe(path, model=...)."
            )
        return CachedModel(opener(), {}, Progress())

    return open_backend
