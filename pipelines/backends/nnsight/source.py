"""A model's files, in a folder or on the Hugging Face Hub, pinned to what they are now."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from importlib import import_module
from itertools import chain, combinations, islice
from pathlib import Path
from typing import Any

from huggingface_hub import (
    constants,
    get_cached_repo_tree,
    hf_hub_download,
    snapshot_download,
    try_to_load_from_cache,
)
from huggingface_hub import errors as hub_errors
from huggingface_hub.utils.tqdm import disable_progress_bars
from safetensors import SafetensorError

from probescope.errors import ProbescopeError
from probescope.files import digest
from probescope.pipelines.backends.nnsight.notes import file_hash

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
_TOKENIZER, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
# transformers reads each of these if it is there, and does without it in silence.
_OPTIONAL = (
    TOKENIZER_CONFIG,
    _TOKENIZER,
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "generation_config.json",
)
# What a tokenizer is built from where there is no tokenizer.json.
_VOCABULARIES = (
    "vocab.json",
    "merges.txt",
    "vocab.txt",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tiktoken.model",
    "tekken.json",
)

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
}
_TOO_LARGE = "it does not fit on the device. Spread it with --device-map auto"
_COMMIT = re.compile("[0-9a-f]{40}")

_OWN_CODE = {".py", ".model", ".tiktoken"}
_FORMAT_1 = {".safetensors", ".bin", ".json", ".jinja", ".model", ".txt"}
_MOST_TRIES = 20_000


@dataclass(frozen=True)
class ModelFiles:
    name: str  # an absolute path, or a repository's id
    commit: str | None  # None for a folder
    folder: Path  # where its files are, or are downloaded to
    listing: frozenset[str] | None = None  # a repository's files, if the Hub has listed them

    def file(self, filename: str) -> Path | None:
        """A file that it need not have. One that is merely out of reach is an error."""
        if self.listing is not None and filename not in self.listing:
            return None
        with explaining_failures(self.name):
            try:
                found = _fetch(self.name, filename, self.commit)
            except hub_errors.LocalEntryNotFoundError as error:
                # Weights are fetched last, so a cache that has them has all else that there is.
                whole = self.listing is None and any(self.folder.glob("*.safetensors"))
                if whole and not _status(error):
                    return None
                raise
            if self.listing and not found:
                raise hub_errors.LocalEntryNotFoundError(filename)
        return found

    def first_of(self, *filenames: str) -> Path | None:
        return next(filter(None, map(self.file, filenames)), None)

    def fetch_optional_files(self) -> None:
        """Before transformers looks for them, as it takes any failure for their absence."""
        found = {filename: self.file(filename) for filename in _OPTIONAL}
        if not found[_TOKENIZER]:
            for filename in _VOCABULARIES:
                self.file(filename)

    def has_plain_tokenizer(self) -> bool:
        """Whether `fetch_optional_files` leaves transformers nothing to ask the Hub about."""
        listing, settings = self.listing or frozenset(), self.settings(TOKENIZER_CONFIG)
        return (
            _TOKENIZER in listing
            and not any(name.startswith("additional_chat_templates/") for name in listing)
            and not settings.keys() & {"fast_tokenizer_files", "fix_mistral_regex"}
        )

    def settings(self, filename: str) -> dict[str, Any]:
        """A JSON file's object, which is empty if there is no such file."""
        path = self.file(filename)
        with explaining_failures(self.name):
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

    def needs_own_code(self) -> bool:
        """Many models keep a copy of classes that transformers has since taken in."""
        # Phi-4-mini's entry for its tokenizer is a repository's name, which brings no code.
        named = {name.removesuffix("Fast") for name in self.custom_classes() if name.isidentifier()}
        return bool(named) and not named <= set(dir(import_module("transformers")))


def find_files(name: str, revision: str | None) -> ModelFiles:
    """A folder has only what it holds now, so `revision` matters on the Hub alone."""
    with explaining_failures(name):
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
        return ModelFiles(name, None, found.parent)
    # Pinning the commit keeps weights and tokenizer together if the branch moves.
    commit = found.parent.name
    return ModelFiles(name, commit, found.parent, _listing(name, commit, found.name))


def is_adapter(source: ModelFiles) -> bool:
    return source.file(ADAPTER_CONFIG) is not None


def find_base(adapter: ModelFiles, pinned: str | None) -> ModelFiles:
    """The model that `adapter` names; `pinned` is the revision that it had in an earlier run."""
    settings = adapter.settings(ADAPTER_CONFIG)
    if settings.get("peft_type") != "LORA" or settings.get("layer_replication"):
        raise ProbescopeError(
            f"'{adapter.name}' is not a plain LoRA adapter. Merge it with peft, and name the "
            "folder that you save the merged model in."
        )
    if adapter.commit is None and any(Path(adapter.name).glob("model*.safetensors")):
        raise ProbescopeError(
            f"'{adapter.name}' holds both a model and an adapter, which may or may not be merged "
            "into it. Give each a folder of its own."
        )
    if adapter.file(ADAPTER_WEIGHTS) is None:
        raise ProbescopeError(
            f"'{adapter.name}' has no {ADAPTER_WEIGHTS}, and a pickle such as adapter_model.bin "
            "is never loaded. If you trust the adapter, load it with peft and call save_pretrained."
        )
    name = settings.get("base_model_name_or_path")
    if not name or not isinstance(name, str):
        raise ProbescopeError(
            f"'{adapter.name}' names no base. Set base_model_name_or_path in its {ADAPTER_CONFIG}."
        )
    try:
        base = _moved(adapter, name, pinned) or find_files(name, pinned or settings.get("revision"))
    except ProbescopeError as error:
        raise ProbescopeError(
            f"{error} It is the base that {ADAPTER_CONFIG} names in '{adapter.name}'."
        ) from error
    if is_adapter(base):
        raise ProbescopeError(
            f"The base of '{adapter.name}' holds an adapter too. Merge that one with peft first."
        )
    return base


