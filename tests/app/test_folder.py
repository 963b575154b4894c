from datetime import datetime

from run_files import write_run

from probescope.app import folder
from probescope.app.serving import VARIABLE, Serving


def test_the_example_comes_after_the_user_s_runs_and_yields_its_name(tmp_path, monkeypatch):
    example = write_run(tmp_path / "example.duckdb", {"created_at": datetime(2030, 1, 1)})
    monkeypatch.setattr(folder, "EXAMPLE_RUN", example)
    results = tmp_path / "results"
    results.mkdir()
    assert folder.read_folder(results).runs == {}
    monkeypatch.setenv(VARIABLE, Serving(example=True).json())
    assert list(folder.read_folder(results).runs) == list(folder.versions(results)) == ["example"]
    write_run(results / "old.duckdb")
    write_run(results / "new.duckdb", {"created_at": datetime(2001, 1, 1)})
    assert list(folder.read_folder(results).runs) == ["new", "old", "example"]
    own = write_run(results / "example.duckdb")
    assert folder.read_folder(results).runs["example"].path == own


def test_a_link_out_of_the_folder_is_followed_for_its_owner_alone(tmp_path, monkeypatch):
    results = tmp_path / "results"
    results.mkdir()
    (results / "away.duckdb").symlink_to(write_run(tmp_path / "private.duckdb"))
    (results / "near.duckdb").symlink_to(write_run(results / "own.duckdb"))
    assert set(folder.read_folder(results).runs) == {"away", "near", "own"}
    monkeypatch.setenv(VARIABLE, Serving(shared=True).json())
    found = folder.read_folder(results)
    assert set(found.runs) == {"near", "own"}
    assert [fault.split()[0] for fault in found.faults] == ["away.duckdb"]


def test_a_folder_that_is_made_later_shows_its_runs(tmp_path):
    results = tmp_path / "results"
    assert folder.read_folder(results) == folder.Folder({}, [])
    assert (folder.versions(results), folder.activity(results)) == ({}, [])
    results.mkdir()
    write_run(results / "first.duckdb")
    (results / "bad.duckdb").write_text("not a database")
    found = folder.read_folder(results)
    assert list(found.runs) == ["first"] and "first" in folder.versions(results)
    assert [fault.split()[0] for fault in found.faults] == ["bad.duckdb"]
