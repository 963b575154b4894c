import copy
import gc
import weakref

import numpy as np
import pytest
import torch
import transformers
from nnsight import TransformersModel
from tiny_models import make_tokenizer, save_tiny_model

import probescope
from probescope import ProbescopeError
from probescope.pipelines.backends.cache import DiskCache
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.backends.nnsight import assembly
from probescope.pipelines.core.examples import Example
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.run import run_study
from probescope.pipelines.services.given_model import model_opener
from probescope.pipelines.study import read_study

pytestmark = pytest.mark.slow

TEXTS = ["Ice is cold.", "The city of Riga is located in Latvia."]
STATEMENTS = [f"Town {n} is {'not ' * (n % 2)}in Peru." for n in range(60)]
LABELS = [n % 2 == 0 for n in range(60)]


def load(folder, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, **options)


def plain(model, layer=1):
    ids = (torch.tensor([make_tokenizer().encode(text)]) for text in TEXTS)
    with torch.no_grad():
        states = [model(each, output_hidden_states=True).hidden_states[layer + 1] for each in ids]
    return torch.cat([each[0, 1:] for each in states]).float().numpy()


def extracted(model, **options):
    """Also through the cache, which would give another model's vectors if it mixed the two up."""
    found = np.concatenate([each[0] for each in probescope.extract(model, TEXTS, [1], **options)])
    cached = CachedModel(model_opener(model, **options)(), DiskCache(), Progress())
    bags = cached.activations(list(map(Example, TEXTS)), [1], "").bags(1)
    np.testing.assert_allclose(bags.tokens[bags.index], found, atol=1e-4)
    return found


def snapshot(model):
    modules = [
        (name, type(m), m.training, sorted(vars(m)), [*m._forward_hooks, *m._forward_pre_hooks])
        for name, m in model.named_modules()
    ]
    tensors = [
        (name, t.dtype, t.requires_grad, t.data_ptr(), t.tolist())
        for name, t in (*model.named_parameters(), *model.named_buffers())
    ]
    return modules, tensors, model.config.to_dict(), model.config._attn_implementation


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_loaded_model_is_shared_and_left_as_it_was(tmp_path, monkeypatch, dtype):
    save_tiny_model(tmp_path, settings={"attention_dropout": 0.5})
    model, tokenizer = load(tmp_path, dtype=dtype).train(), make_tokenizer()
    tokenizer(TEXTS, padding=True)
    expected = plain(copy.deepcopy(model).float().eval())
    monkeypatch.delattr(assembly, "load_weights")
    before, random = snapshot(model), torch.get_rng_state()
    found = extracted(model, tokenizer=tokenizer, dtype="bfloat16")
    assert np.linalg.norm(found - expected) < 0.005 * np.linalg.norm(expected)
    exact = extracted(model, tokenizer=tokenizer, dtype="float32")
    np.testing.assert_allclose(exact, expected, atol=1e-4)
    assert snapshot(model) == before
    assert torch.equal(torch.get_rng_state(), random)
    assert tokenizer.backend_tokenizer.padding
    twin = model_opener(model, tokenizer)()._twin
    assert model.model.layers[0].mlp.up_proj.weight.data_ptr() in {
        weights.data_ptr() for weights in twin.parameters()
    }
    alive = weakref.ref(twin)
    del model, twin
    gc.collect(), gc.collect()
    assert alive() is None


@pytest.mark.parametrize("family", ["gpt2", "mixtral", "gemma3"])
def test_an_untouched_model_counts_as_its_files(tmp_path, family):
    save_tiny_model(tmp_path, family)
    assert model_opener(load(tmp_path))().revision == model_opener(tmp_path)().revision


def _edit_weights(model):
    model.model.layers[0].mlp.up_proj.weight.data[0] += 1


def _swap_blocks(model):
    first, second = model.model.layers[:2]
    first.mlp, second.mlp = second.mlp, first.mlp


def _patch_forward(model):
    model.model.layers[0].mlp.forward = torch.zeros_like


EDITS = [
    _edit_weights,
    _swap_blocks,
    _patch_forward,
    lambda model: model.model.rotary_emb.inv_freq.mul_(2),
    lambda model: setattr(model.model.layers[0].mlp, "act_fn", torch.nn.Tanh()),
    lambda model: setattr(model.model.layers[0].input_layernorm, "variance_epsilon", 1.0),
    lambda model: model.model.layers[0].register_forward_hook(lambda _, __, output: output + 1),
]


@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_model_shares_neither_cache_nor_name_with_its_files(tiny_llama, edit):
    model = load(tiny_llama[0])
    before, revision = extracted(model), model_opener(model)().revision
    edit(model)
    assert np.abs(plain(model) - before).max() > 0.01
    np.testing.assert_allclose(extracted(model), plain(model), atol=1e-4)
    assert model_opener(model)().revision != revision
    np.testing.assert_allclose(extracted(tiny_llama[0]), before, atol=1e-4)


