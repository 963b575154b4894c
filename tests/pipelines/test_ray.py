"""A real Ray cluster on loopback, with no dashboard and no usage statistics."""

import json
import os
import secrets
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from tiny_runs import write_every_kind_of_work
from typer.testing import CliRunner

import probescope
from probescope import ProbescopeError
from probescope.cli import app
from probescope.pipelines import run
from probescope.pipelines.backends.workers import Cluster, connected, worker_resources
from probescope.pipelines.run import run_study
from probescope.pipelines.study import read_study

ray = pytest.importorskip("ray")

HEAD = """
import sys
from probescope.pipelines.backends.workers import Cluster, connected
with connected(Cluster()) as ray:
    print(ray.get_runtime_context().gcs_address, file=sys.__stdout__, flush=True)
    sys.stdin.read()
"""
# Batched in another way, and unable to load weights or to finish a layer's fits by itself.
DRIVER = """
from probescope import cli
from probescope.pipelines.backends import cutting
from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint
from probescope.pipelines.analyses.veracity import fitting
cutting._SHARD_TOKENS = 600
del Checkpoint._load, fitting._project
cli.main()
"""


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    command = [sys.executable, "-P", "-c", HEAD]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as head:
        yield head.stdout.readline().decode().strip(), psutil.Process(head.pid)


def workers_of(head):
    return [p for p in head.children(recursive=True) if "ray::_Worker" in "".join(p.cmdline())]


def assert_equal_but_for_rounding(path, expected_path):
    ours, expected = probescope.open(path), probescope.open(expected_path)
    for table in set(expected.tables) - {"run_info", "stages"}:
        found, wanted = ours.table(table), expected.table(table)
        assert len(found) == len(wanted), table
        for column in wanted.select_dtypes("float"):
            np.testing.assert_allclose(found[column], wanted[column], 1e-3, 1e-3, err_msg=column)
        exact = wanted.select_dtypes(["str", "integer", "bool"]).columns.drop(
            "settings", errors="ignore"
        )
        assert found[exact].equals(wanted[exact]), table


@pytest.mark.skipif(os.cpu_count() < 2, reason="two workers need two cores")
def test_two_workers_of_which_one_is_killed_give_the_results_of_one_process(
    cluster, tiny_llama, tmp_path, monkeypatch
):
    address, head = cluster
    study = write_every_kind_of_work(tmp_path, tiny_llama[0])
    monkeypatch.setenv("PROBESCOPE_CACHE", str(tmp_path / "cache-alone"))
    alone = run_study(read_study(study, {}), tmp_path / "alone")

    monkeypatch.setenv("PROBESCOPE_CACHE", str(tmp_path / "cache-shared"))
    command = [sys.executable, "-P", "-c", DRIVER, "run", study, "--ray", address]
    command += ["--workers", "2", "--out", tmp_path / "spread", "--json"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as driver:
        while driver.poll() is None and not any(tmp_path.glob("cache-shared/*/*/*-members*")):
            time.sleep(0.02)
        workers = workers_of(head)
        assert len(workers) == 2, driver.stderr.read()
        listening = [
            connection.laddr.ip
            for process in head.children(recursive=True)
            for connection in process.net_connections()
            if connection.status == "LISTEN"
        ]
        max(workers, key=lambda worker: "run" in "".join(worker.cmdline())).kill()
        printed, messages = driver.communicate()
    assert driver.returncode == 0, messages
    assert json.loads(printed)["run"] == "all"
    assert "A Ray worker died" in messages
    assert listening and all(ip.endswith(("127.0.0.1", "::1")) for ip in listening), listening
    assert_equal_but_for_rounding(tmp_path / "spread", alone)


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("--ray", Cluster()),
        ("--ray --workers 3", Cluster(workers=3)),
        ("--ray STUDY", Cluster()),
        ("--ray auto", Cluster("auto")),
        ("--ray head:6379 STUDY", Cluster("head:6379")),
        ("", None),
    ],
)
def test_the_address_may_be_left_out(words, expected, tmp_path, monkeypatch):
    def refuse(study, folder, cluster, **options):
        raise ProbescopeError(cluster)

    monkeypatch.setattr(run, "run_study", refuse)
    (tmp_path / "study.toml").write_text("seed = 1")
    words = words.replace("STUDY", str(tmp_path / "study.toml")).split()
    result = CliRunner().invoke(app, ["run", "--model", "m", "--statements", "cities", *words])
    assert result.exception.args == (expected,)


def test_a_ray_whose_api_server_cannot_be_held_back_is_never_started(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    monkeypatch.delattr("ray._private.node.Node.start_api_server")
    monkeypatch.setattr(ray, "init", lambda *a, **k: pytest.fail("Ray was started"))
    with pytest.raises(ProbescopeError, match="pip install"), connected(Cluster()):
        pass


def test_workers_divide_the_cluster():
    nodes = [{"CPU": 16, "GPU": 4}, {"CPU": 8, "GPU": 1}, {"CPU": 2}]

    def divide(count=None, on_cpu=False, whole_nodes=False):
        wanted = worker_resources(nodes, count, on_cpu=on_cpu, whole_nodes=whole_nodes)
        return sorted((each["num_cpus"], each["num_gpus"]) for each in wanted)

    assert divide() == [(4, 1)] * 4 + [(8, 1)]
    assert divide(whole_nodes=True) == [(8, 1), (16, 4)]
    assert divide(on_cpu=True) == [(2, 0), (8, 0), (16, 0)]
    assert divide(4, on_cpu=True) == [(2, 0), (8, 0), (8, 0), (8, 0)]
    with pytest.raises(ProbescopeError, match="room for 5 workers"):
        divide(6)
