import json
import shutil
from pathlib import Path

import duckdb
import pytest
from tiny_models import save_tiny_model
from tiny_runs import assert_same_results, tiny_study, write_statements

import probescope
from probescope import ProbescopeError
from probescope.db.reader import Run
from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint
from probescope.pipelines.core.progress import unfinished_runs
from probescope.pipelines.run import run_study
from probescope.pipelines.services.run_model import live_model

pytestmark = pytest.mark.slow


def test_a_repeated_run_never_loads_the_weights(tiny_run, tiny_llama, tmp_path, monkeypatch):
    monkeypatch.delattr(Checkpoint, "_load")
    assert_same_results(run_study(tiny_study(tiny_llama[0]), tmp_path), tiny_run)
    assert unfinished_runs(tmp_path) == []


def test_auto_resumes_a_run_in_the_dtype_that_it_began_in(tiny_llama, tmp_path):
    def interrupt(title, seconds):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_study(tiny_study(tiny_llama[0], dtype="bfloat16"), tmp_path, on_published=interrupt)
    run = Run(run_study(tiny_study(tiny_llama[0]), tmp_path))
    assert run.info.dtype == "bfloat16" and run.table("stages")["seconds"].notna().all()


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


def as_format_1(run, folder, *, finished):
    """As the first release wrote it: fewer columns and study keys, and another hash."""
    path, study = Path(shutil.copy(run, folder)), Run(run).info.study
    del study["device_map"], study["steering"]["nulls"]
    with duckdb.connect(path) as connection:
        connection.execute(
            "UPDATE run_info SET format_version = 1, study_hash = 'old', study = ?",
            [json.dumps(study)],
        )
        connection.execute(f"""
            ALTER TABLE stages DROP format_version; ALTER TABLE run_info DROP arithmetic;
            UPDATE stages SET seconds = NULL WHERE position > 0 AND NOT {finished};
            UPDATE probe_estimates SET value = -9;
            INSERT INTO audits (audit, probe, layer, pooling, fingerprint, settings)
                VALUES ('mine', 'mine', 1, 'last_token', '', '{{}}')
        """)
    return path


def test_an_earlier_releases_unfinished_run_is_made_anew_with_its_audits(
    tiny_run, tiny_llama, tmp_path
):
    path = as_format_1(tiny_run, tmp_path, finished=False)
    assert len(Run(path).outdated_stages) == 1
    run_study(tiny_study(tiny_llama[0]), tmp_path)
    assert Run(path).outdated_stages == []
    assert Run(path).records("probe_metrics") == Run(tiny_run).records("probe_metrics")
    assert Run(path).records("audits", ["audit"]) == [{"audit": "mine"}]


def test_an_earlier_releases_finished_run_is_left_alone(tiny_run, tiny_llama, tmp_path):
    path, said = as_format_1(tiny_run, tmp_path, finished=True), []
    before = path.read_bytes()
    run_study(tiny_study(tiny_llama[0]), tmp_path, on_resumed=said.append)
    assert "--replace" in said[0]
    other_rows = write_statements(tmp_path / "places.csv", subjects=81)
    for change in ({"seed": 1}, {"statements": other_rows}, {"dtype": "bfloat16"}):
        with pytest.raises(ProbescopeError, match="holds a different study"):
            run_study(tiny_study(tiny_llama[0], **change), tmp_path)
    assert path.read_bytes() == before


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
