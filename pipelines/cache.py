"""Model outputs on disk, one file for each key."""

import hashlib
import json
import os
import uuid
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import platformdirs
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

Arrays: TypeAlias = dict[str, NDArray[Any]]


def cache_folder() -> Path:
    return Path(os.environ.get("PROBESCOPE_CACHE") or platformdirs.user_cache_dir("probescope"))


def digest(*parts: object) -> str:
    """A key for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


class Cache(Protocol):
    def __contains__(self, key: str, /) -> bool: ...
    def __getitem__(self, key: str, /) -> Arrays: ...
    def __setitem__(self, key: str, arrays: Arrays, /) -> None: ...


class DiskCache:
    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder or cache_folder() / "shards"

    def __contains__(self, key: str) -> bool:
        """Opening checks the header against the file's size, so a truncated shard is a miss."""
        try:
            with safe_open(self._path(key), "numpy"):
                return True
        except (FileNotFoundError, SafetensorError):
            return False

    def __getitem__(self, key: str) -> Arrays:
        return load_file(self._path(key))

    def __setitem__(self, key: str, arrays: Arrays) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        draft = self.folder / f"{uuid.uuid4().hex}.draft"
        try:
            draft.write_bytes(save(arrays))
            draft.replace(self._path(key))
        finally:
            draft.unlink(missing_ok=True)

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.safetensors"
