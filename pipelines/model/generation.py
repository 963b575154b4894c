"""Greedy text while a vector is added to one block's output."""

from collections.abc import Iterator

import numpy as np

from probescope.pipelines.model.network import Addition, Network
from probescope.pipelines.requests import TokenIds
from probescope.probes.arrays import Floats


def steered_steps(
    network: Network, prompt: TokenIds, layer: int, vectors: Floats
) -> Iterator[Floats]:
    """Next-token probabilities (vectors, vocabulary), without end.

    Each row goes on with its likeliest token. Its vector is added at the prompt's last token, which
    gives the first probabilities, and at every token after that.
    """
    rows = len(vectors)
    ids, length, cache = np.tile(prompt, (rows, 1)), len(prompt), None
    while True:
        width = ids.shape[1]
        added = np.zeros((rows, width, vectors.shape[1]), np.float32)
        added[:, -1] = vectors
        positions = network.tensor(np.tile(np.arange(length), (rows, 1)))
        inputs = network.generation_inputs(
            network.tensor(ids),
            attention_mask=network.tensor(np.ones((rows, length), np.int64)),
            position_ids=positions if network.takes_position_ids else None,
            cache=cache,
            use_cache=True,
            is_first_iteration=cache is None,
        )
        last = np.arange(1, rows + 1) * width - 1
        traced = network.trace(inputs, scored=last, replacement=Addition(layer, added))
        probabilities: Floats = traced.logits.softmax(-1).cpu().numpy()
        yield probabilities
        ids, length, cache = probabilities.argmax(axis=1)[:, None], length + 1, traced.cache
