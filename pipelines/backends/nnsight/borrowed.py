"""A model that the user has loaded, as a checkpoint. Its weights are shared, and never changed."""

import copy
import threading
import uuid
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import torch

from probescope.errors import ProbescopeError
from probescope.files import digest
from probescope.pipelines.backends.nnsight import anatomy, arithmetic, devices
from probescope.pipelines.backends.nnsight.assembly import tried_network
from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint
from probescope.pipelines.backends.nnsight.identity import Origin, origin_of, tensor_digest
from probescope.pipelines.backends.nnsight.loading import check_config
from probescope.pipelines.backends.nnsight.network import Network
from probescope.pipelines.backends.nnsight.tokens import Tokens
from probescope.pipelines.backends.nnsight.twin import hooked_modules, make_twin, unwrap
from probescope.pipelines.core.backend import IN_MEMORY

_TRIAL_TOKENS = 16

_borrowed: WeakKeyDictionary[Any, tuple[object, "Borrowed"]] = WeakKeyDictionary()


def borrow(given: Any, tokenizer: Any, dtype: str, trust_remote_code: bool) -> "Borrowed":
    """As the model is now. While it stays so, its twin and the trials of it are used again."""
    model, own_tokenizer = unwrap(given)
    tokenizer = own_tokenizer if tokenizer is None else tokenizer
    check_config(model.name_or_path or type(model).__name__, model.config, own_code=True)
    if tokenizer is not None and not getattr(tokenizer, "is_fast", False):
        raise ProbescopeError("Give as tokenizer= what AutoTokenizer.from_pretrained has loaded.")
    origin = origin_of(model, trust_remote_code)
    if any(hooked_modules(model)):  # What a hook does can change unseen.
        return Borrowed(model, origin, tokenizer, dtype)
    words = tokenizer and (id(tokenizer), len(tokenizer), tokenizer.chat_template)
    state = origin, [each.data_ptr() for each in model.parameters()], words, dtype
    if model not in _borrowed or _borrowed[model][0] != state:
        _borrowed[model] = state, Borrowed(model, origin, tokenizer, dtype)
    return _borrowed[model][1]


class Borrowed(Checkpoint):
    """It has the name and revision of its files only while it computes what they would."""

    def __init__(self, model: Any, origin: Origin, tokenizer: Any, dtype: str) -> None:
        self._twin, hook = make_twin(model), next(hooked_modules(model), None)
        if hook and (output := _output(self._twin)) != _output(make_twin(model, hooked=False)):
            difference = f"a hook on {hook} changes its output"
            contents = digest(origin.contents, output)
            origin = replace(origin, contents=contents, difference=difference)
        self._origin, self.difference = origin, origin.difference
        self.name, self.revision = origin.name, origin.revision
        self.identity = IN_MEMORY + origin.contents + uuid.uuid4().hex * bool(hook)
        if tokenizer is not None:
            ends = model.generation_config.eos_token_id
            ends = [ends] if isinstance(ends, int) else list(ends or ())
            own = copy.deepcopy(tokenizer)  # A call resets its padding and truncation.
            self.tokens = Tokens(own, ends, anatomy.max_positions(model.config))
        elif origin.files:
            self.tokens = origin.files.tokens
        else:
            raise ProbescopeError(
                f"The model has no tokenizer, since {self.difference}. Give one as tokenizer=."
            )
        self.device = str(anatomy.input_device(model))
        narrow = filter(arithmetic.is_narrow, model.parameters())
        self._held_dtype = next((weights.dtype for weights in narrow), torch.float32)
        held = str(self._held_dtype).removeprefix("torch.")
        exact = devices.choose_dtype(dtype, self.device, held) == "float32"
        self.dtype = "float32" if exact else held
        self.own_code = not type(model).__module__.startswith("transformers.")
        self.base_name, self.model_type = None, origin.model_type
        self.n_layers, self.hidden_size = origin.n_layers, origin.hidden_size
        self._network, self._lock = None, threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        raise ProbescopeError("A loaded model cannot be sent to a worker. Give its name.")

    def has_revision(self, revision: str) -> bool:
        return self._origin.has_revision(revision)

    def _load(self) -> Network:
        model = self._twin
        if self._held_dtype != torch.float32:
            arithmetic.narrow_matrices(model, self._held_dtype)
            arithmetic.multiply_narrowly(model, exactly=self.dtype == "float32")
        return tried_network(model, self.tokens, self.own_code)


def _output(model: Any) -> str:
    """A digest of its logits on fixed tokens."""
    size = model.get_input_embeddings().num_embeddings
    ids = torch.linspace(0, size - 1, _TRIAL_TOKENS, device=anatomy.input_device(model)).long()
    with torch.inference_mode():
        return tensor_digest(model(input_ids=ids[None], use_cache=False).logits)
