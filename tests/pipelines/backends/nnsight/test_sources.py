import hashlib
import json
import shutil
from itertools import repeat

import huggingface_hub
import pytest
import transformers
from model_checks import assert_same_model
from tiny_models import edit_json, save_tiny_adapter, save_tiny_model

import probescope
from probescope import ProbescopeError
from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint
from probescope.pipelines.services import held_model

pytestmark = pytest.mark.slow

STRAYS = ["notes.txt", "trainer_state.json", "training_args.bin", "probe.safetensors"]


@pytest.fixture
def folder(tiny_llama, tmp_path):
    folder = shutil.copytree(tiny_llama[0], tmp_path / "model")
    edit_json(folder / "generation_config.json", eos_token_id=[1, 7])
    (folder / "special_tokens_map.json").write_text('{"unk_token": "<s>"}')
    return folder


@pytest.fixture(params=["hub", "mirror", "mirror without lists"])
def any_hub(hub, request):
    hub.is_mirror, hub.lists_files = "mirror" in request.param, "lists" not in request.param
    return hub


def assert_whole(checkpoint, folder):
    ours, whole = checkpoint.tokens, Checkpoint(str(folder)).tokens
    assert ours.has_template and ours.open_turn("Ice") == whole.open_turn("Ice")
    assert 7 in ours._end_ids


def format_1_digest(folder):
    """As the first release took it."""
    suffixes = {".safetensors", ".bin", ".json", ".jinja", ".model", ".txt"}
    paths = (path for path in folder.iterdir() if path.suffix in suffixes)
    hashes = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}
    return hashlib.sha256(json.dumps([hashes], sort_keys=True).encode()).hexdigest()[:32]


def add(folder, *names):
    for name in names:
        (folder / name).write_text(name)


@pytest.mark.parametrize(
    ("filename", "status"),
    [
        ("chat_template.jinja", 503),
        ("generation_config.json", 429),
        ("tokenizer_config.json", 503),
        ("tokenizer.json", 429),
        ("special_tokens_map.json", 403),
    ],
)
def test_a_file_that_the_hub_fails_to_give_is_not_taken_as_absent(
    any_hub, folder, filename, status
):
    any_hub.push("lab/tiny", folder)
    any_hub.failures[filename] = repeat(status)
    for any_hub.reachable in (True, False):
        with pytest.raises(ProbescopeError, match="try again"):
            Checkpoint("lab/tiny")
    any_hub.reachable, any_hub.failures[filename] = True, repeat(429, 3)
    assert_whole(Checkpoint("lab/tiny"), folder)


@pytest.mark.parametrize("filename", ["adapter_config.json", "tokenizer_config.json"])
def test_nor_is_a_file_of_an_adapter(any_hub, folder, tiny_llama, tmp_path, filename):
    save_tiny_adapter(tmp_path / "adapter", tiny_llama[1], folder)
    for name in ("config.json", "tokenizer.json", "tokenizer_config.json"):
        shutil.copy(folder / name, tmp_path / "adapter")
    any_hub.push("lab/adapter", tmp_path / "adapter")
    any_hub.failures[filename] = repeat(503)
    with pytest.raises(ProbescopeError, match="try again"):
        Checkpoint("lab/adapter")


@pytest.mark.parametrize("filled_by", ["probescope", "transformers", "snapshot"])
def test_a_complete_cache_serves_offline(any_hub, folder, tiny_llama, monkeypatch, filled_by):
    any_hub.push("lab/tiny", folder)
    if filled_by == "probescope":
        _ = Checkpoint("lab/tiny").network
    elif filled_by == "transformers":
        transformers.AutoTokenizer.from_pretrained("lab/tiny")
        transformers.AutoModelForCausalLM.from_pretrained("lab/tiny")
    else:
        any_hub.lists_files = True
        huggingface_hub.snapshot_download("lab/tiny")
    any_hub.reachable = False
    for told in (False, True):
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", told)
        checkpoint = Checkpoint("lab/tiny")
        assert_whole(checkpoint, folder)
    assert_same_model(checkpoint, tiny_llama[1])


@pytest.mark.parametrize("change", ["weights", "config", "template"])
def test_a_folder_that_changes_before_its_weights_load_is_refused(folder, tmp_path, change):
    checkpoint = Checkpoint(str(folder))
    if change == "weights":
        save_tiny_model(tmp_path / "other", seed=1)
        shutil.copy(tmp_path / "other" / "model.safetensors", folder)
    elif change == "config":
        edit_json(folder / "config.json", rms_norm_eps=0.1)
    else:
        (folder / "chat_template.jinja").unlink()
    with pytest.raises(ProbescopeError, match="has changed"):
        _ = checkpoint.network


