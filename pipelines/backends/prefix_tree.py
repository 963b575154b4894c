"""Token sequences as a prefix tree, in which a shared beginning occurs once."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from probescope.pipelines.core.backend import TokenIds
from probescope.probes.arrays import Bools, Ints


@dataclass(frozen=True)
class PrefixTree:
    """Nodes are numbered depth first, so those below node `i` are `i + 1` to `end[i] - 1`."""

    token: Ints
    depth: Ints
    end: Ints
    paths: list[Ints]  # each sequence's nodes, in the order that the sequences were given

    def __len__(self) -> int:
        return len(self.token)

    def sees(self, queries: Ints, keys: Ints) -> Bools:
        """(queries, keys): whether the key is the query or comes before it in its sequence."""
        return (keys <= queries[:, None]) & (queries[:, None] < self.end[keys])


def prefix_tree(sequences: Sequence[TokenIds], switch_lengths: Sequence[int] = ()) -> PrefixTree:
    """A sequence longer than one of `switch_lengths` shares no node with one that is not."""
    token: list[int] = []
    depth: list[int] = []
    end: list[int] = []
    paths: dict[TokenIds, Ints] = {}
    path: list[int] = []
    side = partial(bisect_left, switch_lengths)
    for sequence in sorted(set(sequences), key=lambda ids: (side(len(ids)), ids)):
        shared, most = 0, min(len(path), len(sequence)) * (side(len(path)) == side(len(sequence)))
        while shared < most and token[path[shared]] == sequence[shared]:
            shared += 1
        for node in path[shared:]:
            end[node] = len(token)
        added = len(sequence) - shared
        path[shared:] = range(len(token), len(token) + added)
        token += sequence[shared:]
        depth += range(shared, len(sequence))
        end += [0] * added
        paths[sequence] = np.array(path)
    for node in path:
        end[node] = len(token)
    return PrefixTree(
        np.array(token), np.array(depth), np.array(end), [paths[ids] for ids in sequences]
    )
