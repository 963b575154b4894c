"""What `probe.watch` adds to the time of `generate`: python -m benchmarks.watch [MODEL].

On a busy machine two runs differ by more than the watch costs, so its own code is timed too.
"""

import sys
from collections.abc import Callable
from contextlib import ExitStack
from statistics import median
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import probescope
from benchmarks.results import timed, within
from probescope.pipelines.backends.nnsight.watching import Generation
from probescope.pipelines.services.exchange.watch import Watch

TOKENS, REPEATS = 32, 5
PROMPTS = ["Name three rivers.", "Why is the sky blue, in short?", "What is ice?", "Count to ten."]


def main(name: str = "HuggingFaceTB/SmolLM2-135M-Instruct") -> None:
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    tokenizer: Any = AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    layer = model.config.num_hidden_layers // 2
    vector = np.random.default_rng(0).normal(size=model.config.hidden_size)
    probe, first = timed(lambda: probescope.load_probe(vector, model, layer=layer))
    print(f"{name}, {torch.get_num_threads()} threads. Checking its weights took {first:.2f} s.\n")
    print("| Sequences | Plain, s | Watched, s | The watch's own code | Agreement |")
    print("|---:|---:|---:|---:|---|")
    for count in (1, len(PROMPTS)):
        inputs = tokenizer(PROMPTS[:count], padding=True, return_tensors="pt")
        options = {**inputs, "min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "do_sample": False}
        plain, watched, shares = [], [], []
        for _ in range(REPEATS):
            plain.append(timed(lambda: model.generate(**options))[1])  # noqa: B023
            ids, watch, whole, own = _watched(probe, model, options)
            watched.append(whole)
            shares.append(own / (whole - own))
        row = ids[:1, int((inputs["attention_mask"][0] == 0).sum()) :]
        with torch.no_grad():
            states = model(row, output_hidden_states=True).hidden_states[layer + 1][0, -TOKENS:-1]
        expected = states.numpy() @ vector
        error = np.abs(watch.replies[0].token_scores[:-1] - expected).max() / expected.std()
        print(
            f"| {count} | {min(plain):.2f} | {min(watched):.2f} | {median(shares):.2%} | "
            f"{within(1e-3, error, 'scores, in standard deviations,')} |"
        )


def _watched(probe: Any, model: Any, options: dict[str, Any]) -> tuple[Any, Watch, float, float]:
    """The ids, the watch, the seconds of the whole block, and those of the watch's own code."""
    seconds: list[float] = []

    def counted(function: Callable[..., Any]) -> Callable[..., Any]:
        def timing(*args: Any, **kwargs: Any) -> Any:
            answer, taken = timed(lambda: function(*args, **kwargs))
            seconds.append(taken)
            return answer

        return timing

    with ExitStack() as stack:
        for owner, method in ((Generation, "keep"), (Generation, "__call__"), (Watch, "end")):
            stack.enter_context(patch.object(owner, method, counted(vars(owner)[method])))
        start = perf_counter()
        watch = counted(stack.enter_context)(probe.watch(model))
        ids = model.generate(**options)
    return ids, watch, perf_counter() - start, sum(seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
