"""Single forward passes, traced with nnsight."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from nnsight import NNsight

from probescope.errors import ProbescopeError
from probescope.pipelines.model import anatomy
from probescope.probes.arrays import Bools, Floats, Ints

_NO_POSITIONS = np.zeros(0, dtype=np.int64)


@dataclass(frozen=True)
class Replacement:
    """What block `layer` is made to output: (rows, positions, hidden size)."""

    layer: int
    states: Floats
    skip_below: bool  # the blocks up to `layer` then do not run at all


@dataclass(frozen=True)
class Traced:
    activations: list[Floats]  # for each layer, (kept positions, hidden size) in float32
    logits: torch.Tensor  # (scored positions, vocabulary) in float32
    cache: Any


class Network:
    """A loaded model. Any number of threads may call it; their passes take turns."""

    def __init__(self, model: Any) -> None:
        self.device: torch.device = model.device
        self.dtype: torch.dtype = model.dtype
        self.n_layers: int = model.config.get_text_config().num_hidden_layers
        self.vocabulary_size: int = model.get_input_embeddings().num_embeddings
        self.takes_position_ids = anatomy.takes_position_ids(model)
        self.cache_bytes_per_token = anatomy.cached_numbers_per_token(model) * model.dtype.itemsize
        self.generation_inputs = model.prepare_inputs_for_generation
        self.packable_length = anatomy.packable_length(model)
        # Past a few hundred rows a CPU's matrix products get no faster, and attention gets dearer.
        self.pass_tokens = 384 if self.device.type == "cpu" else 2048
        blocks, head = (
            anatomy.blocks_path(model),
            anatomy.path_of(model, model.get_output_embeddings()),
        )
        self._envoy = NNsight(model)
        self._blocks = list(self._envoy.get(blocks))
        self._head = self._envoy.get(head)
        self._lock = threading.Lock()

    def tensor(self, array: Any) -> torch.Tensor:
        return torch.as_tensor(array, device=self.device)

    def tree_inputs(self, tokens: Ints, positions: Ints, sees: Bools, cache: Any) -> dict[str, Any]:
        """One row of tokens, which attend to the cache and to each other as `sees` says."""
        # Eager attention adds the mask to its scores, so only an additive one suits every kernel.
        mask = torch.zeros(sees.shape, dtype=self.dtype, device=self.device)
        mask.masked_fill_(self.tensor(~sees), torch.finfo(self.dtype).min)
        return {
            "input_ids": self.tensor(tokens)[None],
            "position_ids": self.tensor(positions)[None],
            "attention_mask": mask[None, None],
            "cache": cache,
            "use_cache": True,
        }

    def trace(
        self,
        inputs: dict[str, Any],
        layers: Sequence[int] = (),
        kept: Ints = _NO_POSITIONS,
        scored: Ints | None = None,
        replacement: Replacement | None = None,
    ) -> Traced:
        """Run once. `kept` and `scored` number the positions of all rows in a single count.

        `layers` must ascend. With `scored` left out, the pass stops after the last of them.
        """
        states: list[torch.Tensor] = []
        outputs: list[Any] = []
        # nnsight runs the body of its own `with` statement apart, so that one stands alone.
        with self._lock, torch.inference_mode():  # noqa: SIM117
            with self._envoy.trace(**inputs) as tracer:
                if replacement is not None:
                    self._replace(replacement)
                for layer in layers:
                    state = anatomy.hidden_state(self._blocks[layer].output)
                    states.append(state.flatten(0, 1)[self.tensor(kept)])
                if scored is None:
                    tracer.stop()
                # Cutting the head's input, not calling it ourselves, keeps any scaling of logits.
                self._head.input = self._head.input.flatten(0, 1)[self.tensor(scored)][None].float()
                outputs.append(self._envoy.output)
        logits = outputs[0].logits[0].float() if outputs else torch.zeros(0, 0)
        activations = [state.float().cpu().numpy() for state in states]
        if logits.isnan().any() or not all(np.isfinite(state).all() for state in activations):
            raise ProbescopeError(
                f"The model overflowed in {self.dtype}. Use dtype float32, or a lower dose."
            )
        return Traced(activations, logits, outputs[0].get("cache") if outputs else None)

    def _replace(self, replacement: Replacement) -> None:
        states = self.tensor(replacement.states).to(self.dtype)
        if replacement.skip_below:
            for block in self._blocks[: replacement.layer + 1]:
                block.skip(states)
        else:
            block = self._blocks[replacement.layer]
            block.output = anatomy.with_hidden_state(block.output, states)
