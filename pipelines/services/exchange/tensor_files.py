"""The named arrays in a file from another tool. Nothing in such a file is ever run."""

import struct
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from gguf import GGUFReader, GGUFValueType, dequantize
from numpy.lib.format import read_array
from safetensors import SafetensorError, deserialize, safe_open

from probescope.errors import ProbescopeError
from probescope.pipelines.backends.cache import Arrays

MAX_BYTES = 64 * 2**20
_MAX_GGUF_ITEMS = 5_000  # tensors and values: a control vector has about one for each layer
_SAFETENSORS_TYPES = {
    "F64": "<f8",
    "F32": "<f4",
    "F16": "<f2",
    "I64": "<i8",
    "I32": "<i4",
    "U8": "u1",
    "BOOL": "?",
}
_DAMAGE = (
    EOFError,
    IndexError,
    KeyError,
    OverflowError,
    MemoryError,  # a header that claims a huge array
    RuntimeError,  # an encrypted archive, or an unknown compression
    SafetensorError,
    struct.error,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)
_FROM_SKLEARN = (
    'p = joblib.load("{path}"); numpy.savez("probe.npz", weight=p.coef_, bias=p.intercept_, '
    "classes=p.classes_.astype(str))"
)
_FROM_TORCH = (
    'w = torch.load("{path}", weights_only=True); safetensors.torch.save_file('
    'w if isinstance(w, dict) else {{"weight": w}}, "probe.safetensors")'
)
_FROM_OBJECTS = (
    'w = numpy.load("{path}", allow_pickle=True); '
    'numpy.save("probe.npy", numpy.asarray(THE_VECTOR_IN_w, dtype=float))'
)
_PICKLE_SUFFIXES = {
    **dict.fromkeys((".pkl", ".pickle", ".joblib"), _FROM_SKLEARN),
    **dict.fromkeys((".pt", ".pth", ".bin", ".ckpt"), _FROM_TORCH),
}


@dataclass(frozen=True)
class TensorFile:
    arrays: Arrays
    metadata: dict[str, str]


def read_tensors(path: Path) -> TensorFile:
    """Of a safetensors, npy, npz or GGUF file. A pickle is refused, with how to convert it."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise ProbescopeError(f"There is no file {path}. Check the path.")
    if suffix in _PICKLE_SUFFIXES:
        raise _pickle_refusal(path, _PICKLE_SUFFIXES[suffix])
    if suffix not in _READERS:
        raise ProbescopeError(f"Cannot read {path.name}. Give a {', '.join(_READERS)} file.")
    _check_size(path, path.stat().st_size)
    try:
        return _READERS[suffix](path)
    except _DAMAGE as error:
        if "allow_pickle" in str(error):
            raise _pickle_refusal(path, _FROM_OBJECTS) from None
        with path.open("rb") as file:
            start = file.read(256)
        if b"/data.pkl" in start:
            raise _pickle_refusal(path, _FROM_TORCH) from None
        if start.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")):
            raise _pickle_refusal(path, _FROM_SKLEARN) from None
        raise ProbescopeError(
            f"{path.name} is damaged, or not a {suffix} file. Save or copy it again."
        ) from error


def _pickle_refusal(path: Path, conversion: str) -> ProbescopeError:
    return ProbescopeError(
        f"{path.name} holds a pickle, which can run code, so it is never loaded. If you trust it, "
        f"convert it in Python: {conversion.format(path=path.name)}"
    )


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ProbescopeError(
            f"{path.name} holds {size / 2**20:,.0f} MiB, and the limit for a probe is "
            f"{MAX_BYTES // 2**20} MiB. Save the probe alone."
        )


def _npy(path: Path) -> TensorFile:
    with path.open("rb") as file:
        return TensorFile({"array": read_array(file, allow_pickle=False)}, {})


def _npz(path: Path) -> TensorFile:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        _check_size(path, sum(member.file_size for member in archive.infolist()))
        for name in archive.namelist():
            with archive.open(name) as file:
                arrays[name.removesuffix(".npy")] = read_array(file, allow_pickle=False)
    return TensorFile(arrays, {})


def _safetensors(path: Path) -> TensorFile:
    with safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
    arrays: Arrays = {}
    for name, tensor in sorted(deserialize(path.read_bytes())):  # type: ignore[no-untyped-call]
        kind, data = tensor["dtype"], tensor["data"]
        if kind == "BF16":  # which NumPy lacks: the upper half of a float32
            flat = (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
        elif kind in _SAFETENSORS_TYPES:
            flat = np.frombuffer(data, _SAFETENSORS_TYPES[kind])
        else:
            raise ProbescopeError(f"'{name}' in {path.name} has type {kind}. Save it as float32.")
        arrays[name] = flat.reshape(tensor["shape"])
    return TensorFile(arrays, metadata)


def _check_gguf_header(content: bytes) -> None:
    """GGUFReader believes a list's stated length, and would loop on past the file's end."""
    items, entries = struct.unpack_from("<QQ", content, 8)
    offset = 24
    if not entries:
        raise ValueError("There is no header.")

    def take(layout: str) -> int:
        nonlocal offset
        (value,) = struct.unpack_from(layout, content, offset)
        offset += struct.calcsize(layout)
        return int(value)

    def skip(kind: int) -> None:
        nonlocal items, offset
        if (items := items + 1) > _MAX_GGUF_ITEMS:
            raise ValueError("The header is too long.")
        name = GGUFValueType(kind).name
        if name == "ARRAY":
            inner = take("<I")
            for _ in range(take("<Q")):
                skip(inner)
        else:
            size = take("<Q") if name == "STRING" else np.dtype(name.lower()).itemsize
            offset += size

    for _ in range(entries):
        skip(GGUFValueType.STRING)
        skip(take("<I"))


def _gguf(path: Path) -> TensorFile:
    _check_gguf_header(path.read_bytes())
    reader = GGUFReader(path)
    metadata = {name: str(field.contents()) for name, field in reader.fields.items()}
    if metadata.get("general.architecture") != "controlvector":
        raise ProbescopeError(f"{path.name} is not a control vector. Give one, and not a model.")
    arrays: Arrays = {t.name: np.array(dequantize(t.data, t.tensor_type)) for t in reader.tensors}
    return TensorFile(arrays, metadata)


_READERS = {".safetensors": _safetensors, ".npy": _npy, ".npz": _npz, ".gguf": _gguf}
