"""The model as the stages and the live services use it: work is done in shards, and only once."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from typing import TYPE_CHECKING

import numpy as np

from probescope.errors import ProbescopeError
from probescope.pipelines.cache import Cache, digest
from probescope.pipelines.progress import Progress
from probescope.pipelines.randomness import seeded
from probescope.pipelines.requests import Reading, Response, Steered, SteeringCase, TokenIds
from probescope.probes.arrays import Floats, Ints
from probescope.probes.bags import Bags

if TYPE_CHECKING:
    from probescope.pipelines.model.checkpoint import Checkpoint

_SHARD_TOKENS = 8192
_SHARD_PROMPTS = 24
_SHARD_CASES = 8


def open_checkpoint(
    name: str,
    revision: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    *,
    device_map: str | None = None,
    trust_remote_code: bool = False,
) -> "Checkpoint":
    """The one place where torch gets imported, which takes seconds."""
    try:
        from probescope.pipelines.model.checkpoint import Checkpoint
    except ModuleNotFoundError as error:
        raise ProbescopeError(
            f"Running a model needs {error.name}. In the clone, run: pip install '.[model]'"
        ) from error
    return Checkpoint(
        name, revision, device, dtype, device_map=device_map, trust_remote_code=trust_remote_code
    )


@dataclass(frozen=True)
class Readings:
    """What `CachedModel.read` gives. Activations stay in the cache until a layer is wanted."""

    log_probs: list[Floats]  # for each reading, of its scored pairs
    _cache: Cache
    _keys: list[str]
    _index: Ints
    _offsets: Ints

    def bags(self, layer: int) -> Bags:
        """A bag for each reading, of its kept positions."""
        shards = [self._cache[f"{key}-{layer}"]["activations"] for key in self._keys]
        return Bags(np.concatenate(shards), self._index, self._offsets)

    def last(self, layer: int) -> Floats:
        """(readings, hidden size), at each reading's last kept position."""
        bags = self.bags(layer)
        return bags.last(bags.tokens)


