"""Check and time reading, sampling and steering on a randomly initialised model of a 7B's shape.

    python -m benchmarks.gpu
    python -m benchmarks.gpu --device cpu --shape tiny

The baseline runs wholly in bfloat16, so the two sides cannot agree exactly. Both are compared with
the same weights in float32, and ours may be at most a tenth as far off.
"""

import argparse
import gc
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from benchmarks.models import block_outputs, padded
from benchmarks.plain import by_length
from benchmarks.results import DisagreementError, timed
from benchmarks.steering import full_passes
from probescope.pipelines.backends.nnsight import arithmetic
from probescope.pipelines.backends.nnsight.attention import choose_kernels
from probescope.pipelines.backends.nnsight.generation import sample
from probescope.pipelines.backends.nnsight.network import Network
from probescope.pipelines.backends.nnsight.reading import read
from probescope.pipelines.backends.nnsight.steering import steer
from probescope.pipelines.core.backend import Continuation, SteeringCase, TokenIds, TokenRequest
from probescope.probes.arrays import Floats, Ints

T = TypeVar("T")

# Layers, hidden size, MLP size, heads, vocabulary, and the subjects to write statements about.
SHAPES = {"7b": (32, 4096, 11008, 32, 32000, 160), "tiny": (3, 64, 128, 4, 256, 24)}
SAMPLES, STEPS, DIRECTIONS = 8, 8, 20
BATCH = 256


