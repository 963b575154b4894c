"""The named arrays in a file from another tool, memory-mapped. Nothing in a file is ever run."""

import json
import math
import mmap
import pickle
import re
import shutil
import struct
import tempfile
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from probescope.errors import ProbescopeError

BFLOAT16 = np.dtype("V2")  # NumPy lacks the type, and saves JAX's as this
_CHECKED_BYTES = 2**28  # of an npz file, up to which its checksums are worth a pass
_SAFETENSORS_TYPES = {
    "F64": "<f8",
    "F32": "<f4",
    "F16": "<f2",
    "BF16": BFLOAT16.str,
    "I64": "<i8",
    "I32": "<i4",
    "U8": "u1",
    "BOOL": "?",
}
_DAMAGE = (
    EOFError,
    IndexError,
    KeyError,
    OSError,
    OverflowError,
    MemoryError,  # a header that claims a huge array
    RuntimeError,  # an encrypted archive, or an unknown compression
    SafetensorError,
    struct.error,
    TypeError,  # an array that is cut short
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)
_FROM_SKLEARN = (
    'p = joblib.load("{path}"); numpy.savez("probe.npz", weight=p.coef_, bias=p.intercept_, '
    "classes=p.classes_.astype(str))"
)
_FROM_TORCH = (
    'w = torch.load("{path}", weights_only=False); torch.save(THE_TENSORS_IN_w, "tensors.pt"). '
    "Those of a module are its state_dict(), and a NumPy array needs torch.as_tensor"
)
_FROM_OBJECTS = (
    'w = numpy.load("{path}", allow_pickle=True); '
    'numpy.save("array.npy", numpy.asarray(THE_ARRAY_IN_w, dtype=float))'
)
_PICKLES = (".pkl", ".pickle", ".joblib")


@dataclass(frozen=True)
class TensorFile:
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    metadata: dict[str, str] = field(default_factory=dict)
    lists: dict[str, list[str]] = field(default_factory=dict)  # each one's entries in `arrays`


def open_arrays(path: Path) -> TensorFile:
    """Of a safetensors, npy, npz or torch file. A pickle is refused, with how to convert it."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise ProbescopeError(f"There is no file {path}. Check the path.")
    if suffix in _PICKLES:
        raise _pickle_refusal(path, _FROM_SKLEARN)
    if suffix not in _READERS:
        raise ProbescopeError(
            f"Cannot read {path.name}. Give a .safetensors, .npy, .npz or .pt file."
        )
    with refusing_damage(path):
        return _READERS[suffix](path)


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Turns what a reader raises into an error with a remedy."""
    try:
        yield
    except PermissionError as error:
        raise ProbescopeError(f"{path} cannot be read: {error.strerror}.") from error
    except _DAMAGE as error:
        with path.open("rb") as file:
            start = file.read(256)
        suffix = path.suffix.lower()
        if b"/data.pkl" in start and _READERS.get(suffix) is not _torch:
            raise _pickle_refusal(path, _FROM_TORCH) from None
        if start.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")):
            raise _pickle_refusal(path, _FROM_SKLEARN) from None
        raise ProbescopeError(
            f"{path.name} is damaged, or not a {suffix} file. Save or copy it again."
        ) from error


def widened(array: NDArray[Any]) -> NDArray[Any]:
    """bfloat16 as float32, of which it is the upper half. Any other type stays."""
    if array.dtype != BFLOAT16:
        return array
    return np.asarray(array.view("<u2").astype(np.uint32) << 16).view(np.float32)


def release(array: Any) -> None:
    """Let go of the pages of its file that have been read, which count as the process's memory."""
    while isinstance(array, np.ndarray):
        array = array.base
    # A map that can be written to, such as a user's own, may hold changes.
    if isinstance(array, mmap.mmap) and memoryview(array).readonly and hasattr(array, "madvise"):
        array.madvise(mmap.MADV_DONTNEED)


def named_arrays(given: Any) -> TensorFile:
    """Of an array or a tensor, or of dicts and lists of them. Other values become metadata."""
    file = TensorFile()

    def add(name: str, value: Any) -> None:
        if not _holds_arrays(value):
            file.metadata[name or "value"] = json.dumps(value, default=str, skipkeys=True)
        elif _is_array(value):
            file.arrays[name or "array"] = _as_numpy(value)
        elif not isinstance(value, Mapping) and _are_rows(value):
            file.arrays[name or "array"] = np.stack(list(map(_as_numpy, value)))
        else:
            for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
                numbered = str(key).lstrip("-").isdigit() and "hidden_state" not in name
                add(entry := f"{name}{'.' * bool(name)}{'layer_' * numbered}{key}", each)
                if not isinstance(value, Mapping):
                    file.lists.setdefault(name, []).append(entry)

    add("", given)
    texts = {key: json.loads(text) for key, text in file.metadata.items()}
    file.metadata.update({key: text for key, text in texts.items() if isinstance(text, str)})
    return file


def holds_floats(value: Any) -> bool:
    """Whether it is an array, a tensor or a DataFrame of them."""
    kinds = getattr(value, "dtypes", None) if hasattr(value, "columns") else None
    kinds = [getattr(value, "dtype", "")] if kinds is None else list(kinds)
    return _is_array(value) and all(re.search(r"float|[<>]f\d|V2", str(kind)) for kind in kinds)


