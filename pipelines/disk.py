"""Writing a file whole or not at all, and refusing work that the disk cannot hold."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Yields a hidden file to write, which takes the place of `path` if all goes well."""
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        yield draft
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
