import shutil

import pytest
from tiny_models import save_tiny_model
from tiny_runs import assert_same_results, tiny_study

import probescope
from probescope import ProbescopeError
from probescope.db.reader import Run
from probescope.pipelines.model.checkpoint import Checkpoint
from probescope.pipelines.run import run_study
from probescope.pipelines.run_model import live_model
from probescope.pipelines.status import unfinished_runs


def test_a_repeated_run_never_loads_the_weights(tiny_run, tiny_llama, tmp_path, monkeypatch):
    monkeypatch.delattr(Checkpoint, "_load")
    assert_same_results(run_study(tiny_study(tiny_llama[0]), tmp_path), tiny_run)
    assert unfinished_runs(tmp_path) == []


def test_an_interrupted_run_is_readable_and_resumes(tiny_run, tiny_llama, tmp_path):
    def interrupt(title, seconds):
        assert [status.state for status in unfinished_runs(tmp_path)] == ["running"]
        raise KeyboardInterrupt

    study = tiny_study(tiny_llama[0])
    with pytest.raises(KeyboardInterrupt):
        run_study(study, tmp_path, on_published=interrupt)
    partial = probescope.open(tmp_path)
    assert partial.table("stages")["seconds"].notna().tolist() == [True, False, False]
    assert len(partial.table("probe_metrics"))
    assert [status.state for status in unfinished_runs(tmp_path)] == ["stopped"]

    resumed = []
    run_study(study, tmp_path, on_published=lambda title, seconds: resumed.append(title))
    assert len(resumed) == 2
    assert_same_results(tmp_path, tiny_run)


def test_another_study_takes_a_runs_name_only_when_told(tiny_run, tiny_llama, tmp_path):
    path = tmp_path / tiny_run.name
    shutil.copy(tiny_run, path)
    other = tiny_study(tiny_llama[0], layers=[1])
    with pytest.raises(ProbescopeError, match="holds a different study"):
        run_study(other, tmp_path)
    assert path.read_bytes() == tiny_run.read_bytes()
    assert unfinished_runs(tmp_path) == []
    run_study(other, tmp_path, replace=True)
    assert set(Run(path).table("directions")["layer"]) == {1}


def test_a_replacement_that_fails_leaves_the_run_alone(tiny_run, tmp_path):
    save_tiny_model(tmp_path / "model")
    (tmp_path / "model" / "model.safetensors").write_bytes(b"nonsense")
    shutil.copy(tiny_run, tmp_path)
    with pytest.raises(ProbescopeError, match="Cannot load the model"):
        run_study(tiny_study(tmp_path / "model"), tmp_path, replace=True)
    assert (tmp_path / tiny_run.name).read_bytes() == tiny_run.read_bytes()


def test_live_work_refuses_weights_that_have_changed(tmp_path):
    save_tiny_model(tmp_path / "model", "gpt2", adds_bos=False, template=None)
    run = Run(run_study(tiny_study(tmp_path / "model", layers=[1]), tmp_path))
    save_tiny_model(tmp_path / "model", "gpt2", seed=1, adds_bos=False, template=None)
    with pytest.raises(ProbescopeError, match="files have changed"):
        live_model(run)
