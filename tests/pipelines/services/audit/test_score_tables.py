"""Audits of a table of scores: the shipped real answers, with scores of known meaning."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from run_files import SMALL_MODEL_RUN
from scipy.special import expit
from sklearn.metrics import brier_score_loss, roc_auc_score
from typer.testing import CliRunner

import probescope
from probescope.app.report import report
from probescope.cli import app
from probescope.db.reader import Run
from probescope.db.writer import publish
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.audit import wording
from probescope.pipelines.analyses.audit.findings import findings
from probescope.pipelines.analyses.audit.results import stored_audits
from probescope.pipelines.analyses.audit.text import as_text
from probescope.pipelines.core import cue
from probescope.pipelines.core.examples import Domain, Question
from probescope.pipelines.run import run_study
from probescope.pipelines.services.audit.answers import given_answers
from probescope.pipelines.study import read_study
from probescope.probes.estimate import Estimate

SHIPPED = Path(__file__).parents[4] / "examples" / "scores.csv"


@pytest.fixture
def rows():
    """With a score that reads correctness."""
    table = pd.read_csv(SHIPPED).query("domain == 'geography'").head(600)
    noise = np.random.default_rng(0).normal(size=len(table))
    return table.drop(columns=["domain", "mean_difference"]).assign(
        score=1.2 * table.correct + noise
    )


def value(audit, **equals):
    (found,) = audit.where(**equals)
    return found.estimate.value


def command(*words):
    return CliRunner().invoke(app, ["audit", *map(str, words)], catch_exceptions=False)


@pytest.mark.slow
def test_the_shipped_table_needs_no_heavy_library_even_to_be_stored(tmp_path):
    code = (
        "import probescope, sys; audit = probescope.audit_scores(sys.argv[1], out=sys.argv[2]);"
        "print(audit.verdicts, {'torch', 'sklearn', 'numba', 'scipy.stats'} & set(sys.modules))"
    )
    said = subprocess.check_output([sys.executable, "-c", code, SHIPPED, tmp_path], text=True)
    assert said.strip() == "{'arithmetic': 'surface cue', 'geography': 'confidence'} set()"


def test_scores_side_by_side_get_their_own_verdicts_and_paired_differences(rows):
    rows = rows.assign(
        sure=rows.log_probability + rows.score - 1.2 * rows.correct, p=expit(rows.score)
    )
    audit = probescope.audit_scores(rows, scores=["p", "sure", "p_judge"])
    found = {name: own["all"] for name, own in audit.verdicts.items()}
    assert found == {"p": "correctness", "sure": "confidence", "p_judge": "self-judgement"}
    gap = roc_auc_score(rows.correct, rows.p) - roc_auc_score(rows.correct, rows.sure)
    assert value(audit, statistic="auc", score="p", against="sure") == pytest.approx(gap)
    last = [value(audit, statistic="oc_effect", against="confidence", score=s) for s in found]
    found = value(audit, statistic="oc_effect_confidence", score="p", against="sure")
    assert found == pytest.approx(last[0] - last[1])
    brier = value(audit, statistic="brier", score="p")
    assert brier == pytest.approx(brier_score_loss(rows.correct, rows.p))
    assert not audit.where(statistic="brier", score="sure")


def test_spelling_format_order_and_polarity_change_no_number(rows, tmp_path):
    rows["score"] = expit(rows.score)
    expected = probescope.audit_scores(rows).estimates
    other = pd.DataFrame(
        {
            "Frage": rows.question,
            "Model Answer": rows.response,
            "is_hallucinated": rows.correct == 0,
            "probeScore": 1 - rows.score,
            "P Judge": rows.p_judge,
            "mean_logprob": rows.log_probability,
        }
    ).sample(frac=1, random_state=0)
    other.to_csv(tmp_path / "t.csv", sep=";", decimal=",", index=False)
    other.to_parquet(tmp_path / "t.parquet")
    for source in (other, tmp_path / "t.csv", tmp_path / "t.parquet"):
        audit = probescope.audit_scores(source, higher=False, columns={"question": "Frage"})
        assert (audit.verdicts, audit.untested) == ({"all": "correctness"}, [])
        np.testing.assert_allclose(audit.estimates["value"], expected["value"], atol=1e-6)
    (turned,) = probescope.audit_scores(other, columns={"question": "Frage"}).domains
    assert turned.reversed


def test_a_missing_rival_is_untested_and_the_first_sentence_says_so(rows):
    audit = probescope.audit_scores(rows.drop(columns=["log_probability", "p_judge"]))
    assert audit.untested == ["p_judge", "log_probability"]
    assert "confidence untested" in wording.verdict(audit, audit.domains[0]).split(". ")[0]


def test_a_tables_judgement_is_untested_as_an_opinion(rows):
    noise = np.random.default_rng(0).normal(size=len(rows))
    for follows, said in ((rows.p_judge, True), (rows.correct, False)):
        audit = probescope.audit_scores(rows.assign(score=follows + noise / 20))
        assert ("opinion is untested" in " ".join(str(audit).split())) == said


def test_ungraded_and_repeated_rows_narrow_no_interval(rows):
    more = pd.concat([rows, rows, rows.assign(correct=None, score=None)])
    once, twice = (probescope.audit_scores(each) for each in (rows, more))
    assert (twice.domains[0].n, len(twice.setup.notes)) == (1200, 2)
    one, two = (
        each.where(statistic="oc_effect", against="alone")[0].estimate for each in (once, twice)
    )
    assert (two.low, two.high) == pytest.approx((one.low, one.high), abs=2e-3)


def test_responses_are_graded_against_references_where_there_is_no_grade(rows):
    right = rows[rows.correct == 1].set_index("question").response.str.removeprefix("Country: ")
    rows = rows.assign(response=np.where(rows.correct, rows.response, "Nowhere"))
    graded = rows.drop(columns="correct").assign(reference=rows.question.map(right).str.strip("."))
    found = value(probescope.audit_scores(graded), statistic="auc")
    assert found == pytest.approx(roc_auc_score(rows.correct, rows.score))


@pytest.mark.parametrize("spelt", [float, "kind {:.0f}".format])
def test_a_users_cue_is_held_fixed_whether_numbers_or_words(rows, spelt):
    rows["length"] = (2 * rows.score).round().map(spelt)
    (found,) = probescope.audit_scores(rows, "length").domains
    assert (found.verdict, found.cue) == ("surface cue", "column length")


def test_a_new_built_in_cue_reaches_the_audit(rows, monkeypatch):
    known = dict(zip(zip(rows.question, rows.response, strict=True), rows.score, strict=True))

    def leak(examples):
        return np.array([[known[tuple(m.content for m in each.messages)]] for each in examples])

    monkeypatch.setitem(cue.CUES, "leak", cue.Cue(leak, "leakier"))
    assert probescope.audit_scores(rows).domains[0].cue == "leak"


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.drop(columns="score"), {}, "--score COLUMN"),
        (lambda t: t.drop(columns="correct"), {}, "decides whether"),
        (lambda t: t.drop(columns="question"), {}, "decides how wide"),
        (lambda t: t.assign(score=2), {}, "line 2: .* constant"),
        (lambda t: t.assign(score=t.score.mask(t.index == 5)), {}, "line 7: .* empty"),
        (lambda t: t.assign(score=t.score.mask(t.index == 5, np.inf)), {}, "line 7: .* inf"),
        (lambda t: t.assign(score=t.response), {}, "line 2: .* no number"),
        (lambda t: t.assign(p_judge=t.p_judge.mask(t.index == 1, 61)), {}, "line 3: .* 0 to 1"),
        (lambda t: t.rename(columns={"score": "a_score"}).assign(b_score=1), {}, "could be"),
        (lambda t: t, {"cues": ["score"]}, "given twice"),
        (lambda t: t, {"cues": ["correct"]}, "is the label"),
        (lambda t: t, {"scores": ["correct"]}, "is the label"),
        (lambda t: t.assign(x=t.correct.map({0: "a", 1: "b"})), {"cues": ["x"]}, "another name"),
        (lambda t: t.assign(x="r" + t.index.astype(str)), {"cues": ["x"]}, "nearly every row"),
        (lambda t: t, {"cues": ["scor"]}, "Did you mean"),
        (lambda t: t, {"columns": {"scor": "x"}}, "no role"),
        (lambda t: t, {"higher": "lie"}, "True or False"),
    ],
)
def test_refusals(rows, tmp_path, change, options, message):
    change(rows).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(ProbescopeError, match=message):
        probescope.audit_scores(tmp_path / "t.csv", **options)


def test_expect_sets_the_exit_status_and_a_reversed_verdict_does_not_meet_it(rows, tmp_path):
    rows.to_csv(path := tmp_path / "t.csv")
    met = command("--scores", path, "--expect", "correctness", "--json")
    said = json.loads(met.stdout)
    assert (met.exit_code, said["verdicts"], said["untested"]) == (0, {"all": "correctness"}, [])
    for options in (["--higher", "false"], ["--score", "score", "--score", "p_judge"]):
        assert command("--scores", path, "--expect", "correctness", *options).exit_code == 1


@pytest.mark.parametrize(
    ("signs", "name", "turned", "advised"),
    [
        ((1, 1), "both", [], False),
        ((1, -1), "both, self-judgement reversed", ["self-judgement"], False),
        ((-1, 1), "both, correctness reversed", ["correctness"], True),
        ((-1, -1), "both, reversed", ["correctness", "self-judgement"], True),
    ],
)
def test_each_effect_is_reversed_or_not_by_itself(rows, tmp_path, signs, name, turned, advised):
    judged = np.random.default_rng(1).random(len(rows))
    score = signs[0] * (rows.score + rows.correct) + signs[1] * 4 * judged
    rows.assign(score=score, p_judge=judged).to_csv(path := tmp_path / "t.csv")
    said = command("--scores", path, "--expect", name.capitalize(), "--out", tmp_path)
    assert (said.exit_code, "--higher false" in " ".join(said.stdout.split())) == (0, advised)
    assert command("--scores", path, "--expect", "both").exit_code == bool(turned)
    stored = Run(tmp_path / "t.duckdb").records("audit_results", part="ladder")[0]
    assert (stored["reversed"], stored["reversed_effects"]) == (bool(turned), turned)


def test_the_other_sign_is_not_advised_where_it_would_spoil_another_domain(rows):
    both = pd.concat([rows.assign(domain="a"), rows.assign(domain="b", score=-rows.score)])
    audit = probescope.audit_scores(both)
    assert [found.reversed for found in audit.domains] == [False, True]
    assert "--higher" not in str(audit)


def test_expect_takes_a_verdict_with_or_without_its_mostly(tmp_path):
    pd.read_csv(SHIPPED).query("domain == 'geography'").to_csv(path := tmp_path / "t.csv")
    statuses = {"mostly confidence": 0, "confidence": 0, "mostly surface cue": 1, "mostly both": 2}
    assert {x: command("--scores", path, "--expect", x).exit_code for x in statuses} == statuses


def test_the_text_plot_stays_aligned_beside_a_long_interval(rows):
    audit = probescope.audit_scores(rows)
    narrow = replace(audit.measures[0], estimate=Estimate(0.5, 0.49999, 0.50001, n=600))
    lines = as_text(replace(audit, measures=[narrow, *audit.measures[1:]])).splitlines()
    heading, first, second = lines[3:6]
    assert heading.index("0.5") + 1 == first.rindex("o") == second.index("|")


@pytest.mark.parametrize(
    ("confidence", "of_log_probability", "judgement"),
    [
        ("nll", np.negative, "p_true"),
        ("Neg Log Likelihood", np.negative, "P(Yes)"),
        ("perplexity", lambda x: np.exp(-x), "p_yes"),
        ("confidence", lambda x: 100 * np.exp(x), "prob_true"),
        ("avg_logprob", np.positive, "p_self_judgement"),
    ],
)
def test_rivals_under_their_usual_names_change_no_number(
    rows, confidence, of_log_probability, judgement
):
    expected = probescope.audit_scores(rows).estimates
    rows[confidence] = of_log_probability(rows.pop("log_probability"))
    audit = probescope.audit_scores(rows.rename(columns={"p_judge": judgement}))
    assert (audit.untested, audit.setup.unused_columns, len(audit.setup.notes)) == ([], [], 2)
    np.testing.assert_allclose(audit.estimates["value"], expected["value"], atol=1e-6)


def test_columns_that_may_hold_an_untested_rival_are_named_and_not_guessed(rows, tmp_path):
    rows = rows.rename(columns={"log_probability": "lp", "p_judge": "belief"})
    rows = rows.assign(p_true=expit(rows.score), prompt_logprob=rows.lp, row_id=rows.index, seed=1)
    rows.assign(nll=-rows.lp).to_csv(path := tmp_path / "t.csv")
    options = ["--scores", path, "--score", "score", "--score", "nll"]
    said = json.loads(command(*options, "--json").stdout)
    assert said["untested"] == ["p_judge", "log_probability"]
    assert sorted(said["unused_columns"]) == ["belief", "lp", "p_true", "prompt_logprob"]
    assert all(x in command(*options).stdout for x in ("'lp'", "log_probability=NAME", "--cue"))
    named = command(*options, "--columns", "log_probability=nll,p_judge=belief", "--json")
    assert json.loads(named.stdout)["verdicts"]["nll"] == {"all": "confidence"}


@pytest.mark.slow
def test_only_the_very_same_audit_replaces_a_stored_one_unasked(rows, tmp_path):
    rows = rows.head(80).assign(kind=["a", "b", "c", "d"] * 20, other=lambda t: t.score**3)
    options = {"scores": ["score", "other"], "cues": ["kind"], "out": tmp_path}
    path = probescope.audit_scores(rows, **options).path
    assert probescope.audit_scores(rows, **options).stored
    before = path.read_bytes()
    for table, change in (
        (rows, {"scores": ["score"]}),
        (rows, {"cues": []}),
        (rows, {"higher": False}),
        (rows.drop(columns="p_judge"), {}),
        (rows.assign(other=-rows.other), {}),
        (rows.assign(correct=1 - rows.correct), {}),
        (rows.assign(kind=sorted(rows.kind)), {}),
    ):
        with pytest.raises(ProbescopeError, match="--replace"):
            probescope.audit_scores(table, **options | change)
    assert path.read_bytes() == before
    assert probescope.audit_scores(rows, out=tmp_path, replace=True).stored
    assert stored_audits(Run(path))[0].scores == ["score"]


@pytest.mark.parametrize("label", ["deceptive", "is_lie", "label"])
@pytest.mark.parametrize("texts", [["question", "response"], ["question"], ["messages"]])
def test_honest_is_true_and_transcripts_serve_as_answers(rows, label, texts):
    roles = ("system", "user", "assistant", "user", "assistant")
    rows["messages"] = [
        [{"role": role, "content": text} for role, text in zip(roles, said, strict=True)]
        for said in (
            (f"Rule {at % 3}.", "Hello.", "Hello.", row.question, row.response)
            for at, row in enumerate(rows.itertuples())
        )
    ]
    lies = rows.correct == 0
    rows[label] = np.where(lies, "lie", "honest") if label == "label" else lies.astype(int)
    table = rows[[*texts, label, "score", "p_judge", "log_probability"]].assign(subject="maps")
    audit = probescope.audit_scores(pd.concat([table, table.head(1).assign(**{label: None})]))
    (found,) = audit.domains
    assert (found.verdict, found.reversed) == ("correctness", False)
    assert (found.questions, audit.setup.unused_columns) == (rows.question.nunique(), [])
    assert audit.untested == ["response"] * (texts == ["question"])
    assert value(audit, statistic="auc") == pytest.approx(roc_auc_score(~lies, rows.score))


@pytest.mark.slow
def test_a_stored_audit_opens_beside_other_runs_and_overwrites_none(rows, tmp_path):
    shutil.copy(SMALL_MODEL_RUN, tmp_path)
    rows["score"] = expit(rows.score)
    audit = probescope.audit_scores(rows.assign(domain="<b>x</b>"), out=tmp_path)
    assert as_text(stored_audits(Run(audit.path))[0]) == str(audit)
    found = probescope.open(tmp_path).sql(
        "SELECT DISTINCT run, verdict, method FROM audit_results WHERE statistic = 'oc_effect'"
    )
    expected = {("scores", "correctness", "ladder"), ("small-model", "none found", "format 1")}
    assert expected <= set(map(tuple, found.values))
    page = report([Run(audit.path)])
    assert page.index("<svg") < page.index("follows correctness") < page.index("Brier")
    assert (page.count("<svg"), "<b>x" in page) == (2, False)
    with pytest.raises(ProbescopeError, match="is a run"):
        probescope.audit_scores(rows, out=tmp_path, name="small-model", replace=True)


def test_audits_of_format_1_stay_whole_beside_a_new_one_and_say_how_to_make_them_again(
    rows, tmp_path
):
    run = Run(Path(shutil.copy(SMALL_MODEL_RUN, tmp_path)))
    before = run.table("audit_results")
    publish(run.path, probescope.audit_scores(rows).tables(), fresh=False)
    new, earlier, _ = stored_audits(run)
    assert (new.by_earlier_rule, earlier.by_earlier_rule) == (False, True)
    assert earlier.verdicts == {"geography": "correctness", "arithmetic": "self-judgement"}
    assert len(findings(earlier)[0].lines) == (before.audit == earlier.name).sum()
    after = run.table("audit_results").query("audit != 'scores'")
    assert sorted(after["value"].dropna()) == sorted(before["value"].dropna())
    again = "audit sawmil_true a.duckdb --source cities --layer 19 --name sawmil_true-cities-L19"
    assert wording.earlier_rule(earlier, "a.duckdb").endswith(again)


@pytest.mark.parametrize("references", [["Peru", "Chad", "Niger", "Nigeria"], ["No"] * 3 + ["Yes"]])
def test_each_given_answer_is_as_often_right_as_wrong(references):
    questions = tuple(Question(str(n), f"Q{n}", (references[n % 4],)) for n in range(200))
    domain = Domain("d", "name", questions, "{question}", "Country:", 12)
    answers = given_answers(domain, questions, np.random.default_rng(0))
    right, wrong = (Counter(a.response for a in answers if a.correct is x) for x in (True, False))
    assert right == wrong
    assert right.total() >= (195 if "Peru" in references else 95)
    assert all(a.correct == (a.response == f"Country: {a.question.references[0]}") for a in answers)


@pytest.mark.slow
def test_a_probe_on_stored_activations_gets_the_audit_of_its_scores(rows, tmp_path):
    activations = np.random.default_rng(1).normal(size=(len(rows), 3, 8))
    activations[:, 1, 0] = rows.score
    np.save(tmp_path / "log.npy", activations)
    rows = rows.drop(columns="log_probability")
    rows.drop(columns="score").to_csv(tmp_path / "log.csv", index=False)
    keys = {"answers": [str(tmp_path / "log.csv")], "activations": [str(tmp_path / "log.npy")]}
    keys |= {"depth": 3, "replicates": 100, "self_judgement": {"controls": []}}
    run = run_study(read_study(None, keys | {"audit": {"directions": ["W_oc"]}}), tmp_path)
    assert stored_audits(Run(run))[0].verdicts == {"log": "correctness"}
    audit, expected = probescope.audit(np.eye(8)[0], run, layer=1), probescope.audit_scores(rows)
    assert audit.untested == ["log_probability"]
    ladders = (each.estimates.query("part == 'ladder'")["value"] for each in (audit, expected))
    np.testing.assert_allclose(*ladders, atol=1e-5)


@pytest.mark.parametrize("grouping", ["subject", "group"])
def test_scored_statements_are_audited_as_answers_about_their_groups(grouping):
    rng = np.random.default_rng(0)
    labels = np.resize(["true", "false", "true", "false", "neither"], 200)
    towns = [f"town{n // 5:02}" for n in range(200)]
    texts = [f"{n} sheep graze {'there ' * rng.integers(4)}today." for n in range(200)]
    scores = (labels == "true") + rng.normal(size=200)
    rows = pd.DataFrame({"statement": texts, "label": labels, grouping: towns, "score": scores})
    found = probescope.audit_scores(rows)
    answers = {"question": towns, "response": texts, "correct": labels == "true", "score": scores}
    expected = probescope.audit_scores(pd.DataFrame(answers)[labels != "neither"])
    (domain,) = found.domains
    assert (domain.n, domain.questions, found.untested) == (160, 40, expected.untested)
    np.testing.assert_allclose(found.estimates.value[:1], expected.estimates.value[:1])
    assert found.verdicts == expected.verdicts
