"""Which files determine a model's outputs, and the digest of a folder that holds them."""

import hashlib
import json
from collections.abc import Iterable
from itertools import chain, combinations, islice
from pathlib import Path
from typing import Any

from probescope.files import digest

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
TOKENIZER, TOKENIZER_CONFIG = "tokenizer.json", "tokenizer_config.json"
WEIGHTS, INDEX = "model.safetensors", "model.safetensors.index.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
# transformers reads each of these if it is there, and does without it in silence.
OPTIONAL = (
    TOKENIZER_CONFIG,
    TOKENIZER,
    "added_tokens.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "generation_config.json",
)
# What a tokenizer is built from where there is no tokenizer.json.
VOCABULARIES = (
    "vocab.json",
    "merges.txt",
    "vocab.txt",
    "tokenizer.model",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tiktoken.model",
    "tekken.json",
)

_OWN_CODE = {".py", ".model", ".tiktoken"}
_FORMAT_1 = {".safetensors", ".bin", ".json", ".jinja", ".model", ".txt"}
_MOST_TRIES = 20_000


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
        names = {CONFIG, ADAPTER_CONFIG, *OPTIONAL, *VOCABULARIES, *self._weights()}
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
        hashes = {}
        for name in sorted(names):
            if (self._folder / name).is_file():
                with (self._folder / name).open("rb") as file:
                    hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()
        return hashes


def _with_suffix(folder: Path, suffixes: set[str]) -> set[str]:
    paths = (path for path in folder.iterdir() if path.suffix in suffixes)
    return {path.name for path in paths if not path.name.startswith(".")}
