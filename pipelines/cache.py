"""Model outputs on disk: a folder for each model, and a file for each key."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import platformdirs
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from probescope.errors import ProbescopeError
from probescope.pipelines.disk import check_room, drafted

Arrays: TypeAlias = dict[str, NDArray[Any]]

SHARD_SUFFIX = ".safetensors"

_MORE_ROOM = (
    "Free some space (see `probescope cache list`) or set PROBESCOPE_CACHE to a larger disk, "
    "then repeat the command; finished work is kept."
)


def cache_folder() -> Path:
    return Path(os.environ.get("PROBESCOPE_CACHE") or platformdirs.user_cache_dir("probescope"))


def digest(*parts: object) -> str:
    """A key for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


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
        """Opening checks the header against the file's size, so a truncated shard is a miss."""
        try:
            with safe_open(self._path(key), "numpy"):
                return True
        except FileNotFoundError:
            return False
        except SafetensorError:
            logging.getLogger(__name__).warning(
                "The cache shard %s is damaged, and will be made again.", self._path(key).name
            )
            with suppress(OSError):
                self._path(key).unlink()
            return False

    def __getitem__(self, key: str) -> Arrays:
        try:
            return load_file(self._path(key))
        except (FileNotFoundError, SafetensorError):
            raise ProbescopeError(
                f"The cache shard {key} was deleted or damaged while in use. "
                "Repeat the command, which makes it again; published results are intact."
            ) from None

    def __setitem__(self, key: str, arrays: Arrays) -> None:
        path = self._path(key)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with drafted(path) as draft:
                draft.write_bytes(save(arrays))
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

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}{SHARD_SUFFIX}"
