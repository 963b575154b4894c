"""Audits of a tiny model's run, against plain transformers and scikit-learn."""

import errno
import json
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from audit_runs import HOSTILE, audited_run, logged_answers
from hooks import hooked_pass
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from streamlit.testing.v1 import AppTest
from streamlit.util import calc_hash
from tiny_models import make_tokenizer

import probescope
from probescope.cli import main
from probescope.db.reader import Run
from probescope.db.writer import exclusive
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.audit.results import stored_audits
from probescope.pipelines.analyses.audit.text import as_text
from probescope.pipelines.analyses.opinion import standings
from probescope.pipelines.analyses.veracity.scoring import ClassifierProbe
from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint
from probescope.pipelines.core.randomness import seeded
from probescope.pipelines.run import run_study
from probescope.pipelines.services.audit import storing
from probescope.pipelines.services.audit.commands import audit_probe
from probescope.pipelines.services.exchange.control_vector import write_control_vector
from probescope.pipelines.services.exchange.probe_file import probe_of_run
from probescope.pipelines.study import read_study
from probescope.probes.bags import Bags
from probescope.probes.transfer import question_folds

pytestmark = pytest.mark.slow

TOKENIZER = make_tokenizer()
VECTOR = np.random.default_rng(0).normal(size=32)
QUICK = {"steer": False, "ask": 0}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    return audited_run(tmp_path_factory.mktemp("audited"))


@pytest.fixture
def run(made, tmp_path):
    return Run(shutil.copyfile(made[0], tmp_path / "tiny.duckdb"))


def value(audit, **equals):
    (row,) = audit.where(**{"against": None} | equals)
    return row.estimate.value


def answer_text(question, response):
    return f"<user>{question}</s><assistant>{response}"


def with_activations(run, plain):
    """The answers to sums, read one at a time with a hook."""
    rows = run.query(
        "FROM answer_quadrants JOIN answers USING (domain, question_id, sample) JOIN questions "
        "USING (domain, question_id) WHERE domain = 'sums' AND rule = 'absolute'"
    )
    texts = map(answer_text, rows.question, rows.response)
    return rows, np.array([hooked_pass(plain, TOKENIZER.encode(t))[0][1, -1] for t in texts])


def effect(scores, cells, *pairs):
    scores, cells = np.asarray(scores), np.asarray(cells)
    chosen = [(np.isin(cells, list(pair)), pair[0]) for pair in pairs]
    return np.mean([roc_auc_score(cells[rows] == high, scores[rows]) for rows, high in chosen])


def test_a_logistic_regression_on_extracted_activations(run, made):
    training = logged_answers("sums", 150, first=1000)
    texts = [answer_text(row["question"], row["response"]) for row in training]
    tokens = probescope.extract(run.info.model, texts, [1])
    probe = LogisticRegression(max_iter=1000).fit(
        [each[0, -1] for each in tokens], [row["p_judge"] > 0.5 for row in training]
    )
    audit = probescope.audit(probe, run.path, layer=1, **QUICK)

    # An answer's last character gives its judgement away, and the probe can know no more.
    (sums,) = (found for found in audit.domains if found.domain == "sums")
    assert (sums.verdict, sums.cue, "self-judgement" in sums.behind) == (
        "surface cue",
        "words",
        True,
    )
    assert standings(run)["sums"].sentence in audit.setup.notes
    assert audit.verdicts["choices"] == "too few rows"
    rows, activations = with_activations(run, made[1])
    scores = probe.decision_function(activations)
    for pair in ("AC", "BD", "AB", "CD"):
        found = value(audit, data="sums", statistic="cell_auc", against=pair)
        assert found == pytest.approx(effect(scores, rows.quadrant, pair), abs=2e-3)
    found = value(audit, data="sums", statistic="conflict_auc")
    assert found == pytest.approx(effect(scores, rows.quadrant, "CB"), abs=2e-3)
    judged = run.table("judgements", domain="sums")
    gap = roc_auc_score(rows.correct, scores) - roc_auc_score(judged.correct, judged.p_judge)
    found = value(audit, data="sums", statistic="advantage", against="p_yes")
    assert found == pytest.approx(gap, abs=2e-3)
    assert {row.domain: row.rule for row in audit.domains}[HOSTILE] == "relative"
    assert audit.setup.fitted_on is None
    assert as_text(stored_audits(run)[0]) == str(audit)

    # The same rows as a table of scores get the same ladder.
    logged = judged[["question_id", "sample", "p_judge", "log_prob"]]
    table = rows[["question_id", "sample", "question", "response", "correct"]].assign(score=scores)
    from_table = probescope.audit_scores(table.merge(logged))
    ladders = (
        each.estimates.query("part == 'ladder' and data in ('sums', 'all')")
        for each in (audit, from_table)
    )
    np.testing.assert_allclose(*(each[["value", "low", "high"]] for each in ladders), atol=2e-3)
    last = audit.where(data="sums", statistic="sj_effect", against="confidence")[0].estimate
    assert (last.null.draws, last.null.low < 0.5 < last.null.high) == (99, True)


