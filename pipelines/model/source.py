"""A folder or a repository of the Hugging Face Hub, pinned to what it holds now."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub import errors as hub_errors
from safetensors import SafetensorError
from transformers.utils import cached_file

from probescope.errors import ProbescopeError
from probescope.pipelines.cache import digest

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
TOKENIZER_CONFIG = "tokenizer_config.json"

_MODEL_FILES = {".safetensors", ".bin", ".json", ".jinja", ".model", ".txt"}
_LOADED_CLASSES = ("AutoConfig", "AutoModelForCausalLM", "AutoTokenizer")
_LOG_IN = "run `hf auth login` or set HF_TOKEN"
# A gated repository is also one that is not found, so it comes first.
_HUB_REMEDIES = {
    hub_errors.GatedRepoError: f"it is gated. Ask for access on its Hub page, then {_LOG_IN}",
    hub_errors.RepositoryNotFoundError: "it is neither a folder nor a repository of the Hub. "
    f"Check the name; if the repository is private, {_LOG_IN}",
    hub_errors.RevisionNotFoundError: "it has no such revision. Name a branch, a tag or a commit",
    hub_errors.LocalEntryNotFoundError: "the Hub cannot be reached, and it has not been "
    "downloaded. Check your connection, or name a folder",
    torch.OutOfMemoryError: "it does not fit on the device. Spread it with --device-map auto",
}


@dataclass(frozen=True)
class Source:
    name: str  # an absolute path, or a repository's id
    commit: str | None  # None for a folder

    def file(self, filename: str) -> Path | None:
        """A file that it need not have. Offline, that is all one with not being downloaded."""
        with loading(self.name):
            found = cached_file(
                self.name,
                filename,
                revision=self.commit,
                _raise_exceptions_for_missing_entries=False,
                _raise_exceptions_for_connection_errors=False,
            )
        return Path(found) if found else None

    def first_of(self, *filenames: str) -> Path | None:
        with loading(self.name):
            return _first_of(self.name, filenames, self.commit)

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

    def revision(self, *, with_code: bool) -> str:
        """A folder's goes by content: neither a path nor a time says which weights it holds."""
        if self.commit:
            return self.commit
        suffixes, digests = _MODEL_FILES | ({".py"} if with_code else set()), {}
        for path in Path(self.name).iterdir():
            if path.suffix in suffixes and path.is_file() and not path.name.startswith("."):
                with path.open("rb") as file:
                    digests[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
        return digest(digests)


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
        found = _first_of(name, (CONFIG, ADAPTER_CONFIG), revision)
    if found is None:
        raise ProbescopeError(
            f"'{name}' has neither {CONFIG} nor {ADAPTER_CONFIG}. Check the name: it must be a "
            "model or an adapter as save_pretrained writes it."
        )
    # Pinning the commit keeps weights and tokenizer together if the branch moves.
    return Source(name, None if path.is_dir() else found.parent.name)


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


def _first_of(name: str, filenames: Sequence[str], revision: str | None) -> Path | None:
    """None only if the files are known to be absent, and not just out of reach."""
    failures = []
    for filename in filenames:
        try:
            if found := cached_file(name, filename, revision=revision):
                return Path(found)
        except OSError as error:
            if not _is_absence(error):
                failures.append(error)
    if failures:
        raise failures[0]
    return None


def _is_absence(error: OSError) -> bool:
    if isinstance(error.__cause__, hub_errors.LocalEntryNotFoundError):
        # Some mirrors answer with a bare 404, which the client takes for a failed connection.
        response = getattr(error.__cause__.__cause__, "response", None)
        return response is not None and response.status_code == HTTPStatus.NOT_FOUND
    return not error.__cause__ and not error.errno


def _first_sentence(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".:")
