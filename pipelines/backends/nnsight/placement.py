"""Which devices a model runs on, and in what precision."""

import json
import shutil
import tempfile
import weakref
from typing import Any

import torch

from probescope.errors import ProbescopeError
from probescope.pipelines.backends.nnsight import anatomy
from probescope.pipelines.backends.nnsight.onednn import use_onednn

_STRATEGIES = ("auto", "balanced", "balanced_low_0", "sequential")
_DTYPES = ("auto", "float32", "bfloat16", "float16")

DeviceMap = str | dict[str, int | str]


def choose_device(device: str) -> str:
    if device == "auto":
        accelerator = torch.accelerator.current_accelerator(check_available=True)
        return accelerator.type if accelerator else "cpu"
    try:
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError):
        raise ProbescopeError(
            f"The device '{device}' is not available. Use auto, cpu, cuda or mps."
        ) from None
    return device


def choose_dtype(dtype: str, device: str) -> str:
    if dtype not in _DTYPES:
        raise ProbescopeError(f"There is no dtype '{dtype}'. Use {', '.join(_DTYPES)}.")
    if dtype != "auto":
        return dtype
    native = device.startswith("cuda") and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if native else "float32"


def several_gpus() -> bool:
    return torch.accelerator.device_count() > 1


def read_device_map(text: str, device: str) -> DeviceMap:
    if device != "auto":
        raise ProbescopeError("Give a device or a device map, not both.")
    if text in _STRATEGIES:
        return text
    try:
        places = json.loads(text)
    except json.JSONDecodeError:
        places = None
    if not places or not isinstance(places, dict):
        raise ProbescopeError(
            f"The device map '{text}' is not one of {', '.join(_STRATEGIES)}, or a JSON object "
            'such as {"model": 0, "lm_head": "cpu"}.'
        )
    for place in set(map(str, places.values())) - {"disk"}:
        choose_device(f"{choose_device('auto')}:{place}" if place.isdigit() else place)
    return places


def place(model: Any, device: str, device_map: DeviceMap | None) -> None:
    """Move a model off the CPU, in place."""
    model.eval().requires_grad_(False)
    if device_map is None:
        model.to(device)
    else:
        _spread(model, device_map)
    # oneDNN replaces modules, and with them would go the hooks that fetch their weights.
    if model.device.type == "cpu" and not hasattr(model, "_hf_hook"):
        use_onednn(model)


def leave_files(model: Any) -> None:
    """Weights that are still mapped from a file would change if it were overwritten."""
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.is_cpu:
            tensor.data = tensor.data.clone()


def _spread(model: Any, device_map: DeviceMap) -> None:
    from accelerate import dispatch_model, infer_auto_device_map
    from accelerate.utils import check_device_map, get_balanced_memory

    # The head is parted from a tied embedding before their room is measured.
    head = model.get_output_embeddings()
    for name, weights in list(head.named_parameters(recurse=False)):
        setattr(head, name, torch.nn.Parameter(weights.data, requires_grad=False))
    if isinstance(device_map, str):
        whole = {"no_split_module_classes": list(model._no_split_modules or ())}
        room = None
        if device_map != "sequential":
            room = get_balanced_memory(model, low_zero=device_map == "balanced_low_0", **whole)
        device_map = infer_auto_device_map(model, room, **whole)
    try:
        check_device_map(model, device_map)
    except ValueError as error:
        raise ProbescopeError(f"{str(error).partition(',')[0]}. Map every module.") from error
    folder = tempfile.mkdtemp(prefix="probescope-offload-")
    weakref.finalize(model, shutil.rmtree, folder, ignore_errors=True)
    dispatch_model(
        model, device_map, offload_dir=folder, skip_keys=model._skip_keys_device_placement
    )
    # nnsight sends inputs to the first parameter's device, and an offloaded one has none.
    if model.device.type == "meta":
        anchor = torch.zeros(0, dtype=model.dtype, device=anatomy.input_device(model))
        model.register_parameter("anchor", torch.nn.Parameter(anchor, requires_grad=False))
