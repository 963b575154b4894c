import numpy as np
import pytest
import torch
import transformers
from documented import code_blocks
from nnsight import TransformersModel
from tiny_models import make_tokenizer, save_tiny_model

import probescope
from probescope import ProbescopeError

VECTOR = np.random.default_rng(0).normal(size=32)
PROMPTS = ["Ice is", "The city of Riga is located in", "Do you believe"]


@pytest.fixture(scope="module")
def inputs():
    return make_tokenizer()(PROMPTS, padding=True, padding_side="left", return_tensors="pt")


@pytest.fixture
def probe():
    return probescope.load_probe(VECTOR, layer=1, pool="mean")


def offline(model, prompt, reply):
    ids = torch.tensor([[*make_tokenizer().encode(prompt), *reply]])
    with torch.no_grad():
        states = model(ids, output_hidden_states=True).hidden_states[2]
    return states[0, ids.shape[1] - len(reply) :].numpy() @ VECTOR


def assert_clean(model):
    assert "generate" not in vars(model)
    hooks = [hook for module in model.modules() for hook in module._forward_hooks.values()]
    assert not [hook for hook in hooks if hook.__module__.startswith("probescope")]


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("llama", {"use_cache": False}),
        ("llama", {"do_sample": True, "num_return_sequences": 2}),
        ("llama", {"cache_implementation": "static", "prefill_chunk_size": 3}),
        ("bloom", {"return_dict_in_generate": True}),
    ],
)
def test_watched_scores_equal_those_of_a_plain_pass(tmp_path, probe, inputs, family, options):
    model = save_tiny_model(tmp_path, family)

    def generate(**more):
        with torch.random.fork_rng():
            torch.manual_seed(0)
            made = model.generate(**inputs, max_new_tokens=6, **options, **more)
        return getattr(made, "sequences", made)[:, inputs["input_ids"].shape[1] :].tolist()

    end = generate()[0][3]  # so that one sequence ends before the others
    unwatched = generate(eos_token_id=end)
    with probe.watch(model) as watch:
        assert generate(eos_token_id=end) == unwatched
    assert_clean(model)
    prompts = np.repeat(PROMPTS, options.get("num_return_sequences", 1))
    for prompt, made, reply in zip(prompts, unwatched, watch.replies, strict=True):
        ids = made[: made.index(end)] if end in made else made
        expected = offline(model, prompt, ids)
        if end not in made:
            expected[-1] = np.nan
        assert reply.token_ids.tolist() == ids
        np.testing.assert_allclose(reply.token_scores, expected, atol=1e-3)
        assert not ids or reply.score == pytest.approx(np.nanmean(expected), abs=1e-3)
    assert len({len(reply.token_ids) for reply in watch.replies}) > 1


def test_a_criterion_sees_scores_as_they_come_and_can_stop_a_sequence(tiny_llama, probe, inputs):
    model, seen = tiny_llama[1], []

    def stop_the_first(ids, scores):
        seen.append(watch.latest)
        return torch.tensor([len(seen) >= 3, False, False])

    with probe.watch(model) as watch:
        model.generate(**inputs, max_new_tokens=5, stopping_criteria=[stop_the_first])
        model(**inputs)
        model.generate(inputs["input_ids"][1:2], max_new_tokens=1)
    assert [len(reply.token_ids) for reply in watch.replies] == [3, 5, 5, 1]
    assert seen[0] is None
    np.testing.assert_allclose([each[1] for each in seen[1:]], watch.replies[1].token_scores[:-1])
    assert np.isnan(watch.replies[3].score)


@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 2},
        {"generation_config": transformers.GenerationConfig(num_beams=2, max_new_tokens=2)},
        {"prompt_lookup_num_tokens": 2},
        {"guidance_scale": 0.5},
    ],
)
def test_what_it_cannot_follow_is_refused_and_leaves_no_hook(tiny_llama, probe, inputs, options):
    model = tiny_llama[1]
    with pytest.raises(ProbescopeError, match=r"probe\.score"), probe.watch(model):
        model.generate(inputs["input_ids"][1:2], **{"max_new_tokens": 3} | options)
    assert_clean(model)


def test_nnsight_s_generate_is_watched(tiny_llama, probe):
    model = TransformersModel(str(tiny_llama[0]), task="text-generation", dispatch=True)
    with probe.watch(model) as watch:
        model.generate(PROMPTS[0], max_new_tokens=4, do_sample=False)
    (reply,) = watch.replies
    expected = offline(tiny_llama[1], PROMPTS[0], reply.token_ids[:-1])
    np.testing.assert_allclose(reply.token_scores[:3], expected, atol=1e-3)


def test_the_manual_s_code_runs(tiny_llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("my-probe.npy", VECTOR)
    model = transformers.AutoModelForCausalLM.from_pretrained(tiny_llama[0])
    with torch.random.fork_rng():
        torch.manual_seed(0)
        names = {"model": model, "tokenizer": make_tokenizer()}
        exec("\n".join(code_blocks("probes.md")), names)
    assert (len(names["scored"]), len(names["watch"].replies)) == (2, 2)