def measure(device: str, shape: str) -> list[str]:
    """A row of the table for each kind of work."""
    model, texts = _model(device, shape), _texts(*SHAPES[shape][-2:])
    arithmetic.narrow_matrices(model, torch.bfloat16)
    arithmetic.multiply_narrowly(model)
    choose_kernels(model)
    network, rng = Network(model), np.random.default_rng(0)
    network.precise_blocks = 0
    prompts, layer = texts[:: len(texts) // 24], network.n_layers // 2
    uniforms = rng.random((len(prompts), SAMPLES, STEPS))
    cases = [
        SteeringCase(ids[:-2], (Continuation(ids[-2:], 2), Continuation(ids[:2], 2)))
        for ids in prompts[:8]
    ]
    directions = rng.standard_normal((DIRECTIONS, model.config.hidden_size), np.float32)

    def warm(work: Callable[[], T]) -> tuple[T, float]:
        return timed(work, repeats=2)  # Every result ends on the host, so the device has finished.

    readings = [TokenRequest(ids, range(len(ids))) for ids in texts]
    states, reading = warm(partial(read, network, readings, range(network.n_layers)))
    drawn, sampling = warm(partial(sample, network, prompts, uniforms, set()))
    both_signs = np.vstack([directions, -directions])
    steered, steering = warm(partial(steer, network, cases, layer, both_signs))
    changes = np.array(np.split(steered.log_probs - steered.baseline, 2))

    del network, model
    gc.collect()
    model = _model(device, shape)
    cells = partial(full_passes, model, cases, layer, directions, BATCH)
    plain_states, plain_reading = warm(partial(_last_block, model, texts))
    plain_changes, plain_steering = warm(cells)
    _, plain_sampling = warm(partial(_generate, model, prompts))
    plain_edges = _edges(model, prompts, drawn)

    model.float()
    exact_states = _last_block(model, texts)
    exact_changes = cells()
    low, high = exact_edges = _edges(model, prompts, drawn)
    outside = np.maximum(np.maximum(low - uniforms, uniforms - high), 0)
    errors = {
        "Reading": (
            states.activations[-1][states.index] - exact_states,
            plain_states - exact_states,
        ),
        "Sampling": (outside, plain_edges - exact_edges),
        "Steering": (changes - exact_changes, plain_changes - exact_changes),
    }
    times = (plain_reading, reading), (plain_sampling, sampling), (plain_steering, steering)
    rows = []
    for (work, differences), (baseline, seconds) in zip(errors.items(), times, strict=True):
        ours, theirs = (np.sqrt(np.mean(np.square(each))) for each in differences)
        if not ours <= theirs:
            raise DisagreementError(f"{work} is off by {ours:.2g}; transformers by {theirs:.2g}.")
        rows.append(
            f"| {work} | {baseline:.3g} | {seconds:.3g} | {baseline / seconds:.3g} times "
            f"| {theirs:.1e} | {ours:.1e} |"
        )
    return rows


def _model(device: str, shape: str) -> Any:
    layers, hidden, mlp, heads, vocabulary, _ = SHAPES[shape]
    config = LlamaConfig(
        num_hidden_layers=layers,
        hidden_size=hidden,
        intermediate_size=mlp,
        num_attention_heads=heads,
        vocab_size=vocabulary,
        initializer_range=hidden**-0.5,
    )
    with torch.random.fork_rng(), torch.device(device):
        torch.manual_seed(0)
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    # probescope gives every model a float32 head, so the baseline gets one too.
    model.lm_head.float().register_forward_pre_hook(lambda _, inputs: inputs[0].float())
    return model.eval().requires_grad_(False)


def _texts(vocabulary: int, subjects: int) -> list[TokenIds]:
    """Shaped like the city statements: an opening, a subject, one of two verbs, an object."""
    rng = np.random.default_rng(0)

    def words(count: int) -> TokenIds:
        return tuple(rng.integers(vocabulary, size=count).tolist())

    opening, verbs = words(3), (words(3), words(4))
    return [
        opening + subject + verb + words(rng.integers(2, 5))
        for subject in [words(rng.integers(2, 6)) for _ in range(subjects)]
        for verb in verbs * 2
    ]


def _inputs(model: Any, texts: Sequence[TokenIds], *, left: bool = False) -> dict[str, Any]:
    return {name: tensor.to(model.device) for name, tensor in padded(texts, left=left).items()}


def _last_block(model: Any, texts: list[TokenIds]) -> Floats:
    """Every block's output is brought to the host, as on our side; the last has all the error."""
    states = {}
    for batch in by_length(texts, BATCH):
        inputs = _inputs(model, [texts[number] for number in batch])
        outputs = [output.cpu() for output in block_outputs(model, inputs, head=False)]
        for number, rows in zip(batch, outputs[-1].float().numpy(), strict=True):
            states[number] = rows[: len(texts[number])]
    return np.concatenate([states[number] for number in range(len(texts))])


def _generate(model: Any, prompts: list[TokenIds]) -> Any:
    return model.generate(
        **_inputs(model, prompts, left=True),
        do_sample=True,
        top_k=0,
        num_return_sequences=SAMPLES,
        min_new_tokens=STEPS,
        max_new_tokens=STEPS,
        pad_token_id=0,
    ).cpu()


@torch.inference_mode()
def _edges(model: Any, prompts: list[TokenIds], drawn: Ints) -> Floats:
    """(2, prompts, samples, steps): the range of uniform numbers that picks each drawn token."""
    edges = []
    for prompt, answers in zip(prompts, drawn, strict=True):
        inputs = _inputs(model, [(*prompt, *answer[:-1].tolist()) for answer in answers])
        logits = model(**inputs, logits_to_keep=STEPS).logits.cpu()
        below = torch.nn.functional.pad(logits.double().softmax(2).cumsum(2), (1, 0)).numpy()
        edges.append(np.take_along_axis(below, answers[..., None] + np.arange(2), axis=2))
    return np.moveaxis(np.array(edges), -1, 0)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__.split("\n")[0])
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shape", choices=SHAPES, default="7b", help="7b needs a 40 GB device")
    options = parser.parse_args()
    if options.device.startswith("cuda") and not torch.cuda.is_available():
        parser.error("there is no CUDA device; try --device cpu --shape tiny")
    try:
        rows = measure(options.device, options.shape)
    except DisagreementError as error:
        raise SystemExit(str(error)) from None
    print("| Work | Baseline, s | Ours, s | Ratio | Baseline's error | Our error |")
    print("|---|---:|---:|---:|---:|---:|", *rows, sep="\n")


if __name__ == "__main__":
    main()
