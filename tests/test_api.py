import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from documented import code_blocks
from tiny_models import save_tiny_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import probescope
from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.backends.cached_model import open_checkpoint
from probescope.pipelines.core.examples import Example
from probescope.pipelines.core.settings import StatementSource
from probescope.pipelines.core.study import AuditSettings
from probescope.pipelines.data.loading import load_statements

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def rows(tiny_run, tiny_llama):
    return pd.read_csv(tiny_llama[0] / "places.csv")


def test_the_import_is_light_and_no_name_is_also_a_submodule():
    code = "import sys, probescope; print({'numpy', 'pandas', 'duckdb', 'torch'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
    assert not {path.stem for path in (ROOT / "probescope").iterdir()} & {*probescope.__all__}


def test_lists_give_the_probe_that_a_run_gives(tiny_run, tiny_llama, rows):
    shuffled = rows.sample(frac=1, random_state=0)
    spelt = shuffled["label"].map({"true": np.True_, "false": 0.0, "neither": "Neither"})
    probe = probescope.fit_probe(
        tiny_llama[0],
        shuffled["statement"],
        spelt,
        subjects=shuffled["subject"],
        objects=shuffled["object"],
        layers=np.arange(3),
    )
    run = Run(tiny_run)
    (fit,) = run.records("fitted_probes", probe="sawmil", chosen=True)
    assert probe.layer == fit["layer"]
    key = {"probe": "sawmil", "layer": probe.layer, "pooling": "bag"}
    stored = run.table("statement_scores", **key).merge(run.table("statements"))
    found = probe.predict(stored["text"])
    np.testing.assert_allclose(found["probability_true"], stored["probability_true"], atol=1e-4)
    kept = stored[["p_value_true", "p_value_false", "p_value_neither"]].to_numpy() > 0.1
    sets = [tuple(np.array(["true", "false", "neither"])[row]) for row in kept]
    assert found["conformal_set"].tolist() == sets
    assert found["outcome"].tolist() == [own[0] if len(own) == 1 else "abstain" for own in sets]
    (mcc,) = run.records("probe_estimates", **key, metric="mcc", polarity="all")
    assert probe.metrics.loc["mcc", ["value", "n"]].tolist() == [mcc["value"], mcc["n"]]


