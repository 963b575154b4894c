"""Model anatomy: where a model keeps its parts, and all else that differs between families."""

import inspect
from typing import Any

import numpy as np
import torch
from torch import nn

from probescope.errors import ProbescopeError

_SOFTMAX_ATTENTION = {"full_attention", "sliding_attention", "chunked_attention"}
_WITH_A_STATE = {"linear_attention", "conv", "hybrid", "mamba", "attention", "mlp", "moe"}
# Settings past which what a token sees depends on its place in the row, pads included.
_ROW_LIMITS = ("attention_chunk_size", "keep_window_size")
# Exactly down(silu(gate(x)) * up(x)). Others have the same parts, and clamp or scale between them.
_PLAIN_GATED = {
    f"{family}MLP" for family in ("Llama", "Mistral", "Olmo2", "Olmo3", "Qwen2", "Qwen3", "SmolLM3")
}


def n_layers(config: Any) -> int:
    return int(config.get_text_config().num_hidden_layers)


def hidden_size(config: Any) -> int:
    return int(config.get_text_config().hidden_size)


def max_positions(config: Any) -> int | None:
    return getattr(config.get_text_config(), "max_position_embeddings", None)


def blocks_path(model: Any) -> str:
    """The dotted name of the list of transformer blocks."""
    count = n_layers(model.config)
    # Some families call their head `decoder`.
    for module in (*model.get_decoder().modules(), *model.base_model.modules()):
        if isinstance(module, nn.ModuleList) and len(module) == count:
            return path_of(model, module)
    raise ProbescopeError(
        f"Found no list of {count} blocks in {type(model).__name__}. Use a decoder-only model."
    )


def head_path(model: Any) -> str:
    if (head := model.get_output_embeddings()) is None:
        raise ProbescopeError(
            f"{type(model).__name__} has no head that gives next tokens. Use a language model."
        )
    return path_of(model, head)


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


def is_plain_gated_mlp(module: Any) -> bool:
    return type(module).__name__ in _PLAIN_GATED and module.config.hidden_act == "silu"


def residual_stream(model: Any, output: Any, length: int) -> torch.Tensor:
    """The residual stream in what a block returned for one text of `length` tokens."""
    shape = (1, length, hidden_size(model.config))
    state, others = hidden_state(output), output[1:] if isinstance(output, tuple) else ()
    several = isinstance(state, torch.Tensor) and state.numel() > np.prod(shape)
    if several or any(getattr(other, "shape", None) == shape for other in others):
        raise no_single_stream(model, "has several residual streams")
    if getattr(state, "shape", None) != shape:
        raise no_single_stream(
            model, "has blocks that return no residual stream of its hidden size"
        )
    return state


def no_single_stream(model: Any, reason: str) -> ProbescopeError:
    return ProbescopeError(
        f"{type(model).__name__} {reason}, so a layer has no one vector for a token to probe or "
        "steer. Use another model."
    )


def cached_numbers_per_token(model: Any) -> int:
    """Keys and values over all layers. An estimate, for sizing batches."""
    total = 0
    for layer in model.config.get_text_config().per_layer_config:
        heads = getattr(layer, "num_attention_heads", None) or 1
        shared_heads = getattr(layer, "num_key_value_heads", None) or heads
        total += int(2 * layer.hidden_size * np.mean(shared_heads) / np.mean(heads))
    return total


def max_length(config: Any) -> int | None:
    """Past `index_topk` sparse attention picks its keys, and the batch decides between ties."""
    return min(_values(config, "max_position_embeddings", "index_topk"), default=None)


def switch_lengths(config: Any) -> list[int]:
    """In a text longer than one of these, every position is encoded otherwise, the first too.

    Dynamic scaling begins past `max_position_embeddings`, which no text may exceed.
    """
    lengths = set()
    for settings in _values(config, "rope_parameters"):
        for rope in (settings, *(each for each in settings.values() if isinstance(each, dict))):
            if rope.get("rope_type") == "longrope" or "long_mscale" in rope:
                lengths.add(rope["original_max_position_embeddings"])
    return sorted(lengths)


def paddable_length(model: Any) -> float:
    """How long a row may be for pads on its left to change nothing."""
    config = model.config
    if not _layer_types(config) <= _SOFTMAX_ATTENTION | _WITH_A_STATE:
        return 0
    limits = switch_lengths(config) + _values(config, *_ROW_LIMITS)
    if _values(config, "attn_temperature_tuning"):
        limits += [scale - 1 for scale in _values(config, "floor_scale")]
    return min(limits, default=float("inf"))


def packable_length(model: Any) -> float:
    """How long a sequence may be for a tree mask to say all there is about what a token sees."""
    config = model.config
    if (
        not takes_position_ids(model)
        or getattr(model, "_is_stateful", False)
        or not _layer_types(config) <= _SOFTMAX_ATTENTION
        # These go by a token's place in the row, which in a tree is not its position.
        or _values(config, "alibi", "attn_temperature_tuning", "window_size")
    ):
        return 0
    return min([paddable_length(model), *_values(config, "sliding_window")])


def _layer_types(config: Any) -> set[str]:
    return set(getattr(config.get_text_config(), "layer_types", None) or ())


def _values(config: Any, *names: str) -> list[Any]:
    """What any layer has set. Layers may differ."""
    layers = config.get_text_config().per_layer_config
    return [value for layer in layers for name in names if (value := getattr(layer, name, None))]


def rename_cache(model: Any) -> None:
    """A model's own code may expect `past_key_values`, and let `cache` vanish into its **kwargs."""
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
