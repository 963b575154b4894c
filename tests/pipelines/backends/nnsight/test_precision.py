import json

import numpy as np
import pytest
import torch
import transformers
from hooks import hooked_pass
from model_checks import IDS
from narrow_checks import last_block, relative_error
from tiny_models import make_tokenizer, save_tiny_model
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.precision import Trial
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.backends.nnsight import arithmetic, devices, trials
from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint
from probescope.pipelines.core.backend import TokenRequest
from probescope.pipelines.core.progress import Progress

pytestmark = pytest.mark.slow

SIZES = {"hidden_size": 48, "num_hidden_layers": 3, "num_attention_heads": 4}
GATED = SIZES | {"intermediate_size": 64, "num_key_value_heads": 2, "head_dim": 12}
# Each uses its weights in another way.
FAMILIES = {
    "llama": GATED,
    "gpt2": SIZES,  # Conv1D, and a tied head
    "falcon": SIZES,  # a linear layer of its own
    "gemma2": GATED,  # a scale that is rounded when the model is built
    "gptj": SIZES | {"rotary_dim": 4},  # a table of sines
    "mixtral": GATED | {"num_local_experts": 8},  # fused experts
    "mamba": {"hidden_size": 48, "num_hidden_layers": 3, "state_size": 4},  # reads `.weight`
}


class Copies(TorchDispatchMode):
    """Notes the size of each tensor that changes its dtype."""

    def __init__(self):
        super().__init__()
        self.sizes = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func is torch.ops.aten._to_copy.default:
            self.sizes.add(args[0].numel())
        return func(*args, **kwargs or {})


def save(folder, family, dtype):
    """The model as it is saved, in float32."""
    tokenizer = make_tokenizer()
    config = transformers.AutoConfig.for_model(
        family, vocab_size=len(tokenizer), initializer_range=0.05, **FAMILIES[family]
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32")


def test_a_real_model_in_bfloat16_reads_and_steers_as_in_float32(real_model_name):
    trial = Trial(real_model_name, statements=16)
    ours = trial.ours("bfloat16")
    assert 0.001 < ours.activations < 0.005 and ours.effect < 0.2
    assert trial.transformers("bfloat16").activations > 0.005


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_narrow_weights_give_what_float32_gives(tmp_path, family, dtype):
    plain = save(tmp_path, family, dtype)
    checkpoint = Checkpoint(str(tmp_path), device="cpu", dtype=dtype)
    assert checkpoint.arithmetic == f"{dtype}-products"
    assert relative_error(checkpoint, plain) < 1e-4
    exact = Checkpoint(str(tmp_path), device="cpu", dtype="float32")
    assert exact.arithmetic == "float32" and relative_error(exact, plain) < 1e-5
    assert checkpoint.network.packable_length == exact.network.packable_length


@pytest.mark.parametrize("family", FAMILIES)
def test_matrices_stay_narrow_and_are_multiplied_so(tmp_path, family):
    plain = save(tmp_path, family, "bfloat16")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype="bfloat16")
    arithmetic.narrow_matrices(model, torch.bfloat16)
    arithmetic.multiply_narrowly(model)
    assert model.dtype == torch.float32
    tables = {model.get_input_embeddings().weight, model.get_output_embeddings().weight}
    matrices = {each for each in model.parameters() if each.ndim > 1} - tables
    assert {each.dtype for each in matrices} == {torch.bfloat16}
    with torch.no_grad():
        with Copies() as copies, arithmetic.precisely():
            logits = model(torch.tensor([IDS])).logits
        np.testing.assert_allclose(logits, plain(torch.tensor([IDS])).logits, atol=1e-4)
    largest = max(matrices, key=torch.numel)
    assert copies.sizes and largest.numel() not in copies.sizes


