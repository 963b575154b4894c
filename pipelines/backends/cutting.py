"""Where readings are cut into shards, for the cache and for extraction alike."""

from collections.abc import Iterator
from itertools import pairwise
from os.path import commonprefix

from probescope.pipelines.core.backend import TokenIds, TokenRequest

_SHARD_TOKENS = 8192
_LONG_PREFIX = 128


def cut(ordered: list[TokenRequest]) -> Iterator[list[TokenRequest]]:
    """Readings in the order of their ids, a shard at a time."""
    start, tokens = 0, 0
    shared = [0, *(_shared_length(a.ids, b.ids) for a, b in pairwise(ordered)), 0]
    for end, reading in enumerate(ordered, 1):
        tokens += _weight(reading, max(shared[end - 1 : end + 1]))
        if tokens >= _SHARD_TOKENS or end == len(ordered):
            yield ordered[start:end]
            start, tokens = end, 0


def _shared_length(first: TokenIds, second: TokenIds) -> int:
    """Of a long common prefix. A short one counts as none."""
    if len(first) < _LONG_PREFIX or first[:_LONG_PREFIX] != second[:_LONG_PREFIX]:
        return 0
    return len(commonprefix([first, second]))  # noqa: RUF071


def _weight(reading: TokenRequest, shared: int) -> int:
    """Each shard computes a shared prefix anew, so a long one gets all the rows that fit."""
    if not shared:
        return len(reading.ids)
    return max(len(reading.keep), len(reading.score), (len(reading.ids) - shared) // 8, 1)
