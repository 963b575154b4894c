import subprocess
import sys

import pytest
from huggingface_hub import hf_hub_download
from mock_hub import mock_hub
from run_files import write_run
from tiny_runs import copy_with

from probescope.db.reader import Run
from probescope.pipelines.services import held_model
from probescope.pipelines.services.live import download
from probescope.pipelines.services.live.download import Download, pending_download

RIGA = "The city of Riga is located in Latvia."


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(held_model, "_held", {})
    download._listing.cache_clear()
    with mock_hub(tmp_path) as answering:
        yield answering


@pytest.fixture
def remote(hub, tiny_llama, tiny_run, tmp_path):
    """The tiny run, as if its model had come from the Hub."""
    commit = hub.push("lab/tiny", tiny_llama[0])
    named = f"UPDATE run_info SET model = 'lab/tiny', model_revision = '{commit}'"
    return copy_with(tiny_run, tmp_path / "remote.duckdb", named)


def fetched(hub):
    return [request for request in hub.requests if "/resolve/" in request.url.path]


def pushed(hub, tmp_path, repo, files):
    folder = tmp_path / repo
    folder.mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_text(content)
    return hub.push(repo, folder)


def test_a_live_page_states_the_size_and_waits_for_a_click_once(visit, hub, remote):
    for title in ("Live steering", "Live probe"):
        page = visit(remote, title, text=RIGA)
        submit, offer = page.app.button
        assert submit.disabled and "1 MB" in offer.label
    assert fetched(hub) == []
    page.set("button", offer.label, True)
    page.set("button", "Probe", True)
    assert f"“{RIGA}”" in page.text

    held_model._held.clear()
    hub.requests.clear()
    (submit,) = visit(remote, "Live probe").app.button
    assert not submit.disabled and hub.requests == []


def test_without_the_hub_no_size_is_made_up_and_a_try_fails_cleanly(visit, hub, remote):
    hub.reachable = False
    page = visit(remote, "Live probe")
    assert pending_download(Run(remote)) == Download("lab/tiny", None)
    page.set("button", page.app.button[-1].label, True)
    assert "cannot be reached" in page.notices["error"][0]


def test_only_the_missing_weights_count_and_an_adapter_needs_its_base(hub, tmp_path):
    shards = {"model-1.safetensors": "a" * 300, "model-2.safetensors": "b" * 20}
    index = '{"weight_map": {"a": "model-1.safetensors", "b": "model-2.safetensors"}}'
    files = shards | {"model.safetensors.index.json": index, "consolidated.safetensors": "c" * 999}
    base = pushed(hub, tmp_path, "lab/base", files)
    adapter_files = {
        "adapter_config.json": '{"base_model_name_or_path": "lab/base"}',
        "adapter_model.safetensors": "d" * 7,
    }
    adapter = pushed(hub, tmp_path, "lab/lora", adapter_files)
    info = {"model": "lab/lora", "model_revision": f"{adapter}+{base}"}
    run = Run(write_run(tmp_path / "run.duckdb", info))
    assert pending_download(run) == Download("lab/lora", 7, with_base=True)
    for repo, names, left in (
        ("lab/lora", adapter_files, Download("lab/base", 320)),
        (
            "lab/base",
            ["model.safetensors.index.json", "model-1.safetensors"],
            Download("lab/base", 20),
        ),
        ("lab/base", ["model-2.safetensors"], None),
    ):
        for name in names:
            hf_hub_download(repo, name)
        assert pending_download(run) == left


@pytest.mark.slow
def test_the_size_is_sought_without_torch(tmp_path, monkeypatch):
    path = write_run(tmp_path / "run.duckdb", {"model": "lab/tiny", "model_revision": "a" * 40})
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    code = f"""
import pathlib, sys
from probescope.app.widgets.live_work import Run, pending_download
assert pending_download(Run(pathlib.Path({str(path)!r}))).size is None
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
