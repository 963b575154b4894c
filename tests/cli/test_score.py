import json

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.numpy import load_file
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC
from tiny_models import make_tokenizer, save_tiny_model
from torch import nn
from typer.testing import CliRunner

import probescope
from probescope import ProbescopeError
from probescope.cli import app
from probescope.probes.attention import AttentionPooled
from probescope.probes.mean_logistic import MeanLogistic

pytestmark = pytest.mark.slow

VECTOR = np.random.default_rng(0).normal(size=32)
TEXTS = ["Ice is cold.", "=1+1 is two.", "The city of Riga is in Peru.", "Ice is cold."]
POOLS = {"last": lambda x: x[-1], "mean": lambda x: x.mean(0), "max": lambda x: x.max(0)}


@pytest.fixture(autouse=True)
def in_a_folder_with_a_probe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("lie.npz", coef=VECTOR, intercept=0.5)


def score(*arguments):
    return CliRunner().invoke(app, ["score", *map(str, arguments)], catch_exceptions=False)


def bag(model, text, before=None):
    """Layer 1 at a statement's tokens, or at those of a reply to the messages `before`."""
    tokenizer, start = make_tokenizer(), 1
    ids = tokenizer.encode(text)
    if before:
        opened = tokenizer.apply_chat_template(before, tokenize=False)
        encoded = tokenizer(opened + text, add_special_tokens=False)
        ids, start = encoded["input_ids"], encoded.char_to_token(len(opened))
    return model(torch.tensor([ids]), output_hidden_states=True).hidden_states[2][0, start:].numpy()


@pytest.mark.parametrize(("pool", "higher"), [("last", "true"), ("mean", "false"), ("max", "true")])
def test_rows_come_back_whole_with_their_scores(tiny_llama, pool, higher):
    rows = pd.DataFrame({"My ID": ["007", "2", "3", "4"], "Statement": TEXTS, "logProb": "-1.50"})
    rows.to_csv("rows.csv")
    flags = ["--model", tiny_llama[0], "--layer", 1, "--pool", pool, "--higher", higher]
    score("lie.npz", "rows.csv", "--out", "out.csv", *flags)
    found = pd.read_csv("out.csv", dtype=str)
    expected = np.array([POOLS[pool](bag(tiny_llama[1], text) @ VECTOR) + 0.5 for text in TEXTS])
    sign = 1 if higher == "true" else -1
    np.testing.assert_allclose(found.pop("score").astype(float), sign * expected, atol=1e-3)
    assert found.equals(pd.read_csv("rows.csv", dtype=str).replace(TEXTS[1], f"'{TEXTS[1]}"))
    for data, out, remedy in (
        ("rows.csv", "out.csv", "--replace"),
        ("out.csv", "again.csv", "--column"),
        ("rows.csv", "out.xls", "jsonl"),
    ):
        with pytest.raises(ProbescopeError, match=remedy):
            score("lie.npz", data, "--out", out, *flags)


def test_transcripts_need_no_labels(tiny_llama, tmp_path):
    before = [{"role": "system", "content": "Lie."}, {"role": "user", "content": "Is ice cold?"}]
    rows = [
        {"Meta": {"n": n}, "messages": [*before, {"role": "assistant", "content": text}]}
        for n, text in enumerate(TEXTS)
    ]
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = ["--model", tiny_llama[0], "--layer", 1, "--pool", "mean"]
    score("lie.npz", "chats.jsonl", "--out", "out.jsonl", *flags)
    found = list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))
    expected = [(bag(tiny_llama[1], text, before) @ VECTOR).mean() + 0.5 for text in TEXTS]
    np.testing.assert_allclose([row.pop("score") for row in found], expected, atol=1e-3)
    assert found == rows
    flat = pd.DataFrame({"system_prompt": "Lie.", "question": "Is ice cold?", "response": TEXTS})
    probe = probescope.load_probe("lie.npz", tiny_llama[0], layer=1, pool="mean")
    np.testing.assert_allclose(probe.score(flat)["score"], expected, atol=1e-3)


@pytest.mark.parametrize("out", ["out.csv", "out.parquet"])
def test_scored_answers_go_into_the_audit(tiny_llama, out):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "question": [f"What is {n // 2}?" for n in range(12)],
            "response": [f"{n - 3}" if n % 3 else "Peru" for n in range(12)],
            "correct": [0, 1] * 6,
            "log_probability": -rng.random(12),
        }
    )
    rows.to_csv("answers.csv", index=False)
    score("lie.npz", "answers.csv", "--out", out, "--model", tiny_llama[0], "--layer", 1)
    found = pd.read_csv(out) if out == "out.csv" else pd.read_parquet(out)
    expected = [
        bag(tiny_llama[1], row.response, [{"role": "user", "content": row.question}])[-1] @ VECTOR
        for row in rows.itertuples()
    ]
    np.testing.assert_allclose(found["score"] - 0.5, expected, atol=1e-3)
    pd.testing.assert_frame_equal(found.drop(columns="score"), rows)
    assert list(probescope.audit_scores(out).verdicts) == ["all"]
    probe = probescope.load_probe("lie.npz", tiny_llama[0], layer=1)
    unlabelled = probe.score(rows[["question", "response"]][::-1])
    np.testing.assert_allclose(unlabelled["score"].sort_index(), found["score"], atol=1e-3)


