"""One model, loaded both as probescope loads it and as plain transformers does."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, logging

from probescope.pipelines.backends.cache import DiskCache
from probescope.pipelines.backends.cached_model import CachedModel, open_checkpoint
from probescope.pipelines.backends.nnsight import anatomy
from probescope.pipelines.core.examples import Example
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.core.settings import StatementSource
from probescope.pipelines.data.loading import load_statements

BATCH = 32  # texts; that is over 400 positions, past which a CPU's products get no faster


class Models:
    def __init__(self, name: str, statements: str, folder: Path) -> None:
        self.name, self.folder, self._statements = name, folder, statements

    @cached_property
    def checkpoint(self) -> Any:
        return open_checkpoint(self.name, device="cpu", dtype="float32")

    @cached_property
    def plain(self) -> Any:
        logging.disable_progress_bar()
        model = AutoModelForCausalLM.from_pretrained(self.name, dtype=torch.float32).eval()
        with torch.inference_mode():
            model(torch.zeros((2, 8), dtype=torch.long))  # pages the weights in
        return model

    @cached_property
    def tokenizer(self) -> Any:
        tokenizer = AutoTokenizer.from_pretrained(self.name, padding_side="right")
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        return tokenizer

    def statements(self, limit: int | None = None) -> tuple[Example, ...]:
        """A limit samples whole subjects, as it does in a study."""
        return load_statements(StatementSource(data=self._statements, limit=limit), 0).statements

    @contextmanager
    def cold(self) -> Iterator[CachedModel]:
        """Our side, with its weights loaded and an empty cache on disk."""
        _ = self.checkpoint.network
        with TemporaryDirectory(dir=self.folder) as cache:
            yield CachedModel(self.checkpoint, DiskCache(Path(cache)), Progress())


def blocks(model: Any) -> Any:
    return model.get_submodule(anatomy.blocks_path(model))


def block_outputs(model: Any, inputs: dict[str, Any], *, head: bool) -> list[torch.Tensor]:
    """By hooks, since `output_hidden_states` gives the last block's after the final norm."""
    outputs: list[torch.Tensor] = []
    handles = [
        block.register_forward_hook(lambda _, __, out: outputs.append(anatomy.hidden_state(out)))
        for block in blocks(model)
    ]
    with torch.inference_mode():
        (model if head else model.base_model)(**inputs, use_cache=False)
    for handle in handles:
        handle.remove()
    return outputs


def padded(sequences: Sequence[Sequence[int]], *, left: bool = False) -> dict[str, torch.Tensor]:
    def pad(rows: list[torch.Tensor]) -> torch.Tensor:
        side = "left" if left else "right"
        return torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_side=side)

    rows = [torch.tensor(ids) for ids in sequences]
    return {"input_ids": pad(rows), "attention_mask": pad([torch.ones_like(row) for row in rows])}


def batches(numbers: Sequence[int], size: int = BATCH) -> list[Sequence[int]]:
    return [numbers[start : start + size] for start in range(0, len(numbers), size)]


def by_length(sequences: Sequence[Sequence[int]], size: int = BATCH) -> list[Sequence[int]]:
    return batches(sorted(range(len(sequences)), key=lambda number: len(sequences[number])), size)
