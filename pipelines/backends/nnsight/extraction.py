"""Activations that go straight to the caller. To cache them too would take a fifth longer."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from probescope.pipelines.backends.cutting import cut
from probescope.pipelines.backends.nnsight.network import Network
from probescope.pipelines.backends.nnsight.reading import (
    PassOutput,
    TreeRequest,
    locate,
    read,
    run_tree,
)
from probescope.pipelines.backends.prefix_tree import prefix_tree
from probescope.pipelines.core.backend import TokenRequest
from probescope.probes.arrays import Floats, Ints
from probescope.probes.bags import POOLS, Bags


def token_vectors(
    network: Network, requests: Sequence[TokenRequest], layers: Sequence[int], width: int
) -> list[Floats]:
    """For each request, (layers, kept positions, width)."""
    lengths = np.array([len(each.keep) for each in requests])
    starts = np.cumsum([0, *lengths]) * len(layers)
    # One allocation, in which each text has its layers in turn: many small ones fault for longer.
    rows = torch.empty(int(starts[-1]), width, dtype=torch.float32, device="cpu").numpy()
    for numbers, shard in _shards(requests):
        first = np.concatenate([starts[n] + np.arange(lengths[n]) for n in numbers])
        step = np.repeat(lengths[numbers], lengths[numbers])
        _fill(network, shard, layers, rows, first + step * np.arange(len(layers))[:, None])
    parts = zip(np.split(rows, starts[1:-1]), lengths, strict=True)
    return [part.reshape(len(layers), length, width) for part, length in parts]


def pooled_vectors(
    network: Network, requests: Sequence[TokenRequest], layers: Sequence[int], width: int, pool: str
) -> list[Floats]:
    """For each request, (layers, width). No token's vector outlives its shard."""
    pooled, ascending = np.empty((len(requests), len(layers), width), np.float32), sorted({*layers})
    for numbers, shard in _shards(requests):
        done = read(network, shard, ascending)
        offsets = np.cumsum([0, *(len(each.keep) for each in shard)])
        for place, layer in enumerate(layers):
            tokens = done.activations[ascending.index(layer)]
            pooled[numbers, place] = POOLS[pool](Bags(tokens, done.index, offsets), tokens)
    return list(pooled)


def _shards(requests: Sequence[TokenRequest]) -> Iterator[tuple[list[int], list[TokenRequest]]]:
    """With the numbers of their requests."""
    order = sorted(range(len(requests)), key=lambda number: requests[number].ids)
    numbers = iter(order)
    for shard in cut([requests[number] for number in order]):
        yield [next(numbers) for _ in shard], shard


def _fill(
    network: Network, shard: list[TokenRequest], layers: Sequence[int], rows: Floats, places: Ints
) -> None:
    """`places` (layers, the shard's kept positions) says which of `rows` each vector goes to."""
    tree = prefix_tree([each.ids for each in shard], network.switch_lengths)
    paths = zip(shard, tree.paths, strict=True)
    nodes, ascending = np.concatenate([path[list(e.keep)] for e, path in paths]), sorted({*layers})

    # The first touch of fresh memory is slow, and torch shares it among its threads.
    out = torch.from_numpy(rows)

    def copy_out(parts: Iterator[PassOutput]) -> None:
        for part in parts:
            wanted, sources = locate(nodes, part.kept)
            taken, targets = torch.tensor(sources), torch.from_numpy(places[:, wanted].copy())
            for layer, target in zip(layers, targets, strict=True):
                vectors = torch.from_numpy(part.activations[ascending.index(layer)])
                out.index_copy_(0, target, vectors.index_select(0, taken))

    run_tree(network, TreeRequest(tree, ascending, np.unique(nodes)), copy_out)
