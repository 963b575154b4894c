"""Writing a file that the user has named."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from probescope.errors import ProbescopeError
from probescope.files import drafted


@contextmanager
def new_file(path: Path, *, replace: bool) -> Iterator[Path]:
    """Yields a draft to write, which takes the name `path` if all goes well."""
    if path.is_dir():
        raise ProbescopeError(f"{path} is a folder. Name a file.")
    if path.exists() and not replace:
        raise ProbescopeError(
            f"{path} exists. Choose another name, or overwrite it with --replace "
            "(in Python, replace=True)."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with drafted(path) as draft:
        yield draft
