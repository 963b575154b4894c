"""A folder or a repository of the Hugging Face Hub, pinned to what it holds now."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import errors as hub_errors
from huggingface_hub import get_cached_repo_tree, snapshot_download
from safetensors import SafetensorError
from transformers.utils import cached_file

from probescope.errors import ProbescopeError
from probescope.pipelines.backends.nnsight.fingerprint import (
    ADAPTER_CONFIG,
    CONFIG,
    OPTIONAL,
    TOKENIZER,
    VOCABULARIES,
)
from probescope.pipelines.backends.nnsight.fingerprint import TOKENIZER_CONFIG as TOKENIZER_CONFIG

_LOADED_CLASSES = ("AutoConfig", "AutoModelForCausalLM", "AutoTokenizer")
_LOG_IN = "run `hf auth login` or set HF_TOKEN"
# A gated repository is also one that is not found, so it comes first.
_HUB_REMEDIES = {
    hub_errors.GatedRepoError: f"it is gated. Ask for access on its Hub page, then {_LOG_IN}",
    hub_errors.RepositoryNotFoundError: "it is neither a folder nor a repository of the Hub. "
    f"Check the name; if the repository is private, {_LOG_IN}",
    hub_errors.RevisionNotFoundError: "it has no such revision. Name a branch, a tag or a commit",
    hub_errors.LocalEntryNotFoundError: "the Hub cannot be reached or is busy, and not all of it "
    "has been downloaded. Check your connection and try again, or name a folder",
    torch.OutOfMemoryError: "it does not fit on the device. Spread it with --device-map auto",
}


@dataclass(frozen=True)
class Source:
    name: str  # an absolute path, or a repository's id
    commit: str | None  # None for a folder
    folder: Path  # where its files are, or are downloaded to
    listing: frozenset[str] | None = None  # a repository's files, if the Hub has listed them

    def file(self, filename: str) -> Path | None:
        """A file that it need not have. One that is merely out of reach is an error."""
        if self.listing is not None and filename not in self.listing:
            return None
        with loading(self.name):
            try:
                found = _fetch(self.name, filename, self.commit)
            except OSError as error:
                # Weights are fetched last, so a cache that has them has all else that there is.
                whole = self.listing is None and any(self.folder.glob("*.safetensors"))
                if whole and _is_offline(error):
                    return None
                raise
            if self.listing and not found:
                raise hub_errors.LocalEntryNotFoundError(filename)
        return found

    def first_of(self, *filenames: str) -> Path | None:
        return next(filter(None, map(self.file, filenames)), None)

    def fetch_optional_files(self) -> None:
        """Before transformers looks for them, as it takes any failure for their absence."""
        found = {filename: self.file(filename) for filename in OPTIONAL}
        if not found[TOKENIZER]:
            for filename in VOCABULARIES:
                self.file(filename)

    def settings(self, filename: str) -> dict[str, Any]:
        """A JSON file's object, which is empty if there is no such file."""
        path = self.file(filename)
        with loading(self.name):
            return dict(json.loads(path.read_bytes())) if path else {}

    def custom_classes(self) -> set[str]:
        """The classes that its own Python files would supply."""
        references: list[object] = []
        for filename in (CONFIG, TOKENIZER_CONFIG):
            entries = self.settings(filename).get("auto_map") or {}
            named = entries if isinstance(entries, dict) else {"AutoTokenizer": entries}
            for entry in map(named.get, _LOADED_CLASSES):
                references += entry if isinstance(entry, list) else [entry]
        return {str(reference).rpartition(".")[2] for reference in references if reference}


def find(name: str, revision: str | None) -> Source:
    """A folder has only what it holds now, so `revision` matters on the Hub alone."""
    with loading(name):
        path = Path(name).expanduser()
        if path.is_dir():
            name = str(path.resolve())
        elif path.exists():
            raise ProbescopeError(
                f"'{name}' is a file. Name a folder with {CONFIG} and safetensors weights; "
                "GGUF models cannot be read."
            )
        elif path.is_absolute() or name.startswith(".") or len(path.parts) > 2:
            raise ProbescopeError(f"There is no folder '{name}'. Check the model's path.")
        found = _either_config(name, revision)
    if found is None:
        raise ProbescopeError(
            f"'{name}' has neither {CONFIG} nor {ADAPTER_CONFIG}. Check the name: it must be a "
            "model or an adapter as save_pretrained writes it."
        )
    if path.is_dir():
        return Source(name, None, found.parent)
    # Pinning the commit keeps weights and tokenizer together if the branch moves.
    commit = found.parent.name
    return Source(name, commit, found.parent, _listing(name, commit, found.name))


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn what the libraries raise over a model's files into one line."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except ImportError as error:
        raise ProbescopeError(
            f"The model '{name}' needs a package ({_first_sentence(error)}). Install it with pip."
        ) from error
    except (
        OSError,
        ValueError,
        TypeError,
        KeyError,
        RuntimeError,
        SafetensorError,
        hub_errors.StrictDataclassError,
    ) as error:
        for kind, remedy in _HUB_REMEDIES.items():
            if isinstance(error, kind) or isinstance(error.__cause__, kind):
                raise ProbescopeError(f"Cannot load the model '{name}': {remedy}.") from error
        raise ProbescopeError(
            f"Cannot load the model '{name}' ({_first_sentence(error)}). Check that its files are "
            "whole, and that transformers is new enough for it."
        ) from error


def _either_config(name: str, revision: str | None) -> Path | None:
    try:
        config = _fetch(name, CONFIG, revision)
    except OSError:
        # Offline, nothing may record that an adapter has no config.json.
        with suppress(OSError):
            if adapter := _fetch(name, ADAPTER_CONFIG, revision):
                return adapter
        raise
    return config or _fetch(name, ADAPTER_CONFIG, revision)


def _listing(name: str, commit: str, downloaded: str) -> frozenset[str] | None:
    """The client keeps the list that a download brings, so it serves offline too."""
    try:
        snapshot_download(name, revision=commit, allow_patterns=[downloaded])
        return frozenset(file.path for file in get_cached_repo_tree(name, revision=commit))
    except (OSError, hub_errors.CachedRepoTreeNotFoundError):
        return None  # Each file is then asked for by name.


def _fetch(name: str, filename: str, revision: str | None) -> Path | None:
    """None only if the file is known to be absent. The client retries what may pass."""
    try:
        found = cached_file(name, filename, revision=revision)
    except OSError as error:
        # Some mirrors answer with a bare 404, which the client takes for a failed connection.
        if _status(error) == HTTPStatus.NOT_FOUND or not (error.__cause__ or error.errno):
            return None
        raise
    return Path(found) if found else None


def _status(error: OSError) -> int | None:
    """What the Hub answered when the client gave up on a file."""
    if not isinstance(error.__cause__, hub_errors.LocalEntryNotFoundError):
        return None
    response = getattr(error.__cause__.__cause__, "response", None)
    return None if response is None else int(response.status_code)


def _is_offline(error: OSError) -> bool:
    return isinstance(error.__cause__, hub_errors.LocalEntryNotFoundError) and not _status(error)


def _first_sentence(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".:")
