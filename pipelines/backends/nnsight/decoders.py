"""Two ways to continue texts a token at a time, from a key-value cache.

`start(prompts)` makes a row of each prompt. `step(parents, tokens)` makes row `i` of row
`parents[i]` followed by `tokens[i]`. Both give next-token logits (rows, vocabulary).
"""

from collections.abc import Sequence

import numpy as np
import torch

from probescope.pipelines.backends.nnsight.attention import InPlaceCache
from probescope.pipelines.backends.nnsight.network import Addition, Network
from probescope.pipelines.backends.prefix_tree import prefix_tree
from probescope.pipelines.core.backend import TokenIds
from probescope.probes.arrays import Ints


class RowDecoder:
    """The rows of an ordinary batch, with prompts padded on the left.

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


class TreeDecoder:
    """All rows are branches of one growing tree, so no key or value is held twice."""

    def __init__(self, network: Network) -> None:
        self._network, self._cache = network, InPlaceCache()

    def start(self, prompts: Sequence[TokenIds]) -> torch.Tensor:
        tree = prefix_tree(prompts)
        nodes, ends = np.arange(len(tree)), np.array([path[-1] for path in tree.paths])
        self._sees = tree.sees(ends, nodes)
        inputs = self._network.tree_inputs(
            tree.token, tree.depth, tree.sees(nodes, nodes), self._cache
        )
        return self._network.trace(inputs, scored=ends).logits

    def step(self, parents: Ints, tokens: Ints) -> torch.Tensor:
        sees = self._sees[parents]
        needed = np.flatnonzero(sees.any(axis=0))
        if len(needed) < 0.8 * sees.shape[1]:
            self._cache.keep_positions(needed)
            sees = sees[:, needed]
        self._sees = np.hstack([sees, np.eye(len(tokens), dtype=bool)])
        inputs = self._network.tree_inputs(tokens, sees.sum(axis=1), self._sees, self._cache)
        return self._network.trace(inputs, scored=np.arange(len(tokens))).logits
