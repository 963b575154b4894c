"""The keys under which facts about a model are remembered, found without importing torch."""

import hashlib
import os
import sys
import time
from contextlib import suppress
from functools import cache
from importlib import metadata
from itertools import takewhile
from pathlib import Path

from probescope.files import remembered

_LIBRARIES = ("torch", "transformers", "tokenizers", "nnsight", "accelerate")
# The device files of NVIDIA, Jetson, AMD, Intel, WSL and other accelerators.
_ACCELERATORS = ("nvidia*", "nvmap", "kfd", "dri/render*", "dxg", "accel*", "davinci*")
_PROCESSOR_FACTS = ("model", "flags", "Features", "CPU part")
_LARGE_BYTES = 2**20
_SETTLED_SECONDS = 3  # A file system's clock may tick only every two.
_SAMPLES, _SAMPLE_BYTES = 32, 4096


@cache
def software() -> list[str]:
    """For the key of whatever this package and its libraries work out."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return [*map(_sha256, sources), *map(metadata.version, _LIBRARIES)]


def lone_processor() -> list[str] | None:
    """What Linux says of the processor, if torch could find no other device here."""
    if sys.platform != "linux":
        return None
    if not metadata.version("torch").endswith("+cpu") and any(
        any(Path("/dev").glob(pattern)) for pattern in _ACCELERATORS
    ):
        return None
    with suppress(OSError), Path("/proc/cpuinfo").open(encoding="utf-8") as lines:
        first = takewhile(str.strip, lines)
        return [line for line in first if line.startswith(_PROCESSOR_FACTS)]
    return None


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
    return remembered(key, lambda: _sha256(path))


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
