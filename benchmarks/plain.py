"""Extraction in plain transformers. A process that times it imports no more than a user's would."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, logging

from probescope.pipelines.backends.nnsight import anatomy


def load(name: str, dtype: str) -> Any:
    logging.disable_progress_bar()
    return AutoModelForCausalLM.from_pretrained(name, dtype=getattr(torch, dtype)).eval()


def load_tokenizer(name: str) -> Any:
    return AutoTokenizer.from_pretrained(name)


def blocks(model: Any) -> Any:
    return model.get_submodule(anatomy.blocks_path(model))


def by_length(sequences: Sequence[Sequence[int]], size: int) -> list[list[int]]:
    order = sorted(range(len(sequences)), key=lambda number: len(sequences[number]))
    return [order[start : start + size] for start in range(0, len(order), size)]


@torch.inference_mode()
def extract(
    model: Any,
    ids: Sequence[Sequence[int]],
    layers: Sequence[int],
    size: int,
    first: int = 0,
    pool: bool = False,
) -> list[Any]:
    """Arrays as `probescope.extract` gives them, of each text's tokens from `first` on."""

    def keep(into: torch.Tensor, module: Any, inputs: Any, output: Any) -> None:
        into.copy_(anatomy.hidden_state(output))

    arrays, own = {}, blocks(model)
    for batch in by_length(ids, size):
        rows = [torch.tensor(ids[number]) for number in batch]
        inputs = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        states = torch.empty(len(layers), *inputs.shape, anatomy.hidden_size(model.config))
        with ExitStack() as hooks:
            for layer, into in zip(layers, states, strict=True):
                hooks.enter_context(own[layer].register_forward_hook(partial(keep, into)))
            # No token sees the padding on its right, and attention is faster without a mask.
            model.base_model(inputs, use_cache=False)
        for row, number in enumerate(batch):
            tokens = states[:, row, first : len(ids[number])]
            arrays[number] = (tokens.mean(1) if pool else tokens).numpy()
    return [arrays[number] for number in range(len(ids))]