def _moved(adapter: ModelFiles, name: str, pinned: str | None) -> ModelFiles | None:
    """A relative path counts from where training ran, which is usually above the adapter."""
    if pinned is None or adapter.commit or Path(name).is_absolute():
        return None
    folders = (folder / name for folder in Path(adapter.name).parents)
    found = (find_files(str(folder), None) for folder in folders if (folder / CONFIG).is_file())
    return next(
        (base for base in found if Fingerprint(base.folder, with_code=False).matches(pinned)), None
    )


def downloaded_commits(name: str) -> list[str]:
    """Those of a repository whose weights are on this machine, the last to be downloaded first."""
    snapshots = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}", "snapshots")
    weights = [] if Path(name).is_dir() else snapshots.glob("*/model*.safetensors")
    newest = sorted(weights, key=lambda path: -path.lstat().st_mtime)
    return list(dict.fromkeys(path.parent.name for path in newest))


@contextmanager
def explaining_failures(name: str) -> Iterator[None]:
    """Turn what the libraries raise over a model's files into one line."""
    disable_progress_bars()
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
        if type(error).__name__ == "OutOfMemoryError":  # torch's, which is slow to import
            raise ProbescopeError(f"Cannot load the model '{name}': {_TOO_LARGE}.") from error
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

    def kept() -> frozenset[str]:
        return frozenset(file.path for file in get_cached_repo_tree(name, revision=commit))

    with suppress(hub_errors.CachedRepoTreeNotFoundError):
        return kept()
    with suppress(OSError, hub_errors.CachedRepoTreeNotFoundError):
        snapshot_download(name, revision=commit, allow_patterns=[downloaded])
        return kept()
    return None  # Each file is then asked for by name.


def _fetch(name: str, filename: str, revision: str | None) -> Path | None:
    """None only if the file is known to be absent. The client retries what may pass."""
    if Path(name).is_dir():
        return path if (path := Path(name, filename)).is_file() else None
    cached = try_to_load_from_cache(name, filename, revision=revision)
    was_absent = not isinstance(cached, str | None)
    if was_absent and _COMMIT.fullmatch(revision or ""):
        return None
    try:
        return Path(hf_hub_download(name, filename, revision=revision))
    except hub_errors.RemoteEntryNotFoundError:
        return None
    except hub_errors.LocalEntryNotFoundError as error:
        # Some mirrors answer with a bare 404, which the client takes for a failed connection.
        if was_absent or _status(error) == HTTPStatus.NOT_FOUND:
            return None
        raise
    except (OSError, ValueError):
        raise
    except Exception as error:  # of the client's own HTTP library, in the middle of a download
        raise hub_errors.LocalEntryNotFoundError(filename) from error


def _status(error: OSError) -> int | None:
    """What the Hub answered when the client gave up on a file."""
    response = getattr(error.__cause__, "response", None)
    return None if response is None else int(response.status_code)


def _first_sentence(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".:")


class Fingerprint:
    """What a folder holds now. Neither a path nor a time says which weights those are."""

    def __init__(self, folder: Path, *, with_code: bool) -> None:
        self._folder, self._with_code = folder, with_code
        self._files = self._read()
        self.digest = digest(self._files)

    def changed_files(self) -> set[str]:
        return {name for name, _ in self._files.items() ^ self._read().items()}

    def matches(self, stored: str) -> bool:
        """Format 1's digest also took in files that change nothing, and it did not list them.

        So it matches if some choice among such files, beside all that matter, gives it.
        """
        if stored == self.digest:
            return True
        names = _with_suffix(self._folder, _FORMAT_1 | ({".py"} if self._with_code else set()))
        needed = {name: self._files[name] for name in names if name in self._files}
        others = list(self._hashes(names - set(needed)).items())
        sizes = sorted(range(len(others) + 1), key=lambda size: min(size, len(others) - size))
        choices = chain.from_iterable(combinations(others, size) for size in sizes)
        return any(digest(needed | dict(each)) == stored for each in islice(choices, _MOST_TRIES))

    def _read(self) -> dict[str, str]:
        names = {CONFIG, ADAPTER_CONFIG, *_OPTIONAL, *_VOCABULARIES, *self._weights()}
        names |= {"additional_chat_templates/default.jinja"}
        names |= set(self._settings(TOKENIZER_CONFIG).get("fast_tokenizer_files") or ())
        if self._with_code:
            names |= _with_suffix(self._folder, _OWN_CODE)
        return self._hashes(names)

    def _weights(self) -> set[str]:
        if (self._folder / ADAPTER_CONFIG).is_file():
            return {ADAPTER_WEIGHTS}
        usual = WEIGHTS if (self._folder / WEIGHTS).is_file() else INDEX
        name = str(self._settings(CONFIG).get("transformers_weights") or usual)
        index = self._settings(name) if name.endswith(".json") else {}
        return {name, *dict(index.get("weight_map", {})).values()}

    def _settings(self, name: str) -> dict[str, Any]:
        path = self._folder / name
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}

    def _hashes(self, names: Iterable[str]) -> dict[str, str]:
        paths = {name: self._folder / name for name in sorted(names)}
        return {name: file_hash(path) for name, path in paths.items() if path.is_file()}


def _with_suffix(folder: Path, suffixes: set[str]) -> set[str]:
    paths = (path for path in folder.iterdir() if path.suffix in suffixes)
    return {path.name for path in paths if not path.name.startswith(".")}