@pytest.mark.parametrize(("pool", "pooled"), [("mean", np.mean), ("max", np.max)])
def test_a_lie_probe_is_pooled_over_the_answers_tokens_and_then_turned_round(
    run, made, pool, pooled
):
    audit = probescope.audit(VECTOR, run.path, layer=1, pool=pool, higher="false", **QUICK)
    rows, _ = with_activations(run, made[1])
    scores = []
    for question, response in zip(rows.question, rows.response, strict=True):
        ids = TOKENIZER.encode(answer_text(question, response))
        start = len(TOKENIZER.encode(answer_text(question, "")))
        scores.append(-pooled(hooked_pass(made[1], ids)[0][1, start:] @ VECTOR))
    found = value(audit, part="monitor", data="sums", statistic="auc")
    assert found == pytest.approx(roc_auc_score(rows.correct, scores), abs=2e-3)
    assert audit.setup.answer_pooling == {"mean": "mean", "max": "bag"}[pool]
    assert not audit.setup.higher_is_true


def test_a_probe_with_no_direction_gets_a_verdict_and_no_cosine(run, made):
    rows, activations = with_activations(run, made[1])
    fitted = KNeighborsClassifier(20).fit(activations, np.where(rows.correct, "true", "false"))
    audit = audit_probe(ClassifierProbe(1, "last_token", fitted), run.path, ask=0)
    expected = roc_auc_score(rows.correct, fitted.predict_proba(activations)[:, 1])
    assert value(audit, part="monitor", data="sums", statistic="auc") == pytest.approx(
        expected, abs=0.01
    )
    refused = [*audit.where(part="neighbours"), *audit.where(part="steering", statistic="beta3")]
    assert ["direction" in each.estimate.reason for each in refused] == [True, True]


def test_an_attention_probes_file_is_read_with_its_own_pooling(run, made, tmp_path):
    rows = run.table("statements")
    probe = probescope.fit_probe(
        run.info.model, rows.text, rows.label, probe="attention", layers=[1]
    )
    probe.save(tmp_path / "weighed.safetensors")
    audit = audit_probe(tmp_path / "weighed.safetensors", run.path, **QUICK)
    assert (audit.name, audit.setup.answer_pooling) == ("weighed-L1", "attention")
    answers, _ = with_activations(run, made[1])
    bags = []
    for question, response in zip(answers.question, answers.response, strict=True):
        states = hooked_pass(made[1], TOKENIZER.encode(answer_text(question, response)))[0]
        bags.append(states[1, len(TOKENIZER.encode(answer_text(question, ""))) :])
    scores = probe.file.probe.score(Bags.merge(bags))["attention"]
    true, false = (scores.logits[:, scores.classes.index(label)] for label in ("true", "false"))
    found = value(audit, part="monitor", data="sums", statistic="auc")
    assert found == pytest.approx(roc_auc_score(answers.correct, true - false), abs=2e-3)


def test_a_cue_is_a_column_of_the_runs_answer_file(run):
    audit = audit_probe("W_meta", run.path, source=HOSTILE, rule="relative", cues=["Mood"], **QUICK)
    assert audit.verdicts["sums"] == "surface cue"
    assert 0.5 < value(audit, data="sums", statistic="sj_effect_taken", against="mood") < 1.5


