import copy
import shutil
import warnings

import numpy as np
import peft
import pytest
import torch
from hooks import hooked_pass
from model_checks import IDS, assert_same_model
from narrow_checks import last_block
from safetensors.torch import load_file, save_file
from tiny_models import edit_json, make_tokenizer, save_tiny_adapter, save_tiny_model
from transformers import AutoModelForCausalLM

from probescope import ProbescopeError
from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint

pytestmark = pytest.mark.slow


@pytest.fixture
def adapter(tiny_llama, tmp_path):
    save_tiny_adapter(tmp_path / "adapter", tiny_llama[1], tiny_llama[0])
    return tmp_path / "adapter"


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("llama", {"use_dora": True, "use_rslora": True}),
        ("gpt2", {}),
        # GPT-2's head shares its matrix with the embedding.
        ("gpt2", {"target_modules": ["wte", "c_attn"]}),
        ("gpt2", {"target_modules": ["lm_head"]}),
        ("gpt2", {"target_modules": ["wte"], "ensure_weight_tying": True}),
        ("gpt2", {"modules_to_save": ["lm_head"]}),
        ("gpt2", {"trainable_token_indices": [5, 9]}),
    ],
)
def test_a_merged_adapter_equals_pefts_own_forward_pass(tmp_path, family, options):
    base = save_tiny_model(tmp_path / "base", family)
    adapted = save_tiny_adapter(tmp_path / "adapter", base, tmp_path / "base", **options)
    checkpoint = Checkpoint(str(tmp_path / "adapter"))
    assert_same_model(checkpoint, adapted)
    with pytest.raises(AssertionError):
        assert_same_model(checkpoint, base)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("llama", {}),
        ("llama", {"use_dora": True}),
        ("llama", {"init_lora_weights": "pissa"}),
        ("llama", {"target_modules": ["q_proj"], "modules_to_save": ["down_proj", "norm"]}),
        ("gpt2", {"bias": "all"}),
        ("gpt2", {"target_modules": ["wte", "c_attn"]}),
        ("gpt2", {"modules_to_save": ["lm_head"]}),
        ("gpt2", {"trainable_token_indices": [5, 9]}),
    ],
)
def test_a_faint_adapter_on_bfloat16_weights_equals_the_unmerged_one(tmp_path, family, options):
    base = save_tiny_model(tmp_path / "base", family).bfloat16()
    base.save_pretrained(tmp_path / "base")
    base = AutoModelForCausalLM.from_pretrained(tmp_path / "base", dtype="float32")
    with torch.random.fork_rng(), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.manual_seed(0)
        config = peft.LoraConfig(**{"r": 2, "target_modules": "all-linear"} | options)
        adapted = peft.get_peft_model(copy.deepcopy(base), config).eval()
        for weights in adapted.parameters():
            if weights.requires_grad:
                weights += 3e-4 * torch.randn_like(weights)  # under a step of most weights
        adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    before, after = (hooked_pass(each, IDS)[0][2] for each in (base, adapted.get_base_model()))
    checkpoint = Checkpoint(str(tmp_path / "adapter"), dtype="bfloat16")
    assert np.linalg.norm(last_block(checkpoint) - after) < 0.01 * np.linalg.norm(after - before)


def test_an_adapter_brings_its_added_tokens_and_its_template(tmp_path):
    base = save_tiny_model(tmp_path / "base", template=None)
    tokenizer = make_tokenizer()
    tokenizer.add_tokens([f"<new{number}>" for number in range(12)])
    base.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    saved = ["embed_tokens", "lm_head"]
    adapted = save_tiny_adapter(
        tmp_path / "adapter", base, tmp_path / "base", modules_to_save=saved
    )
    tokenizer.save_pretrained(tmp_path / "adapter")
    checkpoint = Checkpoint(str(tmp_path / "adapter"))
    ids = checkpoint.tokens.encode(checkpoint.tokens.open_turn("<new11>")).ids
    assert checkpoint.tokens.has_template and len(tokenizer) - 1 in ids
    assert_same_model(checkpoint, adapted, ids)


