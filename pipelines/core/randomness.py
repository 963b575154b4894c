"""A random stream of its own for each purpose, so that no result depends on what ran before."""

import hashlib

import numpy as np


def seeded(seed: int, *purpose: object) -> np.random.Generator:
    """The same seed and purpose always give the same stream."""
    digest = hashlib.sha256("\0".join(map(str, purpose)).encode()).digest()
    return np.random.default_rng([seed, int.from_bytes(digest[:16])])