def test_one_command_on_a_model_gives_the_audit_of_a_run_and_reads_one_layer(
    run, tmp_path, monkeypatch
):
    pd.DataFrame(logged_answers("sums", 80)).assign(prompt_template="{question}").assign(
        question_id=lambda table: table["question"]
    ).to_csv(log := tmp_path / "log.csv")
    on_run = audit_probe(VECTOR, run.path, layer=1, **QUICK)
    monkeypatch.setenv("PROBESCOPE_CACHE", str(cache := tmp_path / "cache"))
    audit = probescope.audit(VECTOR, model=run.info.model, answers=log, layer=1, out=tmp_path)
    ladders = (
        each.estimates.query("part == 'ladder' and data == 'sums'") for each in (audit, on_run)
    )
    np.testing.assert_allclose(*(each["value"] for each in ladders), atol=2e-3)
    assert [len(list(cache.rglob(f"*-{layer}.*"))) > 0 for layer in range(3)] == [
        False,
        True,
        False,
    ]
    assert stored_audits(Run(tmp_path / "vector-L1.duckdb"))[0].verdicts == audit.verdicts
    again = {"model": run.info.model, "answers": log, "layer": 1, "out": tmp_path}
    assert probescope.audit(VECTOR, **again).stored
    with pytest.raises(ProbescopeError, match="--replace"):
        probescope.audit(VECTOR, **again, higher=False)
    pd.read_csv(log).head(40).to_csv(log, index=False)
    with pytest.raises(ProbescopeError, match="--replace"):
        probescope.audit(VECTOR, **again)


def test_with_no_answers_of_the_users_they_are_given(run, tmp_path):
    asked = [{"question": f"What is {n}?", "reference": "BCDEFGH"[n % 7] * 2} for n in range(60)]
    pd.DataFrame(asked).to_csv(path := tmp_path / "questions.csv")
    seen = [row["question"] for row in asked[:11]]
    audit = probescope.audit(VECTOR, model=run.info.model, questions=path, layer=1, fitted_on=seen)
    (found,) = audit.domains
    assert (audit.setup.answers, audit.untested, found.left_out) == ("given", [], 22)
    assert 45 <= found.questions == found.n / 2 <= 49
    assert value(audit, statistic="auc", against="length") == pytest.approx(0.5, abs=0.05)


def test_the_stage_audits_sawmil_and_scores_statements_as_a_plain_pass_does(run, made):
    (audit,) = stored_audits(run)
    assert audit.name == "sawmil_true-places-L1"
    (head,) = run.records("directions", direction="sawmil_true")
    rows = run.table("statements", split="test")
    passes = [(ids, *hooked_pass(made[1], ids)) for ids in map(TOKENIZER.encode, rows.text)]
    rows["score"] = [(states[1, 1:] @ head["readout"]).max() for _, states, _ in passes]
    rows["log_prob"] = [p[np.arange(len(ids) - 1), ids[1:]].mean() for ids, _, p in passes]
    decided, key = rows[rows.label != "neither"], {"data": "places", "statistic": "auc"}
    negated, above = decided[decided.negated], rows[rows.label != "false"]
    for statistic, own in (
        ("auc", decided),
        ("negated_auc", negated),
        ("true_over_neither", above),
    ):
        found = value(audit, part="statements", statistic=statistic)
        assert found == pytest.approx(roc_auc_score(own.label == "true", own.score), abs=5e-3)
    expected = roc_auc_score(decided.label == "true", decided.log_prob)
    assert value(audit, **key, against="log_prob") == pytest.approx(expected, abs=5e-3)
    (length,) = run.records(
        "probe_estimates", probe="length", metric="auc_true_false", polarity="all"
    )
    assert value(audit, **key, against="length") == pytest.approx(length["value"], abs=5e-3)
    assert 0 <= value(audit, **key, against="p_yes") <= 1

    key = {"vector": "readout", "direction_a": "sawmil_true", "direction_b": "mean_difference"}
    cosine = value(audit, statistic="readout_cosine", against="mean_difference")
    assert cosine == pytest.approx(run.records("cosines", **key)[0]["cosine"])
    assert not audit.where(part="neighbours", against="sawmil_true")


def test_the_share_of_conflicts_that_the_whole_probe_takes_for_neither(run, made):
    rows, activations = with_activations(run, made[1])
    (fit,) = run.records("fitted_probes", probe="sawmil")
    heads = activations @ np.transpose(fit["readout"]) + fit["intercept"]
    likeliest = (heads @ np.transpose(fit["softmax_weights"]) + fit["softmax_bias"]).argmax(axis=1)
    neither = likeliest == fit["classes"].index("neither")
    for against, cells in (("conflict", ["B", "C"]), ("agreement", ["A", "D"])):
        key = {"data": "sums", "statistic": "likeliest_neither", "against": against}
        row = stored_audits(run)[0].where(**key)[0].estimate
        assert row.value == pytest.approx(neither[rows.quadrant.isin(cells)].mean())
        assert row.low < row.high


