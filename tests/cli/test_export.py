import json
import shlex
import shutil

import duckdb
import gguf
import numpy as np
import pandas as pd
import pytest
import typer
from documented import code_blocks
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import probescope
from probescope.cli.export import export as export_command
from probescope.db.reader import Run
from probescope.db.writer import publish
from probescope.errors import ProbescopeError
from probescope.pipelines.run import run_study
from probescope.pipelines.services.exchange.directions import read_direction
from probescope.pipelines.services.exchange.probe_file import text_digest
from probescope.pipelines.study import read_study

pytestmark = pytest.mark.slow


def export(*arguments):
    app = typer.Typer()
    app.command()(export_command)
    app(list(map(str, arguments)), standalone_mode=False)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("probe", "pooling"), [("sawmil", "bag"), ("mean_difference", "last_token")]
)
def test_the_documented_snippet_gives_the_stored_scores(
    tiny_run, tiny_llama, tmp_path, probe, pooling
):
    export(tiny_run, "--probe", probe, "--layer", 2, "--out", "probe.safetensors")
    (tmp_path / tiny_llama[0].name).symlink_to(tiny_llama[0])
    (snippet,) = code_blocks("export.md")
    exec(snippet, plain := {})

    run = Run(tiny_run)
    stored = run.table("statement_scores", probe=probe, layer=2, pooling=pooling)
    stored = stored.merge(run.table("statements")).dropna(axis="columns")
    expected = stored.filter(regex="probability|p_value")
    assert len(expected) > 50
    by_hand = pd.DataFrame(
        {
            f"{kind}_{label}": value
            for label, values in plain["apply"](text).items()
            for kind, value in zip(("probability", "p_value"), values, strict=True)
        }
        for text in stored["text"]
    )
    loaded = probescope.load_probe("probe.safetensors", tiny_llama[0]).predict(stored["text"])
    for found in (by_hand, loaded.filter(regex="probability|p_value")):
        pd.testing.assert_frame_equal(
            found, expected, check_like=True, check_dtype=False, atol=1e-4, rtol=0
        )


def test_the_documented_commands_work_and_leak_no_path(tiny_run, tiny_llama, tmp_path):
    (tmp_path / "results").mkdir()
    for name in ("demo", "other"):
        shutil.copy(tiny_run, f"results/{name}.duckdb")
    for line in code_blocks("export.md", "sh")[0].splitlines():
        export(*shlex.split(line)[2:], *(["--layer", 1] if ".gguf" in line else []))
    assert set(pd.read_csv("metrics.csv")["run"]) == {"demo", "other"}
    for name in ("probe.safetensors", "truth.gguf"):
        assert str(tiny_llama[0].parent).encode() not in (tmp_path / name).read_bytes()


@pytest.mark.parametrize("out", ["p.safetensors", "p.gguf"])
def test_an_export_reads_back_as_the_runs_direction(tiny_run, out):
    export(tiny_run, "--layer", 1, "--out", out)
    run, found = Run(tiny_run), read_direction(out)
    (stored,) = run.records("directions", direction="sawmil_true", layer=1)
    np.testing.assert_allclose(found.steer, stored["steer"], atol=1e-6)
    assert found.layer == 1
    assert found.pooling == ("bag" if out == "p.safetensors" else "last_token")
    for row in run.records("statements"):
        assert (text_digest(row["text"]) in found.fitted_on) == (row["split"] != "test")
    found.check_fits(run.info)
    assert found.other_model(run.info, "llama") is None
    other = run.info.model_copy(update={"model_revision": "other"})
    assert "revision" in found.other_model(other, "llama")
    assert not found.notes
    with pytest.raises(ProbescopeError, match="layer 1, not 2"):
        read_direction(out, layer=2)


def test_strength_one_is_a_standard_deviation_of_the_calibration_rows(tiny_run, tiny_llama):
    export(tiny_run, "--direction", "mean_difference", "--layer", 2, "--out", "v.gguf")
    (tensor,) = gguf.GGUFReader("v.gguf").tensors
    assert (tensor.name, tensor.data.dtype, tensor.data.shape) == ("direction.2", np.float32, (32,))
    texts = Run(tiny_run).table("statements", split="calibration")["text"]
    last = np.array([array[0, -1] for array in probescope.extract(tiny_llama[0], texts, [2])])
    length = np.linalg.norm(tensor.data)
    assert (last @ tensor.data / length).std(ddof=1) == pytest.approx(length, rel=1e-4)


@pytest.mark.parametrize(("recorded", "reachable"), [(True, False), (False, True), (False, False)])
def test_a_control_vector_has_the_hint_that_repeng_needs(tiny_run, tiny_llama, recorded, reachable):
    shutil.copy(tiny_run, "run.duckdb")
    with duckdb.connect("run.duckdb") as file:
        if not recorded:
            file.execute("UPDATE run_info SET model_type = NULL")
        if not reachable:
            file.execute("UPDATE run_info SET model = '/gone/mine'")
    export("run.duckdb", "--layer", 1, "--out", "v.gguf")
    hint = gguf.GGUFReader("v.gguf").get_field("controlvector.model_hint").contents()
    assert hint == ("llama" if recorded or reachable else "mine")


