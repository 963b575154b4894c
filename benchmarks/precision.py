"""How far each arithmetic is from plain transformers in float32, on a pretrained model.

python -m benchmarks.precision
"""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from benchmarks.models import block_outputs, padded
from benchmarks.steering import full_passes
from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint
from probescope.pipelines.backends.nnsight.reading import read
from probescope.pipelines.backends.nnsight.steering import steer
from probescope.pipelines.core.backend import Continuation, SteeringCase, TokenRequest
from probescope.probes.arrays import Floats
from probescope.probes.did import difference_in_differences

_PLACES = (
    "Riga:Latvia Lima:Peru Kyoto:Japan Porto:Portugal Lyon:France Turin:Italy Graz:Austria "
    "Cork:Ireland Perth:Australia Pune:India Izmir:Turkey Bergen:Norway Malmo:Sweden "
    "Basel:Switzerland Ghent:Belgium Krakow:Poland Seville:Spain Bremen:Germany Recife:Brazil "
    "Cali:Colombia Mombasa:Kenya Kano:Nigeria Luxor:Egypt Fez:Morocco Shiraz:Iran "
    "Lahore:Pakistan Cebu:Philippines Hue:Vietnam Wuhan:China Kazan:Russia Calgary:Canada "
    "Puebla:Mexico "
)


@dataclass(frozen=True)
class Outputs:
    states: Floats  # (layers, tokens, hidden size)
    changes: Floats  # of log-probabilities: (signs, directions, statements, right or random)


@dataclass(frozen=True)
class Errors:
    activations: float  # a token's error over its length, averaged over tokens and layers
    worst_layer: float  # the same, at the layer where it is largest
    worst_change: float  # nats
    effect: float  # in standard errors, along the direction where it is larger


class Trial:
    """True statements on cities, steered at the middle layer by one sigma along two directions."""

    def __init__(self, name: str, statements: int = 32) -> None:
        self._name, rng = name, np.random.default_rng(0)
        checkpoint = Checkpoint(name)
        tokens, self._layer = checkpoint.tokens, checkpoint.n_layers // 2
        self._cases, self._texts, false = [], [], []
        places = [place.split(":") for place in _PLACES.split()[:statements]]
        for (city, country), (_, other) in zip(places, np.roll(places, 1, axis=0), strict=True):
            opening = f"The city of {city} is located in"
            prefix, ids = (tokens.encode(text).ids for text in (opening, f"{opening} {country}"))
            right = ids[len(prefix) :]
            random = tuple(rng.choice(tokens.ordinary_ids, len(right)).tolist())
            options = tuple(Continuation(each, len(each)) for each in (right, random))
            self._cases.append(SteeringCase(prefix, options))
            self._texts.append(ids)
            false.append(tokens.encode(f"{opening} {other}").ids)

        plain = self._load("float32")
        states = _states(plain, self._texts + false)
        last = states[self._layer, np.cumsum([len(ids) for ids in self._texts + false]) - 1]
        truth = last[:statements].mean(axis=0) - last[statements:].mean(axis=0)
        units = np.array([truth, rng.standard_normal(len(truth))], np.float32)
        units /= np.linalg.norm(units, axis=1, keepdims=True)
        self._vectors = units * (last @ units.T).std(axis=0)[:, None]
        self._exact = self._plain_outputs(plain)

    def ours(self, dtype: str, device: str = "cpu") -> Errors:
        network = Checkpoint(self._name, device=device, dtype=dtype).network
        readings = [TokenRequest(ids, range(len(ids))) for ids in self._texts]
        found = read(network, readings, range(network.n_layers))
        both_signs = np.vstack([self._vectors, -self._vectors])
        # A study steers many vectors at once, which takes another way than a few do.
        steered = steer(network, self._cases, self._layer, np.vstack([both_signs, 3 * both_signs]))
        changes = np.array(np.split(steered.log_probs - steered.baseline, 4)[:2])
        return self._errors(Outputs(np.array(found.activations)[:, found.index], changes))

    def transformers(self, dtype: str) -> Errors:
        """Everything in `dtype` but the head."""
        plain = self._load(dtype)
        head = plain.get_output_embeddings()
        head.weight = torch.nn.Parameter(head.weight.float())
        head.register_forward_pre_hook(lambda _, inputs: inputs[0].float())
        return self._errors(self._plain_outputs(plain))

    def _load(self, dtype: str) -> Any:
        return AutoModelForCausalLM.from_pretrained(self._name, dtype=dtype)

    def _plain_outputs(self, plain: Any) -> Outputs:
        changes = full_passes(plain, self._cases, self._layer, self._vectors)
        return Outputs(_states(plain, self._texts), changes)

    def _errors(self, found: Outputs) -> Errors:
        exact = self._exact
        lengths = np.linalg.norm(exact.states, axis=-1)
        by_layer = (np.linalg.norm(found.states - exact.states, axis=-1) / lengths).mean(axis=1)
        moves = []
        for direction in range(len(self._vectors)):
            ours, right = (
                difference_in_differences(
                    each.changes[:, direction].transpose(1, 2, 0).reshape(-1, 4)
                )
                for each in (found, exact)
            )
            assert right.standard_error
            moves.append(abs(ours.beta3 - right.beta3) / right.standard_error)
        worst_change = np.abs(found.changes - exact.changes).max()
        return Errors(by_layer.mean(), by_layer.max(), worst_change, max(moves))


def _states(plain: Any, texts: Sequence[tuple[int, ...]]) -> Floats:
    inputs = padded(texts)
    outputs = torch.stack(list(block_outputs(plain, inputs, head=False)))
    return outputs[:, inputs["attention_mask"].bool()].float().numpy()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.precision")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    trial = Trial(options.model)
    rows = {
        "`float32`": trial.ours("float32", options.device),
        "`bfloat16-products`": trial.ours("bfloat16", options.device),
        "transformers in bfloat16": trial.transformers("bfloat16"),
    }
    print("| Arithmetic | Activations | At the worst layer | Worst change, nats | Effect |")
    print("|---|---:|---:|---:|---:|")
    for name, errors in rows.items():
        print(
            f"| {name} | {errors.activations:.4%} | {errors.worst_layer:.4%} "
            f"| {errors.worst_change:.4f} | {errors.effect:.4f} |"
        )


if __name__ == "__main__":
    main()
