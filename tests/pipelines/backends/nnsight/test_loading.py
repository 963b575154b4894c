import json
import shutil
import sys

import pytest
import torch
import transformers
from mock_hub import TOKEN
from model_checks import assert_same_model
from tiny_models import edit_json, save_tiny_model

from probescope import ProbescopeError
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint
from probescope.pipelines.core.progress import Progress

pytestmark = pytest.mark.slow

_OWN_CODE = """
from pathlib import Path
import transformers

Path({marker!r}).touch()

class OwnConfig(transformers.LlamaConfig):
    model_type = "own"

class OwnForCausalLM(transformers.LlamaForCausalLM):
    config_class = OwnConfig

class LlamaForCausalLM(transformers.LlamaForCausalLM):
    pass

class OldForCausalLM(transformers.LlamaForCausalLM):
    def forward(self, input_ids, position_ids=None, past_key_values=None, **kwargs):
        kwargs["cache"] = past_key_values
        return super().forward(input_ids, position_ids=position_ids, **kwargs)

class ForgetfulForCausalLM(transformers.LlamaForCausalLM):
    def forward(self, input_ids, cache=None, **kwargs):
        return super().forward(input_ids, use_cache=True)
"""


@pytest.fixture
def folder(tiny_llama, tmp_path):
    return shutil.copytree(tiny_llama[0], tmp_path / "model")


@pytest.fixture
def marker(folder, tmp_path, monkeypatch):
    """Appears once the model's own code has been imported."""
    marker, modules = tmp_path / "ran", tmp_path / "modules"
    (folder / "own.py").write_text(_OWN_CODE.format(marker=str(marker)))
    monkeypatch.setattr(transformers.dynamic_module_utils, "HF_MODULES_CACHE", str(modules))
    monkeypatch.setattr(sys, "path", list(sys.path))
    return marker


@pytest.fixture
def unpickled(monkeypatch):
    seen, load = [], torch.load
    monkeypatch.setattr(torch, "load", lambda *a, **k: seen.append(a) or load(*a, **k))
    return seen


def to_pickle(folder, plain, name="pytorch_model.bin"):
    torch.save(plain.state_dict(), folder / name)
    (folder / "model.safetensors").unlink()


def test_a_revision_reopens_its_weights_after_the_branch_has_moved(hub, tiny_llama, tmp_path):
    first = hub.push("lab/tiny", tiny_llama[0])
    early = Checkpoint("lab/tiny")
    later = save_tiny_model(tmp_path, seed=1)
    second = hub.push("lab/tiny", tmp_path)
    hub.push("lab/tiny", tiny_llama[0], "step1")
    assert (early.revision, Checkpoint("lab/tiny", "step1").revision) == (first, first)
    assert_same_model(early, tiny_llama[1])
    assert Checkpoint("lab/tiny").revision == second
    assert_same_model(Checkpoint("lab/tiny"), later)
    hub.reachable = False
    assert_same_model(Checkpoint(early.name, early.revision), tiny_llama[1])


def test_a_gated_model_says_how_to_log_in_and_loads_with_a_token(hub, tiny_llama, monkeypatch):
    hub.push("lab/gated", tiny_llama[0])
    hub.gated.add("lab/gated")
    with pytest.raises(ProbescopeError, match=r"it is gated.*hf auth login"):
        Checkpoint("lab/gated")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert_same_model(Checkpoint("lab/gated"), tiny_llama[1])


def test_each_way_of_not_finding_a_model_has_its_own_remedy(hub, folder, tmp_path):
    hub.push("lab/tiny", folder)
    for name, revision, remedy in [
        ("lab/absent", None, "neither a folder nor a repository"),
        ("lab/tiny", "v2", "no such revision"),
        (folder, "main", "has no revisions"),
        (folder / "model.safetensors", None, "is a file"),
        (folder / "absent", None, "no folder"),
        (tmp_path, None, "neither config.json nor"),
    ]:
        with pytest.raises(ProbescopeError, match=remedy):
            Checkpoint(str(name), revision)
    hub.reachable = False
    with pytest.raises(ProbescopeError, match="cannot be reached"):
        Checkpoint("lab/other")


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "is quantised"),
        ({"quantization_config": {"quant_method": "unheard-of"}}, "is quantised"),
        ({"model_type": "bert"}, "Name a causal language model"),
        ({"model_type": "unheard-of"}, "transformers is new enough"),
        ({"hidden_size": 64}, "Cannot load the model"),
        ({"num_hidden_layers": "three"}, "Cannot load the model"),
    ],
)
def test_a_config_that_cannot_be_run_is_refused_in_one_line(folder, changes, remedy):
    edit_json(folder / "config.json", **changes)
    with pytest.raises(ProbescopeError, match=remedy) as raised:
        _ = Checkpoint(str(folder)).network
    assert "\n" not in str(raised.value)


def test_a_folder_without_its_tokenizer_is_refused(tmp_path):
    save_tiny_model(tmp_path, "gpt2")
    for path in tmp_path.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(ProbescopeError, match="tokenizer"):
        Checkpoint(str(tmp_path))