def test_rows_that_are_alike_keep_their_small_differences_with_one_product_each():
    torch.manual_seed(0)
    layer = torch.nn.Linear(64, 64, bias=False).bfloat16()
    weights, alike = layer.weight.detach().float(), np.tile(np.arange(4), 10)
    arithmetic.multiply_narrowly(layer)
    rows = torch.randn(4, 64)[alike] + 0.01 * torch.randn(40, 64)

    def error():
        with torch.no_grad():
            return float((layer(rows) - rows @ weights.T).abs().max())

    assert error() > 2e-3
    with arithmetic.precisely(alike):
        assert error() < 2e-4
    with arithmetic.precisely(np.sort(alike)):  # a wrong hint costs precision, and no more
        assert 2e-4 < error() < 2e-2


@pytest.mark.parametrize(("limit", "precise"), [(1.0, 0), (0.0, 3)])
def test_as_few_blocks_are_precise_as_the_limit_on_rounding_allows(
    tmp_path, monkeypatch, limit, precise
):
    monkeypatch.setenv("PROBESCOPE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(trials, "_MOST_ROUNDING", limit)
    save(tmp_path / "model", "llama", "bfloat16")
    first = Checkpoint(str(tmp_path / "model"), dtype="bfloat16").network
    assert first.precise_blocks == precise and (first.rounding_error > 0) == (precise < 3)
    monkeypatch.setattr(trials, "packing_holds", None)  # Another process finds the trials done.
    again = Checkpoint(str(tmp_path / "model"), dtype="bfloat16").network
    assert (again.precise_blocks, again.skips_blocks) == (precise, True)
    assert again.packable_length == first.packable_length > 0


@pytest.mark.parametrize(
    ("saved", "rate", "chosen"),
    [("bfloat16", 2.4, "bfloat16"), ("bfloat16", 1 / 6, "float32"), ("float32", 2.4, "float32")],
)
def test_the_processor_is_measured_once_and_chooses_the_arithmetic(
    tmp_path, monkeypatch, saved, rate, chosen
):
    monkeypatch.setenv("PROBESCOPE_CACHE", str(tmp_path / "cache"))
    save(tmp_path / "model", "llama", saved)
    for measured in rate, 1 / rate:
        rates = {"float32": 1.0, "bfloat16": measured}
        monkeypatch.setattr(devices, "product_rates", rates.copy)
        assert Checkpoint(str(tmp_path / "model"), device="cpu").dtype == chosen


def test_a_model_saved_in_float32_keeps_its_embedding_whole(tmp_path):
    plain = save_tiny_model(tmp_path, "gpt2")
    for block in plain.transformer.h:
        block.attn.c_proj.weight[:], block.mlp.c_proj.weight[:] = 0, 0
    plain.transformer.wpe.weight[:] = 0
    plain.save_pretrained(tmp_path)
    assert relative_error(Checkpoint(str(tmp_path), dtype="bfloat16"), plain) < 1e-6


def test_offloaded_narrow_weights_give_what_held_ones_give(tmp_path):
    save(tmp_path, "mixtral", "bfloat16")
    places = dict.fromkeys(["embed_tokens", "rotary_emb", "layers.0", "layers.2", "norm"], "cpu")
    places = {f"model.{name}": at for name, at in (places | {"layers.1": "disk"}).items()}
    spread, whole = (
        last_block(Checkpoint(str(tmp_path), dtype="bfloat16", device_map=at))
        for at in (json.dumps(places | {"lm_head": "cpu"}), None)
    )
    np.testing.assert_allclose(spread, whole, atol=1e-6)


@pytest.mark.parametrize("family", ["llama", "falcon"])  # Falcon calls torch's attention itself
def test_cudnn_attention_is_off_in_our_passes_and_nowhere_else(tmp_path, monkeypatch, family):
    plain = save_tiny_model(tmp_path, family)
    allowed, attention = [], torch.nn.functional.scaled_dot_product_attention

    def watched(*args, **kwargs):
        allowed.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attention(*args, **kwargs)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    CachedModel(Checkpoint(str(tmp_path)), {}, Progress()).read(
        [TokenRequest(IDS, range(5))], [1], ""
    )
    assert set(allowed) == {False}
    allowed.clear()
    hooked_pass(plain, IDS)
    assert set(allowed) == {True}
