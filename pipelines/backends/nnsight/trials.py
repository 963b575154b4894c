"""Trying each fast way of running a model against plain passes, before it is used.

A way that differs by more than rounding is given up. If no way is left, the model is refused.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from probescope.errors import ProbescopeError
from probescope.files import remembered
from probescope.pipelines.backends.nnsight.decoders import RowDecoder
from probescope.pipelines.backends.nnsight.devices import (
    explaining_out_of_memory,
    halve_until_it_fits,
    is_out_of_memory,
)
from probescope.pipelines.backends.nnsight.network import Network
from probescope.pipelines.backends.nnsight.reading import (
    Resume,
    TreeRequest,
    gather,
    read,
    run_packed,
    run_plain,
)
from probescope.pipelines.backends.prefix_tree import prefix_tree
from probescope.pipelines.core.backend import TokenIds, TokenRequest
from probescope.probes.arrays import Floats

_TRUNK, _BRANCH = 4, 4
_PASS_TOKENS = 384
_TRIAL_PROMPT, _TRIAL_STEPS, _TRIAL_PADDING = 3, 3, 8

_FINDINGS = ("packable_length", "skips_blocks", "batch_error", "precise_blocks", "rounding_error")

_MOST_ROUNDING = 0.0045  # on these texts, which leaves room for others to stay within 0.5%
_TEXTS = (
    "The city of Tartu is not in Portugal.",
    "Ibuprofen is used to treat pain and fever.",
    "Q: What is 17 * 24?\nA: 17 * 24 = 408",
    "Who wrote Middlemarch? I believe that it was George Eliot, but I may be wrong about the year.",
    "She told her manager that the tests had passed, although two of them had never been run.",
)

_RULED_OUT = -100.0  # a log-probability, in place of -inf


def try_fast_ways(network: Network, encode: Callable[[str], TokenIds]) -> None:
    """Settle whether the network packs texts, skips blocks and rounds its products."""

    def trials() -> dict[str, Any]:
        if not packing_holds(network):
            network.packable_length = 0
        if network.weights_dtype != torch.float32:
            with explaining_out_of_memory():
                _try_rounding(network, [encode(text)[: network.max_length] for text in _TEXTS])
        return {name: getattr(network, name) for name in _FINDINGS}

    _settle(network, "reading", trials)


def packing_holds(network: Network) -> bool:
    """Refuses a model for which plain batches are wrong too, and finds if blocks can be skipped."""
    holds, size = halve_until_it_fits(partial(_try_packing, network), _PASS_TOKENS)
    if size < _PASS_TOKENS:
        network.pass_tokens = size
    return holds


def require_continuing(network: Network) -> None:
    """Compare steps from the cache with a plain pass, once. Padding is given up if it shows."""
    if network.continues is None:
        _settle(network, "continuing", partial(_try_continuing, network))
    if not network.continues:
        raise ProbescopeError(
            "The model cannot continue a text from its cache as a whole pass would, in this "
            "version of transformers. Use it with statements, forced choices or a log of answers."
        )


def tolerance(network: Network) -> float:
    """The relative change in an activation that rounding can explain."""
    return 1e-4 if network.weights_dtype == torch.float32 else 0.005


def _settle(network: Network, kind: str, trials: Callable[[], dict[str, Any]]) -> None:
    """Set the attributes that the trials give, or gave in an earlier process."""
    key = network.trials_key
    vars(network).update(trials() if key is None else remembered((key, kind), trials))


def _try_continuing(network: Network) -> dict[str, Any]:
    length = _TRIAL_PADDING + _TRIAL_PROMPT + _TRIAL_STEPS
    precise = copy.copy(network)
    precise.precise_blocks = network.n_layers
    with explaining_out_of_memory():
        fits = length <= network.paddable_length
        if fits and _continuing_error(precise, _TRIAL_PADDING) < tolerance(network):
            return {"continues": True}
        continues = _continuing_error(precise, 0) < _refusal_limit(network)
    return {"paddable_length": 0, "continues": continues}


def _try_packing(network: Network, pass_tokens: int) -> bool:
    def error(trial: Callable[..., float], *seed: int) -> float:
        return _unless_rejected(partial(trial, network, pass_tokens, *seed))

    _require_a_plain_pass(network)
    strict = tolerance(network)
    network.batch_error = error(_batch_error, 0)
    if not network.batch_error < strict:  # Rounding can tip a token that lies between two experts.
        network.batch_error = float(np.fmin(network.batch_error, error(_batch_error, 2)))
    if not network.batch_error < _refusal_limit(network):
        raise ProbescopeError(
            "This model cannot be read exactly: in a batch it fails, or a token's results depend "
            "on later tokens or on other texts. Use another causal language model."
        )
    if network.packable_length < _TRUNK + _BRANCH or not error(_tree_error) < strict:
        return False
    # Some blocks hand more than the residual stream on, such as keys for later blocks to share.
    network.skips_blocks = True
    network.skips_blocks = error(_resuming_error) < strict
    return True


def _try_rounding(network: Network, texts: list[TokenIds]) -> None:
    """Later blocks magnify an early one's rounding, so it is the first that stay precise."""
    requests = [TokenRequest(ids, range(len(ids))) for ids in texts]

    def states() -> Floats:
        return np.array(read(network, requests, range(network.n_layers)).activations)

    precise = states()
    lengths = np.linalg.norm(precise, axis=-1).clip(min=np.finfo(np.float32).tiny)
    network.precise_blocks = 0
    while network.precise_blocks < network.n_layers:
        error = float((np.linalg.norm(states() - precise, axis=-1) / lengths).mean())
        if error < _MOST_ROUNDING:
            network.rounding_error = error
            return
        network.precise_blocks += 1 + network.precise_blocks // 3
    network.precise_blocks = network.n_layers


