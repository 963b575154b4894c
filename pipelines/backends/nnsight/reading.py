"""Activations and log-probabilities of given texts.

The texts become a prefix tree, and its nodes go through the model packed or in plain batches.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch

from probescope.pipelines.backends.nnsight.attention import InPlaceCache
from probescope.pipelines.backends.nnsight.devices import halve_until_it_fits
from probescope.pipelines.backends.nnsight.network import Network, Replacement
from probescope.pipelines.backends.prefix_tree import PrefixTree, prefix_tree
from probescope.pipelines.core.backend import TokenRequest
from probescope.probes.arrays import Bools, Floats, Ints

T = TypeVar("T")


@dataclass(frozen=True)
class ReadOutput:
    activations: list[Floats]  # for each layer, (distinct kept tokens, hidden size)
    index: Ints  # the row of each kept position, reading after reading
    log_probs: Floats  # of each scored pair, reading after reading


@dataclass(frozen=True)
class Resume:
    """What block `layer` is made to output: at each node, one of `states` plus one of `offsets`."""

    layer: int
    states: Floats
    state: Ints  # of each node
    offsets: Floats
    offset: Ints  # of each node


@dataclass(frozen=True)
class TreeRequest:
    """What is wanted of a tree's nodes."""

    tree: PrefixTree
    layers: Sequence[int]  # ascending
    kept: Ints  # the nodes whose activations are wanted, ascending
    scored: Ints | tuple[()] = ()  # those whose next-token distribution is wanted
    resume: Resume | None = None


@dataclass(frozen=True)
class PassOutput:
    """What one pass gave. Each wanted node is in exactly one part."""

    kept: Ints
    activations: list[Floats]  # for each layer, (kept, hidden size)
    scored: Ints
    log_probs: torch.Tensor  # (scored, vocabulary)


def read(network: Network, readings: Sequence[TokenRequest], layers: Sequence[int]) -> ReadOutput:
    """The kept activations at `layers`, which ascend, and the scored log-probabilities."""
    tree = prefix_tree([reading.ids for reading in readings], network.switch_lengths)
    located = list(zip(readings, tree.paths, strict=True))
    kept, index = np.unique(
        np.concatenate([path[list(reading.keep)] for reading, path in located]), return_inverse=True
    )
    lookups = LogProbLookup(
        [path[position] for reading, path in located for position, _ in reading.score],
        [token for reading in readings for _, token in reading.score],
    )

    def looked_up(parts: Iterator[PassOutput]) -> Iterator[PassOutput]:
        for part in parts:
            lookups.fill(part)
            yield part

    request = TreeRequest(tree, layers, kept, lookups.nodes)
    activations = run_tree(network, request, lambda parts: gather(looked_up(parts), kept))
    return ReadOutput(activations, index, lookups.log_probs)


def run_tree(
    network: Network, request: TreeRequest, collect: Callable[[Iterator[PassOutput]], T]
) -> T:
    """What `collect` makes of the parts. If memory runs out, it starts again on smaller ones."""
    network.check_length(request.tree.depth.max() + 1)
    walk = run_packed if request.tree.depth.max() < network.packable_length else run_plain
    # Halving from a size that no pass reaches would only repeat the failure.
    first = (
        min(network.pass_tokens, len(request.tree)) if walk is run_packed else network.pass_tokens
    )
    result, size = halve_until_it_fits(lambda size: collect(walk(network, request, size)), first)
    if size < first:
        network.pass_tokens = size
    return result


def run_packed(network: Network, request: TreeRequest, pass_tokens: int) -> Iterator[PassOutput]:
    """Walk the nodes in order, computing each once.

    In depth-first order, all that a node can see from earlier passes lies on the way to its own
    pass's first node, so the key-value cache never holds more than one sequence.
    """
    tree, cache = request.tree, InPlaceCache()
    keys = np.zeros(0, dtype=np.int64)
    for nodes in np.array_split(np.arange(len(tree)), -(-len(tree) // pass_tokens)):
        still_seen = np.flatnonzero(tree.end[keys] > nodes[0])
        cache.keep_positions(still_seen)
        keys = np.r_[keys[still_seen], nodes]
        inputs = network.tree_inputs(
            tree.token[nodes], tree.depth[nodes], tree.sees(nodes, keys), cache
        )
        every = np.ones(len(nodes), bool)
        yield _one_pass(
            network, request, inputs, nodes[None], every, skip_below=network.skips_blocks
        )


def run_plain(network: Network, request: TreeRequest, pass_tokens: int) -> Iterator[PassOutput]:
    """Whole sequences of similar length, padded on the right, where no real token sees a pad."""
    tree = request.tree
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
        yield _one_pass(network, request, inputs, nodes, first, skip_below=False)


def _one_pass(
    network: Network,
    request: TreeRequest,
    inputs: dict[str, Any],
    nodes: Ints,
    report: Bools,
    *,
    skip_below: bool,
) -> PassOutput:
    """One pass over `nodes` (rows, positions). `report` leaves out pads and repeated nodes."""
    flat = nodes.ravel()
    kept = np.flatnonzero(np.isin(flat, request.kept) & report)
    scored = np.flatnonzero(np.isin(flat, request.scored) & report)
    replacement = None
    if resume := request.resume:
        states = resume.states[resume.state[nodes]] + resume.offsets[resume.offset[nodes]]
        replacement = Replacement(resume.layer, states, skip_below, resume.state[flat])
    traced = network.trace(
        inputs, request.layers, kept, scored if len(request.scored) else None, replacement
    )
    return PassOutput(flat[kept], traced.activations, flat[scored], traced.logits.log_softmax(-1))


class LogProbLookup:
    """Wanted (node, next token) pairs, and their log-probabilities as the parts come in."""

    def __init__(self, nodes: Sequence[int], tokens: Sequence[int]) -> None:
        self.nodes, self.tokens = np.array(nodes, np.int64), np.array(tokens, np.int64)
        self.log_probs = np.full(len(nodes), np.nan)

    def fill(self, part: PassOutput) -> None:
        pairs, rows = locate(self.nodes, part.scored)
        if len(pairs):
            self.log_probs[pairs] = part.log_probs[rows, self.tokens[pairs]].cpu().numpy()


def locate(wanted: Ints, among: Ints) -> tuple[Ints, Ints]:
    """Which of `wanted` occur in `among`, and where."""
    found = np.flatnonzero(np.isin(wanted, among))
    order = np.argsort(among)
    return found, order[np.searchsorted(among, wanted[found], sorter=order)]


def gather(parts: Iterator[PassOutput], kept: Ints) -> list[Floats]:
    """For each layer, the activations of the ascending nodes `kept`."""
    gathered: list[Floats] = []
    for part in parts:
        if part.activations and not gathered:
            shape = (len(part.activations), len(kept), part.activations[0].shape[1])
            # The first touch of fresh memory is slow, and torch shares it among its threads.
            gathered = list(torch.from_numpy(np.empty(shape, np.float32)).zero_().numpy())
        rows = np.searchsorted(kept, part.kept)
        for layer, activations in zip(gathered, part.activations, strict=True):
            layer[rows] = activations
    return gathered