def test_sharded_weights_load(folder, tiny_llama):
    (folder / "model.safetensors").unlink()
    tiny_llama[1].save_pretrained(folder, max_shard_size="100KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    assert_same_model(Checkpoint(str(folder)), tiny_llama[1])


@pytest.mark.parametrize("door", ["plain", "index", "named", "tokenizer_class"])
def test_a_pickle_is_never_loaded(folder, tiny_llama, unpickled, door):
    plain = tiny_llama[1]
    to_pickle(folder, plain, "adapter_model.bin" if door == "named" else "pytorch_model.bin")
    if door == "index":
        index = {
            "metadata": {},
            "weight_map": dict.fromkeys(plain.state_dict(), "pytorch_model.bin"),
        }
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    if door == "named":
        edit_json(folder / "config.json", transformers_weights="adapter_model.bin")
    if door == "tokenizer_class":
        edit_json(folder / "tokenizer_config.json", tokenizer_class="LlamaForCausalLM")
    with pytest.raises(ProbescopeError, match=r"save_pretrained|Name a tokenizer"):
        _ = Checkpoint(str(folder)).network
    assert not unpickled
    careless = "AutoTokenizer" if door == "tokenizer_class" else "AutoModelForCausalLM"
    getattr(transformers, careless).from_pretrained(folder)
    assert unpickled


def test_a_pickle_on_the_hub_is_neither_fetched_nor_sent_for_conversion(hub, folder, tiny_llama):
    to_pickle(folder, tiny_llama[1])
    hub.push("lab/old", folder)
    with pytest.raises(ProbescopeError, match="no safetensors weights"):
        _ = Checkpoint("lab/old").network
    asked = " ".join(str(request.url) for request in hub.requests)
    assert "config.json" in asked
    assert not any(word in asked for word in (".bin", "discussions", "commits", "convert"))


@pytest.mark.parametrize("model_type", ["own", "llama"])
def test_a_models_own_code_runs_only_with_the_flag(folder, marker, tiny_llama, model_type):
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnForCausalLM"}
    edit_json(folder / "config.json", model_type=model_type, auto_map=classes)
    with pytest.raises(ProbescopeError, match="--trust-remote-code"):
        Checkpoint(str(folder))
    assert not marker.exists()
    trusted = Checkpoint(str(folder), trust_remote_code=True)
    assert_same_model(trusted, tiny_llama[1])
    assert marker.exists()
    with (folder / "own.py").open("a") as file:
        file.write("changed = True\n")
    assert Checkpoint(str(folder), trust_remote_code=True).revision != trusted.revision


def test_own_code_samples_what_transformers_would_or_refuses_to(folder, marker, tiny_llama):
    def sample(checkpoint):
        return CachedModel(checkpoint, {}, Progress()).sample(["Ice", "The city of"], 2, 40, 0, "")

    expected = sample(Checkpoint(str(folder)))
    edit_json(folder / "config.json", auto_map={"AutoModelForCausalLM": "own.OldForCausalLM"})
    assert sample(Checkpoint(str(folder), trust_remote_code=True)) == expected
    edit_json(folder / "config.json", auto_map={"AutoModelForCausalLM": "own.ForgetfulForCausalLM"})
    forgetful = Checkpoint(str(folder), trust_remote_code=True)
    assert_same_model(forgetful, tiny_llama[1])
    with pytest.raises(ProbescopeError, match="cannot continue a text"):
        sample(forgetful)


def test_a_copy_of_a_known_class_is_not_needed_but_is_remembered(folder, marker, tiny_llama):
    edit_json(folder / "config.json", auto_map={"AutoModelForCausalLM": "own.LlamaForCausalLM"})
    native = Checkpoint(str(folder))
    assert_same_model(native, tiny_llama[1])
    trusted = Checkpoint(str(folder), trust_remote_code=True)
    assert trusted.revision != native.revision
    with pytest.raises(ProbescopeError, match="--trust-remote-code"):
        Checkpoint(trusted.name, trusted.revision)
    assert not marker.exists()
    assert Checkpoint(trusted.name, trusted.revision, trust_remote_code=True).own_code


def test_a_tokenizers_code_and_a_custom_generate_do_not_run(folder, marker, tiny_llama):
    (folder / "custom_generate").mkdir()
    shutil.copy(folder / "own.py", folder / "custom_generate" / "generate.py")
    assert_same_model(Checkpoint(str(folder)), tiny_llama[1])
    edit_json(folder / "tokenizer_config.json", auto_map={"AutoTokenizer": ["own.Own", None]})
    with pytest.raises(ProbescopeError, match="--trust-remote-code"):
        Checkpoint(str(folder))
    assert not marker.exists()


def test_no_kernel_is_fetched_for_a_config_that_names_one(hub, folder, tiny_llama, monkeypatch):
    def fetch(*args, **kwargs):
        raise LookupError("a kernel was asked for")

    monkeypatch.setattr(transformers.modeling_utils, "lazy_import_flash_attention", fetch)
    monkeypatch.setattr(transformers.modeling_utils, "kernelize", fetch)
    edit_json(folder / "config.json", attn_implementation="lab/kernel")
    assert_same_model(Checkpoint(str(folder)), tiny_llama[1])
    assert not hub.requests
    with pytest.raises(LookupError):
        transformers.AutoModelForCausalLM.from_pretrained(folder)