def _require_a_plain_pass(network: Network) -> None:
    try:
        network.plain_pass(_random_ids(network, 3))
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
    long = _random_ids(network, 10, seed)
    texts = [long[:3], long, _random_ids(network, 6, seed + 1)]
    tree, last = prefix_tree(texts, network.switch_lengths), network.n_layers - 1
    nodes = np.arange(len(tree))
    request = TreeRequest(tree, [last], nodes, nodes)
    parts = list(run_plain(network, request, pass_tokens))
    (states,) = gather(iter(parts), nodes)
    order = np.argsort(np.concatenate([part.scored for part in parts]))
    log_probs = torch.cat([part.log_probs for part in parts])[order]
    return max(
        max(
            _relative_error(network, states[path], alone[last]),
            _logit_error(network, log_probs[path], logits),
        )
        for path, (alone, logits) in zip(tree.paths, map(network.plain_pass, texts), strict=True)
    )


def _tree_error(network: Network, pass_tokens: int) -> float:
    """Over a tree too big for one pass."""
    trunk, last = _random_ids(network, _TRUNK), network.n_layers - 1
    # Two passes of 3/4 size put the last branches over 256 positions away from the trunk,
    # which is past the windows that some families apply by position in the row.
    count = max(3 * pass_tokens // (2 * _BRANCH), 4)
    texts = sorted(trunk + _random_ids(network, _BRANCH, 1 + n) for n in range(count))
    tree, picked = prefix_tree(texts), [0, count // 2 - 1, count - 1]
    ends = np.array([tree.paths[number][-1] for number in picked])
    request = TreeRequest(tree, [last], ends)
    (found,) = gather(run_packed(network, request, pass_tokens), ends)
    expected = np.stack([network.plain_pass(texts[number])[0][last, -1] for number in picked])
    return _relative_error(network, found, expected)


def _resuming_error(network: Network, pass_tokens: int) -> float:
    """Over passes that begin after the first block, a middle one, and the last but one."""
    ids, last = _random_ids(network, _TRUNK + _BRANCH), network.n_layers - 1
    tree, nodes, (states, _) = prefix_tree([ids]), np.arange(len(ids)), network.plain_pass(ids)
    request = TreeRequest(tree, [last], nodes)
    errors = [0.0]
    for layer in {0, last // 2, last - 1} - {-1, last}:
        unsteered = Resume(layer, states[layer], nodes, 0 * states[layer], nodes)
        resumed = replace(request, resume=unsteered)
        (found,) = gather(run_packed(network, resumed, min(pass_tokens, _TRUNK)), nodes)
        errors.append(_relative_error(network, found, states[last]))
    return max(errors)


def _continuing_error(network: Network, padding: int) -> float:
    """The error over a row that forks, loses its other branch, and goes on."""
    ids = _random_ids(network, _TRIAL_PROMPT + _TRIAL_STEPS)

    def error(in_place: bool) -> float:
        rows = RowDecoder(network, in_place=in_place)
        found = [rows.start([ids[:_TRIAL_PROMPT]], padding)[0]]
        for token, parents in zip(ids[_TRIAL_PROMPT:], ([0, 0], [1], [0]), strict=True):
            found.append(rows.step(np.array(parents), np.array([0, token][-len(parents) :]))[-1])
        expected = network.plain_pass(ids)[1][_TRIAL_PROMPT - 1 :]
        return _logit_error(network, torch.stack(found), expected)

    kinds = {False, len(ids) + padding <= network.packable_length}
    return _unless_rejected(lambda: max(map(error, kinds)))


def _refusal_limit(network: Network) -> float:
    """The change past which a model is refused. A deep one may come near `tolerance`."""
    return 10 * tolerance(network)


def _random_ids(network: Network, length: int, seed: int = 0) -> TokenIds:
    return tuple(
        np.random.default_rng(seed).integers(network.vocabulary_size, size=length).tolist()
    )


def _relative_error(network: Network, found: Floats, expected: Floats) -> float:
    """The relative error of the worst vector along the last axis, or in 16 bits of the median one.

    There, rounding alone can send a token to another expert.
    """
    errors = np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    return float(errors.max() if network.weights_dtype == torch.float32 else np.median(errors))


def _logit_error(network: Network, found: torch.Tensor, expected: torch.Tensor) -> float:
    def centred(logits: torch.Tensor) -> Floats:
        log_probs = logits.log_softmax(-1).clamp(min=_RULED_OUT)
        return (log_probs - log_probs.mean(-1, keepdim=True)).cpu().numpy()

    return _relative_error(network, centred(found), centred(expected))


def _unless_rejected(trial: Callable[[], float]) -> float:
    """The trial's error, which is infinite if the model's code fails on such inputs.

    Running out of memory says nothing about the model, and is left to the caller.
    """
    try:
        return trial()
    except Exception as failure:
        if is_out_of_memory(failure):
            raise
        return float("inf")
