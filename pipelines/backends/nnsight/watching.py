"""One block's output at each token that the user's own `generate` makes."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from transformers import StoppingCriteriaList

from probescope.errors import ProbescopeError
from probescope.pipelines.backends.nnsight import anatomy
from probescope.probes.arrays import Floats, Ints

# With any of these above its value here, a pass is no longer one step of each returned sequence.
_ONE_PASS_A_TOKEN = {"num_beams": 1, "guidance_scale": 1, "prompt_lookup_num_tokens": 0}
_REMEDY = "Sample or decode greedily, or score the finished replies with probe.score."


class Generation:
    """One call of `generate`. States stay on their device until asked for, so nothing waits."""

    def __init__(self, end_ids: list[int], pad_id: int | None) -> None:
        self._end_ids, self._pad_id, self._thread = end_ids, pad_id, threading.get_ident()
        self._passes: list[torch.Tensor] = []  # since the last token was chosen
        self._states: list[torch.Tensor] = []  # for each new token that has gone through the model
        self._prompt_length = 0
        self.ids: torch.Tensor | None = None

    def keep(self, block: Any, inputs: Any, output: Any) -> None:
        """The block's hook. With a cache or without, the newest token comes last."""
        if threading.get_ident() == self._thread:
            self._passes.append(anatomy.hidden_state(output)[:, -1].clone())

    def __call__(self, ids: torch.Tensor, scores: Any, **unused: Any) -> bool:
        """A stopping criterion that never stops: it is how `generate` shows each new token."""
        if self.ids is None:
            self._prompt_length = ids.shape[1] - 1
        elif len(self._passes) == 1 and ids.shape == (len(self._passes[0]), self.ids.shape[1] + 1):
            self._states += self._passes
        else:
            raise ProbescopeError(f"This generate does not make one token a pass. {_REMEDY}")
        self.ids, self._passes = ids, []
        return False

    def latest(self) -> Floats | None:
        """(sequences, hidden size), at the last token that has gone through the model."""
        return _array(self._states[-1]) if self._states else None

    def replies(self) -> Iterator[tuple[Ints, Floats]]:
        """Each sequence's new tokens before its end marker, and their states so far."""
        if self.ids is None:
            return
        new = self.ids[:, self._prompt_length :].cpu().numpy().copy()
        states = (
            _array(torch.stack(self._states, 1)) if self._states else np.empty((len(new), 0, 0))
        )
        for ids, own in zip(new, states, strict=True):
            ends = np.flatnonzero(np.isin(ids, self._end_ids))
            # A sequence that a stopping criterion ended has no marker, and is padded.
            unpadded = np.flatnonzero(ids != self._pad_id).max(initial=-1) + 1
            length = ends[0] if len(ends) else unpadded
            yield ids[:length], own[:length]


@contextmanager
def watching(
    model: Any, layer: int, begun: Callable[[Generation], None], ended: Callable[[Generation], None]
) -> Iterator[None]:
    """Meanwhile `model.generate` reports each call. The hook is there only during a call."""
    block = model.get_submodule(anatomy.blocks_path(model))[layer]
    generate, replaced = model.generate, vars(model).get("generate")
    _, *positional = inspect.signature(type(model).generate).parameters

    def watched(*args: Any, **kwargs: Any) -> Any:
        given = dict(zip(positional, args, strict=False)) | kwargs
        generation = _generation(given, model.generation_config)
        criteria = StoppingCriteriaList([generation, *(given.get("stopping_criteria") or ())])
        begun(generation)
        try:
            with block.register_forward_hook(generation.keep):
                result = generate(**given | {"stopping_criteria": criteria})
            if generation.ids is None:
                raise ProbescopeError(f"This generate does not show its tokens. {_REMEDY}")
            # On a GPU it may have taken a step too many, and undone it.
            generation.ids = getattr(result, "sequences", result)
            return result
        finally:
            ended(generation)

    model.generate = watched
    try:
        yield
    finally:
        del model.generate
        if replaced:
            model.generate = replaced


def _generation(given: dict[str, Any], defaults: Any) -> Generation:
    def setting(name: str) -> Any:
        configured = (
            getattr(each, name, None) for each in (given.get("generation_config"), defaults)
        )
        return given.get(name, next((value for value in configured if value is not None), None))

    refused = [name for name, most in _ONE_PASS_A_TOKEN.items() if (setting(name) or 0) > most]
    for name in refused + ["assistant_model"] * (given.get("assistant_model") is not None):
        raise ProbescopeError(f"watch cannot follow a generate with {name}. {_REMEDY}")
    ends, pad = setting("eos_token_id"), setting("pad_token_id")
    end_ids = [] if ends is None else torch.as_tensor(ends).reshape(-1).tolist()
    return Generation(end_ids, None if pad is None else int(pad))


def _array(states: torch.Tensor) -> Floats:
    return states.detach().cpu().float().numpy()
