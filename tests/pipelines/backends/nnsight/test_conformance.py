"""Every family that the docs name, against one text at a time under ordinary hooks.

The tiny models' windows and other limits lie at 16 to 24 tokens, between the texts' lengths.
"""

import copy
import re
import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from hooks import hooked_pass
from scipy.special import softmax
from scipy.stats import entropy
from tiny_models import FAMILIES, save_tiny_model
from transformers import AutoTokenizer

from probescope.pipelines.analyses.self_judgement.answers import Answer
from probescope.pipelines.analyses.self_judgement.judging import conversation
from probescope.pipelines.backends.cached_model import CachedModel, open_checkpoint
from probescope.pipelines.backends.nnsight.generation import sample, steered_steps
from probescope.pipelines.backends.nnsight.reading import read
from probescope.pipelines.backends.nnsight.steering import steer
from probescope.pipelines.core.backend import Continuation, SteeringCase, TokenRequest
from probescope.pipelines.core.examples import Domain, Question
from probescope.pipelines.core.progress import Progress

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[4]
LONG = (0, *range(5, 64))
# Texts that begin or contain one another, hold the pad token, or lie at either side of a limit.
SHORT = [LONG[:2], LONG[:12], (0, 5, 1, 1, 1), (0, 9, 8, 7, 6, 5, 4)]
TEXTS = [*SHORT, LONG[:24], LONG[:25], LONG]
VECTORS = np.random.default_rng(0).normal(size=(2, 32)).astype(np.float32)


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return request.param, folder, save_tiny_model(folder, request.param)


@pytest.fixture(scope="module")
def plain(family):
    return family[2]


@pytest.fixture(scope="module")
def checkpoint(family):
    return open_checkpoint(str(family[1]), device="cpu", dtype="float32")


def documented():
    """Each `model_type` in the docs' table, and whether its texts are said to be packed."""
    section = (ROOT / "docs/models.md").read_text().split("## Families")[1].split("\n## ")[0]
    rows = [line.split("|") for line in section.splitlines() if line.startswith("| ")]
    return {
        name: row[3].strip() == "Yes" for row in rows[1:] for name in re.findall("`(.+?)`", row[2])
    }


def test_the_docs_name_the_families_that_are_tested():
    assert set(documented()) == set(FAMILIES)


def test_no_trial_costs_a_family_its_speed(family, checkpoint):
    network = checkpoint.network
    sample(network, SHORT[:1], np.zeros((1, 1, 1)), set())
    assert checkpoint.model_type == family[0]
    assert (network.packable_length > 0) == documented()[family[0]]
    assert network.paddable_length > 0


def test_reading(checkpoint, plain):
    network = checkpoint.network
    expected = {ids: hooked_pass(plain, ids) for ids in TEXTS}
    # The last two come after a long text, and the tree of the short ones takes several passes.
    for texts, pass_tokens in (TEXTS, 768), ([LONG], 768), (SHORT, 8), (SHORT[1:2], 768):
        network.pass_tokens = pass_tokens
        readings = [
            TokenRequest(ids, range(len(ids)), ((0, 7), (len(ids) - 1, 9))) for ids in texts
        ]
        found = read(network, readings, range(network.n_layers))
        states = np.concatenate([expected[ids][0] for ids in texts], axis=1)
        ours = np.stack(found.activations)[:, found.index]
        np.testing.assert_allclose(ours, states, atol=1e-4 * np.abs(states).max())
        log_probs = np.concatenate([expected[ids][1][[0, -1], [7, 9]] for ids in texts])
        np.testing.assert_allclose(found.log_probs, log_probs, atol=2e-4)


def test_judging(family, checkpoint, plain):
    tokenizer, expected, readings = AutoTokenizer.from_pretrained(family[1]), [], []
    labels = tokenizer.convert_tokens_to_ids(["Yes", "No"])
    for text in "Ice", "The city of Riga is located in Latvia. " * 5:
        question = Question("q", text, ("12",))
        domain = Domain("d", "numeric", (question,), "{question}", "", 8)
        answer = Answer(question, 0, "12", correct=True)
        readings.append(conversation(checkpoint.tokens, domain, answer, "Is").labels_only())
        turns = zip(("user", "assistant", "user"), (text, "12", "Is"), strict=True)
        messages = [{"role": role, "content": content} for role, content in turns]
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        expected.append(hooked_pass(plain, ids)[1][-1, labels])
    for count in 2, 1:
        found = CachedModel(checkpoint, {}, Progress()).read(readings[:count], [], "")
        np.testing.assert_allclose(found.log_probs, expected[:count], atol=2e-4)


