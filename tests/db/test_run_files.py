import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import duckdb
import pandas as pd
import pytest
from run_files import write_run

import probescope
from probescope import ProbescopeError, files
from probescope.db.reader import Run
from probescope.db.writer import exclusive, publish

VIEWS = [
    "quadrant_counts",
    "conflict_auc",
    "direction_cosines",
    "probe_metrics",
    "steering_effects",
]


def notes(*texts):
    return pd.DataFrame({"source": "s", "note": texts})


def test_an_open_reader_sees_a_stage_published_later(tmp_path):
    run = Run(write_run(tmp_path / "it's [1].duckdb", notes=notes("first")))
    assert len(run.table("notes")) == 1
    publish(run.path, {"notes": notes("x'); DROP TABLE notes; --")}, "", 0, fresh=False)
    assert run.records("notes", ["note"])[1] == {"note": "x'); DROP TABLE notes; --"}


def test_a_failed_stage_leaves_the_published_file_as_it_was(tmp_path):
    path = write_run(tmp_path / "a.duckdb", notes=notes("first"))
    before = path.read_bytes()
    with pytest.raises(duckdb.ConstraintException):
        publish(path, {"notes": notes("second", None)}, "", 0, fresh=False)
    assert path.read_bytes() == before
    assert [file for file in tmp_path.iterdir() if file.suffix != ".lock"] == [path]


def test_a_folder_is_the_union_of_its_runs_under_their_file_names(tmp_path):
    write_run(tmp_path / "a.duckdb", notes=notes("1"))
    write_run(tmp_path / "old.duckdb", notes=notes("2")).rename(tmp_path / "b.duckdb")
    results = probescope.open(tmp_path)
    assert results.table("notes")[["run", "note"]].values.tolist() == [["a", "1"], ["b", "2"]]
    with duckdb.connect(tmp_path / "a.duckdb", read_only=True) as plain_client:
        for view in VIEWS:
            assert list(results.table(view)) == plain_client.table(view).columns
            assert results.table(view).columns[0] == "run"


def test_threads_get_their_own_rows(tmp_path):
    texts = [str(number) for number in range(60)]
    run = Run(write_run(tmp_path / "a.duckdb", notes=notes(*texts)))
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda text: run.table("notes", note=text)["note"][0], texts)) == texts


def test_a_remembered_result_is_each_caller_s_own_copy(tmp_path):
    vector = {"source": "s", "layer": 0, "draw": 0, "vector": [1.0, 2.0]}
    run = Run(write_run(tmp_path / "a.duckdb", null_directions=[vector]))
    for _ in range(3):
        rows = run.records("null_directions", list(vector))
        assert rows == [vector]
        rows[0]["vector"].clear()
        rows.pop()["layer"] = 9


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs Linux")
def test_many_runs_read_at_once_leave_few_files_open(tmp_path):
    first = write_run(tmp_path / "0.duckdb", notes=notes(*"abcd"))
    runs = [Run(shutil.copy(first, tmp_path / f"run{number}.duckdb")) for number in range(20)]
    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(lambda run: len(run.table("notes")), runs * 2)) == {4}
    held = {link.resolve() for link in Path("/proc/self/fd").iterdir()}
    assert 0 < sum(run.path in held for run in runs) <= 8


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs Linux")
def test_a_file_closes_when_its_run_is_dropped(tmp_path):
    def is_open():
        return path in {link.resolve() for link in Path("/proc/self/fd").iterdir()}

    run = Run(path := write_run(tmp_path / "a.duckdb"))
    run.table("notes")
    assert is_open()
    del run
    assert not is_open()


def drawn(run, characters, seed=0):
    """Another value whenever the query really runs."""
    sql = f"SELECT uuid() AS id, repeat('x', {characters}), {seed}"
    return run.query_records(sql)[0]["id"]


