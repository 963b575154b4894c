"""Telling rounding from a real difference, when a way of running a model is tried."""

from collections.abc import Callable

import numpy as np
import torch

from probescope.pipelines.backends.nnsight.devices import is_out_of_memory
from probescope.pipelines.backends.nnsight.network import Network
from probescope.pipelines.core.backend import TokenIds
from probescope.probes.arrays import Floats

_RULED_OUT = -100.0  # a log-probability, in place of -inf


def tolerance(network: Network) -> float:
    """The relative change in an activation that rounding can explain."""
    return 1e-4 if network.weights_dtype == torch.float32 else 0.005


def limit(network: Network) -> float:
    """The change past which a model is refused. A deep one may come near `tolerance`."""
    return 10 * tolerance(network)


def random_ids(network: Network, length: int, seed: int = 0) -> TokenIds:
    return tuple(
        np.random.default_rng(seed).integers(network.vocabulary_size, size=length).tolist()
    )


def error(network: Network, found: Floats, expected: Floats) -> float:
    """The relative error of the worst vector along the last axis, or in 16 bits of the median one.

    There, rounding alone can send a token to another expert.
    """
    errors = np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)
    return float(errors.max() if network.weights_dtype == torch.float32 else np.median(errors))


def logit_error(network: Network, found: torch.Tensor, expected: torch.Tensor) -> float:
    def centred(logits: torch.Tensor) -> Floats:
        log_probs = logits.log_softmax(-1).clamp(min=_RULED_OUT)
        return (log_probs - log_probs.mean(-1, keepdim=True)).cpu().numpy()

    return error(network, centred(found), centred(expected))


def unless_rejected(trial: Callable[[], float]) -> float:
    """The trial's error, which is infinite if the model's code fails on such inputs.

    Running out of memory says nothing about the model, and is left to the caller.
    """
    try:
        return trial()
    except Exception as failure:
        if is_out_of_memory(failure):
            raise
        return float("inf")
