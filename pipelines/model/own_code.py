"""Running a model's own code, which was often written for an older transformers."""

import inspect
from typing import Any, NoReturn

import numpy as np
import torch

from probescope.errors import ProbescopeError
from probescope.pipelines.model.network import Network
from probescope.pipelines.model.packing_check import REJECTIONS, tolerance


def rename_cache(model: Any) -> None:
    """Code that expects `past_key_values` would let `cache` vanish into its **kwargs."""
    parameters = inspect.signature(model.forward).parameters
    if "cache" in parameters or "past_key_values" not in parameters:
        return

    def renamed(module: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return args, {"past_key_values" if k == "cache" else k: v for k, v in kwargs.items()}

    model.register_forward_pre_hook(renamed, with_kwargs=True)
    model.prepare_inputs_for_generation = _generation_inputs


def guard_generation(network: Network) -> None:
    """Leave a model that forgets earlier tokens able to read, and unable to write."""
    try:
        holds = _decoding_error(network) < tolerance(network)
    except REJECTIONS:
        holds = False
    if not holds:
        network.generation_inputs = _refuse


def _decoding_error(network: Network) -> float:
    """Of a step from the cache against a whole pass, in the logits of a padded row."""
    ids = network.tensor(np.random.default_rng(0).integers(network.vocabulary_size, size=(2, 6)))
    mask = network.tensor(np.arange(6) >= np.array([[0], [2]])).long()
    positions = (mask.cumsum(1) - 1).clamp(min=0)
    cache = None
    for start, stop in ((0, 5), (5, 6)):
        inputs = network.generation_inputs(
            ids[:, start:stop],
            attention_mask=mask[:, :stop],
            position_ids=positions[:, :stop] if network.takes_position_ids else None,
            cache=cache,
            use_cache=True,
            is_first_iteration=not start,
        )
        traced = network.trace(inputs, scored=np.array([2 * (stop - start) - 1]))
        cache = traced.cache
        with torch.inference_mode():
            cache.reorder_cache(network.tensor([0, 1]))
    whole = network.trace({"input_ids": ids[1:, 2:], "use_cache": False}, scored=np.array([3]))
    expected = whole.logits - whole.logits.mean()
    return float((traced.logits - traced.logits.mean() - expected).norm() / expected.norm())


def _generation_inputs(
    ids: torch.Tensor, *, position_ids: torch.Tensor | None, is_first_iteration: bool, **rest: Any
) -> dict[str, Any]:
    positions = {} if position_ids is None else {"position_ids": position_ids[:, -ids.shape[1] :]}
    return {"input_ids": ids, **positions, **rest}


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    raise ProbescopeError(
        "The model's own code cannot continue a text from this version of transformers' cache. "
        "Use it with statements, forced choices or a log of answers."
    )
