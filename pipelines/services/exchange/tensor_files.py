"""The arrays of a probe file, which is small and may be a GGUF control vector."""

import struct
import zipfile
from pathlib import Path

import numpy as np
from gguf import GGUFReader, GGUFValueType, dequantize

from probescope.errors import ProbescopeError
from probescope.pipelines.backends.cache import Arrays
from probescope.pipelines.data.array_files import TensorFile, open_arrays, refusing_damage, widened

MAX_BYTES = 64 * 2**20
_MAX_GGUF_ITEMS = 5_000  # tensors and values: a control vector has about one for each layer


def read_tensors(path: Path) -> TensorFile:
    """Of a GGUF file, or of any that `open_arrays` takes. The arrays are copied into memory."""
    with refusing_damage(path):
        if path.is_file():
            _check_size(path, path.stat().st_size)
            if path.suffix.lower() == ".gguf":
                return _gguf(path)
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(path, sum(member.file_size for member in archive.infolist()))
    file = open_arrays(path)
    _check_size(path, sum(array.nbytes for array in file.arrays.values()))  # views of one storage
    arrays = {name: np.array(widened(array)) for name, array in file.arrays.items()}
    return TensorFile(arrays, file.metadata)


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise ProbescopeError(
            f"{path.name} holds {size / 2**20:,.0f} MiB, and the limit for a probe is "
            f"{MAX_BYTES // 2**20} MiB. Save the probe alone."
        )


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
