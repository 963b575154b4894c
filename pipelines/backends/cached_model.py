"""The model as the stages and the live services use it: work is done in shards, and only once."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import astuple
from functools import partial
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from probescope.errors import ProbescopeError
from probescope.files import digest
from probescope.pipelines.backends.cache import Cache, DiskCache, model_key
from probescope.pipelines.backends.read_shards import Readings, ReadPlan, compute
from probescope.pipelines.backends.workers import IN_PROCESS, Workers
from probescope.pipelines.core.backend import (
    Backend,
    BackendInfo,
    EncodedExample,
    Response,
    Steered,
    SteeringCase,
    TokenIds,
    TokenRequest,
    check_layers,
)
from probescope.pipelines.core.examples import Example
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.core.randomness import seeded
from probescope.probes.arrays import Bools, Floats, Ints

if TYPE_CHECKING:
    from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint
    from probescope.pipelines.backends.nnsight.tokens import Tokens

T = TypeVar("T")

_SHARD_PROMPTS = 50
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
    """The one place where the libraries for models get imported."""
    try:
        from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint

        return Checkpoint(
            name,
            revision,
            device,
            dtype,
            device_map=device_map,
            trust_remote_code=trust_remote_code,
        )
    except ModuleNotFoundError as error:
        raise ProbescopeError(
            f"Running a model needs {error.name}. In the clone, run: pip install '.[model]'"
        ) from error


class _PostponedError(Exception):
    """A call lacks shards, which now wait for those of other calls."""


class CachedModel:
    """The `LanguageModel` of a local checkpoint. With `{}` as its cache, it stores nothing."""

    def __init__(
        self,
        checkpoint: "Checkpoint",
        cache: Cache,
        progress: Progress,
        workers: Workers = IN_PROCESS,
    ) -> None:
        self.checkpoint, self.cache, self.workers = checkpoint, cache, workers
        self.n_layers, self.hidden_size = checkpoint.n_layers, checkpoint.hidden_size
        self._progress = progress
        self._encoded: dict[Example, EncodedExample] = {}
        self._postponed: list[Callable[[Checkpoint, Cache], None]] | None = None
        self._model_key = model_key(checkpoint.identity, checkpoint.dtype, checkpoint.arithmetic)
        if isinstance(cache, DiskCache):
            cache.mark_used(self._model_key, checkpoint.name, checkpoint.revision, checkpoint.dtype)

    @property
    def tokens(self) -> "Tokens":
        return self.checkpoint.tokens

    @property
    def info(self) -> BackendInfo:
        own = self.checkpoint
        return BackendInfo(
            own.name, own.revision, own.dtype, own.arithmetic, own.model_type, own.device
        )

    def encode(self, example: Example) -> EncodedExample:
        """Refuses an example that has no token to read."""
        if example not in self._encoded:
            try:
                self._encoded[example] = self.tokens.example(example)
            except ProbescopeError as error:
                raise ProbescopeError(f"{example.place}: {error}".removeprefix(": ")) from None
        if not self._encoded[example].bag:
            raise ProbescopeError(
                f"The statement {example.text[:60]!r} is too short: this model's first token "
                "cannot be read, and it has no other. Write a whole sentence."
            )
        return self._encoded[example]

    def masks(self, examples: Sequence[Example]) -> list[Bools]:
        return [np.array(self.encode(example).mask) for example in examples]

    def activations(
        self, examples: Sequence[Example], layers: Sequence[int], title: str
    ) -> Readings:
        requests = [TokenRequest(each.ids, each.bag) for each in map(self.encode, examples)]
        return self.read(requests, layers, title)

    def read(self, requests: Sequence[TokenRequest], layers: Sequence[int], title: str) -> Readings:
        check_layers(self, layers)
        width = self.hidden_size
        plan = ReadPlan(self.cache, self._key, requests, layers)
        if plan.missing and isinstance(self.cache, DiskCache):
            vectors = sum(shard.kept_tokens * len(shard.layers) for shard in plan.missing)
            self.cache.check_room(vectors * width * np.float32().itemsize, title)
        self._compute(compute, plan.missing, title, lambda shard: len(shard.readings))
        return plan.readings(width)

    def has_read(self, requests: Sequence[TokenRequest], layers: Sequence[int]) -> bool:
        """Whether `read` would find all of it in the cache."""
        return not ReadPlan(self.cache, self._key, requests, layers).missing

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
        missing = [(key, shard) for key, shard in shards.items() if key not in self.cache]
        self._compute(partial(_sample, samples, max_new_tokens, seed, stops), missing, title)
        responses = {
            ids: [self._response(ids, row, stops, single_line) for row in rows]
            for key, shard in shards.items()
            for ids, rows in zip(shard, self.cache[key]["tokens"], strict=True)
        }
        return [responses[ids] for ids in encoded]

    def steer(
        self, cases: Sequence[SteeringCase], layer: int, vectors: Floats, title: str
    ) -> Steered:
        check_layers(self, [layer])
        vectors = vectors.astype(np.float32)
        fingerprint = hashlib.sha256(vectors.tobytes()).hexdigest()
        shards = [cases[at : at + _SHARD_CASES] for at in range(0, len(cases), _SHARD_CASES)]
        keys = [self._key("steer", list(map(astuple, s)), layer, fingerprint) for s in shards]
        missing = [pair for pair in zip(keys, shards, strict=True) if pair[0] not in self.cache]
        self._compute(partial(_steer, layer, vectors), missing, title)
        parts = [self.cache[key] for key in keys]
        return Steered(
            np.concatenate([part["baseline"] for part in parts]),
            np.concatenate([part["log_probs"] for part in parts], axis=1),
            np.concatenate([part["divergence"] for part in parts], axis=1),
        )

    def prefetch(self, calls: Sequence[Callable[[], object]], title: str) -> None:
        """Cache what the calls will ask for, together, so that small ones keep all workers busy.

        Each call is broken off where it lacks shards, and begun again once they are made.
        """
        jobs: list[Callable[[Checkpoint, Cache], None]] = []
        self._postponed = jobs
        try:
            for call in calls:
                with suppress(_PostponedError):
                    call()
        finally:
            self._postponed = None
        if jobs:
            self._compute(lambda checkpoint, cache, job: job(checkpoint, cache), jobs, title)
            self.prefetch(calls, title)

    def _key(self, *request: object) -> str:
        return f"{self._model_key}/{digest(request)}"

    def _compute(
        self,
        work: Callable[["Checkpoint", Cache, T], None],
        shards: Sequence[T],
        title: str,
        size: Callable[[T], int] = lambda shard: 1,
    ) -> None:
        if shards and self._postponed is not None:
            self._postponed += [lambda own, cache, s=s: work(own, cache, s) for s in shards]
            raise _PostponedError
        opener, cache = self.workers.opener(self.checkpoint), self.cache
        with self._progress.task(title, sum(map(size, shards))) as advance:
            for shard, _ in self.workers.map(lambda shard: work(opener(), cache, shard), shards):
                advance(size(shard))

    def _response(
        self, prompt: TokenIds, drawn: Ints, stops: frozenset[int], single_line: bool
    ) -> Response:
        ids = drawn[drawn >= 0].tolist()
        text = self.tokens.decode_after(
            prompt, ids[:-1] if ids[-1] in self.tokens.end_of_turn_ids else ids
        )
        return Response(text.partition("\n")[0] if single_line else text, ids[-1] in stops)


def local_model(backend: Backend) -> CachedModel:
    """For work on the weights themselves, such as timing them."""
    if not isinstance(backend, CachedModel):
        raise ProbescopeError("This step needs a model on this machine. Name one with --model.")
    return backend


def _sample(
    samples: int,
    max_new_tokens: int,
    seed: int,
    stops: frozenset[int],
    checkpoint: "Checkpoint",
    cache: Cache,
    shard: tuple[str, list[TokenIds]],
) -> None:
    from probescope.pipelines.backends.nnsight.generation import sample

    key, prompts = shard
    uniforms = [
        [seeded(seed, "sample", ids, n).random(max_new_tokens) for n in range(samples)]
        for ids in prompts
    ]
    cache[key] = {"tokens": sample(checkpoint.network, prompts, np.array(uniforms), stops)}


def _steer(
    layer: int,
    vectors: Floats,
    checkpoint: "Checkpoint",
    cache: Cache,
    shard: tuple[str, Sequence[SteeringCase]],
) -> None:
    from probescope.pipelines.backends.nnsight.steering import steer

    key, cases = shard
    cache[key] = vars(steer(checkpoint.network, cases, layer, vectors))
