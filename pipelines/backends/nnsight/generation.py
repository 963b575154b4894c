"""Writing text: greedily while a vector is added, or by sampling from the plain softmax."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial

import numpy as np
import torch

from probescope.pipelines.backends.nnsight.decoders import RowDecoder, TreeDecoder
from probescope.pipelines.backends.nnsight.devices import (
    explaining_out_of_memory,
    halve_until_it_fits,
    where_float64_works,
)
from probescope.pipelines.backends.nnsight.network import Addition, Network
from probescope.pipelines.backends.nnsight.trials import require_continuing
from probescope.pipelines.core.backend import TokenIds
from probescope.probes.arrays import Floats, Ints

# In a tree every row attends over all rows' tokens, which only pays while they are few.
_LONGEST_TREE_ANSWER = 32
_LONGEST_TREE_PROMPT = 256
_ROWS_SUMMED_AT_ONCE = 8  # their running sums over the vocabulary then stay in a CPU's cache


def steered_steps(
    network: Network, prompt: TokenIds, layer: int, vectors: Floats
) -> Iterator[Floats]:
    """Next-token probabilities (vectors, vocabulary), without end.

    Each row goes on with its likeliest token. Its vector is added at the prompt's last token, which
    gives the first probabilities, and at every token after that.
    """
    with explaining_out_of_memory():
        require_continuing(network)
        rows = RowDecoder(
            network, in_place=False, added=Addition(layer, vectors.astype(np.float32))
        )
        logits = rows.start([tuple(prompt)] * len(vectors))
        while True:
            probabilities: Floats = logits.softmax(-1).cpu().numpy()
            yield probabilities
            logits = rows.step(np.arange(len(vectors)), probabilities.argmax(axis=1))


def sample(
    network: Network, prompts: Sequence[TokenIds], uniforms: Floats, stops: Collection[int]
) -> Ints:
    """Turn `uniforms` (prompts, samples, steps) into as many tokens, with -1 after a stop token.

    A token depends on its own uniform number alone, and not on what else is in the batch.
    """
    require_continuing(network)
    lengths = np.array([len(ids) for ids in prompts])
    network.check_length(lengths.max() + uniforms.shape[2] - 1)
    # Where padding would show, a batch holds prompts of one length.
    groups = lengths * (lengths + uniforms.shape[2] > network.paddable_length)
    tokens = np.empty(uniforms.shape, np.int64)
    for group in np.unique(groups):
        own = np.flatnonzero(groups == group).tolist()
        tokens[own] = _sample(network, [prompts[number] for number in own], uniforms[own], stops)
    return tokens


def _sample(
    network: Network, prompts: Sequence[TokenIds], uniforms: Floats, stops: Collection[int]
) -> Ints:
    _, n_samples, steps = uniforms.shape
    longest = max(map(len, prompts))
    full_attention = longest + steps <= network.packable_length
    row_bytes = network.cache_bytes_per_token * (longest + steps)  # if it reaches the token limit

    def decoder() -> TreeDecoder | RowDecoder:
        if full_attention and steps <= _LONGEST_TREE_ANSWER and longest <= _LONGEST_TREE_PROMPT:
            return TreeDecoder(network)
        return RowDecoder(network, in_place=full_attention)

    def batch(start: int, rows: int) -> Ints:
        """As many whole prompts as fit in `rows`, or else one prompt, a few samples at a time."""
        own = slice(start, start + max(1, rows // n_samples))
        parts = np.split(uniforms[own], range(rows, n_samples, rows), axis=1)
        return np.hstack([_decode(decoder(), prompts[own], part, stops) for part in parts])

    tokens = np.empty(uniforms.shape, np.int64)
    done = 0
    while done < len(prompts):
        fitting = max(1, min(network.pass_tokens // 2, network.cache_bytes // row_bytes))
        left = len(prompts) - done
        batches = -(-left // max(1, fitting // n_samples))
        even = min(fitting, -(-left // batches) * n_samples)
        drawn, rows = halve_until_it_fits(partial(batch, done), even)
        if rows < even:
            network.cache_bytes = rows * row_bytes
        tokens[done : done + len(drawn)] = drawn
        done += len(drawn)
    return tokens


def _decode(
    decoder: TreeDecoder | RowDecoder,
    prompts: Sequence[TokenIds],
    uniforms: Floats,
    stops: Collection[int],
) -> Ints:
    """Samples share a row for as long as they agree, and a finished row leaves the batch."""
    _, n_samples, steps = uniforms.shape
    tokens = np.full(uniforms.shape, -1)
    rows = [(prompt, list(range(n_samples))) for prompt in range(len(prompts))]
    logits = decoder.start(prompts)
    for step in range(steps):
        children: dict[tuple[int, int], list[int]] = defaultdict(list)
        draws = _draw(logits, uniforms[[prompt for prompt, _ in rows], :, step])
        for row, (prompt, samples) in enumerate(rows):
            drawn = draws[row, samples].tolist()
            tokens[prompt, samples, step] = drawn
            for number, token in zip(samples, drawn, strict=True):
                if token not in stops:
                    children[row, token].append(number)
        if not children or step == steps - 1:
            break
        # A tree's rows stay in order, because neighbours that share a prompt share their keys.
        placed = list(children)
        if isinstance(decoder, RowDecoder):
            placed = _keeping_places(placed)
        rows = [(rows[parent][0], children[parent, token]) for parent, token in placed]
        logits = decoder.step(*np.array(placed).T.copy())
    return tokens


def _keeping_places(children: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Order (parent, token) pairs so that as few rows as possible have to move in the cache."""
    staying = {child[0]: child for child in children if child[0] < len(children)}
    moving = (child for child in children if staying.get(child[0]) != child)
    return [staying.get(row) or next(moving) for row in range(len(children))]


def _draw(logits: torch.Tensor, uniforms: Floats) -> Ints:
    """The token that each of `uniforms` (rows, samples) picks from its row's softmax."""
    logits = where_float64_works(logits)
    shares = torch.as_tensor(uniforms, device=logits.device).contiguous()
    drawn = []
    for start in range(0, len(logits), _ROWS_SUMMED_AT_ONCE):
        rows, own = (each[start : start + _ROWS_SUMMED_AT_ONCE] for each in (logits, shares))
        # Summed in float32, the many unlikely tokens at the end would vanish.
        cumulative = rows.softmax(1).cumsum(1, dtype=torch.float64)
        drawn.append(torch.searchsorted(cumulative, own * cumulative[:, -1:], right=True))
    tokens: Ints = torch.cat(drawn).cpu().numpy()
    return tokens
