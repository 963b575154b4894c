"""Readings in the cache: which shard holds each, and what is left to compute.

A shard is the file `KEY` (log-probabilities, and the row of each kept position), a file `KEY-LAYER`
for each layer, and `KEY-members`, which lets another request find its readings there.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from probescope.files import digest
from probescope.pipelines.backends.cache import Arrays, Cache
from probescope.pipelines.backends.cutting import cut
from probescope.pipelines.backends.prefix_tree import prefix_tree
from probescope.pipelines.core.backend import TokenRequest
from probescope.probes.arrays import Floats, Ints
from probescope.probes.bags import Bags

if TYPE_CHECKING:
    from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint

MEMBERS = "-members"


@dataclass(frozen=True)
class Shard:
    key: str
    readings: list[TokenRequest]  # in the order of their ids
    layers: list[int]  # those that the cache lacks

    @property
    def kept_tokens(self) -> int:
        return len(np.unique(_kept_nodes(self.readings)))


@dataclass(frozen=True)
class _Place:
    key: str
    kept: slice  # of the shard's index
    scored: slice  # of its log-probabilities


@dataclass(frozen=True)
class Readings:
    """What `CachedModel.read` gives. Activations stay in the cache until a layer is wanted."""

    log_probs: list[Floats]  # for each reading, of its scored pairs
    _cache: Cache
    _rows: dict[str, tuple[Ints, Ints]]  # for each shard: which tokens it gives, from which rows
    _width: int
    _index: Ints
    _offsets: Ints

    def bags(self, layer: int) -> Bags:
        """A bag for each reading, of its kept positions."""
        tokens = np.empty((self._index.max(initial=-1) + 1, self._width), np.float32)
        for key, (given, rows) in self._rows.items():
            tokens[given] = self._cache[f"{key}-{layer}"]["activations"][rows]
        return Bags(tokens, self._index, self._offsets)

    def last(self, layer: int) -> Floats:
        """(readings, hidden size), at each reading's last kept position."""
        bags = self.bags(layer)
        return bags.last(bags.tokens)


class ReadPlan:
    """Once `missing` is computed, `readings` gives the result."""

    def __init__(
        self,
        cache: Cache,
        key: Callable[..., str],
        readings: Sequence[TokenRequest],
        layers: Sequence[int],
    ) -> None:
        self._cache, self._key, self._readings = cache, key, readings
        self._layers = sorted(set(layers))
        self._places: dict[TokenRequest, _Place] = {}
        self.missing: list[Shard] = []
        # A repeated request finds its own shards, and so the same numbers to the last bit.
        left: list[TokenRequest] = []
        for shard in self._cut(sorted(readings, key=lambda reading: reading.ids)):
            if not shard.layers and shard.key in cache:
                self._place(shard)
            else:
                left += shard.readings
        if left:
            self._find_in_other_shards(left)
        for shard in self._cut([reading for reading in left if reading not in self._places]):
            self._place(shard)
            self.missing.append(shard)

    def readings(self, width: int) -> Readings:
        """Tokens are numbered by their prefix alone, so no fit depends on where shards were cut."""
        places = [self._places[reading] for reading in self._readings]
        stored = {key: self._cache[key] for key in dict.fromkeys(place.key for place in places)}
        numbers = {key: number for number, key in enumerate(stored)}
        lengths = [len(reading.keep) for reading in self._readings]
        _, first, index = np.unique(
            _kept_nodes(self._readings), return_index=True, return_inverse=True
        )
        shards = np.repeat([numbers[place.key] for place in places], lengths)[first]
        rows = _joined([stored[place.key]["index"][place.kept] for place in places])[first]
        ends = np.cumsum(np.bincount(shards.astype(np.intp), minlength=len(stored)))
        by_shard = np.split(np.argsort(shards, kind="stable"), ends)
        return Readings(
            [stored[place.key]["log_probs"][place.scored] for place in places],
            self._cache,
            {key: (given, rows[given]) for key, given in zip(stored, by_shard, strict=False)},
            width,
            index,
            np.cumsum([0, *lengths]),
        )

    def _cut(self, ordered: list[TokenRequest]) -> Iterator[Shard]:
        for members in cut(ordered):
            key = self._key("read", list(map(_described, members)))
            yield Shard(key, members, self._absent_layers(key))

    def _absent_layers(self, key: str) -> list[int]:
        return [layer for layer in self._layers if f"{key}-{layer}" not in self._cache]

    def _place(self, shard: Shard) -> None:
        self._places |= zip(shard.readings, _places(shard.key, _ends(shard)), strict=True)

    def _find_in_other_shards(self, readings: list[TokenRequest]) -> None:
        wanted = {_fingerprint(reading): reading for reading in readings}
        model = self._key().partition("/")[0]
        for name in sorted(n for n in self._cache if n.startswith(model) and n.endswith(MEMBERS)):
            if name not in self._cache:
                continue
            key, members = name.removesuffix(MEMBERS), self._cache[name]
            held = [fingerprint.tobytes() for fingerprint in members["fingerprints"]]
            if wanted.keys().isdisjoint(held) or key not in self._cache:
                continue
            if not self._absent_layers(key):
                for fingerprint, place in zip(held, _places(key, members["ends"]), strict=True):
                    if fingerprint in wanted:
                        self._places.setdefault(wanted.pop(fingerprint), place)


def compute(checkpoint: "Checkpoint", cache: Cache, shard: Shard) -> None:
    from probescope.pipelines.backends.nnsight.reading import read

    done = read(checkpoint.network, shard.readings, shard.layers)
    keys = [f"{shard.key}-{layer}" for layer in shard.layers]
    with ThreadPoolExecutor(4) as pool:  # Filling the page cache keeps a core busy.
        list(pool.map(cache.__setitem__, keys, [{"activations": a} for a in done.activations]))
    cache[shard.key + MEMBERS] = _members(shard)
    cache[shard.key] = {"index": done.index, "log_probs": done.log_probs}


def _kept_nodes(readings: Sequence[TokenRequest]) -> Ints:
    """For each kept position, a number that equal prefixes share."""
    keeping = [reading for reading in readings if reading.keep]
    paths = prefix_tree([reading.ids for reading in keeping]).paths if keeping else ()
    return _joined([path[list(reading.keep)] for reading, path in zip(keeping, paths, strict=True)])


def _joined(parts: list[Ints]) -> Ints:
    return np.concatenate([np.zeros(0, np.int64), *parts])


def _described(reading: TokenRequest) -> object:
    return reading.ids, list(reading.keep), reading.score


def _fingerprint(reading: TokenRequest) -> bytes:
    return bytes.fromhex(digest(_described(reading)))


def _members(shard: Shard) -> Arrays:
    fingerprints = np.frombuffer(b"".join(map(_fingerprint, shard.readings)), np.uint8)
    return {"fingerprints": fingerprints.reshape(len(shard.readings), -1), "ends": _ends(shard)}


def _ends(shard: Shard) -> Ints:
    return np.cumsum([(len(each.keep), len(each.score)) for each in shard.readings], axis=0)


def _places(key: str, ends: Ints) -> Iterator[_Place]:
    for (kept, scored), (kept_end, scored_end) in pairwise([(0, 0), *ends.tolist()]):
        yield _Place(key, slice(kept, kept_end), slice(scored, scored_end))
