"""Activations and log-probabilities of given texts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from probescope.pipelines.backends.nnsight import passes
from probescope.pipelines.backends.nnsight.network import Network
from probescope.pipelines.backends.nnsight.tree import PrefixTree, prefix_tree
from probescope.pipelines.core.backend import TokenRequest
from probescope.probes.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Read:
    activations: list[Floats]  # for each layer, (distinct kept tokens, hidden size)
    index: Ints  # the row of each kept position, reading after reading
    log_probs: Floats  # of each scored pair, reading after reading


class Lookups:
    """Wanted (node, next token) pairs, and their log-probabilities as the parts come in."""

    def __init__(self, nodes: Sequence[int], tokens: Sequence[int]) -> None:
        self.nodes, self.tokens = np.array(nodes, np.int64), np.array(tokens, np.int64)
        self.log_probs = np.full(len(nodes), np.nan)

    def fill(self, part: passes.Part) -> None:
        pairs, rows = locate(self.nodes, part.scored)
        if len(pairs):
            self.log_probs[pairs] = part.log_probs[rows, self.tokens[pairs]].cpu().numpy()


def locate(wanted: Ints, among: Ints) -> tuple[Ints, Ints]:
    """Which of `wanted` occur in `among`, and where."""
    found = np.flatnonzero(np.isin(wanted, among))
    order = np.argsort(among)
    return found, order[np.searchsorted(among, wanted[found], sorter=order)]


def flags(tree: PrefixTree, nodes: Ints) -> Bools:
    flagged = np.zeros(len(tree), bool)
    flagged[nodes] = True
    return flagged


def gather(parts: Iterator[passes.Part], kept: Ints) -> list[Floats]:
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


def read(network: Network, readings: Sequence[TokenRequest], layers: Sequence[int]) -> Read:
    tree = prefix_tree([reading.ids for reading in readings], network.switch_lengths)
    located = list(zip(readings, tree.paths, strict=True))
    kept, index = np.unique(
        np.concatenate([path[list(reading.keep)] for reading, path in located]), return_inverse=True
    )
    lookups = Lookups(
        [path[position] for reading, path in located for position, _ in reading.score],
        [token for reading in readings for _, token in reading.score],
    )

    def looked_up(parts: Iterator[passes.Part]) -> Iterator[passes.Part]:
        for part in parts:
            lookups.fill(part)
            yield part

    plan = passes.Plan(tree, layers, flags(tree, kept), flags(tree, lookups.nodes))
    activations = passes.run(network, plan, lambda parts: gather(looked_up(parts), kept))
    return Read(activations, index, lookups.log_probs)