@pytest.mark.parametrize(
    ("prompts", "steps"),
    [([LONG[:1], LONG[:9], SHORT[3]], 4), ([LONG[:2], LONG[:22], LONG], 5)],
    ids=["short", "past-the-limits"],
)
def test_sampling(checkpoint, plain, prompts, steps):
    uniforms, stops = np.random.default_rng(0).random((3, 2, steps)), set(range(0, 400, 12))
    uniforms[:, 1, :2] = uniforms[:, 0, :2]  # two samples that share a row, and then part
    drawn = sample(checkpoint.network, prompts, uniforms, stops)
    assert (sample(checkpoint.network, prompts[:1], uniforms[:1], stops) == drawn[:1]).all()
    passes = {}
    for prompt, number in np.ndindex(3, 2):
        new = [token for token in drawn[prompt, number].tolist() if token >= 0]
        assert not stops & set(new[:-1])
        assert new[-1] in stops or len(new) == steps
        for step, token in enumerate(new):
            if (ids := (*prompts[prompt], *new[:step])) not in passes:
                passes[ids] = np.r_[0, np.cumsum(np.exp(hooked_pass(plain, ids)[1][-1]))]
            low, high = passes[ids][token : token + 2]
            assert low - 2e-4 <= uniforms[prompt, number, step] <= high + 2e-4


CASES = [
    SteeringCase(LONG[:3], (Continuation((7, 8, 9), 3), Continuation((20, 21, 22), 1))),
    # This prefix runs through the first one's steered token, which must stay unsteered here.
    SteeringCase(LONG[:4], (Continuation((8,), 1), Continuation((30,), 1))),
    SteeringCase(LONG[:23], (Continuation((11, 12), 2), Continuation((11, 12, 14, 15), 4))),
]


@pytest.mark.parametrize("layer", [0, 1, 2])
def test_steering(checkpoint, plain, layer):
    vectors = np.vstack([VECTORS[:1], np.zeros(32)])
    together, short = (steer(checkpoint.network, CASES[:n], layer, vectors) for n in (3, 2))
    for c, case in enumerate(CASES):
        for k, continuation in enumerate(case.continuations):
            ids, tokens = (
                case.prefix + continuation.ids[:-1],
                continuation.ids[-continuation.scored :],
            )
            before, after = (
                hooked_pass(plain, ids, change)[1][-len(tokens) :]
                for change in (None, (layer, len(case.prefix) - 1, VECTORS[0]))
            )
            expected = [each[range(len(tokens)), tokens].sum() for each in (before, after)]
            p, q = (softmax(np.delete(each[0], tokens[0])) for each in (before, after))
            for steered in [together, short][: 1 + (c < 2)]:
                found = steered.baseline[c, k], steered.log_probs[0, c, k]
                assert found == pytest.approx(expected, abs=1e-3)
                assert k or steered.divergence[0, c] == pytest.approx(entropy(p, q), abs=1e-4)
    assert np.abs(together.log_probs[0] - together.baseline)[:, 0].min() > 1e-4
    assert (together.log_probs[1] == together.baseline).all()
    assert not together.divergence[1].any()


def test_steering_while_writing(checkpoint, plain):
    prompt = LONG[:23]
    steps = list(islice(steered_steps(checkpoint.network, prompt, 1, VECTORS), 4))
    for row, vector in enumerate(VECTORS):
        ids = prompt
        for step in steps:
            _, expected = hooked_pass(plain, ids, (1, slice(len(prompt) - 1, None), vector))
            np.testing.assert_allclose(step[row], np.exp(expected[-1]), atol=1e-4)
            ids += (int(step[row].argmax()),)
    assert np.abs(steps[0][1] - steps[0][0]).max() > 1e-4


def test_bfloat16_gives_what_the_same_weights_give_in_float32(family, plain, tmp_path):
    shutil.copytree(family[1], tmp_path, dirs_exist_ok=True)
    exact = copy.deepcopy(plain)
    for weights in exact.parameters():
        weights.copy_(weights.bfloat16())
    exact.save_pretrained(tmp_path)
    network = open_checkpoint(str(tmp_path), device="cpu", dtype="bfloat16").network
    assert network.weights_dtype == torch.bfloat16
    assert (network.packable_length > 0) == documented()[family[0]]
    texts = [SHORT[1], LONG]
    states = np.concatenate([hooked_pass(exact, ids)[0] for ids in texts], axis=1)

    def errors():
        found = read(network, [TokenRequest(ids, range(len(ids))) for ids in texts], range(3))
        errors = np.array(found.activations)[:, found.index] - states[:3]
        return np.linalg.norm(errors, axis=-1) / np.linalg.norm(states[:3], axis=-1)

    assert np.median(errors()) < 0.005
    network.precise_blocks = network.n_layers
    assert errors().max() < 5e-4
    prefix = CASES[0].prefix
    expected = np.array(
        [hooked_pass(exact, prefix, (1, len(prefix) - 1, vector))[1][-1] for vector in VECTORS]
    )
    case = SteeringCase(prefix, (Continuation((7,), 1), Continuation((20,), 1)))
    steered = steer(network, [case], 1, VECTORS).log_probs[:, 0]
    np.testing.assert_allclose(steered, expected[:, [7, 20]], atol=1e-3)
    written = next(steered_steps(network, prefix, 1, VECTORS))
    np.testing.assert_allclose(np.log(written), expected, atol=1e-3)
    assert network.paddable_length > 0