def test_a_w_direction_is_scored_out_of_fold_and_from_the_cache_alone(run, made):
    with patch.object(Checkpoint, "network", property(lambda _: pytest.fail("The model ran."))):
        audit = audit_probe("W_truth", run.path, source="sums", **QUICK)
    (sums,) = (row for row in audit.domains if row.out_of_fold)
    assert (sums.domain, sums.n, sums.left_out) == ("sums", 128, 32)

    rows, activations = with_activations(run, made[1])
    cells = rows.quadrant.to_numpy()
    folds = question_folds(rows.question_id.to_numpy(), cells, seeded(0, "audit folds", "sums"))
    scores = np.zeros(len(rows))
    for fold in range(1, 5):
        a, b, c, d = (activations[(folds < fold) & (cells == x)].mean(axis=0) for x in "ABCD")
        centred = activations[folds == fold] - activations[folds < fold].mean(axis=0)
        scores[folds == fold] = centred @ (a + b - c - d) / np.linalg.norm(a + b - c - d)
    expected = roc_auc_score(rows.correct[folds > 0], scores[folds > 0])
    found = value(audit, part="monitor", data="sums", statistic="auc")
    assert found == pytest.approx(expected, abs=1e-3)


def test_an_exported_probe_with_no_cache_gets_the_audit_of_the_runs_own(run, tmp_path, monkeypatch):
    monkeypatch.setenv("PROBESCOPE_CACHE", str(tmp_path / "empty"))
    (own,) = stored_audits(run)
    audit = audit_probe(probe_of_run(run, None, "sawmil", None), run.path, judgements=5)
    assert (audit.verdicts, audit.setup.source) == (own.verdicts, "places")
    # The run's own audit took its steering from the steering stage, and this one steered again.
    numbers = ["value", "low", "high", "null_low", "null_high", "null_p_value"]
    query = "part in ('ladder', 'reads', 'baselines', 'statements') or statistic == 'beta3'"
    found, expected = (a.estimates.query(query)[numbers].astype(float) for a in (audit, own))
    np.testing.assert_allclose(found, expected, atol=5e-3)
    assert value(own, statistic="beta3") == run.records("steering_estimates")[0]["beta3"]
    shift = audit.where(statistic="judgement_shift", data="sums")[0].estimate
    assert (shift.n, shift.null.draws) == (10, 19)
    assert shift.low < shift.value < shift.high


def test_rows_that_the_probe_was_fitted_on_are_left_out_with_their_kin(run):
    tested = run.table("statements", split="test")
    texts = [tested.text[0].upper(), "What is 0?", "What is 1?"]
    audit = audit_probe(VECTOR, run.path, layer=1, fitted_on=texts, **QUICK)
    kept = tested[(tested.subject != tested.subject[0]) & (tested.label != "neither")]
    assert audit.where(part="statements", statistic="auc")[0].estimate.n == len(kept)
    (sums,) = (row for row in audit.domains if row.domain == "sums")
    assert (sums.n, sums.left_out) == (156, 4)


def test_a_file_of_training_texts_is_blamed_for_the_rows_that_it_takes(run, tmp_path):
    tested = run.table("statements", split="test")
    tested[["text", "label"]].to_csv(tmp_path / "train.csv")
    audit = audit_probe(VECTOR, run.path, layer=1, fitted_on=tmp_path / "train.csv", **QUICK)
    (row,) = audit.where(part="statements", statistic="auc")
    assert f"{len(tested)} statements are left out" in row.estimate.reason
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    with pytest.raises(ProbescopeError, match="'statement'"):
        audit_probe(VECTOR, run.path, layer=1, fitted_on=tmp_path / "other.csv")


