"""Finding a model by name or folder. Its weights load only when something has to run.

What its configuration says is remembered. So work that is all in the cache imports no torch, and
work that needs no tokens imports no transformers either.
"""

import re
import sys
import threading
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from probescope.errors import ProbescopeError
from probescope.files import remembered
from probescope.pipelines.backends.nnsight.notes import lone_processor, software
from probescope.pipelines.backends.nnsight.source import (
    TOKENIZER_CONFIG,
    Fingerprint,
    explaining_failures,
    find_base,
    find_files,
    is_adapter,
)
from probescope.pipelines.backends.nnsight.tokens import Tokens

if TYPE_CHECKING:
    from probescope.pipelines.backends.nnsight.network import Network

# What `Checkpoint.revision` holds: a commit or a folder's digest, then that of an adapter's base,
# then a mark if the model ran its own code.
_PINNED = re.compile(r"([0-9a-f]{32,40})(?:\+([0-9a-f]{32,40}))?(\+code)?")


class Checkpoint:
    """`name` and `revision` are enough to open the very same weights again."""

    difference: str | None = None  # why a loaded model does not count as the one in its files
    remembers_trials = True

    def __init__(
        self,
        name: str,
        revision: str | None = None,
        device: str = "auto",
        dtype: str = "auto",
        *,
        device_map: str | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        self._asked_devices = device, device_map
        code = software()
        processor = None if device_map or "torch" in sys.modules else lone_processor()

        pinned = _PINNED.fullmatch(revision or "")
        own_revision, base_revision, ran_code = pinned.groups() if pinned else (revision, None, "")
        named = find_files(name, own_revision)
        if revision and not pinned and named.commit is None:
            raise ProbescopeError(f"'{name}' is a folder, which has no revisions. Leave it out.")
        self._adapter = named if is_adapter(named) else None
        self._base = find_base(named, base_revision) if self._adapter else named
        sources = [named, self._base] if self._adapter else [named]
        if not trust_remote_code and (ran_code or any(each.needs_own_code() for each in sources)):
            raise ProbescopeError(
                f"'{name}' needs Python code of its own, which could do anything on this machine. "
                "If you have read it and trust it, add --trust-remote-code."
            )
        self.own_code = trust_remote_code and any(source.custom_classes() for source in sources)

        # Taken before any file is read, so that no later change goes unseen.
        with explaining_failures(name):
            self._parts = [
                source.commit or Fingerprint(source.folder, with_code=self.own_code)
                for source in sources
            ]
        # An adapter's tokenizer has the tokens and the template that it was trained with.
        self._with_tokenizer = named if named.file(TOKENIZER_CONFIG) else self._base
        self._with_tokenizer.fetch_optional_files()
        self.name = named.name
        self.base_name = self._base.name if self._adapter else None
        digests = [part if isinstance(part, str) else part.digest for part in self._parts]
        current = "+".join(digests + ["code"] * self.own_code)
        # A stored revision that still holds is kept, in whichever form it was written.
        self.revision = revision if revision and self.has_revision(revision) else current
        self.identity = self.revision  # what its outputs are cached under

        # transformers goes by a model's name too, and code from another repository is not pinned.
        key = "facts", [source.name for source in sources], current, code
        self._facts = self._read_facts() if self.own_code else remembered(key, self._read_facts)
        self.model_type: str = self._facts["model_type"]
        self.n_layers: int = self._facts["n_layers"]
        self.hidden_size: int = self._facts["hidden_size"]
        asked = device, device_map, dtype, self._facts["saved_dtype"]
        choose = partial(_placement, *asked)
        self.device, self.dtype = (
            remembered(("placement", asked, processor, code), choose) if processor else choose()
        )
        self._network: Network | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled as its name, for a worker to open on the devices that it has."""
        return _reopen, (self.name, self.revision, self.dtype, self.own_code, *self._asked_devices)

    def has_revision(self, revision: str) -> bool:
        """Whether a stored revision is of these files. A folder's digest has two forms."""
        stored = revision.removesuffix("+code").split("+")
        if revision.endswith("+code") != self.own_code or len(stored) != len(self._parts):
            return False
        with explaining_failures(self.name):
            return all(
                part == each if isinstance(part, str) else part.matches(each)
                for part, each in zip(self._parts, stored, strict=True)
            )

    @property
    def arithmetic(self) -> str:
        """How it computes. Results that differ in this must not share a cache."""
        return self.dtype if self.dtype == "float32" else f"{self.dtype}-products"

    @property
    def is_loaded(self) -> bool:
        """Whether `network` would come without loading the weights."""
        return self._network is not None

    @property
    def network(self) -> "Network":
        with self._lock:
            if self._network is None:
                self._network = self._load()
            return self._network

    @cached_property
    def tokens(self) -> Tokens:
        with explaining_failures(self.name):
            return Tokens(self._tokenizer, self._facts["end_ids"], self._facts["max_positions"])

    @cached_property
    def _config(self) -> Any:
        from probescope.pipelines.backends.nnsight.loading import load_config

        return load_config(self._base, self.own_code)

    @cached_property
    def _tokenizer(self) -> Any:
        from probescope.pipelines.backends.nnsight import loading

        try:
            if class_name := self._facts["tokenizer_class"]:
                return loading.reload_tokenizer(self._with_tokenizer, class_name)
            return loading.load_tokenizer(self._with_tokenizer, self._config, self.own_code)
        finally:
            self._require_unchanged()

    def _read_facts(self) -> dict[str, Any]:
        """Refuses a configuration or a tokenizer that cannot be used."""
        from probescope.pipelines.backends.nnsight import anatomy, loading

        config = self._config
        self._tokenizer = loading.load_tokenizer(self._with_tokenizer, config, self.own_code)
        self._facts = {
            "model_type": config.model_type,
            "n_layers": anatomy.n_layers(config),
            "hidden_size": anatomy.hidden_size(config),
            "max_positions": anatomy.max_positions(config),
            "saved_dtype": str(config.dtype).removeprefix("torch."),
            "end_ids": loading.load_end_ids(self._base, config),
            "tokenizer_class": loading.tokenizer_class(self._tokenizer),
        }
        _ = self.tokens
        self._require_unchanged()
        return self._facts

    def _load(self) -> "Network":
        from probescope.pipelines.backends.nnsight.assembly import placed_model, tried_network

        tokens, placement = self.tokens, (self.dtype, self.device, self._asked_devices[1])
        model = placed_model(self._base, self._adapter, self._config, self.own_code, *placement)
        self._require_unchanged()
        key = (self.identity, placement, software()) if self.remembers_trials else None
        return tried_network(model, tokens, self.own_code, key)

    def _require_unchanged(self) -> None:
        """A folder may have been written to since it was opened, or while it was being read."""
        folders = [part for part in self._parts if isinstance(part, Fingerprint)]
        with explaining_failures(self.name):
            changed = [name for folder in folders for name in folder.changed_files()]
        if changed:
            raise ProbescopeError(
                f"{min(changed)} of the model '{self.name}' has changed since it was opened, so "
                "earlier results no longer apply. Restore its files, or start again."
            )


def _placement(device: str, device_map: str | None, dtype: str, saved: str) -> list[str]:
    from probescope.pipelines.backends.nnsight import devices

    if device_map:
        devices.read_device_map(device_map, device)
    device = devices.choose_device(device)
    return [device, devices.choose_dtype(dtype, device, saved)]


def _reopen(
    name: str, revision: str, dtype: str, own_code: bool, device: str, device_map: str | None
) -> Checkpoint:
    checkpoint = Checkpoint(
        name, revision, device, dtype, device_map=device_map, trust_remote_code=own_code
    )
    if checkpoint.revision != revision:
        raise ProbescopeError(
            f"The files of '{name}' differ between machines. Put the model in a shared folder."
        )
    return checkpoint
