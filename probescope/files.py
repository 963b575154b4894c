"""Replacing a file whole, so that a reader sees the old one or the new one."""

import hashlib
import json
import logging
import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar, cast

import platformdirs
from rich.filesize import decimal

from probescope.errors import ProbescopeError

T = TypeVar("T")

# Windows refuses to replace a file that any program holds open.
OPEN_FILES_BLOCK = os.name == "nt"
DRAFT_SUFFIX = ".draft"

_PATIENCE_SECONDS = 600
_RETRY_SECONDS = 0.05
_QUIET_TRIES = 20
_SPARE_BYTES = 8_000_000


def check_writable(path: Path) -> None:
    """A rename would get round the file's own mode, and root gets round any."""
    if path.exists() and not (path.stat().st_mode & stat.S_IWUSR and os.access(path, os.W_OK)):
        raise ProbescopeError(f"{path.name} is read-only. Make it writable, or work on a copy.")


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Yields a private file to write, which takes the place, mode and owner of `path`."""
    path = path.resolve()
    check_writable(path)
    with TemporaryDirectory(DRAFT_SUFFIX, f".{path.name[:100]}.", path.parent) as folder:
        draft = Path(folder, "draft")
        yield draft
        with suppress(FileNotFoundError):
            old = path.stat()
            if os.name == "posix":
                for user, group in ((-1, old.st_gid), (old.st_uid, -1)):
                    with suppress(PermissionError):  # Only root may give a file away.
                        os.chown(draft, user, group)
            shutil.copymode(path, draft)
        _rename(draft, path)


def _rename(draft: Path, path: Path) -> None:
    for tries in range(round(_PATIENCE_SECONDS / _RETRY_SECONDS)):
        try:
            draft.replace(path)
        except PermissionError:
            if not OPEN_FILES_BLOCK:
                raise
            if tries == _QUIET_TRIES:
                logging.getLogger(__name__).warning(
                    "Waiting for another program to close %s.", path.name
                )
            time.sleep(_RETRY_SECONDS)
        else:
            return
    raise ProbescopeError(f"Another program holds {path.name} open. Close it, and try again.")


def check_room(folder: Path, size: int, purpose: str, remedy: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    free = shutil.disk_usage(folder).free
    if free < size + _SPARE_BYTES:
        raise ProbescopeError(
            f"{purpose} needs about {decimal(size + _SPARE_BYTES)} in {folder}, which has "
            f"{decimal(free)} free. {remedy}"
        )


def cache_folder() -> Path:
    return Path(os.environ.get("PROBESCOPE_CACHE") or platformdirs.user_cache_dir("probescope"))


def digest(*parts: object) -> str:
    """A key for JSON-like values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def remembered(key: object, measure: Callable[[], T]) -> T:
    """What `measure` gave for this key in any process of this user. Both are JSON-like."""
    path = cache_folder() / "measured" / f"{digest(key)}.json"
    with suppress(OSError, ValueError, TypeError):
        checksum, stored = json.loads(path.read_bytes())
        if checksum == digest(key, stored):
            return cast(T, stored)
    value = measure()
    with suppress(OSError, ProbescopeError):  # A full or read-only cache only costs the time.
        path.parent.mkdir(parents=True, exist_ok=True)
        with drafted(path) as draft:
            draft.write_text(json.dumps([digest(key, value), value]), encoding="utf-8")
    return value
