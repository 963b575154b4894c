"""A model that the user has loaded, as a checkpoint. Its weights are shared, and never changed."""

import copy
import threading
import uuid
import weakref
from typing import Any

import torch

from probescope.errors import ProbescopeError
from probescope.files import digest
from probescope.pipelines.backends.nnsight import anatomy, arithmetic, devices
from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint, tried_network
from probescope.pipelines.backends.nnsight.identity import differences, model_digest, tensor_digest
from probescope.pipelines.backends.nnsight.loading import check_config
from probescope.pipelines.backends.nnsight.network import Network
from probescope.pipelines.backends.nnsight.source import downloaded_commits, explaining_failures
from probescope.pipelines.backends.nnsight.tokens import Tokens
from probescope.pipelines.backends.nnsight.twin import hooked_modules, make_twin, unwrap
from probescope.pipelines.core.backend import IN_MEMORY

_TRIAL_TOKENS = 16

# By the id of the user's model, for as long as that lives.
_borrowed: dict[int, tuple[object, "Borrowed"]] = {}


def borrow(given: Any, tokenizer: Any, dtype: str, trust_remote_code: bool) -> "Borrowed":
    """As the model is now. While it stays so, its twin and the trials of it are used again."""
    model, own_tokenizer = unwrap(given)
    tokenizer = own_tokenizer if tokenizer is None else tokenizer
    check_config(model.name_or_path or type(model).__name__, model.config, own_code=True)
    if any(weights.is_meta for weights in model.parameters()):
        raise ProbescopeError(
            "Some of the model's weights are offloaded. Give its name, with a device_map."
        )
    if tokenizer is not None and not getattr(tokenizer, "is_fast", False):
        raise ProbescopeError("Give as tokenizer= what AutoTokenizer.from_pretrained has loaded.")
    contents = model_digest(model)
    if any(hooked_modules(model)):  # What a hook does can change unseen.
        return Borrowed(model, contents, tokenizer, dtype, trust_remote_code)
    words = tokenizer and (id(tokenizer), len(tokenizer), tokenizer.chat_template)
    state = contents, [each.data_ptr() for each in model.parameters()], words, dtype
    if id(model) not in _borrowed:
        weakref.finalize(model, _borrowed.pop, id(model), None)
    if _borrowed.get(id(model), [None])[0] != state:
        _borrowed[id(model)] = state, Borrowed(model, contents, tokenizer, dtype, trust_remote_code)
    return _borrowed[id(model)][1]


class Origin:
    """The files that a loaded model came from, and whether it still is what they hold."""

    def __init__(self, model: Any, trust_remote_code: bool = False) -> None:
        self.files: Checkpoint | None = None
        self.difference: str | None = "its files cannot be found"
        name = model.name_or_path
        try:
            # transformers does not record which revision it loaded.
            for commit in downloaded_commits(name) or [None] * bool(name):
                self.files = Checkpoint(name, commit, "cpu", trust_remote_code=trust_remote_code)
                with explaining_failures(name):
                    found = next(differences(model, self.files._base, self.files._config), None)
                found = found or (self.files.base_name and "its adapter")
                self.difference = found and f"it does not match its files in {found}"
                if not found:
                    break
        except ProbescopeError as error:
            self.difference = f"its files cannot be read ({error})"

    def has_revision(self, revision: str) -> bool:
        return bool(self.files and not self.difference and self.files.has_revision(revision))


class Borrowed(Checkpoint):
    """It has the name and revision of its files only while it computes what they would."""

    def __init__(
        self, model: Any, contents: str, tokenizer: Any, dtype: str, trust_remote_code: bool
    ) -> None:
        self._twin, self._origin = make_twin(model), Origin(model, trust_remote_code)
        files, hook = self._origin.files, next(hooked_modules(model), None)
        if hook and (output := _output(self._twin)) != _output(make_twin(model, hooked=False)):
            contents = digest(contents, output)
            self._origin.difference = f"a hook on {hook} changes its output"
        self._contents = IN_MEMORY + contents
        self.identity = self._contents + uuid.uuid4().hex * bool(hook)
        self.difference = self._origin.difference
        if files and not self.difference:
            self.name, self.revision = files.name, files.revision
        else:
            name = files.name if files else model.name_or_path or type(model).__name__
            self.name, self.revision = f"{name} (in memory)", self._contents

        if tokenizer is not None:
            ends = model.generation_config.eos_token_id
            ends = [ends] if isinstance(ends, int) else list(ends or ())
            # A call resets a tokenizer's padding and truncation.
            self.tokens = Tokens(
                copy.deepcopy(tokenizer), ends, anatomy.max_positions(model.config)
            )
        elif files:
            self.tokens = files.tokens
        else:
            raise ProbescopeError(
                f"The model has no tokenizer, since {self.difference}. Give one as tokenizer=."
            )
        self.device = str(anatomy.input_device(model))
        narrow = filter(arithmetic.is_narrow, model.parameters())
        self._held_dtype = next((weights.dtype for weights in narrow), torch.float32)
        exact = devices.choose_dtype(dtype, self.device) == "float32"
        self.dtype = "float32" if exact else str(self._held_dtype).removeprefix("torch.")
        self.own_code = not type(model).__module__.startswith("transformers.")
        self.base_name, self.model_type = None, model.config.model_type
        self.n_layers = anatomy.n_layers(model.config)
        self.hidden_size = anatomy.hidden_size(model.config)
        self._network, self._lock = None, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        raise ProbescopeError("A loaded model cannot be sent to a worker. Give its name.")

    def has_revision(self, revision: str) -> bool:
        return revision == self._contents or self._origin.has_revision(revision)

    def _load(self) -> Network:
        model = self._twin
        if self._held_dtype != torch.float32:
            arithmetic.narrow_matrices(model, self._held_dtype)
            arithmetic.multiply_narrowly(model, exactly=self.dtype == "float32")
        return tried_network(model, self.own_code)


def _output(model: Any) -> str:
    """A digest of its logits on fixed tokens."""
    size = model.get_input_embeddings().num_embeddings
    ids = torch.linspace(0, size - 1, _TRIAL_TOKENS, device=anatomy.input_device(model)).long()
    with torch.inference_mode():
        return tensor_digest(model(input_ids=ids[None], use_cache=False).logits)