def test_only_the_latest_results_are_remembered_and_no_large_one(tmp_path):
    run = Run(write_run(tmp_path / "a.duckdb"))
    kept, dropped = drawn(run, 1), drawn(run, 2)
    assert drawn(run, 5_000_000) != drawn(run, 5_000_000)
    for seed in range(35):
        drawn(run, 3_900_000, seed)
        assert drawn(run, 1) == kept
    assert drawn(run, 2) != dropped


def test_threads_that_ask_at_once_share_one_query_and_runs_share_none(tmp_path):
    runs = [Run(write_run(tmp_path / f"{name}.duckdb")) for name in "ab"]
    with ThreadPoolExecutor(8) as pool:
        values = list(pool.map(lambda run: drawn(run, 1_000_000), runs * 4))
    assert values == values[:2] * 4 and values[0] != values[1]


@pytest.mark.parametrize("kept", [0, 100, 20_000, -300_000])
def test_a_truncated_run_is_named_as_damaged(tmp_path, kept):
    path = write_run(tmp_path / "a.duckdb")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ProbescopeError, match=r"a\.duckdb is damaged"):
        probescope.open(path).table("run_info")


def test_a_newer_format_is_refused(tmp_path):
    with pytest.raises(ProbescopeError, match="format version 99"):
        probescope.open(write_run(tmp_path / "a.duckdb", {"format_version": 99}))


def test_one_writer_at_a_time_for_each_run(tmp_path):
    with (
        exclusive(tmp_path / "a.duckdb"),
        exclusive(tmp_path / "b.duckdb"),
        pytest.raises(ProbescopeError, match="'a' is in progress"),
        exclusive(tmp_path / "a.duckdb"),
    ):
        pass


def test_writers_at_once_lose_nothing(tmp_path):
    path = write_run(tmp_path / "a.duckdb")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda text: publish(path, {"notes": notes(text)}, fresh=False), "abcd"))
    assert sorted(Run(path).table("notes")["note"]) == list("abcd")


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_publishing_keeps_the_mode_the_owner_and_a_link(tmp_path, mode):
    path, link = write_run(tmp_path / "a.duckdb"), tmp_path / "link.duckdb"
    path.chmod(mode)
    link.symlink_to(path)
    if os.geteuid() == 0:
        os.chown(path, 1234, 1234)
    owner = path.stat().st_uid, path.stat().st_gid
    publish(link, {"notes": notes("new")}, fresh=False)
    assert stat.S_IMODE(path.stat().st_mode) == mode
    assert (path.stat().st_uid, path.stat().st_gid) == owner
    assert link.is_symlink()
    assert len(Run(path).table("notes")) == 1


@pytest.mark.parametrize("fresh", [False, True])
def test_a_read_only_file_is_not_replaced(tmp_path, fresh):
    path = write_run(tmp_path / "a.duckdb")
    path.chmod(0o444)
    before = path.read_bytes()
    with pytest.raises(ProbescopeError, match="read-only"):
        publish(path, {"notes": notes("new")}, fresh=fresh)
    assert path.read_bytes() == before


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs Linux")
def test_publishing_where_an_open_file_cannot_be_replaced(tmp_path, monkeypatch, caplog):
    def as_on_windows(draft, path):
        if path in {link.resolve() for link in Path("/proc/self/fd").iterdir()}:
            raise PermissionError
        draft.rename(path)

    run = Run(write_run(tmp_path / "a.duckdb"))
    monkeypatch.setattr(Path, "replace", as_on_windows)
    monkeypatch.setattr(files, "OPEN_FILES_BLOCK", True)
    monkeypatch.setattr(files, "_QUIET_TRIES", 0)
    assert run.records("notes") == []
    publish(run.path, {"notes": notes("beside a reader")}, fresh=False)
    assert not caplog.records

    with run.path.open("rb") as held:
        monkeypatch.setattr(files.time, "sleep", lambda seconds: held.close())
        publish(run.path, {"notes": notes("after a wait")}, fresh=False)
    assert "Waiting" in caplog.text
    assert len(run.records("notes")) == 2
