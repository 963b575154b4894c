"""Finding a model by name or folder. Its weights load only when something has to run."""

import re
import threading

from probescope.errors import ProbescopeError
from probescope.pipelines.model import placement
from probescope.pipelines.model.adapter import find_base, is_adapter, merge
from probescope.pipelines.model.loading import (
    load_config,
    load_end_ids,
    load_tokenizer,
    load_weights,
    needs_own_code,
)
from probescope.pipelines.model.network import Network
from probescope.pipelines.model.own_code import guard_generation, rename_cache
from probescope.pipelines.model.packing_check import packing_holds
from probescope.pipelines.model.source import TOKENIZER_CONFIG, find, loading
from probescope.pipelines.model.tokens import Tokens

# What `Checkpoint.revision` holds: a commit or a folder's digest, then that of an adapter's base,
# then a mark if the model ran its own code.
_PINNED = re.compile(r"([0-9a-f]{32,40})(?:\+([0-9a-f]{32,40}))?(\+code)?")


class Checkpoint:
    """`name` and `revision` are enough to open the very same weights again."""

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
        self._device_map = placement.read_device_map(device_map, device) if device_map else None
        self.device = placement.choose_device(device)
        self.dtype = placement.choose_dtype(dtype, self.device)
        self.arithmetic = "float32" if self.dtype == "float32" else f"{self.dtype}-products"

        pinned = _PINNED.fullmatch(revision or "")
        own_revision, base_revision, ran_code = pinned.groups() if pinned else (revision, None, "")
        named = find(name, own_revision)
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

        self._config = load_config(self._base, self.own_code)
        text_config = self._config.get_text_config()
        # An adapter's tokenizer has the tokens and the template that it was trained with.
        worded = named if named.file(TOKENIZER_CONFIG) else self._base
        with loading(name):
            self.tokens = Tokens(
                load_tokenizer(worded, self._config, self.own_code),
                load_end_ids(self._base, self._config),
                getattr(text_config, "max_position_embeddings", None),
            )
            parts = [source.revision(with_code=self.own_code) for source in sources]
        self.name = named.name
        self.base_name = self._base.name if self._adapter else None
        self.revision = "+".join(parts + ["code"] * self.own_code)
        self.n_layers: int = text_config.num_hidden_layers
        self.hidden_size: int = text_config.hidden_size
        self._network: Network | None = None
        self._lock = threading.Lock()

    @property
    def network(self) -> Network:
        with self._lock:
            if self._network is None:
                self._network = self._load()
            return self._network

    def _load(self) -> Network:
        model = load_weights(self._base, self._config, self.dtype, self.own_code)
        if self._adapter:
            model = merge(model, self._adapter)
        if self.own_code:
            rename_cache(model)
        with loading(self.name):
            placement.place(model, self.device, self._device_map)
        network = Network(model)
        if not packing_holds(network):
            network.packable_length = 0
        if self.own_code:
            guard_generation(network)
        return network