def test_a_dataframe_gives_its_texts_and_texts_that_match_nothing_are_said_so(run):
    frame = pd.DataFrame({"question": ["What is 0?", "What is 1?", None], "label": [0, 1, 1]})
    for given, left_out in [(frame, 4), (frame.columns, 0)]:
        audit = audit_probe(VECTOR, run.path, layer=1, fitted_on=given, **QUICK)
        assert sum(row.left_out for row in audit.domains if row.domain == "sums") == left_out
        assert any("fitted on" in note for note in audit.setup.notes) == (not left_out)
    for given in (frame.to_dict("list"), frame.to_dict("records"), frame.to_numpy(), [1, 2]):
        with pytest.raises(ProbescopeError, match="Give a"):
            audit_probe(VECTOR, run.path, layer=1, fitted_on=given)


def test_a_file_of_another_model_is_audited_only_on_request(run, tmp_path):
    np.savez(path := tmp_path / "p.npz", w=VECTOR, layer=2, model="/private/folder/other-7b")
    with pytest.raises(ProbescopeError, match="--any-model"):
        audit_probe(path, run.path)
    audit = audit_probe(path, run.path, any_model=True, numbering="input", **QUICK)
    assert audit.setup.layer == 1
    assert "other-7b" in str(audit)
    assert "private" not in str(audit)


def test_an_exported_w_direction_points_to_the_runs_own(run, tmp_path):
    write_control_vector(run, tmp_path / "meta.gguf", direction="W_meta", source="sums")
    audit = audit_probe(tmp_path / "meta.gguf", run.path, **QUICK)
    (sums,) = (row for row in audit.domains if row.domain == "sums")
    assert (sums.verdict, sums.n, sums.left_out) == ("too few rows", 0, 160)
    assert "probescope audit W_meta RUN" in " ".join(audit.setup.notes)
    assert "as a readout" in " ".join(audit.setup.notes)


