"""Small facts that are slow to find, kept in the cache folder for the next process."""

import hashlib
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from probescope.errors import ProbescopeError
from probescope.files import cache_folder, digest, drafted

_LARGE_BYTES = 2**20
_SETTLED_SECONDS = 3  # A file system's clock may tick only every two.
_SAMPLES, _SAMPLE_BYTES = 32, 4096


def noted(key: object, find: Callable[[], Any]) -> Any:
    """What `find` gives for this key, both being JSON. A note that is damaged is made again."""
    path = cache_folder() / "notes" / digest(key)
    with suppress(OSError, ValueError, TypeError):
        checksum, found = json.loads(path.read_bytes())
        if checksum == digest(key, found):
            return found
    found = find()
    with suppress(OSError, ProbescopeError):  # A full or read-only cache costs only time.
        path.parent.mkdir(parents=True, exist_ok=True)
        with drafted(path) as draft:
            draft.write_text(json.dumps([digest(key, found), found]), encoding="utf-8")
    return found


@cache
def software() -> list[str]:
    """For the key of whatever this package and its libraries work out."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return [*map(_sha256, sources), *map(metadata.version, ("torch", "transformers"))]


def file_hash(path: Path) -> str:
    """Its SHA-256. A large file is read whole only once, until it is next written to.

    A copy can keep a file's size and modification time, but no program can set the time of its
    inode's last change. Windows has no such time, and samples guard a mount that fakes it.
    """
    held = path.stat()
    settled = time.time() - held.st_ctime > _SETTLED_SECONDS
    if os.name != "posix" or held.st_size < _LARGE_BYTES or not settled:
        return _sha256(path)
    with path.open("rb") as file:
        places = range(0, held.st_size, held.st_size // _SAMPLES)
        samples = b"".join(os.pread(file.fileno(), _SAMPLE_BYTES, place) for place in places)
    state = held.st_ino, held.st_size, held.st_mtime_ns, held.st_ctime_ns
    key = "sha256", str(path.resolve()), state, hashlib.sha256(samples).hexdigest()
    return str(noted(key, lambda: _sha256(path)))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