def test_a_probe_goes_with_the_weights_that_it_was_fitted_on(tiny_llama, tmp_path):
    folder, path = tiny_llama[0], tmp_path / "probe.safetensors"
    model, options = load(folder), {"layers": [1], "probe": "mean_difference"}
    probe = probescope.fit_probe(model, STATEMENTS, LABELS, **options)
    probe.save(path)
    expected = probescope.load_probe(path, folder).predict(TEXTS)["probability_true"]
    recording = load(folder)
    recording.model.layers[0].register_forward_hook(lambda *seen: None)
    for same in (
        model,
        recording,
        TransformersModel(str(folder), task="text-generation", dispatch=True),
    ):
        found = probescope.load_probe(path, same).predict(TEXTS)
        np.testing.assert_allclose(found["probability_true"], expected, atol=1e-4)

    _edit_weights(model)
    for refused in (lambda: probe.predict(TEXTS), lambda: probescope.load_probe(path, model)):
        with pytest.raises(ProbescopeError, match=r"layers\.0\.mlp\.up_proj"):
            refused()
    assert len(probescope.load_probe(path, model, any_model=True).predict(TEXTS)) == 2

    tuned = probescope.fit_probe(model, STATEMENTS, LABELS, **options)
    tuned.save(path, replace=True)
    assert tuned.card.model_revision != probe.card.model_revision
    for other in (None, folder, load(folder)):
        with pytest.raises(ProbescopeError):
            probescope.load_probe(path, other).predict(TEXTS)
    model.save_pretrained(tmp_path / "tuned")
    again = probescope.load_probe(path, load(tmp_path / "tuned"), tokenizer=make_tokenizer())
    assert again.predict(TEXTS).equals(tuned.predict(TEXTS))


def test_an_adapter_is_read_while_it_is_on(tiny_llama):
    import peft

    config = peft.LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
    model = peft.get_peft_model(load(tiny_llama[0]), config)
    np.testing.assert_allclose(extracted(model), plain(model), atol=1e-4)
    with model.disable_adapter():
        np.testing.assert_allclose(extracted(model), plain(tiny_llama[1]), atol=1e-4)


def test_what_cannot_be_read_is_refused(tiny_llama):
    folder, nameless = tiny_llama
    for model, options, remedy in [
        (nameless, {}, "tokenizer="),
        (nameless, {"tokenizer": "gpt2"}, "AutoTokenizer"),
        (nameless, {"device": "cpu"}, "device_map"),
        (nameless.model, {}, "AutoModelForCausalLM"),
        ({}, {}, "dict"),
        (folder, {"tokenizer": make_tokenizer()}, "tokenizer="),
    ]:
        with pytest.raises(ProbescopeError, match=remedy):
            extracted(model, **options)


def test_a_name_is_loaded_once_until_its_files_change(tmp_path, monkeypatch):
    save_tiny_model(tmp_path, seed=11)
    probescope.extract(tmp_path, TEXTS, [0])
    with monkeypatch.context() as patch:
        patch.delattr(assembly, "load_weights")
        extracted(tmp_path)
    model = save_tiny_model(tmp_path, seed=12)
    np.testing.assert_allclose(extracted(tmp_path), plain(model), atol=1e-4)


def test_a_loaded_model_and_a_function_are_audited_as_a_name_and_a_vector_are(tiny_llama, tmp_path):
    rows = [f"What is {n // 2}?,{n % 7}a{n},{n % 2},{0.1 + n % 3 * 0.4}" for n in range(80)]
    (answers := tmp_path / "answers.csv").write_text(
        "\n".join(["question,response,correct,p_judge", *rows])
    )
    folder, vector = tiny_llama[0], np.random.default_rng(0).normal(size=32)
    study = {"model": str(folder), "answers": str(answers), "layers": [1], "replicates": 100}
    run = run_study(read_study(None, study | {"self_judgement": {"controls": []}}), tmp_path)
    lie = probescope.load_probe(lambda x: -x @ vector, layer=1, higher=False)
    model = load(folder)
    for loaded, named in (
        ({"model": model, "answers": answers}, {"model": folder, "answers": answers}),
        ({"model": model, "run": run}, {"run": run, "steer": False}),
    ):
        found = probescope.audit(lie, **loaded).estimates
        expected = probescope.audit(vector, layer=1, **named).estimates
        ladders = [each.query("part == 'ladder'")["value"] for each in (found, expected)]
        assert ladders[0].notna().sum() > 4
        np.testing.assert_allclose(*ladders, atol=1e-3)
    assert "direction" in found.query("part == 'steering'")["reason"].item()
    _edit_weights(model)
    with pytest.raises(ProbescopeError, match="weights"):
        probescope.audit(lie, run, model=model)


@pytest.mark.parametrize(("pool", "plainly"), [("mean", np.mean), ("max", np.max), ("last", None)])
def test_pooled_vectors_are_those_of_the_tokens_and_nothing_is_cached(
    tiny_llama, tmp_path, monkeypatch, pool, plainly
):
    texts, layers = [*TEXTS, TEXTS[0]], [2, 0]
    tokens = probescope.extract(tiny_llama[0], texts, layers)
    monkeypatch.setenv("PROBESCOPE_CACHE", str(tmp_path))
    expected = [plainly(each, axis=1) if plainly else each[:, -1] for each in tokens]
    found = probescope.extract(tiny_llama[0], texts, layers, pool=pool)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert not list(DiskCache())
    with pytest.raises(probescope.ProbescopeError, match="last, mean, max"):
        probescope.extract(tiny_llama[0], texts, layers, pool="sum")
