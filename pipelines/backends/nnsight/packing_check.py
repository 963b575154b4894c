"""Trying batches and tree packing against plain passes, once, when a model loads."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from probescope.errors import ProbescopeError
from probescope.pipelines.backends.nnsight import comparison, passes
from probescope.pipelines.backends.nnsight.devices import halving, is_out_of_memory
from probescope.pipelines.backends.nnsight.network import Network
from probescope.pipelines.backends.nnsight.reading import flags, gather
from probescope.pipelines.backends.nnsight.tree import prefix_tree

_TRUNK, _BRANCH = 4, 4
_PASS_TOKENS = 384


def packing_holds(network: Network) -> bool:
    """Refuses a model for which plain batches are wrong too, and finds if blocks can be skipped."""
    holds, size = halving(partial(_holds, network), _PASS_TOKENS)
    if size < _PASS_TOKENS:
        network.pass_tokens = size
    return holds


def _holds(network: Network, pass_tokens: int) -> bool:
    def error(trial: Callable[[Network, int], float]) -> float:
        return comparison.unless_rejected(partial(trial, network, pass_tokens))

    _require_a_plain_pass(network)
    # Two tries, since rounding can tip a token that lies between two experts.
    limit = comparison.limit(network)
    if not any(error(partial(_batch_error, seed=seed)) < limit for seed in (0, 2)):
        raise ProbescopeError(
            "This model cannot be read exactly: in a batch it fails, or a token's results depend "
            "on later tokens or on other texts. Use another causal language model."
        )
    tolerance = comparison.tolerance(network)
    if network.packable_length < _TRUNK + _BRANCH or not error(_tree_error) < tolerance:
        return False
    # Some blocks hand more than the residual stream on, such as keys for later blocks to share.
    network.skips_blocks = True
    network.skips_blocks = error(_resuming_error) < tolerance
    return True


def _require_a_plain_pass(network: Network) -> None:
    try:
        network.plain_pass(comparison.random_ids(network, 3))
    except Exception as failure:
        if isinstance(failure, ProbescopeError) or is_out_of_memory(failure):
            raise
        cause = f"{type(failure).__name__}: {failure}".partition("\n")[0]
        raise ProbescopeError(
            f"The model's code fails on a plain text ({cause}). Use another model, or another "
            "version of transformers."
        ) from failure


def _batch_error(network: Network, pass_tokens: int, seed: int) -> float:
    """Of a short text, a longer one that begins with it, and a neighbour, against each alone."""
    long = comparison.random_ids(network, 10, seed)
    texts = [long[:3], long, comparison.random_ids(network, 6, seed + 1)]
    tree, last = prefix_tree(texts, network.switch_lengths), network.n_layers - 1
    nodes = np.arange(len(tree))
    plan = passes.Plan(tree, [last], flags(tree, nodes), flags(tree, nodes))
    parts = list(passes.run_plain(network, plan, pass_tokens))
    (states,) = gather(iter(parts), nodes)
    order = np.argsort(np.concatenate([part.scored for part in parts]))
    log_probs = torch.cat([part.log_probs for part in parts])[order]
    return max(
        max(
            comparison.error(network, states[path], alone[last]),
            comparison.logit_error(network, log_probs[path], logits),
        )
        for path, (alone, logits) in zip(tree.paths, map(network.plain_pass, texts), strict=True)
    )


def _tree_error(network: Network, pass_tokens: int) -> float:
    """Over a tree too big for one pass."""
    trunk, last = comparison.random_ids(network, _TRUNK), network.n_layers - 1
    # Two passes of 3/4 size put the last branches over 256 positions away from the trunk,
    # which is past the windows that some families apply by position in the row.
    count = max(3 * pass_tokens // (2 * _BRANCH), 4)
    texts = sorted(trunk + comparison.random_ids(network, _BRANCH, 1 + n) for n in range(count))
    tree, picked = prefix_tree(texts), [0, count // 2 - 1, count - 1]
    ends = np.array([tree.paths[number][-1] for number in picked])
    plan = passes.Plan(tree, [last], flags(tree, ends), flags(tree, ends[:0]))
    (found,) = gather(passes.run_packed(network, plan, pass_tokens), ends)
    expected = np.stack([network.plain_pass(texts[number])[0][last, -1] for number in picked])
    return comparison.error(network, found, expected)


def _resuming_error(network: Network, pass_tokens: int) -> float:
    """Over passes that begin after the first block, a middle one, and the last but one."""
    ids, last = comparison.random_ids(network, _TRUNK + _BRANCH), network.n_layers - 1
    tree, nodes, (states, _) = prefix_tree([ids]), np.arange(len(ids)), network.plain_pass(ids)
    plan = passes.Plan(tree, [last], flags(tree, nodes), flags(tree, nodes[:0]))
    errors = [0.0]
    for layer in {0, last // 2, last - 1} - {-1, last}:
        resumed = replace(plan, resume=(layer, states[layer].__getitem__))
        (found,) = gather(passes.run_packed(network, resumed, min(pass_tokens, _TRUNK)), nodes)
        errors.append(comparison.error(network, found, states[last]))
    return max(errors)