def _is_array(value: Any) -> bool:
    return hasattr(value, "shape") and hasattr(value, "__array__")


def _holds_arrays(value: Any) -> bool:
    inner = value.values() if isinstance(value, Mapping) else value
    is_container = isinstance(value, Mapping | list | tuple)
    return any(map(_holds_arrays, inner)) if is_container else _is_array(value)


def _are_rows(values: Any) -> bool:
    shapes = {tuple(each.shape) if _is_array(each) else (0, 0) for each in values}
    return len(shapes) == 1 and len(shapes.pop()) < 2


def _as_numpy(array: Any) -> NDArray[Any]:
    if not hasattr(array, "detach"):
        found = np.asarray(array)
        return found.view(BFLOAT16) if found.dtype.name == "bfloat16" else found
    import torch  # It is a tensor, so this costs nothing.

    tensor = array.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return np.asarray(tensor.view(torch.int16).numpy()).view(BFLOAT16)
    return np.asarray(tensor.numpy())


def _pickle_refusal(path: Path, conversion: str) -> ProbescopeError:
    return ProbescopeError(
        f"{path.name} holds a pickle, which can run code, so it is never loaded. If you trust it, "
        f"convert it in Python: {conversion.format(path=path.name)}"
    )


def _mapped(file: IO[bytes]) -> mmap.mmap:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _mapped_npy(path: Path, content: mmap.mmap, start: int, end: int) -> NDArray[Any]:
    content.seek(start)
    first = npy.read_magic(content) == (1, 0)
    header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
    shape, by_column, dtype = header(content)
    if dtype.hasobject:
        raise _pickle_refusal(path, _FROM_OBJECTS)
    if content.tell() + math.prod(shape) * dtype.itemsize > end:
        raise EOFError
    return np.ndarray(shape, dtype, content, content.tell(), order="F" if by_column else "C")


def _npy(path: Path) -> TensorFile:
    with path.open("rb") as file:
        content = _mapped(file)
    return TensorFile({"array": _mapped_npy(path, content, 0, len(content))})


def _npz(path: Path) -> TensorFile:
    """A compressed array is unpacked into a temporary file, and that is mapped."""
    arrays = {}
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        whole = _mapped(file)
        for member in archive.infolist():
            if member.compress_type == zipfile.ZIP_STORED:
                if len(whole) <= _CHECKED_BYTES:
                    archive.read(member)
                name_and_extra = struct.unpack_from("<HH", whole, member.header_offset + 26)
                content, start = whole, member.header_offset + 30 + sum(name_and_extra)
            else:
                with archive.open(member) as packed, tempfile.TemporaryFile() as unpacked:
                    shutil.copyfileobj(packed, unpacked)
                    unpacked.flush()
                    content, start = _mapped(unpacked), 0
            name = member.filename.removesuffix(".npy")
            arrays[name] = _mapped_npy(path, content, start, start + member.file_size)
    unnamed = [f"arr_{number}" for number in range(len(arrays))]  # as savez(file, *rows) gives
    entries = list(takewhile(arrays.__contains__, unnamed))
    return TensorFile(arrays, lists={"": entries} if entries else {})


def _safetensors(path: Path) -> TensorFile:
    """The library checks the header, but would copy each array, and cannot give bfloat16."""
    with safe_open(path, "numpy") as checked, path.open("rb") as file:
        names, metadata, content = checked.keys(), checked.metadata() or {}, _mapped(file)
    (size,) = struct.unpack_from("<Q", content)
    header, arrays = json.loads(content[8 : 8 + size]), {}
    for name in sorted(names):
        kind, start = header[name]["dtype"], 8 + size + header[name]["data_offsets"][0]
        if kind not in _SAFETENSORS_TYPES:
            raise ProbescopeError(f"'{name}' in {path.name} has type {kind}. Save it as float32.")
        arrays[name] = np.ndarray(header[name]["shape"], _SAFETENSORS_TYPES[kind], content, start)
    return TensorFile(arrays, metadata)


def _torch(path: Path) -> TensorFile:
    try:
        import torch
    except ModuleNotFoundError:
        raise ProbescopeError(
            f"Reading {path.name} needs torch. Install it, or save the file as safetensors."
        ) from None
    # Before this release, a crafted file could run code in spite of weights_only.
    if torch.__version__ < "2.6":
        raise ProbescopeError(f"Reading {path.name} safely needs torch 2.6 or later. Upgrade it.")
    try:
        with warnings.catch_warnings(action="ignore"):
            given = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError:
        raise _pickle_refusal(path, _FROM_TORCH) from None
    return named_arrays(given)


_READERS: dict[str, Callable[[Path], TensorFile]] = {
    ".safetensors": _safetensors,
    ".npy": _npy,
    ".npz": _npz,
    **dict.fromkeys((".pt", ".pth", ".bin", ".ckpt"), _torch),
}
SUFFIXES = (".safetensors", ".npy", ".npz", ".pt", ".pth")  # never those of a model's name