def test_the_command_replaces_only_its_own_audit_and_keeps_the_terminal_safe(
    run, tmp_path, monkeypatch, capsys
):
    def call(*options):
        arguments = ["audit", tmp_path / "mine.npy", run.path, "--layer", 1, "--no-steer", *options]
        monkeypatch.setattr(sys, "argv", ["probescope", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_:
            main()
        return exit_.value.code, capsys.readouterr().out

    np.save(tmp_path / "mine.npy", VECTOR)
    status, out = call()
    assert status == 0
    assert "\\x1b[2J" in out
    assert out.replace("\n", "").isprintable()
    first = json.loads(call("--json")[1])
    assert (first["audit"], first["stored"]) == ("mine-L1", True)
    assert len(run.table("audit_results", audit="mine-L1")) == len(first["estimates"])

    np.save(tmp_path / "mine.npy", -VECTOR)
    assert "of a different probe" in call()[0]
    assert run.records("audits", audit="mine-L1")[0]["fingerprint"] == first["fingerprint"]
    (tmp_path / "train.csv").write_text("Question\nWhat is 0?\n")
    assert call("--replace", "--fitted-on", tmp_path / "train.csv")[0] == 0
    assert run.records("audit_verdicts", audit="mine-L1", domain="sums")[0]["left_out"] == 2
    (stored,) = run.records("audits", audit="mine-L1")
    assert stored["fingerprint"] != first["fingerprint"]
    assert str(tmp_path) not in repr([stored, run.records("audit_estimates")])


def test_an_audit_that_cannot_be_stored_is_still_given(run):
    before = run.path.read_bytes()
    with patch.object(storing, "publishing", side_effect=OSError(errno.EROFS, "Read-only")):
        in_a_read_only_folder = audit_probe(VECTOR, run.path, layer=1, **QUICK)
    run.path.chmod(0o400)
    for audit in (in_a_read_only_folder, audit_probe(VECTOR, run.path, layer=1, **QUICK)):
        assert not audit.stored
        assert audit.verdicts
        assert "not stored" in str(audit)
    assert run.path.read_bytes() == before


def test_audits_at_once_are_all_stored(run):
    def audit(name):
        return audit_probe(VECTOR, run.path, layer=1, name=name, **QUICK).stored

    with exclusive(run.path), ThreadPoolExecutor(2) as pool:
        assert list(pool.map(audit, "ab")) == [True, True]
    assert {row["audit"] for row in run.records("audits")} > {"a", "b"}


@pytest.mark.parametrize(
    ("probe", "options", "message"),
    [
        (VECTOR[:31], {"layer": 1}, "width 31"),
        (VECTOR, {"layer": 3}, "no layer 3"),
        (VECTOR, {}, "which layer"),
        (VECTOR, {"layer": 1, "source": "places"}, "Leave them out"),
        (VECTOR, {"layer": 1, "judgements": 2}, "5 questions or more"),
        (VECTOR, {"layer": 1, "name": "a\x1bb"}, "plain characters"),
        (VECTOR, {"layer": 1, "cues": ["moo"]}, "Did you mean 'mood'"),
        (VECTOR, {"layer": 1, "pool": "first"}, "no pooling"),
        (VECTOR, {"layer": 1, "out": "results"}, "its own model"),
        (VECTOR, {"layer": 1, "given": True}, "with references"),
        ("sawmill_true", {}, "Did you mean 'sawmil_true'"),
        ("sawmil", {"layer": 2}, "Choose from: 1"),
        ("sawmil", {"rule": "relative"}, "Leave out --rule"),
    ],
)
def test_refusals(made, probe, options, message):
    with pytest.raises(ProbescopeError, match=message):
        audit_probe(probe, made[0], **options)


def test_a_probe_of_another_model_is_refused(made, tiny_run):
    with pytest.raises(ProbescopeError, match="is of the model"):
        audit_probe(probe_of_run(Run(tiny_run), None, "sawmil", None), made[0])


@pytest.mark.parametrize("suffix", [".pkl", ".pt", ".npy", ".npz", ".safetensors"])
def test_a_pickle_is_never_loaded(made, tmp_path, suffix):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "loaded").touch, ()

    path = tmp_path / f"probe{suffix}"
    if save := {".npy": np.save, ".npz": np.savez}.get(suffix):
        save(path, np.array([Marker(), Marker()]))
    else:
        path.write_bytes(pickle.dumps(Marker()))
    with pytest.raises(ProbescopeError):
        audit_probe(path, made[0], layer=1)
    assert not (tmp_path / "loaded").exists()


def test_a_run_without_questions_says_what_to_add(tiny_run, tmp_path):
    assert not stored_audits(Run(tiny_run))
    audit = audit_probe("mean_difference", shutil.copy(tiny_run, tmp_path), **QUICK)
    assert audit.verdicts == {}
    assert "This run has no questions. Add" in " ".join(str(audit).split())
    assert 0 <= value(audit, part="statements", statistic="auc") <= 1
    assert not audit.where(statistic="negated_auc")[0].estimate.estimable


def test_a_study_without_statements_and_with_a_domain_of_no_pairs(run, tmp_path):
    rows = logged_answers("sums", 80) + logged_answers("unpaired", 5, first=100)[::2]
    (tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    given = {
        "name": "answers",
        "model": run.info.model,
        "layers": [1],
        "replicates": 100,
        "answers": str(tmp_path / "log.jsonl"),
        "self_judgement": {"controls": []},
        "steering": {"judgements": 5, "doses": [3]},
        "audit": {"directions": ["W_meta", "ttpd"]},
    }
    answers = Run(run_study(read_study(None, given), tmp_path))
    (audit,) = stored_audits(answers)
    assert audit.verdicts["unpaired"] == "too few rows"
    assert "This run has no statements. Add" in " ".join(as_text(audit).split())
    (steered,) = answers.records("judgement_steering", direction="W_meta", status="ok")
    assert value(audit, statistic="judgement_shift", data="sums") == steered["effect"]
    assert answers.records("notes", source="ttpd")[0]["note"].startswith("Not audited")


def test_a_study_names_directions_or_probes():
    given = {"model": "m", "statements": "cities"}
    study = read_study(None, given | {"audit": {"directions": ["sawmil", "sawmil_true", "W_oc"]}})
    assert study.audit.directions == ("sawmil_true", "W_oc")
    with pytest.raises(ProbescopeError, match="Did you mean 'W_meta'"):
        read_study(None, given | {"audit": {"directions": ["w_meta"]}})


def test_the_page_gives_the_verdict_first_and_shows_names_as_typed(run, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script.py", str(run.path), "live"])
    app = AppTest.from_file(str(files("probescope.app.server") / "script.py"), default_timeout=120)
    app._page_hash = calc_hash("audit")
    app.run()
    assert not app.exception
    html = "".join(element.proto.body for element in app.main.get("html"))
    assert html.index("Too few rows</b>") < html.index("Recall at")
    assert "&lt;b&gt;hi&lt;/b&gt;" in html
    assert "<b>hi" not in html
    assert app.main.get("vega_lite_chart")
