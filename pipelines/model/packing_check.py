"""Trying tree packing against a plain pass, once, when a model loads."""

from dataclasses import replace

import numpy as np
import torch

from probescope.pipelines.model import passes
from probescope.pipelines.model.network import Network
from probescope.pipelines.model.reading import flags, gather
from probescope.pipelines.model.tree import prefix_tree
from probescope.pipelines.requests import TokenIds

_TRUNK, _BRANCH = 4, 4
_PASS_TOKENS = 384
# What a model's code raises over inputs of a kind that it was not written for.
REJECTIONS = (RuntimeError, ValueError, TypeError, IndexError, AttributeError)


def tolerance(network: Network) -> float:
    """The relative change in an activation that rounding can explain."""
    return 1e-4 if network.weights_dtype == torch.float32 else 0.05


def packing_holds(network: Network) -> bool:
    if network.packable_length < _TRUNK + _BRANCH:
        return False
    try:
        return _largest_error(network) < tolerance(network)
    except REJECTIONS:
        return False  # The model rejects a tree mask, or the skipping of a block.


def _largest_error(network: Network) -> float:
    """Over a tree too big for one pass, and over a pass resumed from a middle layer."""
    rng = np.random.default_rng(0)
    trunk = rng.integers(network.vocabulary_size, size=_TRUNK).tolist()
    # Two passes of 3/4 size put the last branches over 256 positions away from the trunk,
    # which is past the windows that some families apply by position in the row.
    shape = (3 * _PASS_TOKENS // (2 * _BRANCH), _BRANCH)
    branches = rng.integers(network.vocabulary_size, size=shape).tolist()
    sequences: list[TokenIds] = sorted((*trunk, *branch) for branch in branches)
    picked = [0, len(sequences) // 2 - 2, len(sequences) - 1]
    middle, last = (network.n_layers - 1) // 2, network.n_layers - 1

    small = prefix_tree([sequences[number] for number in picked])
    everything, ends = np.arange(len(small)), np.array([path[-1] for path in small.paths])
    plan = passes.Plan(small, [middle, last], flags(small, everything), flags(small, ends[:0]))
    at_middle, at_last = gather(passes.run_plain(network, plan, _PASS_TOKENS), everything)

    big = prefix_tree(sequences)
    big_ends = np.array([big.paths[number][-1] for number in picked])
    big_plan = passes.Plan(big, [last], flags(big, big_ends), flags(big, big_ends[:0]))
    trials = gather(passes.run_packed(network, big_plan, _PASS_TOKENS), big_ends)
    if middle < last:
        resumed = replace(
            plan, layers=[last], kept=flags(small, ends), resume=(middle, at_middle.__getitem__)
        )
        trials += gather(passes.run_packed(network, resumed, _PASS_TOKENS), ends)
    errors = np.linalg.norm(np.stack(trials) - at_last[ends], axis=-1)
    return float((errors / np.linalg.norm(at_last[ends], axis=-1)).max())
