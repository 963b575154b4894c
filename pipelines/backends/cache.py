"""Model outputs on disk: a folder for each model, and a file for each key."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from probescope.errors import ProbescopeError
from probescope.files import cache_folder, check_room, drafted

Arrays: TypeAlias = dict[str, NDArray[Any]]

SHARD_SUFFIX = ".safetensors"

_MORE_ROOM = (
    "Free some space (see `probescope cache list`) or set PROBESCOPE_CACHE to a larger disk, "
    "then repeat the command; finished work is kept."
)


def held_bytes(cache: Mapping[str, Arrays]) -> int:
    """Of a cache in memory."""
    return sum(array.nbytes for arrays in cache.values() for array in arrays.values())


class Cache(Protocol):
    """Keys are `MODEL/NAME`."""

    def __contains__(self, key: str, /) -> bool: ...
    def __getitem__(self, key: str, /) -> Arrays: ...
    def __setitem__(self, key: str, arrays: Arrays, /) -> None: ...
    def __iter__(self) -> Iterator[str]: ...


class DiskCache:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = (folder or cache_folder() / "shards").absolute()

    def __contains__(self, key: str) -> bool:
        """A damaged shard is a miss."""
        path = self._path(key)
        if not path.exists():
            return False
        if self._load(key) is not None:
            return True
        logging.getLogger(__name__).warning(
            "The cache shard %s is damaged, and will be made again.", path.name
        )
        with suppress(OSError):
            path.unlink()
        return False

    def __getitem__(self, key: str) -> Arrays:
        if (arrays := self._load(key)) is None:
            raise ProbescopeError(
                f"The cache shard {key} was deleted or damaged while in use. "
                "Repeat the command, which makes it again; published results are intact."
            )
        return arrays

    def __setitem__(self, key: str, arrays: Arrays) -> None:
        path = self._path(key)
        # safetensors writes an array's memory as it lies.
        arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with drafted(path) as draft:
                draft.write_bytes(save(arrays, {"checksum": _checksum(key, arrays)}))
        except OSError as error:
            raise ProbescopeError(
                f"Could not write to the cache in {self.folder}: {error.strerror}. {_MORE_ROOM}"
            ) from error

    def __iter__(self) -> Iterator[str]:
        return (
            f"{file.parent.name}/{file.stem}" for file in self.folder.glob(f"*/*{SHARD_SUFFIX}")
        )

    def check_room(self, size: int, purpose: str) -> None:
        check_room(self.folder, size, purpose, f"Choose fewer --layers or rows. Or: {_MORE_ROOM}")

    def _load(self, key: str) -> Arrays | None:
        try:
            with safe_open(self._path(key), "numpy") as file:
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                stored = (file.metadata() or {}).get("checksum")
        except (FileNotFoundError, SafetensorError):
            return None
        return arrays if stored == _checksum(key, arrays) else None

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}{SHARD_SUFFIX}"


def _checksum(key: str, arrays: Arrays) -> str:
    """It covers the key too, so that no shard passes for another."""
    checksum = xxhash.xxh3_128(key.encode())
    for name, array in sorted(arrays.items()):
        checksum.update(f"{name} {array.dtype} {array.shape}".encode())
        checksum.update(array.reshape(-1).data)
    return checksum.hexdigest()
