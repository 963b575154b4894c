import json
import shutil
import weakref

import duckdb
import pytest
from tiny_models import edit_json, save_tiny_model

from probescope import ProbescopeError
from probescope.db.reader import Run
from probescope.pipelines.backends.cached_model import open_checkpoint
from probescope.pipelines.services import held_model as held
from probescope.pipelines.services.given_model import model_opener
from probescope.pipelines.services.live.queue import queued
from probescope.pipelines.services.run_model import is_loaded, live_model, loaded_model

pytestmark = pytest.mark.slow


def edited(tiny_run, path, **columns):
    shutil.copy(tiny_run, path)
    with duckdb.connect(path) as connection:
        for column, value in columns.items():
            connection.execute(f"UPDATE run_info SET {column} = ?", [value])
    return Run(path)


@pytest.fixture
def opened(monkeypatch):
    """The options that each model is opened with."""
    calls = []

    def record(*arguments, **options):
        calls.append(options)
        return open_checkpoint(*arguments)

    monkeypatch.setattr(held, "_held", {})
    monkeypatch.setattr(held, "open_checkpoint", record)
    return calls


def test_only_the_person_at_the_server_can_trust_a_models_code(tiny_run, tmp_path, opened):
    study = json.dumps(Run(tiny_run).info.study | {"trust_remote_code": True})
    run = edited(tiny_run, tmp_path / "stranger.duckdb", study=study)
    for trusted, expected in ((None, False), (run.info.model, True), ("someone/else", False)):
        held._held.clear()
        live_model(run, trusted_model=trusted)
        assert opened.pop()["trust_remote_code"] is expected


@pytest.mark.parametrize(("gpus", "expected"), [(0, None), (1, None), (2, "balanced")])
def test_a_device_map_needs_several_gpus(tiny_run, tmp_path, opened, monkeypatch, gpus, expected):
    monkeypatch.setattr("torch.accelerator.device_count", lambda: gpus)
    study = json.dumps(Run(tiny_run).info.study | {"device_map": "balanced"})
    live_model(edited(tiny_run, tmp_path / "large.duckdb", study=study))
    assert opened.pop()["device_map"] == expected


def test_one_model_is_held_at_a_time(tiny_run, tmp_path):
    save_tiny_model(tmp_path / "other", seed=1)
    other = open_checkpoint(str(tmp_path / "other"))
    columns = {"model": other.name, "model_revision": other.revision}
    first, second = edited(tiny_run, tmp_path / "second.duckdb", **columns), Run(tiny_run)
    network = weakref.ref(loaded_model(first).checkpoint.network)
    assert (is_loaded(first), is_loaded(second)) == (True, False)
    assert loaded_model(second).checkpoint.revision == second.info.model_revision
    assert (is_loaded(first), is_loaded(second), network()) == (False, True, None)


def test_a_run_and_a_python_call_share_the_held_model(tiny_run):
    run = Run(tiny_run)
    network = loaded_model(run).checkpoint.network
    assert model_opener(run.info.model, dtype=run.info.dtype)().network is network


def test_a_held_model_that_runs_its_own_code_is_not_lent_without_trust(
    tiny_llama, tiny_run, tmp_path
):
    folder = shutil.copytree(tiny_llama[0], tmp_path / "own")
    edit_json(folder / "config.json", auto_map={"AutoModelForCausalLM": "own.LlamaForCausalLM"})
    own = model_opener(folder, trust_remote_code=True)()
    run = edited(tiny_run, tmp_path / "own.duckdb", model=own.name, model_revision=own.revision)
    with pytest.raises(ProbescopeError, match="--trust-remote-code"):
        live_model(run)
    assert live_model(run, trusted_model=own.name).checkpoint is own


def test_visitors_are_not_told_where_a_missing_model_was(tiny_run, tmp_path, caplog):
    run = edited(tiny_run, tmp_path / "moved.duckdb", model=str(tmp_path / "private" / "model"))
    with pytest.raises(ProbescopeError, match="private"):
        next(queued(run, lambda model: [model], print))
    with pytest.raises(ProbescopeError, match=r"^[^/]*cannot load[^/]*$"):
        next(queued(run, lambda model: [model], print, shared=True))
    assert "private" in caplog.text
