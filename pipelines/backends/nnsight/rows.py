"""Continuing texts a token at a time, as the rows of an ordinary batch."""

from collections.abc import Sequence

import numpy as np
import torch

from probescope.errors import ProbescopeError
from probescope.pipelines.backends.nnsight import comparison
from probescope.pipelines.backends.nnsight.devices import within_memory
from probescope.pipelines.backends.nnsight.kv_cache import InPlaceCache
from probescope.pipelines.backends.nnsight.network import Addition, Network
from probescope.pipelines.core.backend import TokenIds
from probescope.probes.arrays import Ints

_TRIAL_PROMPT, _TRIAL_STEPS, _TRIAL_PADDING = 3, 3, 8


class Rows:
    """`start` and `step` give each row's next-token logits. Prompts are padded on the left.

    `added` has a vector for each row, which goes in at the prompt's last token and all after it.
    """

    def __init__(self, network: Network, *, in_place: bool, added: Addition | None = None) -> None:
        self._network, self._added = network, added
        # With no cache given, the model makes its own kind.
        self._cache = InPlaceCache() if in_place else None

    def start(self, prompts: Sequence[TokenIds], padding: int = 0) -> torch.Tensor:
        self._begun = width = max(map(len, prompts)) + padding
        self._real = np.array([np.arange(width) >= width - len(ids) for ids in prompts])
        self._ids = np.array([(0,) * (width - len(ids)) + ids for ids in prompts])
        return self._forward(width)

    def step(self, parents: Ints, tokens: Ints) -> torch.Tensor:
        """Row `i` becomes row `parents[i]`, followed by `tokens[i]`."""
        moved = not np.array_equal(parents, np.arange(len(self._ids)))
        self._real = np.pad(self._real[parents], ((0, 0), (0, 1)), constant_values=True)
        self._ids = np.column_stack([self._ids[parents], tokens])
        length = self._ids.shape[1]
        if length - 1 in self._network.switch_lengths:
            self._cache = None  # All that it holds was computed for a shorter text.
            return self._forward(length)
        if moved:
            with torch.inference_mode():
                self._cache.reorder_cache(self._network.tensor(parents))  # type: ignore[union-attr]
        return self._forward(1)

    def _forward(self, width: int) -> torch.Tensor:
        """Over the last `width` positions."""
        network, (rows, length) = self._network, self._ids.shape
        network.check_length(length)
        mask = network.tensor(self._real).long()
        positions = (mask.cumsum(1) - 1).clamp(min=0) if network.takes_position_ids else None
        inputs = network.generation_inputs(
            network.tensor(self._ids[:, -width:]),
            attention_mask=mask,
            position_ids=positions,
            cache=self._cache,
            use_cache=True,
            is_first_iteration=width == length,
        )
        inputs.pop("logits_to_keep", None)  # `trace` counts the positions of the whole input
        if added := self._added:
            steered = np.arange(length - width, length) >= self._begun - 1
            added = Addition(added.layer, added.vectors[:, None] * steered[:, None])
        traced = network.trace(inputs, scored=np.arange(1, rows + 1) * width - 1, replacement=added)
        self._cache = traced.cache
        return traced.logits


def require_continuing(network: Network) -> None:
    """Compare steps from the cache with a plain pass, once. Padding is given up if it shows."""
    if network.continues is None:
        length = _TRIAL_PADDING + _TRIAL_PROMPT + _TRIAL_STEPS
        strict = comparison.tolerance(network)
        with within_memory():
            pads = length <= network.paddable_length and _trial(network, _TRIAL_PADDING) < strict
            continues = pads or _trial(network, 0) < comparison.limit(network)
        if not pads:
            network.paddable_length = 0
        network.continues = continues
    if not network.continues:
        raise ProbescopeError(
            "The model cannot continue a text from its cache as a whole pass would, in this "
            "version of transformers. Use it with statements, forced choices or a log of answers."
        )


def _trial(network: Network, padding: int) -> float:
    """The error over a row that forks, loses its other branch, and goes on."""
    ids = comparison.random_ids(network, _TRIAL_PROMPT + _TRIAL_STEPS)

    def error(in_place: bool) -> float:
        rows = Rows(network, in_place=in_place)
        found = [rows.start([ids[:_TRIAL_PROMPT]], padding)[0]]
        for token, parents in zip(ids[_TRIAL_PROMPT:], ([0, 0], [1], [0]), strict=True):
            found.append(rows.step(np.array(parents), np.array([0, token][-len(parents) :]))[-1])
        expected = network.plain_pass(ids)[1][_TRIAL_PROMPT - 1 :]
        return comparison.logit_error(network, torch.stack(found), expected)

    kinds = {False, len(ids) + padding <= network.packable_length}
    return comparison.unless_rejected(lambda: max(map(error, kinds)))
