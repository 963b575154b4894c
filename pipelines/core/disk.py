"""Where work is kept on disk, under what key, and whether there is room for it."""

import hashlib
import json
import os
import shutil
from pathlib import Path

import platformdirs
from rich.filesize import decimal

from probescope.errors import ProbescopeError

_SPARE_BYTES = 8_000_000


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
