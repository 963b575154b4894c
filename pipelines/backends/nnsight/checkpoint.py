"""Finding a model by name or folder. Its weights load only when something has to run."""

import re
import threading
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from probescope.errors import ProbescopeError
from probescope.files import remembered
from probescope.pipelines.backends.nnsight import anatomy, arithmetic, devices
from probescope.pipelines.backends.nnsight.adapter import apply_adapter, find_base, is_adapter
from probescope.pipelines.backends.nnsight.attention import choose_kernels
from probescope.pipelines.backends.nnsight.loading import (
    load_config,
    load_end_ids,
    load_tokenizer,
    load_weights,
    needs_own_code,
)
from probescope.pipelines.backends.nnsight.network import Network
from probescope.pipelines.backends.nnsight.source import (
    TOKENIZER_CONFIG,
    Fingerprint,
    explaining_failures,
    find_files,
)
from probescope.pipelines.backends.nnsight.tokens import Tokens
from probescope.pipelines.backends.nnsight.trials import try_fast_ways

# What `Checkpoint.revision` holds: a commit or a folder's digest, then that of an adapter's base,
# then a mark if the model ran its own code.
_PINNED = re.compile(r"([0-9a-f]{32,40})(?:\+([0-9a-f]{32,40}))?(\+code)?")


class Checkpoint:
    """`name` and `revision` are enough to open the very same weights again."""

    difference: str | None = None  # why a loaded model does not count as the one in its files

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
        self._device_map = devices.read_device_map(device_map, device) if device_map else None
        self.device = devices.choose_device(device)

        pinned = _PINNED.fullmatch(revision or "")
        own_revision, base_revision, ran_code = pinned.groups() if pinned else (revision, None, "")
        named = find_files(name, own_revision)
        if revision and not pinned and named.commit is None:
            raise ProbescopeError(f"'{name}' is a folder, which has no revisions. Leave it out.")
        self._adapter = named if is_adapter(named) else None
        self._base = find_base(named, base_revision) if self._adapter else named
        sources = [named, self._base] if self._adapter else [named]
        if not trust_remote_code and (ran_code or any(map(needs_own_code, sources))):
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
        self._config = load_config(self._base, self.own_code)
        self.dtype = devices.choose_dtype(dtype, self.device, self._config.dtype)
        # An adapter's tokenizer has the tokens and the template that it was trained with.
        with_tokenizer = named if named.file(TOKENIZER_CONFIG) else self._base
        with_tokenizer.fetch_optional_files()
        with explaining_failures(name):
            self.tokens = Tokens(
                load_tokenizer(with_tokenizer, self._config, self.own_code),
                load_end_ids(self._base, self._config),
                anatomy.max_positions(self._config),
            )
        self.name = named.name
        self.base_name = self._base.name if self._adapter else None
        digests = [part if isinstance(part, str) else part.digest for part in self._parts]
        current = "+".join(digests + ["code"] * self.own_code)
        # A stored revision that still holds is kept, in whichever form it was written.
        self.revision = revision if revision and self.has_revision(revision) else current
        self.identity = self.revision  # what its outputs are cached under
        self.model_type: str = self._config.model_type
        self.n_layers = anatomy.n_layers(self._config)
        self.hidden_size = anatomy.hidden_size(self._config)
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
        return arithmetic.arithmetic_name(self.dtype)

    @property
    def is_loaded(self) -> bool:
        """Whether `network` would come without loading the weights."""
        return self._network is not None

    @property
    def network(self) -> Network:
        with self._lock:
            if self._network is None:
                self._network = self._load()
            return self._network

    def _load(self) -> Network:
        exact = self.dtype == "float32"
        model = load_weights(
            self._base, self._config, "float32" if exact else "auto", self.own_code
        )
        if not exact:
            arithmetic.narrow_matrices(model, getattr(torch, self.dtype))
        if self._adapter:
            model = apply_adapter(model, self._adapter)
        arithmetic.multiply_narrowly(model)
        with explaining_failures(self.name):
            devices.place(model, self.device, self._device_map)
        self._require_unchanged(model)
        return self._tried(model, self.identity)

    def _tried(self, model: Any, identity: str | None) -> Network:
        """Of a model in place. What its trials show is remembered under its `identity`, if any."""
        if self.own_code:
            anatomy.rename_cache(model)
        choose_kernels(model)
        network = Network(model)

        def trials() -> dict[str, Any]:
            return try_fast_ways(network, lambda text: self.tokens.encode(text).ids)

        if identity is None:
            trials()
        else:
            code = [version(name) for name in ("probescope", "torch", "transformers", "nnsight")]
            key = identity, self.dtype, self.device, self._device_map, code
            vars(network).update(remembered(key, trials))
        return network

    def _require_unchanged(self, model: Any) -> None:
        """A folder may have been written to since it was opened, or while it was being read."""
        folders = [part for part in self._parts if isinstance(part, Fingerprint)]
        if folders:
            devices.detach_from_files(model)
        with explaining_failures(self.name):
            changed = [name for folder in folders for name in folder.changed_files()]
        if changed:
            raise ProbescopeError(
                f"{min(changed)} of the model '{self.name}' has changed since it was opened, so "
                "earlier results no longer apply. Restore its files, or start again."
            )


def same_weights(name: str, first: str, second: str) -> bool:
    """Whether two stored revisions are one model's. If they differ, only a folder can tell."""
    if first == second or not Path(name).is_dir():
        return first == second
    try:
        checkpoint = Checkpoint(name, first, "cpu")
    except ProbescopeError:
        return False
    return checkpoint.revision == first and checkpoint.has_revision(second)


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
