"""Moving tensors between the host and a model's devices, and living within a device's memory."""

import gc
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import torch

from probescope.errors import ProbescopeError
from probescope.probes.arrays import Floats, Ints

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


class Indices(dict[torch.device, torch.Tensor]):
    """`indices[device]`, copied there once: each such copy waits for the device to finish."""

    def __init__(self, numbers: Ints) -> None:
        self.numbers = numbers

    def __missing__(self, device: torch.device) -> torch.Tensor:
        self[device] = torch.as_tensor(self.numbers, device=device)
        return self[device]


class Downloads:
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


def halving(work: Callable[[int], T], size: int) -> tuple[T, int]:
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
def within_memory() -> Iterator[None]:
    """For work that has no smaller size."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if is_out_of_memory(error):
            raise ProbescopeError(_NO_ROOM) from error
        raise