@pytest.mark.parametrize("changed", ["base", "adapter"])
def test_so_is_an_adapter_whose_files_or_base_change(folder, tiny_llama, tmp_path, changed):
    save_tiny_adapter(tmp_path / "adapter", tiny_llama[1], folder)
    checkpoint = Checkpoint(str(tmp_path / "adapter"))
    if changed == "base":
        save_tiny_model(folder, seed=1)
    else:
        save_tiny_adapter(tmp_path / "adapter", tiny_llama[1], folder, seed=1)
    with pytest.raises(ProbescopeError, match="has changed"):
        _ = checkpoint.network


def test_loaded_weights_outlast_the_overwriting_of_their_file(folder, tiny_llama, tmp_path):
    checkpoint = Checkpoint(str(folder))
    _ = checkpoint.network
    save_tiny_model(tmp_path / "other", seed=1)
    with (folder / "model.safetensors").open("r+b") as file:
        file.write((tmp_path / "other" / "model.safetensors").read_bytes())
    assert_same_model(checkpoint, tiny_llama[1])


def test_a_probe_fitted_from_the_cache_does_not_predict_with_other_weights(folder):
    texts = [f"The city of {number} is located in {number % 7}." for number in range(120)]
    labels = [number % 2 == 0 for number in range(120)]
    loaded = probescope.fit_probe(folder, texts, labels, layers=[1], probe="mean_difference")
    before = loaded.predict(texts[:3])
    held_model._held.clear()  # as in a new process, which finds the activations in the cache
    cached = probescope.fit_probe(folder, texts, labels, layers=[1], probe="mean_difference")
    save_tiny_model(folder, seed=1)
    assert loaded.predict(texts[:3]).equals(before)
    with pytest.raises(ProbescopeError, match="has changed"):
        cached.predict(texts[:3])


@pytest.mark.parametrize("sharded", [False, True])
def test_the_revision_follows_every_file_that_is_read_and_no_other(folder, tiny_llama, sharded):
    if sharded:
        (folder / "model.safetensors").unlink()
        tiny_llama[1].save_pretrained(folder, max_shard_size="100KB")
    read = [path for path in folder.iterdir() if path.suffix != ".csv"]  # other tests write those
    opened = Checkpoint(str(folder))
    add(folder, *STRAYS)
    assert Checkpoint(str(folder)).revision == opened.revision
    assert_same_model(opened, tiny_llama[1])
    for path in read:
        content = path.read_bytes()
        path.write_bytes(content + b" ")
        assert Checkpoint(str(folder)).revision != opened.revision, path.name
        path.write_bytes(content)


@pytest.mark.parametrize("at_first", [[], STRAYS[:2]])
def test_a_format_1_revision_holds_until_a_file_that_matters_changes(folder, at_first):
    add(folder, *at_first)
    name, old, new = str(folder), format_1_digest(folder), Checkpoint(str(folder)).revision
    assert (old == new) == (not at_first)
    for since in ([], STRAYS[2:]):
        add(folder, *since)
        assert Checkpoint(name, old).revision == old
        assert Checkpoint(name, old).has_revision(new) and Checkpoint(name, new).has_revision(old)
    edit_json(folder / "generation_config.json", eos_token_id=1)
    changed = Checkpoint(name, old).revision
    assert changed not in (old, new)
    assert not Checkpoint(name).has_revision(old) and not Checkpoint(name).has_revision(new)


def test_a_format_1_revision_of_an_adapter_holds(folder, tiny_llama, tmp_path):
    save_tiny_adapter(tmp_path / "adapter", tiny_llama[1], folder)
    for each in (folder, tmp_path / "adapter"):
        add(each, "training_args.bin")
    old = f"{format_1_digest(tmp_path / 'adapter')}+{format_1_digest(folder)}"
    assert Checkpoint(str(tmp_path / "adapter")).revision != old
    assert Checkpoint(str(tmp_path / "adapter"), old).revision == old


def test_a_model_that_was_opened_before_costs_one_request_and_has_the_same_tokens(hub, folder):
    commit = hub.push("lab/again", folder)
    first = Checkpoint("lab/again")
    for revision, requests in (None, 1), (commit, 0):
        hub.requests.clear()
        again = Checkpoint("lab/again", revision)
        assert again.tokens.has_template
        assert len(hub.requests) == requests and "_config" not in vars(again)
    assert_whole(again, folder)
    plain = transformers.AutoTokenizer.from_pretrained(folder)
    for tokenizer in first._tokenizer, again._tokenizer:
        assert type(tokenizer) is type(plain)
        assert tokenizer.backend_tokenizer.to_str() == plain.backend_tokenizer.to_str()
        assert tokenizer.special_tokens_map == plain.special_tokens_map


def test_a_tokenizer_that_changes_before_its_first_use_is_refused(folder):
    Checkpoint(str(folder))
    again = Checkpoint(str(folder))
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    with pytest.raises(ProbescopeError, match="has changed"):
        _ = again.tokens
