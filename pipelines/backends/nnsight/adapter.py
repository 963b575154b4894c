"""LoRA adapters, applied to their base so that the rest sees a plain model."""

import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from probescope.errors import ProbescopeError
from probescope.pipelines.backends.nnsight import anatomy
from probescope.pipelines.backends.nnsight.arithmetic import is_narrow, widen
from probescope.pipelines.backends.nnsight.source import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    ModelFiles,
    explaining_failures,
)

# Other ways to start training, such as PiSSA, change the base's weights when the adapter loads.
_STARTS_FROM_THE_BASE = (True, False, "gaussian", "eva", "orthogonal")


def apply_adapter(model: Any, adapter: ModelFiles) -> Any:
    """Merged into float32 weights. Beside 16-bit ones, where rounding would take much of it."""
    weights = adapter.file(ADAPTER_WEIGHTS)
    assert weights is not None
    with explaining_failures(adapter.name), warnings.catch_warnings(action="ignore"):
        from peft import LoraConfig, PeftModel

        config = LoraConfig.from_pretrained(str(weights.parent))
        config.megatron_config = None  # with one, peft imports the module that the config names
        _grow_vocabulary(model, weights)
        if config.init_lora_weights not in _STARTS_FROM_THE_BASE:
            widen(*model.parameters())
        adapted = PeftModel(model, config)
        widen(*(each for name, each in model.named_parameters() if "default" in name.split(".")))
        report = adapted.load_adapter(str(weights.parent), "default", torch_device="cpu")
        # peft saves a second copy of a whole embedding, and has no place to load it to.
        unplaced = [key for key in report.unexpected_keys if ".modules_to_save." not in key]
        if unmatched := [*report.missing_keys, *unplaced]:
            raise ProbescopeError(
                f"The weights in '{adapter.name}' do not match its base at {min(unmatched)}. "
                f"Check its {ADAPTER_CONFIG}."
            )
        # Merged into a shared matrix, a change to the embedding would reach the head as well.
        for module in model.get_output_embeddings().modules():
            for name, shared in list(module.named_parameters(recurse=False)):
                setattr(module, name, torch.nn.Parameter(shared.clone(), requires_grad=False))
        return _merge_where_exact(adapted)


def _merge_where_exact(adapted: Any) -> Any:
    from peft.tuners import lora

    model, unmerged = adapted.get_base_model(), {}
    for name, layer in list(model.named_modules()):
        if type(layer) is lora.Linear and is_narrow(layer.weight) and _is_plain(layer):
            unmerged[name] = layer
            model.set_submodule(name, layer.get_base_layer())
        elif isinstance(layer, lora.LoraLayer):
            widen(*layer.parameters())
    model = adapted.merge_and_unload(safe_merge=True)
    for name, layer in unmerged.items():
        model.set_submodule(name, layer)
    return model


def _is_plain(layer: Any) -> bool:
    """Other variants may depend on more than a layer's input, and peft then refuses to merge."""
    return not layer.lora_variant or layer.use_dora["default"]


def _grow_vocabulary(model: Any, weights: Path) -> None:
    """An adapter that was trained with added tokens brings whole embeddings."""
    path = anatomy.path_of(model, model.get_input_embeddings())
    with safe_open(weights, "pt") as file:
        for key in file.keys():  # noqa: SIM118
            if key.endswith((f"{path}.weight", f"{path}.base_layer.weight")):
                model.resize_token_embeddings(
                    file.get_slice(key).get_shape()[0], mean_resizing=False
                )
