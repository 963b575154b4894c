"""Writing a file whole or not at all, and refusing work that the disk cannot hold."""

import shutil
from pathlib import Path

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
