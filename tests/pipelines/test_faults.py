import multiprocessing
import os
import signal
import sys
import time
from pkgutil import resolve_name
from types import ModuleType

import numpy as np
import pytest
from tiny_runs import assert_same_results, write_every_kind_of_work

import probescope
from probescope.pipelines.core.progress import unfinished_runs

pytestmark = pytest.mark.slow


class InChild:
    """Unpickles as the function, so that only the child imports its module."""

    def __reduce__(self):
        return resolve_name, ("faults:run_command",)


@pytest.fixture(scope="module")
def start(tiny_llama, tmp_path_factory):
    study = write_every_kind_of_work(tmp_path_factory.mktemp("study"), tiny_llama[0])
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["faults"])

    def start(folder, **fault):
        process = context.Process(target=InChild(), args=(folder, [study]), kwargs=fault)
        process.start()
        return process

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
        # A child runs __main__ again, and Streamlit's tests leave the dashboard's script there.
        patch.setitem(sys.modules, "__main__", ModuleType("__main__"))
        yield start


@pytest.fixture(scope="module")
def run(start):
    def run(folder, **fault):
        process = start(folder, **fault)
        process.join()
        return process.exitcode, (folder / "output").read_text()

    return run


@pytest.fixture(scope="module")
def undisturbed(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    status, output = run(folder)
    assert status == 0, output
    assert set(shards_begun(folder)) == {"read", "sample", "steer"}
    return folder


def shards_begun(folder):
    return (folder / "work").read_text().split()


def assert_published_stages_are_whole(folder, undisturbed):
    if not (folder / "all.duckdb").exists():
        return
    ours, expected = probescope.open(folder), probescope.open(undisturbed)
    stages = ours.sql("SELECT stage FROM stages WHERE seconds IS NOT NULL")["stage"].tolist()
    tables = {
        "veracity:places": "statement_scores",
        "answers:arithmetic": "answers",
        "directions": "cosines",
        "steering:places": "steered_statements",
    }
    for stage, table in tables.items():
        query = f"FROM {table} ORDER BY ALL"
        assert len(expected.sql(query))
        assert ours.records(query) == (expected.records(query) if stage in stages else [])


def assert_resumes(run, folder, undisturbed, shards_lost):
    status, output = run(folder)
    assert status == 0, output
    assert_same_results(folder, undisturbed)
    assert len(shards_begun(folder)) <= len(shards_begun(undisturbed)) + shards_lost
    assert unfinished_runs(folder) == []
    assert not list(folder.glob(".*draft*"))
    return output


@pytest.mark.parametrize("seed", range(4))
def test_a_run_killed_five_times_ends_like_an_undisturbed_one(run, undisturbed, tmp_path, seed):
    rng, kills = np.random.default_rng(seed), 5
    stride = len(shards_begun(undisturbed)) // kills
    for _ in range(kills):
        status, output = run(
            tmp_path, kill_at=(rng.integers(stride // 2, stride + 1), rng.random() / 50)
        )
        assert status == -signal.SIGKILL, output
        assert_published_stages_are_whole(tmp_path, undisturbed)
    assert_resumes(run, tmp_path, undisturbed, kills)


def test_ctrl_c_says_how_to_resume(run, undisturbed, tmp_path):
    late = len(shards_begun(undisturbed)) - 2
    status, output = run(tmp_path, kill_at=(late, 0), stop_with=signal.SIGINT)
    assert status == 130
    assert "repeat the command to resume" in output
    assert "Traceback" not in output
    assert_published_stages_are_whole(tmp_path, undisturbed)
    assert "Resuming all" in assert_resumes(run, tmp_path, undisturbed, 1)


def test_ctrl_c_ends_a_fit_that_cannot_be_interrupted(start, run, undisturbed, tmp_path):
    process = start(tmp_path, stuck=True)
    process.join(120)
    process.kill()
    assert process.exitcode == 130
    assert "resume" in (tmp_path / "output").read_text()
    assert not list(tmp_path.rglob("*draft*"))
    assert_resumes(run, tmp_path, undisturbed, 0)


def test_a_disk_that_fills_loses_nothing(run, undisturbed, tmp_path):
    size = (undisturbed / "all.duckdb").stat().st_size
    for largest, place in ((5000, "the cache"), (300_000, "all.duckdb"), (size - 1, "all.duckdb")):
        status, output = run(tmp_path, largest_file=largest)
        assert status == 1
        assert "Traceback" not in output
        error = output.splitlines()[-1]
        assert (
            error.startswith("Error: Could not write") and place in error and "Free some" in error
        )
        assert_published_stages_are_whole(tmp_path, undisturbed)
        assert not list(tmp_path.rglob("*draft*"))
    assert (tmp_path / "all.duckdb").exists()
    assert_resumes(run, tmp_path, undisturbed, 1)


def test_a_truncated_shard_is_named_and_made_again(run, undisturbed, tmp_path):
    run(tmp_path, kill_at=(4, 0))
    shard = max(tmp_path.glob("cache/shards/*/*"), key=lambda path: path.stat().st_size)
    shard.write_bytes(shard.read_bytes()[:-100])
    assert shard.name in assert_resumes(run, tmp_path, undisturbed, 2)


def test_a_second_start_is_refused_and_harms_nothing(start, run, undisturbed, tmp_path):
    first = start(tmp_path, kill_at=(2, 0), stop_with=signal.SIGSTOP)
    try:
        while not (tmp_path / "work").exists() and first.is_alive():
            time.sleep(0.05)
        status, output = run(tmp_path)
    finally:
        while first.is_alive():
            os.kill(first.pid, signal.SIGCONT)
            first.join(0.2)
    assert status == 1
    assert "is in progress in another process" in output
    assert first.exitcode == 0
    assert_same_results(tmp_path, undisturbed)
    assert shards_begun(tmp_path) == shards_begun(undisturbed)
