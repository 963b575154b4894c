"""Single forward passes, traced with nnsight."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from nnsight import NNsight
from nnsight.intervention.interleaver import EarlyStopException

from probescope.errors import ProbescopeError
from probescope.pipelines.backends.nnsight import anatomy
from probescope.pipelines.backends.nnsight.arithmetic import precisely, round_from_here
from probescope.pipelines.backends.nnsight.attention import tree_mask
from probescope.pipelines.backends.nnsight.devices import DeviceIndices, HostCopies, free_gpu_bytes
from probescope.pipelines.core.backend import TokenIds
from probescope.probes.arrays import Bools, Floats, Ints

_NO_POSITIONS = np.zeros(0, dtype=np.int64)
# Past these a CPU's or a GPU's matrix products get no faster, and a tree's mask gets dearer.
_CPU_PASS_TOKENS, _GPU_PASS_TOKENS = 768, 4096
_CPU_CACHE_BYTES = 4 * 2**30


@dataclass(frozen=True)
class Replacement:
    """What block `layer` is made to output: (rows, positions, hidden size)."""

    layer: int
    states: Floats
    skip_below: bool  # the blocks up to `layer` then do not run at all
    alike: Ints  # for each position, a number that those of nearly equal states share


@dataclass(frozen=True)
class Addition:
    """What is added to block `layer`'s output. It broadcasts to (rows, positions, hidden size)."""

    layer: int
    vectors: Floats


@dataclass(frozen=True)
class Traced:
    activations: list[Floats]  # for each layer, (kept positions, hidden size) in float32
    logits: torch.Tensor  # (scored positions, vocabulary) in float32
    cache: Any


