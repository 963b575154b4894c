"""Placing a model on devices, moving tensors between them, and living within their memory."""

import gc
import json
import os
import re
import shutil
import tempfile
import timeit
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import psutil
import torch

from probescope.errors import ProbescopeError
from probescope.files import remembered
from probescope.pipelines.backends.nnsight import anatomy
from probescope.pipelines.backends.nnsight.onednn import use_onednn
from probescope.probes.arrays import Floats, Ints

_STRATEGIES = ("auto", "balanced", "balanced_low_0", "sequential")
_DTYPES = ("auto", "float32", "bfloat16", "float16")
# Of bfloat16 products over float32 ones. Less would go to casts and to the precise blocks.
_LEAST_GAIN = 1.4

DeviceMap = str | dict[str, int | str]

T = TypeVar("T")

# Only CUDA's own allocator has a class for it. MPS, the CPU and CUDA's libraries say it in words.
_OUT_OF_MEMORY = re.compile(
    "out of memory|invalid buffer size|can't allocate memory|not enough memory|alloc_failed",
    re.IGNORECASE,
)
_NO_ROOM = (
    "The device ran out of memory on a single text. Shorten the texts or max_new_tokens, "
    "or use dtype bfloat16, a device_map or a smaller model."
)


def leave_a_core() -> None:
    """For the rest of this process's work, unless the user has chosen the number of threads."""
    if "OMP_NUM_THREADS" not in os.environ:
        usable = getattr(os, "sched_getaffinity", None)
        cores = len(usable(0)) if usable else os.cpu_count() or 1
        torch.set_num_threads(max(min(torch.get_num_threads(), cores - 1), 1))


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


def choose_dtype(dtype: str, device: str, saved: str) -> str:
    """On a CPU, `auto` rounds no weight: it keeps those `saved` in bfloat16 so, where that pays."""
    if dtype not in _DTYPES:
        raise ProbescopeError(f"There is no dtype '{dtype}'. Use {', '.join(_DTYPES)}.")
    if dtype != "auto":
        return dtype
    if device.startswith("cuda"):
        narrow = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        narrow = device == "cpu" and saved == "bfloat16" and _bfloat16_pays()
    return "bfloat16" if narrow else "float32"


def _bfloat16_pays() -> bool:
    """Measured once for a processor, since a choice that wavered would miss its own cache."""
    key = "products", str(sorted(torch.cpu.get_capabilities().items())), torch.__version__
    rates = remembered(key, product_rates)
    return rates["bfloat16"] > _LEAST_GAIN * rates["float32"]


@torch.inference_mode()
def product_rates(rows: int = 256, width: int = 1024, repeats: int = 20) -> dict[str, float]:
    """The processor's best operations a second in each dtype, as a model's layers multiply."""
    rates = {}
    for name in "float32", "bfloat16":
        states = torch.ones(rows, width, dtype=getattr(torch, name))
        layer = torch.nn.Sequential(torch.nn.Linear(width, width, bias=False, device="meta"))
        layer[0].weight = torch.nn.Parameter(states.new_ones(width, width))
        use_onednn(layer)
        seconds = timeit.repeat(partial(layer, states), number=1, repeat=repeats)
        rates[name] = 2 * rows * width**2 / min(seconds)
    return rates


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


def detach_from_files(model: Any) -> None:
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


class DeviceIndices(dict[torch.device, torch.Tensor]):
    """`indices[device]`, copied there once: each such copy waits for the device to finish."""

    def __init__(self, numbers: Ints) -> None:
        self.numbers = numbers

    def __missing__(self, device: torch.device) -> torch.Tensor:
        self[device] = torch.as_tensor(self.numbers, device=device)
        return self[device]


class HostCopies:
    """Copies to the host. On CUDA they have their own stream, and run beside the next blocks."""

    def __init__(self) -> None:
        self._streams: dict[torch.device, torch.cuda.Stream] = {}
        self._copies: list[torch.Tensor] = []

    def start(self, tensor: torch.Tensor) -> None:
        if tensor.is_cuda:
            if tensor.device not in self._streams:
                self._streams[tensor.device] = torch.cuda.Stream(tensor.device)  # type: ignore[no-untyped-call]
            stream = self._streams[tensor.device]
            stream.wait_stream(torch.cuda.current_stream(tensor.device))
            tensor.record_stream(stream)  # or its memory could be reused before it is read
            with torch.cuda.stream(stream):
                pinned = torch.empty(tensor.shape, dtype=tensor.dtype, pin_memory=True)
                tensor = pinned.copy_(tensor, non_blocking=True)
        self._copies.append(tensor)

    def finish(self) -> list[Floats]:
        for stream in self._streams.values():
            stream.synchronize()
        return [copy.cpu().numpy() for copy in self._copies]


def where_float64_works(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.cpu() if tensor.is_mps else tensor


def free_gpu_bytes(devices: Iterable[torch.device]) -> int | None:
    """On the fullest of the CUDA devices, counting what torch holds without using it."""
    return min(
        (
            torch.cuda.mem_get_info(device)[0]
            + torch.cuda.memory_reserved(device)
            - torch.cuda.memory_allocated(device)
            for device in devices
            if device.type == "cuda"
        ),
        default=None,
    )


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and bool(_OUT_OF_MEMORY.search(str(error)))
    )


def halve_until_it_fits(work: Callable[[int], T], size: int) -> tuple[T, int]:
    """`work(size)`, begun again with half the size while memory runs out; and the size that fit."""
    while size:
        try:
            return work(size), size
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            size //= 2
        gc.collect()  # out here, where the traceback no longer holds the failed pass's tensors
    raise ProbescopeError(_NO_ROOM)


@contextmanager
def explaining_out_of_memory() -> Iterator[None]:
    """For work that has no smaller size."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise ProbescopeError(_NO_ROOM) from error
        raise


def memory_use() -> dict[str, tuple[int, int]]:
    """Bytes used and in all, by device: the process's on the host now, and its peak on each GPU."""
    uses = {"cpu": (psutil.Process().memory_info().rss, psutil.virtual_memory().total)}
    for number in range(torch.cuda.device_count()):
        if used := torch.cuda.max_memory_allocated(number):
            uses[f"cuda:{number}"] = used, torch.cuda.get_device_properties(number).total_memory
    if torch.backends.mps.is_available():
        uses["mps"] = torch.mps.driver_allocated_memory(), torch.mps.recommended_max_memory()
    return uses
