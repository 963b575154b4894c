"""Model outputs on disk: a folder for each model, and a file, called a shard, for each key."""

import json
import logging
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from probescope.errors import ProbescopeError
from probescope.files import cache_folder, check_room, digest, drafted

Arrays: TypeAlias = dict[str, NDArray[Any]]

_SHARD_SUFFIX = ".safetensors"

_MORE_ROOM = (
    "Free some space (see `probescope cache list`) or set PROBESCOPE_CACHE to a larger disk, "
    "then repeat the command; finished work is kept."
)

_VERSION = 2  # Raise it when a shard's layout, or what the model gives for a request, changes.
_LABEL = "model.json"  # rewritten on each use, so that its time is that of the last one


def model_key(revision: str, dtype: str, arithmetic: str) -> str:
    """The first part of every key of a model's outputs, and the name of their folder."""
    return digest(_VERSION, revision, dtype, arithmetic)


def held_bytes(cache: Mapping[str, Arrays]) -> int:
    """Of a cache in memory."""
    return sum(array.nbytes for arrays in cache.values() for array in arrays.values())


class Cache(Protocol):
    """Keys are `MODEL/NAME`, where `MODEL` is a `model_key`."""

    def __contains__(self, key: str, /) -> bool: ...
    def __getitem__(self, key: str, /) -> Arrays: ...
    def __setitem__(self, key: str, arrays: Arrays, /) -> None: ...
    def __iter__(self) -> Iterator[str]: ...


@dataclass(frozen=True)
class ModelFolder:
    """What the cache holds of one model. Without a label, the first three fields are None."""

    model: str | None
    revision: str | None
    dtype: str | None
    shards: int
    bytes: int
    last_used: datetime
    folder: Path

    def delete(self) -> None:
        shutil.rmtree(self.folder)


class DiskCache:
    """A `Cache` that other processes may use at the same time."""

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
            f"{file.parent.name}/{file.stem}" for file in self.folder.glob(f"*/*{_SHARD_SUFFIX}")
        )

    def check_room(self, size: int, purpose: str) -> None:
        check_room(self.folder, size, purpose, f"Choose fewer --layers or rows. Or: {_MORE_ROOM}")

    def mark_used(self, key: str, name: str, revision: str, dtype: str) -> None:
        """Label the folder of the model with this `model_key`, for `models` to list."""
        with suppress(OSError):  # A full or read-only cache can still be read.
            (self.folder / key).mkdir(parents=True, exist_ok=True)
            label = json.dumps([name, revision, dtype])
            (self.folder / key / _LABEL).write_text(label, encoding="utf-8")

    def models(self) -> list[ModelFolder]:
        """The largest first."""
        folders = (path for path in self.folder.glob("[0-9a-f]" * 32) if path.is_dir())
        return sorted(map(_model_folder, folders), key=lambda held: -held.bytes)

    def _load(self, key: str) -> Arrays | None:
        try:
            with safe_open(self._path(key), "numpy") as file:
                arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
                stored = (file.metadata() or {}).get("checksum")
        except (FileNotFoundError, SafetensorError):
            return None
        return arrays if stored == _checksum(key, arrays) else None

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}{_SHARD_SUFFIX}"


def _checksum(key: str, arrays: Arrays) -> str:
    """It covers the key too, so that no shard passes for another."""
    checksum = xxhash.xxh3_128(key.encode())
    for name, array in sorted(arrays.items()):
        checksum.update(f"{name} {array.dtype} {array.shape}".encode())
        checksum.update(array.reshape(-1).data)
    return checksum.hexdigest()


def _model_folder(folder: Path) -> ModelFolder:
    try:
        model, revision, dtype = json.loads((folder / _LABEL).read_bytes())
    except (FileNotFoundError, ValueError):
        model = revision = dtype = None
    files = {}
    for path in folder.iterdir():
        with suppress(FileNotFoundError):  # a draft, renamed by a run in progress
            files[path] = path.stat()
    used = max((file.st_mtime for file in files.values()), default=folder.stat().st_mtime)
    return ModelFolder(
        model,
        revision,
        dtype,
        sum(path.suffix == _SHARD_SUFFIX for path in files),
        sum(file.st_size for file in files.values()),
        datetime.fromtimestamp(used, UTC),
        folder,
    )
