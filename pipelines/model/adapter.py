"""LoRA adapters, merged into their base so that the rest sees a plain model."""

import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open

from probescope.errors import ProbescopeError
from probescope.pipelines.model import anatomy
from probescope.pipelines.model.source import ADAPTER_CONFIG, CONFIG, Source, find, loading

_WEIGHTS = "adapter_model.safetensors"


def is_adapter(source: Source) -> bool:
    return source.file(ADAPTER_CONFIG) is not None


def find_base(adapter: Source, pinned: str | None) -> Source:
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
    if adapter.first_of(_WEIGHTS) is None:
        raise ProbescopeError(
            f"'{adapter.name}' has no {_WEIGHTS}, and a pickle such as adapter_model.bin is never "
            "loaded. If you trust the adapter, load it with peft and call save_pretrained."
        )
    name = settings.get("base_model_name_or_path")
    if not name or not isinstance(name, str):
        raise ProbescopeError(
            f"'{adapter.name}' names no base. Set base_model_name_or_path in its {ADAPTER_CONFIG}."
        )
    try:
        base = _moved(adapter, name, pinned) or find(name, pinned or settings.get("revision"))
    except ProbescopeError as error:
        raise ProbescopeError(
            f"{error} It is the base that {ADAPTER_CONFIG} names in '{adapter.name}'."
        ) from error
    if is_adapter(base):
        raise ProbescopeError(
            f"The base of '{adapter.name}' holds an adapter too. Merge that one with peft first."
        )
    return base


def merge(model: Any, adapter: Source) -> Any:
    weights = adapter.first_of(_WEIGHTS)
    assert weights is not None
    with loading(adapter.name), warnings.catch_warnings(action="ignore"):
        from peft import LoraConfig, PeftModel

        config = LoraConfig.from_pretrained(str(weights.parent))
        config.megatron_config = None  # with one, peft imports the module that the config names
        _grow_vocabulary(model, weights)
        adapted = PeftModel(model, config)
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
        return adapted.merge_and_unload(safe_merge=True)


def _grow_vocabulary(model: Any, weights: Path) -> None:
    """An adapter that was trained with added tokens brings whole embeddings."""
    path = anatomy.path_of(model, model.get_input_embeddings())
    with safe_open(weights, "pt") as file:
        for key in file.keys():  # noqa: SIM118
            if key.endswith((f"{path}.weight", f"{path}.base_layer.weight")):
                model.resize_token_embeddings(
                    file.get_slice(key).get_shape()[0], mean_resizing=False
                )


def _moved(adapter: Source, name: str, pinned: str | None) -> Source | None:
    """A relative path counts from where training ran, which is usually above the adapter."""
    if pinned is None or adapter.commit or Path(name).is_absolute():
        return None
    folders = (folder / name for folder in Path(adapter.name).parents)
    found = (find(str(folder), None) for folder in folders if (folder / CONFIG).is_file())
    return next((base for base in found if base.revision(with_code=False) == pinned), None)