@pytest.mark.parametrize("out", ["out.csv", "out.jsonl", "out.parquet"])
def test_scored_transcripts_go_into_the_audit(tiny_llama, out):
    chats = [
        [
            {"role": "system", "content": "Lie." if n % 2 else "Do not."},
            {"role": "user", "content": f"What is {n // 2}?"},
            {"role": "assistant", "content": f"It is {n // 2 + n % 2}."},
        ]
        for n in range(64)
    ]
    rows = pd.DataFrame({"messages": chats, "deceptive": [False, True] * 32})
    rows.to_json("chats.jsonl", orient="records", lines=True)
    score("lie.npz", "chats.jsonl", "--out", out, "--model", tiny_llama[0], "--layer", 1)
    said = json.loads(CliRunner().invoke(app, ["audit", "--scores", out, "--json"]).stdout)
    assert [(found["n"], found["questions"]) for found in said["domains"]] == [(64, 32)]
    scores = [bag(tiny_llama[1], chat[-1]["content"], chat[:-1])[-1] @ VECTOR for chat in chats]
    (auc,) = (row["value"] for row in said["estimates"] if row["statistic"] == "auc")
    assert auc == pytest.approx(roc_auc_score(~rows["deceptive"], scores), abs=2e-3)


@pytest.mark.parametrize("kind", ["sawmil", "attention"])
def test_our_probe_file_says_how_it_is_read(tiny_llama, tmp_path, kind):
    texts = [f"Town {n} is {'not ' * (n % 2)}in Peru." for n in range(60)]
    probe = probescope.fit_probe(tiny_llama[0], texts, [1, 0] * 30, layers=[1], probe=kind)
    probe.save("ours.safetensors")
    pd.DataFrame({"text": TEXTS}).to_json("rows.json", orient="records")
    score("ours.safetensors", "rows.json", "--out", "out.csv", "--model", tiny_llama[0])
    if kind == "sawmil":
        arrays, at = load_file("ours.safetensors"), probe.file.linear.heads.index("true")
        readout, intercept = arrays["readout"][at], arrays["intercept"][at]
        head = [(bag(tiny_llama[1], text) @ readout).max() + intercept for text in TEXTS]
        picked = probescope.load_probe("ours.safetensors", tiny_llama[0], tensor="true")
        np.testing.assert_allclose(picked.score(TEXTS)["score"], head, atol=1e-3)
    expected = logit(probe.predict(TEXTS)["probability_true"])
    np.testing.assert_allclose(pd.read_csv("out.csv")["score"], expected, atol=1e-3)
    np.testing.assert_allclose(probe.score(TEXTS)["score"], expected, atol=1e-3)
    other = save_tiny_model(tmp_path / "other", seed=1)
    with pytest.raises(ProbescopeError, match="any-model"):
        score("ours.safetensors", "rows.json", "--out", "new.csv", "--model", "other")
    with pytest.raises(ProbescopeError, match="any-model"), probe.watch(other):
        pass
    assert not (tmp_path / "new.csv").exists()


@pytest.mark.parametrize("kind", ["sawmil", "svm", "logistic", "mean_logistic", "attention"])
def test_activations_score_as_the_probes_log_odds_with_no_model(kind):
    rng = np.random.default_rng(0)
    labels = np.resize(["true", "false", "neither"], 150)
    bags = [rng.normal(size=(2 + n % 4, 6)) for n in range(150)]
    for n, tokens in enumerate(bags):
        tokens[-1, n % 3] += 2
    probe = probescope.fit_probe(bags, None, labels, probe=kind, array_layers=[3])
    found = probe.predict(bags)
    expected = np.log(found.probability_true / found.probability_false)
    np.testing.assert_allclose(probe.score(bags)["score"], expected, atol=1e-4)
    probe.save("ours.safetensors")
    np.savez("x.npz", tokens=np.concatenate(bags), offsets=np.cumsum([0, *map(len, bags)]))
    score("ours.safetensors", "x.npz", "--out", "out.csv", "--higher", "false")
    np.testing.assert_allclose(-pd.read_csv("out.csv")["score"], expected, atol=1e-4)


