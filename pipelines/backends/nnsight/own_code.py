"""Running a model's own code, which was often written for an older transformers."""

import inspect
from typing import Any

import torch


def rename_cache(model: Any) -> None:
    """Code that expects `past_key_values` would let `cache` vanish into its **kwargs."""
    parameters = inspect.signature(model.forward).parameters
    if "cache" in parameters or "past_key_values" not in parameters:
        return

    def renamed(module: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return args, {"past_key_values" if k == "cache" else k: v for k, v in kwargs.items()}

    model.register_forward_pre_hook(renamed, with_kwargs=True)
    model.prepare_inputs_for_generation = _generation_inputs


def _generation_inputs(
    ids: torch.Tensor, *, position_ids: torch.Tensor | None, is_first_iteration: bool, **rest: Any
) -> dict[str, Any]:
    positions = {} if position_ids is None else {"position_ids": position_ids[:, -ids.shape[1] :]}
    return {"input_ids": ids, **positions, **rest}