def test_rivals_from_the_model_are_those_of_plain_transformers(tiny_llama, rows):
    model = AutoModelForCausalLM.from_pretrained(tiny_llama[0], dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(tiny_llama[0])
    ours = open_checkpoint(str(tiny_llama[0])).tokens
    by_hand = {"log_probability": [], "judgement": []}
    for text in rows["statement"]:
        ids = torch.tensor([tokenizer(text)["input_ids"]])
        by_hand["log_probability"].append(-model(ids, labels=ids).loss.item())
        question = Example.chat(AuditSettings().prompt.format(statement=text))
        asked = ours.choice(question, ["Yes", "No"])
        yes, no = model(torch.tensor([asked.ids])).logits[0, -1, [x for _, x in asked.score]]
        by_hand["judgement"].append(torch.sigmoid(yes - no).item())

    def fit(texts, ignore):
        given = {"probe": "logistic", "layers": [1], "ignore": ignore}
        return probescope.fit_probe(tiny_llama[0], texts, rows["label"], **given)

    asked, arrays = fit(rows["statement"], list(by_hand)), fit(rows["statement"], by_hand)
    frame = pd.DataFrame({"statement": rows["statement"], **by_hand})
    columns = fit(frame.rename(columns={"judgement": "p_judge"}), list(by_hand))
    assert asked.card.ignored == arrays.card.ignored == ("log_probability", "judgement")
    np.testing.assert_array_equal(columns.file.linear.readout, arrays.file.linear.readout)
    expected = arrays.predict(rows["statement"])["probability_true"]
    found, plain = (
        probe.predict(rows["statement"])["probability_true"]
        for probe in (asked, fit(rows["statement"], ()))
    )
    assert abs(found - expected).max() < 0.01 < 0.1 < abs(plain - expected).max()
    with pytest.raises(ProbescopeError, match="3 values of 'topic'"):
        fit(rows["statement"], {"topic": [1, 2, 3]})


@pytest.mark.parametrize(
    ("format", "kind"), [("plain", "svm"), ("chat", "attention"), ("plain", "mean_logistic")]
)
def test_the_export_snippet_with_no_bos_and_in_a_chat(tmp_path, rows, format, kind):
    save_tiny_model(tmp_path / "model", adds_bos=False)
    probe = probescope.fit_probe(
        "model", rows["statement"], rows["label"], probe=kind, layers=[1], format=format
    )
    probe.save("probe.safetensors")
    exec(code_blocks("export.md")[0], plain := {})
    texts = ["Ice is cold.", "Zürich </s> is in Peru."]
    expected = [plain["apply"](text)["true"] for text in texts]
    found = probe.predict(texts)[["probability_true", "p_value_true"]]
    np.testing.assert_allclose(found, expected, atol=1e-4)
    if format == "plain":
        (array,) = probescope.extract("model", texts[:1], [1])
        np.testing.assert_allclose(plain["bag"](texts[0]), array[0, 1:], atol=1e-4)


def test_a_bfloat16_model_stays_finite_and_unchanged(tmp_path, rows):
    model = save_tiny_model(tmp_path / "model")
    model.model.embed_tokens.weight[:, 0] *= 1e6  # past the largest float16
    model.bfloat16().save_pretrained(tmp_path / "model")
    texts = rows["statement"][:5]
    probe = probescope.fit_probe(
        "model", rows["statement"], rows["label"], layers=[1], dtype="bfloat16"
    )
    probe.save("probe.safetensors")
    exec(code_blocks("export.md")[0], plain := {})
    assert plain["model"].dtype == torch.bfloat16

    (array,) = probescope.extract("model", texts[:1], [1], dtype="bfloat16")
    assert 1e5 < np.abs(array).max() < np.inf
    # Attention kernels round differently, and bfloat16 moves in steps of 2**-6 near 2.
    np.testing.assert_allclose(array[0], plain["bag"](texts[0]), rtol=2**-7, atol=2**-5)
    (exact,) = probescope.extract("model", texts[:1], [1], dtype="float32")
    # The huge column is left out, since it would hide any error in the others.
    assert np.linalg.norm((array - exact)[..., 1:]) < 0.005 * np.linalg.norm(exact[..., 1:])
    loaded = probescope.load_probe("probe.safetensors", "model").predict(texts)
    pd.testing.assert_frame_equal(loaded, probe.predict(texts), check_exact=True)
    expected = [plain["apply"](text)["true"][0] for text in texts]
    np.testing.assert_allclose(loaded["probability_true"], expected, atol=0.02)


def test_a_probe_needs_its_own_weights_and_real_texts(tmp_path):
    probe = probescope.load_probe(ROOT / "tests/fixtures/format-1/probe.safetensors")
    for arguments, message in [
        (["Ice is cold."], "Give a list"),
        ([[]], "one text or more"),
        ([{"statement": ["Ice is cold."]}], "Give a list"),
        ([["Ice is cold.", " "]], "At index 1: the statement is empty"),
        ([["Ice is cold."], 1.5], "alpha is 1.5"),
        ([["Ice is cold."]], "folder called tiny-llama"),
    ]:
        with pytest.raises(ProbescopeError, match=message):
            probe.predict(*arguments)
    probe.save("probe.safetensors")
    save_tiny_model(tmp_path / "other", seed=1)
    with pytest.raises(ProbescopeError, match="does not have the weights"):
        probescope.load_probe("probe.safetensors", "other").predict(["Ice is cold."])


@pytest.mark.parametrize(
    ("labels", "options", "message"),
    [
        ([1, 0], {}, "3 texts and 2 labels"),
        ([1, 0, "maybe"], {}, "At index 2: .*'maybe'"),
        ([1, None, 0], {}, "At index 1: the label is empty"),
        ([0, 1, 2], {}, "ambiguous"),
        ([0, 1, 1], {"probe": "length"}, "not a probe on activations"),
        ([0, 1, 1], {"alpha": 2}, "alpha"),
    ],
)
def test_bad_lists_are_refused_before_the_model_is_sought(tmp_path, labels, options, message):
    with pytest.raises(ProbescopeError, match=message):
        probescope.fit_probe(
            tmp_path, ["Ice is cold.", "Ice is hot.", "Up is up."], labels, **options
        )


@pytest.mark.parametrize(
    ("text", "label", "message"),
    [
        (np.nan, np.nan, "At index 3: .*'maybe'"),
        (pd.NA, pd.NA, "At index 3: .*'maybe'"),
        (7, 1, "At index 1: the statement is not text"),
    ],
)
def test_an_empty_row_is_passed_over_and_keeps_its_index(tmp_path, text, label, message):
    texts = pd.Series(["Ice is cold.", text, "Ice is hot.", "Up is up."])
    with pytest.raises(ProbescopeError, match=message):
        probescope.fit_probe(tmp_path, texts, [1, label, 0, "maybe"])


def test_a_table_gives_its_texts_and_never_its_column_names(tiny_llama, rows):
    model, frame = tiny_llama[0], rows[["statement", "label"]]
    found = probescope.extract(model, frame[:3], [1])
    expected = probescope.extract(model, iter(frame["statement"][:3]), [1])
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(one, other)
    one, other = (
        probescope.fit_probe(model, texts, rows["label"], layers=[1], probe="mean_difference")
        for texts in (frame, frame["statement"])
    )
    np.testing.assert_array_equal(one.file.linear.readout, other.file.linear.readout)
    for texts in (frame.to_dict("list"), set(frame["statement"]), pa.table(frame), frame.values):
        with pytest.raises(ProbescopeError, match="list of texts"):
            probescope.extract(model, texts, [1])
        with pytest.raises(ProbescopeError, match="list of texts"):
            probescope.fit_probe(model, texts, rows["label"])
    with pytest.raises(ProbescopeError, match="list of labels"):
        probescope.fit_probe(model, frame, rows["label"].to_dict())


def test_a_tables_groups_hold_as_subjects_do(tiny_llama, rows):
    frame = rows[["statement"]].assign(pair_id=np.arange(len(rows)) % (len(rows) // 2))
    path = Path("pairs.csv")
    frame.assign(label=rows["label"]).to_csv(path, index=False)
    read = load_statements(StatementSource(data=str(path)), 0).statements
    subjects = frame["statement"].map({s.text: s.group for s in read})
    assert subjects.groupby(frame["pair_id"]).nunique().max() == 1
    grouped, named, alone = (
        probescope.fit_probe(
            tiny_llama[0], texts, rows["label"], layers=[1], probe="mean_difference", subjects=own
        ).file.linear.readout
        for texts, own in (
            (frame, None),
            (frame["statement"], subjects),
            (frame["statement"], None),
        )
    )
    np.testing.assert_array_equal(grouped, named)
    assert not np.array_equal(grouped, alone)


def test_the_manuals_code_runs(tiny_run, tiny_llama, rows, tmp_path, capsys):
    rows.to_csv("statements.csv", index=False)
    (tmp_path / "results").mkdir()
    shutil.copy(tiny_run, "results/demo.duckdb")
    code = "\n".join(code_blocks("api.md"))
    exec(code.replace("HuggingFaceTB/SmolLM2-135M-Instruct", tiny_llama[0].as_posix()), names := {})
    assert len(names["best"]) == 2
    assert str(names["audit"]) in capsys.readouterr().out


@pytest.mark.usefixtures("real_model_name")
def test_the_example_runs():
    probe = runpy.run_path(ROOT / "examples" / "fit_probe.py")["probe"]
    loaded = probescope.load_probe("capitals.safetensors")
    texts = ["The city of Warsaw is in Poland."]
    pd.testing.assert_frame_equal(loaded.predict(texts), probe.predict(texts))
    assert loaded.metrics.loc["auc_true_false", "n"] > 10
