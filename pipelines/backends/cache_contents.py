"""What the cache holds of each model, and deleting it."""

import json
import shutil
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from probescope.files import digest
from probescope.pipelines.backends.cache import SHARD_SUFFIX, DiskCache

if TYPE_CHECKING:
    from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint

_VERSION = 2  # Raise it when a shard's layout, or what the model gives for a request, changes.
_LABEL = "model.json"  # rewritten on each use, so that its time is that of the last one


@dataclass(frozen=True)
class Shelf:
    """One model's shards. Without a label, the first three fields are None."""

    model: str | None
    revision: str | None
    dtype: str | None
    shards: int
    bytes: int
    last_used: datetime
    folder: Path


def shelf_key(checkpoint: "Checkpoint") -> str:
    return digest(_VERSION, checkpoint.revision, checkpoint.dtype, checkpoint.arithmetic)


def label_shelf(cache: DiskCache, checkpoint: "Checkpoint") -> None:
    folder = cache.folder / shelf_key(checkpoint)
    label = [checkpoint.name, checkpoint.revision, checkpoint.dtype]
    with suppress(OSError):  # A full or read-only cache can still be read.
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _LABEL).write_text(json.dumps(label), encoding="utf-8")


def shelves(cache: DiskCache) -> list[Shelf]:
    """The largest first."""
    folders = (path for path in cache.folder.glob("[0-9a-f]" * 32) if path.is_dir())
    return sorted(map(_shelf, folders), key=lambda shelf: -shelf.bytes)


def delete(shelf: Shelf) -> None:
    shutil.rmtree(shelf.folder)


def _shelf(folder: Path) -> Shelf:
    try:
        model, revision, dtype = json.loads((folder / _LABEL).read_bytes())
    except (FileNotFoundError, ValueError):
        model = revision = dtype = None
    files = {}
    for path in folder.iterdir():
        with suppress(FileNotFoundError):  # a draft, renamed by a run in progress
            files[path] = path.stat()
    used = max((file.st_mtime for file in files.values()), default=folder.stat().st_mtime)
    return Shelf(
        model,
        revision,
        dtype,
        sum(path.suffix == SHARD_SUFFIX for path in files),
        sum(file.st_size for file in files.values()),
        datetime.fromtimestamp(used, UTC),
        folder,
    )
