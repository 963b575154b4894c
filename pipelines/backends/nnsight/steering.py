"""Log-probabilities of continuations while a vector is added at one token."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from probescope.pipelines.backends.nnsight.devices import where_float64_works
from probescope.pipelines.backends.nnsight.network import Network
from probescope.pipelines.backends.nnsight.reading import (
    LogProbLookup,
    PassOutput,
    Resume,
    TreeRequest,
    gather,
    locate,
    run_tree,
)
from probescope.pipelines.backends.prefix_tree import PrefixTree, prefix_tree
from probescope.pipelines.core.backend import Steered, SteeringCase
from probescope.probes.arrays import Floats, Ints


def steer(network: Network, cases: Sequence[SteeringCase], layer: int, vectors: Floats) -> Steered:
    """Nothing changes below the layer or before the token, so neither is computed again.

    One unsteered pass gives the layer's output. The second starts from there, on a tree in which
    each case forks at its steered token: one branch for each vector, and one for none.
    """
    # A zero vector takes the unsteered branch, so that its effect is 0 and not rounding noise.
    moves = vectors.any(axis=1)
    branch = np.cumsum(moves) * moves
    offsets = np.vstack([np.zeros(vectors.shape[1]), vectors[moves]]).astype(np.float32)
    texts = [(case, each) for case in cases for each in case.continuations]
    plain = prefix_tree(
        [case.prefix + each.ids[:-1] for case, each in texts], network.switch_lengths
    )
    everything = np.arange(len(plain))
    request = TreeRequest(plain, [layer], everything)
    (states,) = run_tree(network, request, lambda parts: gather(parts, everything))

    tree, variant = _fork(network, plain, texts, len(offsets))
    plain_node = np.empty(len(tree), np.int64)
    nodes: list[int] = []
    tokens: list[int] = []
    for number, path in enumerate(tree.paths):
        _, continuation = texts[number % len(texts)]
        plain_node[path] = plain.paths[number % len(texts)]
        nodes += path[-continuation.scored :].tolist()
        tokens += continuation.ids[-continuation.scored :]
    lookups = LogProbLookup(nodes, tokens)
    starts = np.cumsum([0, *[each.scored for _, each in texts] * len(offsets)])[:-1]
    starts = starts.reshape(len(offsets), len(cases), -1)
    locality = _Locality(lookups.nodes[starts[:, :, 0]], lookups.tokens[starts[0, :, 0]])

    def fill(parts: Iterator[PassOutput]) -> None:
        for part in parts:
            lookups.fill(part)
            locality.fill(part)

    resume = Resume(layer, states, plain_node, offsets, variant)
    request = TreeRequest(tree, [], everything[:0], lookups.nodes, resume)
    run_tree(network, request, fill)
    totals = np.add.reduceat(lookups.log_probs, starts.ravel()).reshape(starts.shape)
    return Steered(totals[0], totals[branch], locality.divergence[branch])


def _fork(
    network: Network, plain: PrefixTree, texts: Sequence[tuple[SteeringCase, object]], variants: int
) -> tuple[PrefixTree, Ints]:
    """The tree of all texts under all variants, and which variant's vector each node receives."""
    sequences = []
    for variant in range(variants):
        for (case, _), path in zip(texts, plain.paths, strict=True):
            # A steered token gets an id beyond the vocabulary, so that the tree keeps it apart.
            ids = plain.token[path].tolist()
            ids[len(case.prefix) - 1] += variant * network.vocabulary_size
            sequences.append(tuple(ids))
    tree = prefix_tree(sequences, network.switch_lengths)
    variant_of_node, token = np.divmod(tree.token, network.vocabulary_size)
    return replace(tree, token=token), variant_of_node


class _Locality:
    """KL(unsteered || steered) over all tokens but one, for nodes of shape (variants, cases).

    Both kinds of pass reach a case's unsteered branch first: it sorts lowest, and is no shorter.
    """

    def __init__(self, nodes: Ints, left_out: Ints) -> None:
        self._nodes, self._left_out = nodes, left_out
        self._unsteered: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}
        self.divergence = np.full(nodes.shape, np.nan)

    def fill(self, part: PassOutput) -> None:
        found, rows = locate(self._nodes.ravel(), part.scored)
        divergences = []
        for entry, row in zip(found.tolist(), rows.tolist(), strict=True):
            variant, case = divmod(entry, self._nodes.shape[1])
            token, log_probs = self._left_out[case], where_float64_works(part.log_probs[row])
            others = torch.cat([log_probs[:token], log_probs[token + 1 :]]).double().log_softmax(0)
            if variant == 0:
                self._unsteered[case] = others.exp(), others
            chances, before = self._unsteered[case]
            # nansum passes over tokens that the model rules out with a logit of -inf.
            divergences.append((chances * (before - others)).nansum())
        if divergences:
            self.divergence.flat[found] = torch.stack(divergences).cpu().numpy()