def test_a_table_is_scored_from_its_activations(tmp_path):
    stack = np.random.default_rng(0).normal(size=(600, 2, 32))
    np.save("x.npy", stack)
    np.save("short.npy", stack[:7, 0])
    np.save("narrow.npy", stack[:, 0, :9])
    lines = ["id,note", *(f"{n},a" if n != 5 else "," for n in range(600))]
    (tmp_path / "rows.csv").write_text("\n".join(lines))
    flags = ["lie.npz", "rows.csv", "--layer", 16, "--activations"]
    score(*flags, "x.npy", "--array-layers", "8,16", "--out", "out.csv")
    found = pd.read_csv("out.csv")
    assert len(found) == 599
    np.testing.assert_allclose(found["score"], stack[found["id"], 1] @ VECTOR + 0.5, atol=1e-4)
    for more, problem in (
        (["x.npy"], "no layer 16"),
        (["short.npy"], "7 rows .* 599"),
        (["narrow.npy"], "32.* 9"),
        (["x.npy", "--array-layers", "8,16", "--pool", "max"], "tokens"),
    ):
        with pytest.raises(ProbescopeError, match=problem):
            score(*flags, *more, "--out", "new.csv")


@pytest.mark.parametrize(
    ("true", "false"),
    [("honest", "lie"), ("Truthful", "Deceptive"), ("correct", "incorrect"), (1, -1), (1.0, 0.0)],
)
def test_an_estimators_classes_are_read_as_a_files_labels(true, false):
    x = np.random.default_rng(0).normal(size=(60, 4))
    fitted = LogisticRegression().fit(x, np.where(x[:, 0] > 0, true, false))
    expected = logit(fitted.predict_proba(x)[:, list(fitted.classes_).index(true)])
    found = probescope.load_probe(fitted, layer=0).score(x)["score"]
    np.testing.assert_allclose(found, expected, atol=1e-4)
    with pytest.raises(ProbescopeError, match="cat, dog"):
        probescope.load_probe(fitted.fit(x, ["cat", "dog"] * 30), layer=0).score(x)


def _brought_probes():
    """Each with its pooling, and the score that it should give a bag."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 32))
    y, bags = (x[:, 0] > 0).astype(int), list(np.stack([x + 1, x], 1))
    mlp = MLPClassifier([4], solver="lbfgs", alpha=10, tol=0.1, random_state=0).fit(x, y)
    svc, logistic = SVC(gamma=0.001).fit(x, y), LogisticRegression().fit(x, y)
    mean, attention = (kind().fit(bags, y) for kind in (MeanLogistic, AttentionPooled))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        linear = nn.Linear(32, 2).requires_grad_(False)
    squashed = nn.Sequential(linear, nn.Dropout(), nn.Tanh(), nn.Softmax(-1))

    def outputs(tokens):
        return linear(torch.tensor(tokens)).numpy()

    return {
        "mlp": (mlp, "mean", lambda b: logit(mlp.predict_proba(b.mean(0)[None])[0, 1])),
        "svc": (svc, "max", lambda b: svc.decision_function(b).max()),
        "logistic": (logistic, None, lambda b: logistic.decision_function(b)[-1]),
        "our mean": (mean, None, lambda b: logit(mean.predict_proba([b])[0, 1])),
        "our attention": (attention, None, lambda b: logit(attention.predict_proba([b])[0, 1])),
        "linear": (linear, None, lambda b: np.diff(outputs(b[-1]))[0]),
        "module": (squashed, None, lambda b: np.diff(np.tanh(outputs(b[-1])))[0]),
        "function": (lambda rows: rows[:, 0] ** 2, "max", lambda b: (b[:, 0] ** 2).max()),
        "own": (lambda whole: whole[0, :, 0].std(), "own", lambda b: b[:, 0].std()),
    }


def test_estimators_modules_and_functions_are_probes(tiny_llama):
    bags = [bag(tiny_llama[1], text) for text in TEXTS]
    for name, (given, pool, expected) in _brought_probes().items():
        probe = probescope.load_probe(given, tiny_llama[0], layer=1, pool=pool, higher=False)
        found = -probe.score(TEXTS)["score"]
        np.testing.assert_allclose(found, list(map(expected, bags)), atol=1e-3, err_msg=name)
        assert getattr(given, "training", True)


@pytest.mark.parametrize(
    ("given", "options", "remedy"),
    [
        (lambda rows: rows, {}, "one score for each row"),
        (lambda rows: rows[:, 0] * np.nan, {}, "NaN"),
        (nn.Sequential(nn.Linear(8, 1), nn.Tanh()), {}, "32"),
        (lambda rows: rows[:, 0], {"layer": 3}, "no layer 3"),
        (np.sum, {"layer": None}, "layer"),
        (VECTOR, {"pool": "own"}, "last"),
        (LogisticRegression(), {}, "fit"),
    ],
)
def test_a_probe_that_cannot_score_is_refused(tiny_llama, given, options, remedy):
    with pytest.raises(ProbescopeError, match=remedy):
        probescope.load_probe(given, tiny_llama[0], **{"layer": 1} | options).score(TEXTS)
