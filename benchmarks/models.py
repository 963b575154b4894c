"""One model, loaded both as probescope loads it and as plain transformers does."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from benchmarks import plain
from benchmarks.results import agreeing, timed
from probescope.files import cache_folder
from probescope.pipelines.backends.cache import DiskCache
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.backends.nnsight import anatomy
from probescope.pipelines.core.examples import Example
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.core.settings import StatementSource
from probescope.pipelines.data.loading import load_statements
from probescope.pipelines.services.given_model import model_opener
from probescope.probes.arrays import Floats

ROOT = Path(__file__).parents[1]
Texts = Sequence[Sequence[int]]


@dataclass(frozen=True)
class Way:
    dtype: str
    size: int

    def __str__(self) -> str:
        return f"{self.dtype}, sorted batches of {self.size}"


def _one_pass(model: Any, texts: Texts) -> None:
    plain.extract(model, texts, [0], len(texts))


class Models:
    def __init__(self, name: str, statements: str, folder: Path, dtype: str = "auto") -> None:
        self.name = str(Path(name).resolve()) if Path(name).is_dir() else name
        self.folder, self.dtype, self._statements = folder, dtype, statements
        self._plain: dict[str, Any] = {}

    @property
    def checkpoint(self) -> Any:
        """The one that the public functions use."""
        return model_opener(self.name, device="cpu", dtype=self.dtype)()

    @property
    def exact(self) -> bool:
        return self.checkpoint.dtype == "float32"

    def plain(self, dtype: str = "float32") -> Any:
        if dtype not in self._plain:
            self._plain[dtype] = plain.load(self.name, dtype)
            _one_pass(self._plain[dtype], [[0] * 8])  # pages the weights in
        return self._plain[dtype]

    def fastest(
        self,
        texts: Texts,
        sizes: Sequence[int],
        run: Callable[[Any, Texts], object] = _one_pass,
        dtypes: Sequence[str] = ("bfloat16", "float32"),
        repeats: int = 2,
    ) -> Way:
        """Times one batch of middling texts each way, and scales it up by the padded tokens."""
        ordered = sorted(texts, key=len)

        def expected_seconds(way: Way) -> float:
            start = (len(ordered) - way.size) // 2
            part = ordered[start : start + way.size]
            _, seconds = timed(partial(run, self.plain(way.dtype), part), repeats)
            batches = plain.by_length(ordered, way.size)
            whole = sum(len(batch) * len(ordered[batch[-1]]) for batch in batches)
            return seconds * whole / (len(part) * len(part[-1]))

        smallest, *others = sorted({min(size, len(texts)) for size in sizes})
        tried = {way: expected_seconds(way) for way in (Way(each, smallest) for each in dtypes)}
        dtype = min(tried, key=tried.__getitem__).dtype
        tried |= {way: expected_seconds(way) for way in (Way(dtype, each) for each in others)}
        return min(tried, key=tried.__getitem__)

    def statements(self, limit: int | None = None, seed: int = 0) -> tuple[Example, ...]:
        """A limit samples whole subjects, as it does in a study."""
        return load_statements(StatementSource(data=self._statements, limit=limit), seed).statements

    @contextmanager
    def empty_cache(self) -> Iterator[None]:
        """For this process and its children. What is known of the machine and the model stays."""
        with TemporaryDirectory(dir=self.folder) as cache:
            for name in "measured", "published":
                (kept := cache_folder() / name).mkdir(parents=True, exist_ok=True)
                Path(cache, name).symlink_to(kept.resolve())
            with patch.dict(os.environ, PROBESCOPE_CACHE=cache):
                yield

    @contextmanager
    def cold(self) -> Iterator[CachedModel]:
        """Our side, with its weights loaded and no activation in its cache."""
        checkpoint = self.checkpoint
        checkpoint.network.plain_pass((0,) * 8)  # pages the weights in
        with self.empty_cache():
            yield CachedModel(checkpoint, DiskCache(), Progress())

    def activations_agree(self, ours: Floats, theirs: Floats, reference: Floats) -> str:
        """By the mean relative error of the vectors along the last axis."""
        lengths = np.linalg.norm(reference, axis=-1)
        errors = [
            100 * (np.linalg.norm(each - reference, axis=-1) / lengths).mean()
            for each in (ours, theirs)
        ]
        return agreeing("activations, %", 0.01 if self.exact else 0.5, *errors)


def block_outputs(model: Any, inputs: dict[str, Any], *, head: bool) -> list[torch.Tensor]:
    """By hooks, since `output_hidden_states` gives the last block's after the final norm."""
    outputs: list[torch.Tensor] = []
    handles = [
        block.register_forward_hook(lambda _, __, out: outputs.append(anatomy.hidden_state(out)))
        for block in plain.blocks(model)
    ]
    with torch.inference_mode():
        (model if head else model.base_model)(**inputs, use_cache=False)
    for handle in handles:
        handle.remove()
    return outputs


def padded(sequences: Texts, *, left: bool = False) -> dict[str, torch.Tensor]:
    def pad(rows: list[torch.Tensor]) -> torch.Tensor:
        side = "left" if left else "right"
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side=side)

    rows = [torch.tensor(ids) for ids in sequences]
    return {"input_ids": pad(rows), "attention_mask": pad([torch.ones_like(row) for row in rows])}
