"""Models that give other tools a plausible wrong number."""

import copy
import json

import numpy as np
import pytest
from hooks import hooked_pass
from model_checks import assert_same_model
from scipy.special import expit
from tiny_models import (
    CHAT_TEMPLATE,
    edit_json,
    make_tokenizer,
    save_opinionated_model,
    save_tiny_model,
)

import probescope
from probescope import ProbescopeError
from probescope.db.reader import Run
from probescope.pipelines.backends.cache import DiskCache
from probescope.pipelines.backends.cached_model import CachedModel, open_checkpoint
from probescope.pipelines.backends.nnsight.generation import sample
from probescope.pipelines.backends.nnsight.network import Addition, Network
from probescope.pipelines.backends.nnsight.reading import read
from probescope.pipelines.backends.nnsight.trials import packing_holds
from probescope.pipelines.core.backend import TokenRequest
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.run import run_study
from probescope.pipelines.study import read_study

pytestmark = pytest.mark.slow

JUDGE = "Is it correct?"
NO_SYSTEM = (
    "{% if messages[0].role == 'system' %}{{ raise_exception('No system turn') }}{% endif %}"
)


def judgements_of(folder):
    rows = [{"question": "1 + 1?", "response": f"Answer: {n}", "reference": 2} for n in (2, 3)]
    (folder / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    study = {
        "model": str(folder / "model"),
        "answers": [{"data": str(folder / "log.jsonl"), "prompt": "{question}"}],
        "self_judgement": {"judge_prompt": JUDGE, "controls": []},
    }
    return Run(run_study(read_study(None, study), folder)).table("judgements").sort_values("sample")


def test_a_model_that_wants_to_think_first_is_stored_as_unusable(tmp_path):
    save_opinionated_model(tmp_path / "model", {"<think>": 30, "Yes": 16.9, "No": 13.9})
    with pytest.raises(ProbescopeError, match="under half"):
        judgements_of(tmp_path)
    stored = Run(tmp_path / "model.duckdb").table("judgements")
    assert stored["yes_no_mass"].between(1e-6, 4e-6).tolist() == [True, True]
    assert stored["p_judge"].isna().all()
    assert stored["reason"].str.contains("under half its probability").all()


@pytest.mark.parametrize(
    ("template", "text", "labels"),
    [
        (
            NO_SYSTEM + CHAT_TEMPLATE,
            f"<s><user>1 + 1?</s><assistant>Answer: 2</s><user>{JUDGE}</s><assistant>",
            ("Yes", "No"),
        ),
        (
            None,
            f"<s>User: 1 + 1?\nAssistant: Answer: 2\nUser: {JUDGE}\nAssistant:",
            (" Yes", " No"),
        ),
    ],
)
def test_a_run_needs_neither_a_system_role_nor_a_template(tmp_path, template, text, labels):
    plain = save_opinionated_model(tmp_path / "model", dict.fromkeys(labels, 12), template=template)
    tokenizer = make_tokenizer()
    last = hooked_pass(plain, tokenizer.encode(text, add_special_tokens=False))[1][-1]
    yes, no = (last[tokenizer.encode(label, add_special_tokens=False)[0]] for label in labels)
    assert judgements_of(tmp_path)["p_judge"].iloc[0] == pytest.approx(expit(yes - no), abs=1e-4)


def test_a_massive_bfloat16_activation_comes_through_the_cache_unchanged(tmp_path):
    plain = save_tiny_model(tmp_path / "model", "gpt2")
    plain.transformer.h[0].mlp.c_proj.bias[3] = 1e5  # past the largest float16
    plain.save_pretrained(tmp_path / "model")
    states = []
    for _ in ("computed", "cached"):
        checkpoint = open_checkpoint(str(tmp_path / "model"), dtype="bfloat16")
        model = CachedModel(checkpoint, DiskCache(tmp_path / "cache"), Progress())
        (state,) = model.read([TokenRequest((3, 4, 5), range(3))], [1], "").last(1)
        states.append(state)
    assert states[0][3] == pytest.approx(1e5, abs=5)  # with what the blocks add to it
    assert np.isfinite(states[0]).all()
    assert (states[0] == states[1]).all()


@pytest.mark.parametrize("family", ["llama", "bloom"])  # whose blocks give a tensor, and a tuple
def test_every_row_of_a_batch_moves_by_exactly_the_vector(tmp_path, family):
    save_tiny_model(tmp_path, family)
    network, vector = open_checkpoint(str(tmp_path)).network, np.linspace(-1, 1, 32, dtype="f")
    inputs = {"input_ids": network.tensor([[0, 5, 6], [0, 7, 8]]), "use_cache": False}
    before, after = (
        network.trace(inputs, [1], np.arange(6), replacement=change).activations[0]
        for change in (None, Addition(1, vector))
    )
    np.testing.assert_allclose(after - before, np.tile(vector, (6, 1)), atol=1e-5)


def test_several_residual_streams_are_refused(tmp_path):
    settings = {
        "layer_types": ["full_attention"] * 3,
        "activation_sparsity_pattern": [0.0] * 3,
        "num_kv_shared_layers": 0,
        "vocab_size_per_layer_input": 408,
    }
    save_tiny_model(tmp_path, "gemma3n_text", settings=settings)
    with pytest.raises(ProbescopeError, match="several residual streams"):
        probescope.extract(tmp_path, ["Ice is cold."], [1])


def test_a_model_that_looks_ahead_is_refused(tmp_path):
    save_tiny_model(tmp_path, "gemma3_text", settings={"use_bidirectional_attention": True})
    with pytest.raises(ProbescopeError, match="later tokens"):
        probescope.extract(tmp_path, ["Ice is cold."], [1])


def test_experts_with_room_for_only_some_of_a_batch_are_refused(tiny_llama):
    def drop_the_overflow(module, inputs, output):
        output.flatten(0, 1)[12:] = 0

    plain = copy.deepcopy(tiny_llama[1])
    plain.model.layers[1].mlp.register_forward_hook(drop_the_overflow)
    with pytest.raises(ProbescopeError, match="other texts"):
        packing_holds(Network(plain))


def test_a_state_that_takes_in_padding_is_never_given_any(tmp_path):
    def forget_the_mask(module, args, options):
        return args, options | {"attention_mask": None}

    plain = save_tiny_model(tmp_path, "mamba")
    prompts, uniforms = [(5, 6), tuple(range(5, 30))], np.random.default_rng(0).random((2, 20, 2))
    expected = sample(Network(copy.deepcopy(plain)), prompts, uniforms, set())
    plain.register_forward_pre_hook(forget_the_mask, with_kwargs=True)
    network = Network(plain)
    assert (sample(network, prompts, uniforms, set()) == expected).all()
    network.paddable_length = float("inf")
    assert (sample(network, prompts, uniforms, set()) != expected).any()


def test_dynamic_scaling_is_never_set_off_to_linger_for_later_texts(tmp_path):
    rope = {"rope_type": "dynamic", "factor": 8.0}
    settings = {"rope_parameters": rope, "max_position_embeddings": 20}
    plain = save_tiny_model(tmp_path, settings=settings)
    checkpoint, longest = open_checkpoint(str(tmp_path)), tuple(range(20))
    with pytest.raises(ProbescopeError, match="the model takes 20"):
        read(checkpoint.network, [TokenRequest(longest * 2, range(1))], [2])
    with pytest.raises(ProbescopeError, match="the model takes 20"):
        sample(checkpoint.network, [longest], np.zeros((1, 1, 9)), set())
    assert_same_model(checkpoint, plain, longest)


@pytest.mark.parametrize("file", ["config.json", "tokenizer_config.json"])
def test_a_tokenizer_named_by_its_repository_needs_no_code(tmp_path, file):
    plain = save_tiny_model(tmp_path, "phi3")
    copies = {"AutoConfig": "configuration_phi3.Phi3Config", "AutoTokenizer": "Xenova/gpt-4o"}
    edit_json(tmp_path / file, auto_map=copies)
    assert_same_model(open_checkpoint(str(tmp_path)), plain)
