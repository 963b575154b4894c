"""Running every node of a prefix tree through the model, packed or in plain batches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from probescope.pipelines.backends.nnsight.devices import halving
from probescope.pipelines.backends.nnsight.kv_cache import InPlaceCache
from probescope.pipelines.backends.nnsight.network import Network, Replacement
from probescope.pipelines.backends.nnsight.tree import PrefixTree
from probescope.probes.arrays import Bools, Floats, Ints

T = TypeVar("T")


@dataclass(frozen=True)
class Plan:
    tree: PrefixTree
    layers: Sequence[int]  # ascending
    kept: Bools  # for each node, whether its activations are wanted
    scored: Bools  # for each node, whether its next-token distribution is wanted
    # A layer, and the function from nodes to what that layer is made to output at them.
    resume: tuple[int, Callable[[Ints], Floats]] | None = None


@dataclass(frozen=True)
class Part:
    """What one pass gave. Each wanted node is in exactly one part."""

    kept: Ints
    activations: list[Floats]  # for each layer, (kept, hidden size)
    scored: Ints
    log_probs: torch.Tensor  # (scored, vocabulary)


def run(network: Network, plan: Plan, collect: Callable[[Iterator[Part]], T]) -> T:
    """What `collect` makes of the parts. If memory runs out, it starts again on smaller ones."""
    network.check_length(plan.tree.depth.max() + 1)
    walk = run_packed if plan.tree.depth.max() < network.packable_length else run_plain
    # Halving from a size that no pass reaches would only repeat the failure.
    first = min(network.pass_tokens, len(plan.tree)) if walk is run_packed else network.pass_tokens
    result, size = halving(lambda size: collect(walk(network, plan, size)), first)
    if size < first:
        network.pass_tokens = size
    return result


def run_packed(network: Network, plan: Plan, pass_tokens: int) -> Iterator[Part]:
    """Walk the nodes in order, computing each once.

    In depth-first order, all that a node can see from earlier passes lies on the way to its own
    pass's first node, so the key-value cache never holds more than one sequence.
    """
    tree, cache = plan.tree, InPlaceCache()
    keys = np.zeros(0, dtype=np.int64)
    for nodes in np.array_split(np.arange(len(tree)), -(-len(tree) // pass_tokens)):
        still_seen = np.flatnonzero(tree.end[keys] > nodes[0])
        cache.keep_positions(still_seen)
        keys = np.r_[keys[still_seen], nodes]
        inputs = network.tree_inputs(
            tree.token[nodes], tree.depth[nodes], tree.sees(nodes, keys), cache
        )
        every = np.ones(len(nodes), bool)
        yield _part(network, plan, inputs, nodes[None], every, skip_below=network.skips_blocks)


def run_plain(network: Network, plan: Plan, pass_tokens: int) -> Iterator[Part]:
    """Whole sequences of similar length, padded on the right, where no real token sees a pad."""
    tree = plan.tree
    leaves = {int(path[-1]): path for path in tree.paths if tree.end[path[-1]] == path[-1] + 1}
    paths = sorted(leaves.values(), key=len, reverse=True)
    reported = np.zeros(len(tree), bool)
    start = 0
    while start < len(paths):
        width = len(paths[start])
        batch = paths[start : start + max(1, pass_tokens // width)]
        # The longest row decides how all of a pass's positions are encoded.
        switch = max((length for length in network.switch_lengths if length < width), default=0)
        batch = [path for path in batch if len(path) > switch]
        start += len(batch)
        nodes = np.stack([np.pad(path, (0, width - len(path)), mode="edge") for path in batch])
        real = np.arange(width) < np.array([len(path) for path in batch])[:, None]
        first = np.zeros(nodes.size, bool)
        first[np.unique(nodes, return_index=True)[1]] = True
        first &= ~reported[nodes.ravel()]
        reported[nodes] = True
        inputs = {
            "input_ids": network.tensor(tree.token[nodes]),
            "attention_mask": network.tensor(real).long(),
            "use_cache": False,
        }
        yield _part(network, plan, inputs, nodes, first, skip_below=False)


def _part(
    network: Network,
    plan: Plan,
    inputs: dict[str, torch.Tensor] | dict[str, object],
    nodes: Ints,
    report: Bools,
    *,
    skip_below: bool,
) -> Part:
    flat = nodes.ravel()
    kept = np.flatnonzero(plan.kept[flat] & report)
    scored = np.flatnonzero(plan.scored[flat] & report)
    replacement = None
    if plan.resume:
        layer, states = plan.resume
        replacement = Replacement(layer, states(nodes), skip_below)
    traced = network.trace(
        inputs, plan.layers, kept, scored if plan.scored.any() else None, replacement
    )
    return Part(flat[kept], traced.activations, flat[scored], traced.logits.log_softmax(-1))
