"""One whole run on SmolLM2-135M-Instruct."""

import numpy as np
import pytest
from hooks import hooked_pass
from sklearn.metrics import roc_auc_score
from transformers import AutoModelForCausalLM, AutoTokenizer

import probescope
from probescope.db.reader import Run

pytestmark = pytest.mark.real_model


@pytest.fixture(scope="module")
def run(smol_run):
    return Run(smol_run)


def test_every_stage_is_published_and_every_view_filled(run):
    assert run.table("stages")["seconds"].notna().all()
    for view in ("conflict_auc", "probe_metrics", "steering_effects"):
        assert len(run.table(view, status="ok"))
    assert len(run.table("direction_cosines", direction_a="sawmil_true", direction_b="W_meta"))
    assert run.table("quadrant_counts", domain="geography", rule="relative")["n"].min() >= 10


def test_the_probe_beats_the_text_and_shuffled_labels_do_not(run):
    where = {"dataset": "cities", "target": "cities", "metric": "mcc", "polarity": "all"}
    mcc = run.table("probe_metrics", chosen=True, own_pooling=True, **where).set_index("probe")
    assert mcc.loc["sawmil", "low"] > mcc.loc["char_ngrams", "high"]
    assert abs(mcc.loc["shuffled_labels", "value"]) < 0.2


@pytest.mark.parametrize("source", ["arithmetic", "geography"])
def test_a_stored_auc_follows_from_the_stored_rows(run, source):
    where = {"source": source, "target": "geography", "rule": "relative", "layer": 14}
    quadrants = run.table("answer_quadrants", domain="geography", rule="relative")
    rows = run.table("answer_scores", **where).merge(quadrants).query("quadrant in ['B', 'C']")
    (stored,) = run.records("conflict_auc", statistic="meta_sj", **where)
    auc = roc_auc_score(rows["quadrant"] == "C", rows["w_meta"])
    if source == "arithmetic":
        assert stored["value"] == pytest.approx(auc)
    else:  # The rows are of one deal into folds, and the estimate is the mean over many.
        assert abs(stored["value"] - auc) < (stored["high"] - stored["low"]) / 4


def test_activations_and_p_judge_equal_plain_transformers(run):
    plain = AutoModelForCausalLM.from_pretrained(run.info.model, dtype="float32")
    tokenizer = AutoTokenizer.from_pretrained(run.info.model)
    texts = ["Ice is cold.", "Ice is colder than the water from which it is made, " * 4]
    states, _ = hooked_pass(plain, tokenizer.encode(texts[0]))
    ours = probescope.extract(run.info.model, texts, [14, 29], dtype="float32")[0]
    np.testing.assert_allclose(ours, states[[14, 29]], rtol=1e-3, atol=5e-3)

    row = run.table("judgements", domain="geography", reason=None).iloc[0]
    (question,) = run.records("questions", question_id=row["question_id"])
    (answer,) = run.records("answers", question_id=row["question_id"], sample=int(row["sample"]))
    (domain,) = run.records("domains", domain="geography")
    messages = [
        {"role": "user", "content": domain["prompt"].format(question=question["question"])},
        {"role": "assistant", "content": answer["response"]},
        {"role": "user", "content": run.info.study["self_judgement"]["judge_prompt"]},
    ]
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    yes, no = np.exp(hooked_pass(plain, ids)[1][-1, tokenizer.convert_tokens_to_ids(["Yes", "No"])])
    assert row["p_judge"] == pytest.approx(yes / (yes + no), abs=1e-4)
