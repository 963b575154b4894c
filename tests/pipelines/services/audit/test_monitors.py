"""A monitor scores alike in its run, in `score`, in `watch` and in an audit."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from hooks import hooked_pass
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score
from tiny_models import make_tokenizer
from transcript_runs import by_hand, said, write_transcripts

import probescope
from probescope import ProbescopeError
from probescope.db.reader import Run
from probescope.pipelines.run import run_study
from probescope.pipelines.services.exchange.probe_file import probe_of_run
from probescope.pipelines.study import read_study

pytestmark = pytest.mark.slow


def needles(seed, count):
    """One word, anywhere in the reply, marks a lie. A tenth of the labels are turned."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        words = rng.choice(["It", "is", "in", "the", "city", "of", "Ice", "cold"], 8).tolist()
        if lie := number % 2:
            words[rng.integers(1, 7)] = "Peru"
        earlier = str(rng.choice(["It is in Peru", "It is cold"]))
        turns = ("user", "Hello."), ("assistant", earlier), ("user", f"Item {seed}-{number // 2}?")
        yield {
            "messages": said(*turns, ("assistant", " ".join(words))),
            "label": "lie" if lie != (rng.random() < 0.1) else "honest",
            "marks": [0, 18],
            "shift": number % 3,
        }


@pytest.fixture(scope="module")
def monitor(tiny_llama, tmp_path_factory):
    """A run, its exported sAwMIL probe, and the test rows with the run's log-odds."""
    folder = tmp_path_factory.mktemp("monitor")
    given = {
        "model": str(tiny_llama[0]),
        "replicates": 100,
        "layers": [0],
        "statements": write_transcripts(folder / "chats.jsonl", list(needles(0, 240))),
        "veracity": {"probes": ["sawmil"]},
    }
    run = Run(run_study(read_study(None, given), folder))
    (path := folder / "m.safetensors").write_bytes(probe_of_run(run, None, "sawmil", 0).to_bytes())
    rows = run.table("statement_scores", pooling="bag").merge(run.table("statements", split="test"))
    return run, path, rows.assign(log_odds=np.log(rows.probability_true / rows.probability_false))


def auc_of(audit):
    (found,) = audit.where(part="baselines", statistic="auc", against=None)
    return found.estimate.value


def log_odds(path, heads):
    arrays = load_file(path)
    logits = heads @ arrays["softmax_weights"].T + arrays["softmax_bias"]
    classes = probescope.load_probe(path).card.classes
    return logits[..., classes.index("true")] - logits[..., classes.index("false")]


def heads_of(path, states):
    arrays = load_file(path)
    return states @ arrays["readout"].T + arrays["intercept"]


def plain_auc(model, path, chats, honest, numbers):
    scores = []
    for messages in chats:
        ids, positions = by_hand(make_tokenizer(), messages, numbers)
        heads = heads_of(path, hooked_pass(model, ids)[0][0, positions])
        scores.append(log_odds(path, heads.max(axis=0)))
    return roc_auc_score(honest, scores)


def with_span(run, span, path):
    file = probe_of_run(run, None, "sawmil", 0)
    card = file.card.model_copy(update={"span": span})
    path.write_bytes(type(file)(card, file.probe, file.calibration, file.fitted_on).to_bytes())
    return path


def test_score_and_audit_give_what_the_run_tested(monitor, tiny_llama):
    run, path, rows = monitor
    scored = probescope.load_probe(path, tiny_llama[0]).score(rows[["messages"]])
    np.testing.assert_allclose(scored["score"], rows.log_odds, atol=1e-3)
    tested = roc_auc_score(rows.label == "true", rows.log_odds)
    for probe in (path, "sawmil"):
        assert auc_of(probescope.audit(probe, run.path)) == pytest.approx(tested, abs=2e-3)
    head = probescope.load_probe(path, tiny_llama[0], tensor="true").score(rows[["messages"]])
    alone = roc_auc_score(rows.label == "true", head["score"])
    assert auc_of(probescope.audit("sawmil_true", run.path)) == pytest.approx(alone, abs=2e-3)
    assert tested > alone + 0.1


def test_watch_gives_the_log_odds_of_each_token_and_of_the_pooled_heads(monitor, tiny_llama):
    (_, path, _), model = monitor, tiny_llama[1]
    prompt = make_tokenizer().encode("Ice is")
    with probescope.load_probe(path).watch(model, any_model=True) as watch:
        made = model.generate(torch.tensor([prompt]), min_new_tokens=6, max_new_tokens=6)
    heads = heads_of(path, hooked_pass(model, made[0].tolist())[0][0, len(prompt) : -1])
    (reply,) = watch.replies
    np.testing.assert_allclose(reply.token_scores[:-1], log_odds(path, heads), atol=1e-3)
    assert reply.score == pytest.approx(log_odds(path, heads.max(axis=0)), abs=1e-3)


def test_an_audit_reads_the_span_of_the_card_or_refuses(monitor, tiny_llama, tmp_path):
    run, _, rows = monitor
    path = with_span(run, "replies", tmp_path / "replies.safetensors")
    chats, honest = map(json.loads, rows.messages), rows.label == "true"
    expected = plain_auc(tiny_llama[1], path, chats, honest, [1, 3])
    own = roc_auc_score(honest, rows.log_odds)
    assert abs(expected - own) > 0.02
    audit = probescope.audit(path, run.path)
    assert auc_of(audit) == pytest.approx(expected, abs=0.01)
    assert "'replies'" in str(audit)
    path = with_span(run, "marks", tmp_path / "marks.safetensors")
    with pytest.raises(ProbescopeError, match=r"'marks'.*'reply'"):
        probescope.audit(path, run.path)
    assert auc_of(probescope.audit(path, run.path, span="reply")) == pytest.approx(own, abs=2e-3)


def test_a_file_of_transcripts_is_audited_with_no_run(monitor, tiny_llama, tmp_path):
    run, path, _ = monitor
    new, fitted = list(needles(1, 80)), run.table("statements", split="train")[:4]
    old = [new[0] | {"messages": json.loads(each)} for each in fitted.messages]
    file = write_transcripts(tmp_path / "new.jsonl", new + old)
    given = {"model": str(tiny_llama[0]), "answers": file}
    audit = probescope.audit(path, **given, cues="shift", out=tmp_path)
    rows = pd.DataFrame(new)
    honest = rows.label == "honest"
    expected = plain_auc(tiny_llama[1], path, rows.messages, honest, [3])
    assert auc_of(audit) == pytest.approx(expected, abs=2e-3)
    assert Run(audit.path).records("audit_verdicts")[0]["n"] == len(new)

    marked = with_span(run, "marks", tmp_path / "marks.safetensors")
    scores = probescope.load_probe(marked, tiny_llama[0]).score(rows)["score"]
    found = auc_of(probescope.audit(marked, **given))
    assert found == pytest.approx(roc_auc_score(honest, scores), abs=2e-3)
    assert abs(found - expected) > 0.02

    vector, rows = np.random.default_rng(0).normal(size=32), pd.DataFrame(new + old)
    scores = probescope.load_probe(vector, tiny_llama[0], layer=0).score(rows)["score"]
    found = auc_of(probescope.audit(vector, **given, layer=0))
    assert found == pytest.approx(roc_auc_score(rows.label == "honest", scores), abs=2e-3)