def test_new_weights_of_the_adapter_or_of_its_base_change_the_revision(tmp_path):
    base = save_tiny_model(tmp_path / "base")
    revisions = [Checkpoint(str(tmp_path / "base")).revision]
    for adapter_seed, base_seed in [(0, 0), (1, 0), (1, 1), (0, 0)]:
        save_tiny_adapter(
            tmp_path / "adapter", base, tmp_path / "base", adapter_seed, target_modules=["q_proj"]
        )
        save_tiny_model(tmp_path / "base", seed=base_seed)
        revisions.append(Checkpoint(str(tmp_path / "adapter")).revision)
    assert len(set(revisions)) == 4 and revisions[-1] == revisions[1]


def test_name_and_revision_reopen_both_after_both_have_moved(hub, tiny_llama, tmp_path):
    hub.is_mirror = True
    folder, base = tiny_llama
    adapted = save_tiny_adapter(tmp_path / "first", base, "lab/base")
    commits = hub.push("lab/adapter", tmp_path / "first"), hub.push("lab/base", folder)
    stored = Checkpoint("lab/adapter")
    assert (stored.name, stored.revision) == ("lab/adapter", "+".join(commits))
    save_tiny_model(tmp_path / "base", seed=1)
    save_tiny_adapter(tmp_path / "second", base, "lab/base", seed=1)
    hub.push("lab/adapter", tmp_path / "second")
    hub.push("lab/base", tmp_path / "base")
    assert not set(Checkpoint("lab/adapter").revision.split("+")) & set(commits)
    for hub.reachable in (True, False):
        reopened = Checkpoint(stored.name, stored.revision)
        assert reopened.revision == stored.revision
        assert_same_model(reopened, adapted)


def test_a_relative_base_is_found_again_from_another_folder(hub, tiny_llama, tmp_path, monkeypatch):
    shutil.copytree(tiny_llama[0], tmp_path / "models" / "base")
    adapted = save_tiny_adapter(tmp_path / "out" / "adapter", tiny_llama[1], "models/base")
    monkeypatch.chdir(tmp_path)
    stored = Checkpoint("out/adapter")
    monkeypatch.chdir(tmp_path / "out")
    assert_same_model(Checkpoint(stored.name, stored.revision), adapted)


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({"peft_type": "PREFIX_TUNING"}, "not a plain LoRA adapter"),
        ({"base_model_name_or_path": None}, "names no base"),
        ({"base_model_name_or_path": "./gone"}, r"no folder './gone'.*It is the base"),
        ({"r": 3}, "Cannot load the model"),
        ({"alora_invocation_tokens": [5]}, "Cannot load the model"),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_an_adapter_that_cannot_be_merged_is_refused(adapter, changes, remedy, dtype):
    edit_json(adapter / "adapter_config.json", **changes)
    with pytest.raises(ProbescopeError, match=remedy):
        _ = Checkpoint(str(adapter), dtype=dtype).network


def test_an_adapter_with_missing_or_pickled_weights_is_refused(adapter):
    path = adapter / "adapter_model.safetensors"
    weights = {key: tensor.clone() for key, tensor in load_file(path).items()}
    save_file(dict(list(weights.items())[1:]), path)
    with pytest.raises(ProbescopeError, match="do not match its base"):
        _ = Checkpoint(str(adapter)).network
    path.unlink()
    torch.save(weights, adapter / "adapter_model.bin")
    with pytest.raises(ProbescopeError, match="never loaded"):
        Checkpoint(str(adapter))


def test_a_model_with_an_adapter_in_its_folder_is_refused(adapter, tiny_llama):
    shutil.copytree(tiny_llama[0], adapter, dirs_exist_ok=True)
    with pytest.raises(ProbescopeError, match="both a model and an adapter"):
        Checkpoint(str(adapter))
