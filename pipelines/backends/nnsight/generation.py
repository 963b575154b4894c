"""Greedy text while a vector is added to one block's output."""

from collections.abc import Iterator

import numpy as np

from probescope.pipelines.backends.nnsight.devices import within_memory
from probescope.pipelines.backends.nnsight.network import Addition, Network
from probescope.pipelines.backends.nnsight.rows import Rows, require_continuing
from probescope.pipelines.core.backend import TokenIds
from probescope.probes.arrays import Floats


def steered_steps(
    network: Network, prompt: TokenIds, layer: int, vectors: Floats
) -> Iterator[Floats]:
    """Next-token probabilities (vectors, vocabulary), without end.

    Each row goes on with its likeliest token. Its vector is added at the prompt's last token, which
    gives the first probabilities, and at every token after that.
    """
    with within_memory():
        require_continuing(network)
        rows = Rows(network, in_place=False, added=Addition(layer, vectors.astype(np.float32)))
        logits = rows.start([tuple(prompt)] * len(vectors))
        while True:
            probabilities: Floats = logits.softmax(-1).cpu().numpy()
            yield probabilities
            logits = rows.step(np.arange(len(vectors)), probabilities.argmax(axis=1))
