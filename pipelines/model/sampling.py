"""Sampling several answers to each prompt from the plain softmax."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch

from probescope.pipelines.model.kv_cache import in_place_cache, keep_positions
from probescope.pipelines.model.network import Network
from probescope.pipelines.model.tree import prefix_tree
from probescope.pipelines.requests import TokenIds
from probescope.probes.arrays import Floats, Ints

# In a tree every row attends over all rows' tokens, which only pays while they are few.
_LONGEST_TREE_ANSWER = 32
_LONGEST_TREE_PROMPT = 256
_CACHE_BYTES = 8 * 2**30  # of a batch whose answers all reach the token limit


class _TreeDecoder:
    """All rows are branches of one growing tree, so no key or value is held twice."""

    def __init__(self, network: Network) -> None:
        self._network, self._cache = network, in_place_cache()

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
            keep_positions(self._cache, self._network.tensor(needed))
            sees = sees[:, needed]
        self._sees = np.hstack([sees, np.eye(len(tokens), dtype=bool)])
        inputs = self._network.tree_inputs(tokens, sees.sum(axis=1), self._sees, self._cache)
        return self._network.trace(inputs, scored=np.arange(len(tokens))).logits


class _RowDecoder:
    """An ordinary left-padded batch. With no cache given, the model makes its own kind."""

    def __init__(self, network: Network, cache: Any) -> None:
        self._network, self._cache = network, cache

    def start(self, prompts: Sequence[TokenIds]) -> torch.Tensor:
        width = max(map(len, prompts))
        self._real = np.array([np.arange(width) >= width - len(ids) for ids in prompts])
        return self._forward(np.array([(0,) * (width - len(ids)) + ids for ids in prompts]))

    def step(self, parents: Ints, tokens: Ints) -> torch.Tensor:
        if not np.array_equal(parents, np.arange(len(self._real))):
            with torch.inference_mode():
                self._cache.reorder_cache(self._network.tensor(parents))
        self._real = np.pad(self._real[parents], ((0, 0), (0, 1)), constant_values=True)
        return self._forward(tokens[:, None])

    def _forward(self, ids: Ints) -> torch.Tensor:
        rows, width = ids.shape
        mask = self._network.tensor(self._real).long()
        positions = (mask.cumsum(1) - 1).clamp(min=0) if self._network.takes_position_ids else None
        inputs = self._network.generation_inputs(
            self._network.tensor(ids),
            attention_mask=mask,
            position_ids=positions,
            cache=self._cache,
            use_cache=True,
            is_first_iteration=width == self._real.shape[1],
        )
        traced = self._network.trace(inputs, scored=np.arange(1, rows + 1) * width - 1)
        self._cache = traced.cache
        return traced.logits


def sample(
    network: Network, prompts: Sequence[TokenIds], uniforms: Floats, stops: Collection[int]
) -> Ints:
    """Turn `uniforms` (prompts, samples, steps) into as many tokens, with -1 after a stop token.

    A token depends on its own uniform number alone, and not on what else is in the batch.
    """
    _, n_samples, steps = uniforms.shape
    longest = max(map(len, prompts))
    full_attention = longest + steps <= network.packable_length
    rows_that_fit = _CACHE_BYTES // (network.cache_bytes_per_token * (longest + steps))
    size = max(1, min(network.pass_tokens // 2, rows_that_fit) // n_samples)

    def decoder() -> _TreeDecoder | _RowDecoder:
        if full_attention and steps <= _LONGEST_TREE_ANSWER and longest <= _LONGEST_TREE_PROMPT:
            return _TreeDecoder(network)
        return _RowDecoder(network, in_place_cache() if full_attention else None)

    return np.concatenate(
        [
            _decode(
                decoder(),
                prompts[start : start + size],
                uniforms[start : start + size],
                stops,
            )
            for start in range(0, len(prompts), size)
        ]
    )


def _decode(
    decoder: _TreeDecoder | _RowDecoder,
    prompts: Sequence[TokenIds],
    uniforms: Floats,
    stops: Collection[int],
) -> Ints:
    """Samples share a row for as long as they agree, and a finished row leaves the batch."""
    _, n_samples, steps = uniforms.shape
    tokens = np.full(uniforms.shape, -1)
    rows = [(prompt, list(range(n_samples))) for prompt in range(len(prompts))]
    logits = decoder.start(prompts)
    for step in range(steps):
        children: dict[tuple[int, int], list[int]] = defaultdict(list)
        for row, (prompt, samples) in enumerate(rows):
            drawn = _draw(logits[row], uniforms[prompt, samples, step])
            tokens[prompt, samples, step] = drawn
            for number, token in zip(samples, drawn, strict=True):
                if token not in stops:
                    children[row, token].append(number)
        if not children or step == steps - 1:
            break
        placed = _keeping_places(list(children))
        rows = [(rows[parent][0], children[parent, token]) for parent, token in placed]
        logits = decoder.step(*np.array(placed).T.copy())
    return tokens


def _keeping_places(children: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Order (parent, token) pairs so that as few rows as possible have to move in the cache."""
    staying = {child[0]: child for child in children if child[0] < len(children)}
    moving = (child for child in children if staying.get(child[0]) != child)
    return [staying.get(row) or next(moving) for row in range(len(children))]


def _draw(logits: torch.Tensor, uniforms: Floats) -> list[int]:
    # Summed in float32, the many unlikely tokens at the end would vanish.
    cumulative = np.cumsum(logits.softmax(0).cpu().numpy(), dtype=np.float64)
    drawn: list[int] = np.searchsorted(cumulative, uniforms * cumulative[-1], "right").tolist()
    return drawn
