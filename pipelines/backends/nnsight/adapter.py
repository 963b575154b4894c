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
    CONFIG,
    Fingerprint,
    ModelFiles,
    explaining_failures,
    find_files,
)

# Other ways to start training, such as PiSSA, change the base's weights when the adapter loads.
_STARTS_FROM_THE_BASE = (True, False, "gaussian", "eva", "orthogonal")


def is_adapter(source: ModelFiles) -> bool:
    return source.file(ADAPTER_CONFIG) is not None


def find_base(adapter: ModelFiles, pinned: str | None) -> ModelFiles:
    """The model that `adapter` names; `pinned` is the revision that it had in an earlier run."""
    settings = adapter.settings(ADAPTER_CONFIG)
    if settings.get("peft_type") != "LORA" or settings.get("layer_replication"):
        raise ProbescopeError(
            f"'{adapter.name}' is not a plain LoRA adapter. Merge it with peft, and name the "
            "folder that you save the merged model in."
        )
    if adapter.commit is None and any(Path(adapter.name).glob("model*.safetensors")):
        raise ProbescopeError(
            f"'{adapter.name}' holds both a model and an adapter, which may or may not be merged "
            "into it. Give each a folder of its own."
        )
    if adapter.file(ADAPTER_WEIGHTS) is None:
        raise ProbescopeError(
            f"'{adapter.name}' has no {ADAPTER_WEIGHTS}, and a pickle such as adapter_model.bin "
            "is never loaded. If you trust the adapter, load it with peft and call save_pretrained."
        )
    name = settings.get("base_model_name_or_path")
    if not name or not isinstance(name, str):
        raise ProbescopeError(
            f"'{adapter.name}' names no base. Set base_model_name_or_path in its {ADAPTER_CONFIG}."
        )
    try:
        base = _moved(adapter, name, pinned) or find_files(name, pinned or settings.get("revision"))
    except ProbescopeError as error:
        raise ProbescopeError(
            f"{error} It is the base that {ADAPTER_CONFIG} names in '{adapter.name}'."
        ) from error
    if is_adapter(base):
        raise ProbescopeError(
            f"The base of '{adapter.name}' holds an adapter too. Merge that one with peft first."
        )
    return base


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


def _moved(adapter: ModelFiles, name: str, pinned: str | None) -> ModelFiles | None:
    """A relative path counts from where training ran, which is usually above the adapter."""
    if pinned is None or adapter.commit or Path(name).is_absolute():
        return None
    folders = (folder / name for folder in Path(adapter.name).parents)
    found = (find_files(str(folder), None) for folder in folders if (folder / CONFIG).is_file())
    return next(
        (base for base in found if Fingerprint(base.folder, with_code=False).matches(pinned)), None
    )
