"""Comparing a checkpoint with a plain model, through everything that a run asks of it."""

import numpy as np
from hooks import hooked_pass

from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.core.backend import TokenRequest
from probescope.pipelines.core.progress import Progress

IDS = (0, 5, 6, 7, 8)


def assert_same_model(checkpoint, plain, ids=IDS):
    states, log_probs = hooked_pass(plain, ids)
    scored = tuple((len(ids) - 1, token) for token in range(log_probs.shape[1]))
    read = CachedModel(checkpoint, {}, Progress()).read(
        [TokenRequest(ids, range(len(ids)), scored)], [0, 2], ""
    )
    for layer in (0, 2):
        np.testing.assert_allclose(read.bags(layer).tokens, states[layer], atol=1e-3)
    np.testing.assert_allclose(read.log_probs[0], log_probs[-1], atol=1e-3)