def test_nested_lists_survive_in_both_formats(tiny_run):
    for suffix in ("csv", "parquet"):
        export(tiny_run, "--table", "fitted_probes", "--out", f"fitted_probes.{suffix}")
    readouts = [row["readout"] for row in Run(tiny_run).records("fitted_probes")]
    assert [json.loads(cell) for cell in pd.read_csv("fitted_probes.csv")["readout"]] == readouts
    cells = pd.read_parquet("fitted_probes.parquet")["readout"]
    assert [np.stack(cell).tolist() for cell in cells] == readouts


def test_a_users_text_stays_text(tiny_run, tmp_path):
    texts = ["![x](http://127.0.0.1:9/a.png) <b>hi</b> =1+1", "=1+1"]
    shutil.copy(tiny_run, run := tmp_path / "run.duckdb")
    publish(run, {"notes": pd.DataFrame({"source": "x", "note": texts})}, "none", 0, fresh=False)
    export(run, "--table", "notes", "--out", "notes.csv")
    export(run, "--table", "notes", "--out", "notes.parquet")
    assert pd.read_csv("notes.csv")["note"].tolist()[-2:] == [texts[0], "'=1+1"]
    assert pd.read_parquet("notes.parquet")["note"].tolist()[-2:] == texts


def test_an_exported_answer_log_runs_again(tmp_path):
    pd.DataFrame(
        {"question": f"What is 0 - {n}?", "response": response, "correct": right, "p_judge": p}
        for n in range(1, 9)
        for response, right, p in [(f"-{n}", True, 0.9), (f"=1+{n}", False, 0.2)]
    ).to_csv("mine.csv", index=False)
    first = run_study(read_study(None, {"answers": ["mine.csv"]}), tmp_path)
    export(first, "--table", "answer_log", "--out", "log.csv")
    second = run_study(read_study(None, {"answers": ["log.csv"]}), tmp_path)
    columns = ["question", "response", "correct", "p_judge"]
    assert "'=1+1" in pd.read_csv("log.csv")["response"].tolist()
    assert Run(second).records("answer_log", columns) == Run(first).records("answer_log", columns)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--out p.pkl", "suffix of --out"),
        ("--out t.csv", "Name a table"),
        ("--out t.csv --table statement", "Did you mean 'statements'"),
        ("--out t.csv --table statements --layer 1", "--layer does not apply"),
        ("--out p.gguf --probe sawmil", r"end --out in \.safetensors"),
        ("--out p.gguf --layer 0", "cannot steer layer 0"),
        ("--out p.safetensors --layer 9", "Choose from: 0, 1, 2"),
        ("--out p.safetensors --probe length", "no probe 'length'"),
    ],
)
def test_a_refusal_leaves_no_file(tiny_run, tmp_path, arguments, message):
    with pytest.raises(ProbescopeError, match=message):
        export(tiny_run, *arguments.split())
    assert not list(tmp_path.iterdir())


def test_a_file_is_overwritten_only_on_request_and_on_success(tiny_run, tmp_path):
    (out := tmp_path / "p.safetensors").write_text("mine")
    for arguments, message in [([], "--replace"), (["--replace", "--layer", 9], "no layer")]:
        with pytest.raises(ProbescopeError, match=message):
            export(tiny_run, "--out", out, *arguments)
        assert out.read_text() == "mine"
    export(tiny_run, "--out", out, "--replace")
    (chosen,) = Run(tiny_run).records("fitted_probes", probe="sawmil", chosen=True)
    assert probescope.load_probe(out).layer == chosen["layer"]


@pytest.mark.parametrize(
    ("card_change", "array_change", "message"),
    [
        ({"format_version": 3, "pooling": "new"}, {}, r"format version 3.*Upgrade"),
        ({"classes": ["true", "true", "false"]}, {}, "damaged"),
        ({}, {"intercept": np.zeros(1)}, "damaged"),
        ({}, {"softmax_bias": np.full(3, np.nan)}, "damaged"),
        ({}, {"calibration": np.array([2.0, 1.0])}, "damaged"),
    ],
)
def test_a_newer_or_damaged_probe_file_is_refused(tiny_run, card_change, array_change, message):
    export(tiny_run, "--out", "p.safetensors")
    with safe_open("p.safetensors", "numpy") as file:
        card = json.loads(file.metadata()["probescope"]) | card_change
    arrays = load_file("p.safetensors") | array_change
    save_file(arrays, "changed.safetensors", {"probescope": json.dumps(card)})
    for read in (probescope.load_probe, read_direction):
        with pytest.raises(ProbescopeError, match=message):
            read("changed.safetensors")
