"""What differs between families of models."""

import inspect
from typing import Any

import torch
from torch import nn

from probescope.errors import ProbescopeError

_SOFTMAX_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}


def blocks_path(model: Any) -> str:
    """The dotted name of the list of transformer blocks."""
    n_layers = model.config.get_text_config().num_hidden_layers
    for module in model.get_decoder().modules():
        if isinstance(module, nn.ModuleList) and len(module) == n_layers:
            return path_of(model, module)
    raise ProbescopeError(
        f"Found no list of {n_layers} blocks in {type(model).__name__}. Use a decoder-only model."
    )


def path_of(model: nn.Module, module: nn.Module) -> str:
    return str(next(name for name, candidate in model.named_modules() if candidate is module))


def input_device(model: Any) -> torch.device:
    """Where token ids go. An embedding that is offloaded lies on no device between passes."""
    embedding = model.get_input_embeddings()
    hook = getattr(embedding, "_hf_hook", None)
    place = getattr(hook, "execution_device", None)
    return torch.device(embedding.weight.device if place is None else place)


def hidden_state(output: Any) -> torch.Tensor:
    """Most blocks return the residual stream, and a few a tuple that begins with it."""
    state: torch.Tensor = output[0] if isinstance(output, tuple) else output
    return state


def with_hidden_state(output: Any, state: torch.Tensor) -> Any:
    return (state, *output[1:]) if isinstance(output, tuple) else state


def takes_position_ids(model: Any) -> bool:
    return "position_ids" in inspect.signature(model.forward).parameters


def cached_numbers_per_token(model: Any) -> int:
    """Keys and values over all layers. An estimate, for sizing batches."""
    config = model.config.get_text_config()
    heads = getattr(config, "num_attention_heads", 1)
    shared_heads = getattr(config, "num_key_value_heads", None) or heads
    return int(2 * config.num_hidden_layers * config.hidden_size * shared_heads // heads)


def packable_length(model: Any) -> float:
    """How long a sequence may be for a tree mask to say all there is about what a token sees."""
    config = model.config.get_text_config()
    if (
        not takes_position_ids(model)
        or getattr(config, "alibi", False)
        or getattr(model, "_is_stateful", False)
        or not set(getattr(config, "layer_types", None) or ()) <= _SOFTMAX_ATTENTION
    ):
        return 0
    windows = (getattr(config, name, None) for name in ("sliding_window", "attention_chunk_size"))
    return min(filter(None, windows), default=float("inf"))