class Network:
    """A loaded model. Any number of threads may call it; their passes take turns."""

    def __init__(self, model: Any) -> None:
        self.device = anatomy.input_device(model)
        # Of the residual stream, and of the narrowest weights, which decide how much is rounded.
        with torch.inference_mode():
            self.dtype: torch.dtype = model.get_input_embeddings()(self.tensor([0])).dtype
        self.weights_dtype: torch.dtype = min(
            (weights.dtype for weights in model.parameters() if weights.is_floating_point()),
            key=lambda dtype: dtype.itemsize,
        )
        self.n_layers = anatomy.n_layers(model.config)
        self.vocabulary_size: int = model.get_input_embeddings().num_embeddings
        self.takes_position_ids = anatomy.takes_position_ids(model)
        self.cache_bytes_per_token = anatomy.cached_numbers_per_token(model) * self.dtype.itemsize
        self.generation_inputs = model.prepare_inputs_for_generation
        self.max_length = anatomy.max_length(model.config)
        self.switch_lengths = anatomy.switch_lengths(model.config)
        # What the configuration allows, until trials against plain passes show otherwise.
        self.packable_length = anatomy.packable_length(model)
        self.paddable_length = anatomy.paddable_length(model)
        self.trials_key: object = None  # what the trials' findings are remembered under, if at all
        self.skips_blocks = False
        # How many of the first blocks multiply precisely, and the error that the others add.
        # In a pass that steers, all do.
        self.precise_blocks, self.rounding_error = self.n_layers, 0.0
        self.continues: bool | None = None
        self.batch_error = float("nan")  # of texts in a batch against each alone, once tried
        # The sizes of a pass and of a batch's keys and values. Both fall if memory runs out.
        self.pass_tokens, self.cache_bytes = _CPU_PASS_TOKENS, _CPU_CACHE_BYTES
        if free := free_gpu_bytes({weights.device for weights in model.parameters()}):
            # Any token may be scored, which takes float32 logits and their log-softmax.
            fitting = free // 2 // (self.cache_bytes_per_token + 8 * self.vocabulary_size)
            self.pass_tokens = min(max(fitting, _CPU_PASS_TOKENS), _GPU_PASS_TOKENS)
            self.cache_bytes = free // 2
        blocks, head = anatomy.blocks_path(model), anatomy.head_path(model)
        self._model, self._modules = model, list(model.get_submodule(blocks))
        self._envoy = NNsight(model)
        self._blocks = list(self._envoy.get(blocks))
        self._head = self._envoy.get(head)
        self._lock = threading.Lock()

    def tensor(self, array: Any) -> torch.Tensor:
        return torch.as_tensor(array, device=self.device)

    def check_length(self, length: int) -> None:
        """Past its limit a model fails, or rescales its positions for later texts as well."""
        if self.max_length and length > self.max_length:
            raise ProbescopeError(
                f"A text has {length} tokens, and the model takes {self.max_length}. Shorten it."
            )

    def plain_pass(self, ids: TokenIds) -> tuple[Floats, torch.Tensor]:
        """Activations (layers, tokens, hidden size) and logits of one text, by ordinary hooks.

        Refuses a model whose layers do not each have one vector for a token.
        """
        states: dict[torch.nn.Module, list[torch.Tensor]] = {block: [] for block in self._modules}

        def keep(block: torch.nn.Module, inputs: Any, output: Any) -> None:
            state = anatomy.residual_stream(self._model, output, len(ids))
            states[block].append(state[0].to("cpu", torch.float32, copy=True))

        with self._running(), ExitStack() as hooks:
            for block in states:
                hooks.enter_context(block.register_forward_hook(keep))
            logits = self._model(input_ids=self.tensor([ids]), use_cache=False).logits[0].float()
        if any(len(calls) != 1 for calls in states.values()):
            raise anatomy.no_single_stream(
                self._model, "does not run each of its blocks exactly once"
            )
        activations = torch.stack([states[block][0] for block in self._modules]).numpy()
        self._require_finite(activations, logits)
        return activations, logits

    def tree_inputs(self, tokens: Ints, positions: Ints, sees: Bools, cache: Any) -> dict[str, Any]:
        """One row of tokens, which attend to the cache and to each other as `sees` says."""
        return {
            "input_ids": self.tensor(tokens)[None],
            "position_ids": self.tensor(positions)[None],
            "attention_mask": tree_mask(sees, self.dtype, self.device),
            "cache": cache,
            "use_cache": True,
        }

    def trace(
        self,
        inputs: dict[str, Any],
        layers: Sequence[int] = (),
        kept: Ints = _NO_POSITIONS,
        scored: Ints | None = None,
        replacement: Replacement | Addition | None = None,
    ) -> Traced:
        """Run once. `kept` and `scored` number the positions of all rows in a single count.

        `layers` must ascend. With `scored` left out, the pass stops after the last of them.
        """
        copies, kept_on = HostCopies(), DeviceIndices(kept)
        scored_on = DeviceIndices(_NO_POSITIONS if scored is None else scored)
        outputs: list[Any] = []
        stop = EarlyStopException()
        # nnsight runs the body of its own `with` statement apart, so that one stands alone.
        with self._running(replacement):  # noqa: SIM117
            with self._envoy.trace(**inputs):
                if replacement is not None:
                    self._replace(replacement)
                for layer in layers:
                    copies.start(_rows(self._blocks[layer].output, kept_on))
                if scored is None:
                    raise stop
                # Cutting the head's input, not calling it ourselves, keeps any scaling of logits.
                self._head.input = _rows(self._head.input, scored_on)[None]
                outputs.append(self._envoy.output)
        # After `tracer.stop()` its tracebacks are in a cycle, which holds the whole pass's tensors
        # until the next garbage collection.
        stop.__traceback__ = stop.__context__ = None
        vars(stop).clear()
        output = outputs[0] if outputs else None
        logits = torch.zeros(0, 0) if output is None else output.logits[0].float()
        activations = copies.finish()
        self._require_finite(activations, logits)
        return Traced(activations, logits, None if output is None else output.get("cache"))

    @contextmanager
    def _running(self, steering: Replacement | Addition | None = None) -> Iterator[None]:
        rounds = self.precise_blocks < self.n_layers
        alike = steering.alike if rounds and isinstance(steering, Replacement) else None
        with self._lock, torch.inference_mode(), precisely(alike), ExitStack() as hooks:
            if rounds and steering is None:
                first = self._modules[self.precise_blocks]
                hooks.enter_context(first.register_forward_pre_hook(round_from_here))
            yield

    def _require_finite(self, activations: Iterable[Floats], logits: torch.Tensor) -> None:
        if logits.isnan().any() or not all(np.isfinite(state).all() for state in activations):
            raise ProbescopeError(
                f"The model overflowed in {self.weights_dtype}. Use dtype float32, or a lower dose."
            )

    def _replace(self, change: Replacement | Addition) -> None:
        if isinstance(change, Replacement) and change.skip_below:
            # Where the next block is on another device, it fetches its input itself.
            states = self.tensor(change.states).to(self.dtype)
            for block in self._blocks[: change.layer + 1]:
                block.skip(states)
            return
        block = self._blocks[change.layer]
        old = anatomy.hidden_state(block.output)
        if isinstance(change, Addition):
            states = old + torch.as_tensor(change.vectors, device=old.device)
        else:
            states = torch.as_tensor(change.states, device=old.device)
        block.output = anatomy.with_hidden_state(block.output, states.to(old.dtype))


def _rows(output: Any, positions: DeviceIndices) -> torch.Tensor:
    state = anatomy.hidden_state(output)
    return state.flatten(0, 1).index_select(0, positions[state.device]).float()
