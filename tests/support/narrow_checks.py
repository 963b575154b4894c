"""How far a checkpoint's arithmetic is from a plain model's."""

import numpy as np
from hooks import hooked_pass
from model_checks import IDS

from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.core.backend import TokenRequest
from probescope.pipelines.core.progress import Progress


def last_block(checkpoint):
    """With every block precise, so that no rounding hides a fault."""
    checkpoint.network.precise_blocks = checkpoint.n_layers
    model = CachedModel(checkpoint, {}, Progress())
    return model.read([TokenRequest(IDS, range(len(IDS)))], [2], "").bags(2).tokens


def relative_error(checkpoint, plain):
    expected = hooked_pass(plain, IDS)[0][2]
    return np.linalg.norm(last_block(checkpoint) - expected) / np.linalg.norm(expected)