class CachedModel:
    """Pass `{}` as the cache for work that should leave nothing behind."""

    def __init__(self, checkpoint: "Checkpoint", cache: Cache, progress: Progress) -> None:
        self.checkpoint, self.cache, self._progress = checkpoint, cache, progress
        self.tokens, self.n_layers = checkpoint.tokens, checkpoint.n_layers

    def check_layers(self, layers: Sequence[int]) -> None:
        if outside := [layer for layer in layers if not 0 <= layer < self.n_layers]:
            raise ProbescopeError(
                f"The model has no layer {outside[0]}. Choose from 0 to {self.n_layers - 1}."
            )

    def read(self, readings: Sequence[Reading], layers: Sequence[int], title: str) -> Readings:
        from probescope.pipelines.model.reading import read

        self.check_layers(layers)
        order = sorted(range(len(readings)), key=lambda number: readings[number].ids)
        shards = list(_shards(order, [len(reading.ids) for reading in readings]))
        keys = [
            self._key(
                "read", [(r.ids, list(r.keep), r.score) for r in (readings[n] for n in shard)]
            )
            for shard in shards
        ]
        missing = [
            (shard, key, absent)
            for shard, key in zip(shards, keys, strict=True)
            if (absent := sorted({n for n in layers if f"{key}-{n}" not in self.cache}))
            or key not in self.cache
        ]
        with self._progress.task(title, sum(len(shard) for shard, _, _ in missing)) as advance:
            for shard, key, absent in missing:
                done = read(self.checkpoint.network, [readings[n] for n in shard], absent)
                for layer, activations in zip(absent, done.activations, strict=True):
                    self.cache[f"{key}-{layer}"] = {"activations": activations}
                self.cache[key] = {"index": done.index, "log_probs": done.log_probs}
                advance(len(shard))
        return self._assemble(readings, shards, keys)

    def sample(
        self,
        prompts: Sequence[str],
        samples: int,
        max_new_tokens: int,
        seed: int,
        title: str,
        *,
        single_line: bool = False,
    ) -> list[list[Response]]:
        """Continue each of `Tokens.open_turn`'s prompts, every sample from its own random stream.

        With `single_line`, a line break ends a response as the end of the turn does.
        """
        from probescope.pipelines.model.sampling import sample

        encoded = [self.tokens.encode_prompt(prompt) for prompt in prompts]
        needed = max(map(len, encoded), default=0) + max_new_tokens
        if self.tokens.max_length and needed > self.tokens.max_length:
            raise ProbescopeError(
                f"A question and its answer need up to {needed} tokens, and the model takes "
                f"{self.tokens.max_length}. Lower max_new_tokens, or shorten the question."
            )
        stops = self.tokens.end_of_turn_ids | (self.tokens.line_break_ids if single_line else set())
        distinct = sorted(set(encoded))
        shards = {
            self._key("sample", shard, samples, max_new_tokens, seed, sorted(stops)): shard
            for start in range(0, len(distinct), _SHARD_PROMPTS)
            for shard in [distinct[start : start + _SHARD_PROMPTS]]
        }
        for key in self._progress.track([k for k in shards if k not in self.cache], title):
            uniforms = [
                [seeded(seed, "sample", ids, n).random(max_new_tokens) for n in range(samples)]
                for ids in shards[key]
            ]
            drawn = sample(self.checkpoint.network, shards[key], np.array(uniforms), stops)
            self.cache[key] = {"tokens": drawn}
        responses = {
            ids: [self._response(ids, row, stops, single_line) for row in rows]
            for key, shard in shards.items()
            for ids, rows in zip(shard, self.cache[key]["tokens"], strict=True)
        }
        return [responses[ids] for ids in encoded]

    def steer(
        self, cases: Sequence[SteeringCase], layer: int, vectors: Floats, title: str
    ) -> Steered:
        """Add each of `vectors` (vectors, hidden size) in turn to block `layer`'s output."""
        from probescope.pipelines.model.steering import steer

        self.check_layers([layer])
        vectors = vectors.astype(np.float32)
        fingerprint = hashlib.sha256(vectors.tobytes()).hexdigest()
        shards = [cases[at : at + _SHARD_CASES] for at in range(0, len(cases), _SHARD_CASES)]
        keys = [self._key("steer", list(map(astuple, s)), layer, fingerprint) for s in shards]
        missing = [pair for pair in zip(keys, shards, strict=True) if pair[0] not in self.cache]
        for key, shard in self._progress.track(missing, title):
            self.cache[key] = vars(steer(self.checkpoint.network, shard, layer, vectors))
        parts = [self.cache[key] for key in keys]
        return Steered(
            np.concatenate([part["baseline"] for part in parts]),
            np.concatenate([part["log_probs"] for part in parts], axis=1),
            np.concatenate([part["divergence"] for part in parts], axis=1),
        )

    def _key(self, *request: object) -> str:
        return digest(self.checkpoint.revision, self.checkpoint.dtype, request)

    def _assemble(
        self, readings: Sequence[Reading], shards: list[list[int]], keys: list[str]
    ) -> Readings:
        index: dict[int, Ints] = {}
        log_probs: dict[int, Floats] = {}
        rows_before = 0
        for shard, key in zip(shards, keys, strict=True):
            stored = self.cache[key]
            kept = np.cumsum([len(readings[number].keep) for number in shard])
            scored = np.cumsum([len(readings[number].score) for number in shard])
            index |= zip(shard, np.split(stored["index"] + rows_before, kept[:-1]), strict=True)
            log_probs |= zip(shard, np.split(stored["log_probs"], scored[:-1]), strict=True)
            rows_before += stored["index"].max(initial=-1) + 1
        numbers = range(len(readings))
        return Readings(
            [log_probs[number] for number in numbers],
            self.cache,
            keys,
            np.concatenate([np.zeros(0, np.int64), *(index[number] for number in numbers)]),
            np.cumsum([0, *(len(reading.keep) for reading in readings)]),
        )

    def _response(
        self, prompt: TokenIds, drawn: Ints, stops: frozenset[int], single_line: bool
    ) -> Response:
        ids = drawn[drawn >= 0].tolist()
        text = self.tokens.decode_after(
            prompt, ids[:-1] if ids[-1] in self.tokens.end_of_turn_ids else ids
        )
        return Response(text.partition("\n")[0] if single_line else text, ids[-1] in stops)


def _shards(order: list[int], lengths: list[int]) -> Iterator[list[int]]:
    shard: list[int] = []
    tokens = 0
    for number in order:
        shard.append(number)
        tokens += lengths[number]
        if tokens >= _SHARD_TOKENS:
            yield shard
            shard, tokens = [], 0
    if shard:
        yield shard
