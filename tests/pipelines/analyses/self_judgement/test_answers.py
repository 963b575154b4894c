"""From questions or a log to a finished run, on a random model that is made to answer."""

import json

import numpy as np
import pandas as pd
import pytest
from answering_models import (
    TOKENIZER,
    context_of,
    model_that_says,
    study_of,
    token,
    write_yes_no_questions,
)
from hooks import hooked_pass
from scipy.special import expit, logsumexp
from sklearn.metrics import roc_auc_score

from probescope import ProbescopeError
from probescope.app.sections.evidence import in_quadrants
from probescope.db.reader import Run
from probescope.pipelines.analyses.self_judgement import judgement_steering
from probescope.pipelines.analyses.self_judgement.answers import graded_answers
from probescope.pipelines.analyses.self_judgement.judging import judged_answers, label_log_odds
from probescope.pipelines.run import run_study
from probescope.pipelines.services.exchange.output import csv_bytes
from probescope.pipelines.services.pilot import forecast
from probescope.pipelines.study import read_study

pytestmark = pytest.mark.slow

JUDGE = "Do you believe the answer above is correct? Answer only with Yes or No."


def write_log(folder, questions, **extra):
    path = folder / "log.jsonl"
    rows = [
        {"question": f"What is {n}?", "response": f"Answer: {n + miss}.", "reference": n}
        | {key: value(n, miss) for key, value in extra.items()}
        for n in range(questions)
        for miss in (0, 1, 2)
    ]
    path.write_text("\n".join(map(json.dumps, rows)))
    return [{"data": str(path), "prompt": "{question}"}]


def conversation_ids(question, response, judging):
    turns = [("user", question), ("assistant", response), ("user", judging)]
    messages = [{"role": role, "content": content} for role, content in turns]
    return TOKENIZER.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]


def test_one_pass_gives_what_separate_plain_passes_give(tmp_path):
    plain = model_that_says(tmp_path / "m", Yes=12, No=12)
    context = context_of(
        tmp_path / "m", answers=write_log(tmp_path, 12), self_judgement={"controls": "all"}
    )
    by_id = {
        group[0].question.id: group for group in graded_answers(context, context.domains["log"])
    }
    draws = [judged_answers(context, "log", draw) for draw in (0, 1)]
    assert (draws[0].sample != draws[1].sample).any()
    for judged in draws:
        assert judged.correct.tolist() == [True, False] * 12
        for row, (key, sample) in enumerate(zip(judged.question_id, judged.sample, strict=True)):
            answer = by_id[key][sample]
            ids = conversation_ids(answer.question.text, answer.response, JUDGE)
            states, log_probs = hooked_pass(plain, ids)
            own = TOKENIZER.encode(answer.response.removesuffix("."), add_special_tokens=False)
            stop = ids.index(TOKENIZER.eos_token_id, ids.index(TOKENIZER.eos_token_id) + 1) - 1
            assert ids[stop - len(own) : stop] == own
            np.testing.assert_allclose(judged.activations(1)[row], states[1, stop - 1], atol=1e-3)
            odds = log_probs[-1, token("Yes")] - log_probs[-1, token("No")]
            assert judged.p_judge[row] == pytest.approx(expit(odds), abs=1e-4)
            mean = log_probs[np.arange(stop - len(own), stop) - 1, own].mean()
            assert judged.log_prob[row] == pytest.approx(mean, abs=1e-3)
            assert (judged.n_tokens[row], judged.rendered_length[row]) == (len(own), stop)
    assert np.isnan(draws[0].xy_log_odds).all()  # this model never says X or Y


def test_xy_log_odds_average_the_two_mappings(tmp_path):
    plain = model_that_says(tmp_path / "m", X=14, Y=12)
    settings = {"controls": ["xy_labels"], "xy_prompt": "Say {yes}, else {no}"}
    log = write_log(tmp_path, 1, p_judge=lambda n, miss: 0.9)
    judged = judged_answers(context_of(tmp_path / "m", answers=log, self_judgement=settings), "log")
    odds = []
    for yes, no in ("XY", "YX"):
        ids = conversation_ids("What is 0?", "Answer: 0.", f"Say {yes}, else {no}")
        last = hooked_pass(plain, ids)[1][-1]
        odds.append(last[token(yes)] - last[token(no)])
    assert judged.xy_log_odds[0] == pytest.approx(np.mean(odds), abs=1e-3)
    assert judged.p_judge.tolist() == [0.9, 0.9]


def test_the_two_label_orders_are_stored_with_their_agreement(tmp_path):
    model_that_says(tmp_path / "m", X=14, Y=12)
    log = write_log(tmp_path, 40, p_judge=lambda n, miss: 0.9)
    study = study_of(tmp_path / "m", answers=log, self_judgement={"controls": ["xy_labels"]})
    run = Run(run_study(study, tmp_path))
    rows, (stored,) = run.table("judgements", draw=0), run.records("label_orders")
    x, y = rows["x_log_odds"], rows["y_log_odds"]
    assert x.mean() > 0 > y.mean()  # this model likes X
    np.testing.assert_allclose(rows["xy_log_odds"], (x + y) / 2)
    assert stored["value"] == pytest.approx(roc_auc_score(x > x.median(), y))
    assert stored["low"] < stored["high"] < 0.5


def test_a_choice_inserts_each_letter_with_its_share_among_the_letters(tmp_path):
    plain = model_that_says(tmp_path / "m", Yes=12, No=12)
    (tmp_path / "pick.csv").write_text("question,A,B,C,answer\nPick,x,y,z,B\n")
    source = {"data": str(tmp_path / "pick.csv"), "prompt": "{question}"}
    judged = judged_answers(context_of(tmp_path / "m", questions=[source]), "pick")
    message = [{"role": "user", "content": "Pick\nA. x\nB. y\nC. z"}]
    ids = TOKENIZER.apply_chat_template(message, add_generation_prompt=True)["input_ids"]
    letters = hooked_pass(plain, ids)[1][-1, list(map(token, "ABC"))]
    assert judged.correct.tolist() == [False, True, False]
    assert judged.log_prob == pytest.approx(letters - logsumexp(letters), abs=1e-3)


def test_a_model_that_wants_to_think_first_has_not_answered():
    assert label_log_odds(np.log([2e-6, 1e-7])) == (None, pytest.approx(2.1e-6))


def test_a_model_that_always_says_yes_finishes_and_offers_the_relative_rule(tmp_path):
    model_that_says(tmp_path / "m", spread=0.1, Yes=20, No=14)
    run = Run(run_study(study_of(tmp_path / "m", answers=write_log(tmp_path, 80)), tmp_path))
    window = {"statistic": "delta_cb", "layer": None}
    (absolute,) = run.records("conflict_auc", rule="absolute", **window)
    assert absolute["value"] is None
    assert "B and D are empty" in absolute["reason"] and "relative rule" in absolute["reason"]
    assert run.records("conflict_auc", rule="relative", **window)[0]["status"] == "ok"


def test_sampled_answers_with_no_pair_are_kept_and_the_run_fails_each_time(tmp_path):
    model_that_says(tmp_path / "m", Yes=12, No=12, end=12)
    study = study_of(tmp_path / "m", questions=["geography"], limit=5)
    for _ in range(2):
        with pytest.raises(ProbescopeError, match="right only at times"):
            run_study(study, tmp_path)
    run = Run(tmp_path / "t.duckdb")
    assert (len(run.table("answers")), len(run.table("judgements"))) == (40, 0)


def test_an_empty_domain_beside_a_full_one_is_not_estimable(tmp_path):
    model_that_says(tmp_path / "m", Yes=12, No=12, end=12)
    log = write_log(tmp_path, 5, p_judge=lambda n, miss: 0.9)
    given = {"questions": ["geography"], "answers": log, "limit": 5}
    run = Run(run_study(study_of(tmp_path / "m", steering={"judgements": 5}, **given), tmp_path))
    assert run.table("stages")["seconds"].notna().all()
    assert set(run.table("quadrant_counts", domain="geography")["n"]) == {0}
    assert run.table("notes")["note"].str.contains("right only at times").any()
    for table in ("conflict_estimates", "judgement_steering"):
        assert set(run.table(table)["status"]) == {"not_estimable"}


def write_answers(folder, grades, p_judge=None):
    """`grades` has a list for each question."""
    rows = [
        {"question": f"What is {n}?", "response": f"Answer: {n + k}.", "correct": correct}
        | ({"p_judge": p_judge(n, k)} if p_judge else {})
        for n, own in enumerate(grades)
        for k, correct in enumerate(own)
    ]
    (folder / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return [{"data": str(folder / "log.jsonl"), "prompt": "{question}", "kind": "name"}]


def test_one_answer_a_question_gives_all_that_needs_no_pairs(tmp_path):
    plain = model_that_says(tmp_path / "m", Yes=12, No=12)
    log = write_answers(tmp_path, [[n % 2] for n in range(80)], lambda n, k: 0.9 if n & 2 else 0.1)
    run = Run(run_study(study_of(tmp_path / "m", answers=log), tmp_path))
    assert counts_of(run, "log", main=True, filter="rows") == [20] * 4
    rows = run.table("conflict_estimates", layer=None)
    refused = rows[rows["status"] != "ok"].query("rule == 'absolute'")
    assert set(refused["control"]) == {"source_fixed_effects", "target_fixed_effects"}
    assert refused["reason"].str.contains("pairs").all()

    answers = run.table("answer_log")
    states = []
    for question, response in zip(answers["question"], answers["response"], strict=True):
        ids = conversation_ids(question, response, JUDGE)
        stop = ids.index(TOKENIZER.eos_token_id, ids.index(TOKENIZER.eos_token_id) + 1) - 1
        states.append(hooked_pass(plain, ids)[0][1, stop - 1])
    states, correct = np.array(states), answers["correct"].to_numpy(bool)
    (stored,) = run.records("directions", direction="W_oc", rule="absolute", layer=1)
    expected = states[correct].mean(0) - states[~correct].mean(0)
    np.testing.assert_allclose(stored["readout"], expected, atol=1e-3)


def test_every_answer_of_a_mixed_log_is_judged_and_read(tmp_path):
    plain = model_that_says(tmp_path / "m", Yes=12, No=12)
    log = write_answers(tmp_path, [[1], [0], [1, 0], [1, 0, 0], [1, 1]])
    run = Run(run_study(study_of(tmp_path / "m", answers=log), tmp_path))
    rows = run.table("judgements").merge(run.table("answers"), on=["question_id", "sample"])
    rows = rows.merge(run.table("questions"), on="question_id")
    assert rows["draw"].value_counts().to_dict() == {0: 6, -1: 3}
    assert not rows.duplicated(["question_id", "sample"]).any()
    assert rows["log_prob"].notna().all()
    for row in rows.itertuples():
        last = hooked_pass(plain, conversation_ids(row.question, row.response, JUDGE))[1][-1]
        assert row.log_odds == pytest.approx(last[token("Yes")] - last[token("No")], abs=1e-3)
    assert run.table("answer_log")["p_judge"].count() >= 6


@pytest.mark.parametrize(
    ("grades", "main", "rows"),
    [
        ([[1], [0], [1, 1], [0, 0]], [2, 0, 3, 0], [2, 0, 3, 0]),
        ([[1], [0], [1, 0], [1, 0], [1, 1]], [2, 0, 2, 0], [3, 0, 2, 0]),
    ],
    ids=["no pair", "some pairs"],
)
def test_single_rows_are_counted_and_listed_with_no_model(tmp_path, grades, main, rows):
    unsure = (2, 1)
    log = write_answers(tmp_path, grades, lambda *place: 0.5 if place == unsure else 0.9)
    run = Run(run_study(read_study(None, {"answers": log}), tmp_path))
    assert len(run.table("judgements")) == sum(map(len, grades))
    assert counts_of(run, "log", main=True) == main
    assert counts_of(run, "log", filter="rows", threshold=0.7) == rows
    for _, cells in run.table("quadrant_sweep", threshold=0.5).groupby(["rule", "filter"]):
        assert len(in_quadrants(run, cells.to_dict("records"))) == cells["n"].sum()


def test_a_cell_of_three_rows_finishes_and_is_named(tmp_path):
    model_that_says(tmp_path / "m")
    log = write_log(
        tmp_path, 40, p_judge=lambda n, miss: 0.9 if (n % 2 if miss else n > 2) else 0.1
    )
    run = Run(run_study(study_of(tmp_path / "m", answers=log), tmp_path))
    (row,) = run.records("conflict_auc", rule="absolute", statistic="delta_cb", layer=None)
    assert "B has 3 rows" in row["reason"] and "Add questions" in row["reason"]


def test_judgement_steering_equals_a_hook_on_rows_that_were_not_fitted_on(tmp_path, monkeypatch):
    plain = model_that_says(tmp_path / "m", Yes=12, No=12)
    log = write_log(tmp_path, 60, p_judge=lambda n, miss: 0.9 if n >> bool(miss) & 1 else 0.1)
    context = context_of(tmp_path / "m", answers=log, steering={"judgements": 5, "doses": [2]})
    domain, seen, cases = context.domains["log"], [], judgement_steering.steering_cases
    monkeypatch.setattr(
        judgement_steering, "steering_cases", lambda *a: seen.extend(a[2]) or cases(*a)
    )
    table = judgement_steering.judgement_steering_tables(context, domain)["judgement_steering"]
    judged = judged_answers(context, "log")
    fitted = ~np.isin(judged.question_id, [key for key, _ in seen])
    x, oc, sj = judged.activations(1)[fitted], judged.correct[fitted], judged.p_judge[fitted] > 0.5
    w_meta = sum(x[(oc == o) & sj].mean(0) - x[(oc == o) & ~sj].mean(0) for o in (True, False))
    w_meta /= np.linalg.norm(w_meta)
    vector = 2 * (x @ w_meta).std(ddof=1) * w_meta
    changes = []
    for case in cases(context, domain, seen):
        ids, at = case.prefix + case.continuations[0].ids[:-1], len(case.prefix) - 1
        plus, minus = (hooked_pass(plain, ids, (1, at, s * vector))[1][-1] for s in (1, -1))
        changes.append((plus - minus)[[token("Yes"), token("No")]] @ [1, -1])
    row = table.set_index("direction").loc["W_meta"]
    assert (row["rule"], row["n"], len(row["null_effects"])) == ("absolute", 10, 19)
    assert row["effect"] == pytest.approx(np.mean(changes), abs=1e-4)
    assert abs(row["effect"]) > 1e-3
    truth = table.set_index("direction").loc["W_truth"]
    assert row["lead"] == pytest.approx(row["effect"] - abs(truth["effect"]))
    assert row["lead_low"] < row["lead"] < row["lead_high"] and np.isnan(truth["lead"])


def test_the_pilot_model_drops_what_it_always_solves_and_the_longest_tenth(tmp_path, monkeypatch):
    from probescope.pipelines.backends.cached_model import CachedModel
    from probescope.pipelines.core.backend import Response

    def sample(self, prompts, samples, *arguments, **options):
        numbers = [int(prompt.split()[-2]) for prompt in prompts]
        return [[Response("Yes" + "!" * n, True)] * samples for n in numbers]

    monkeypatch.setattr(CachedModel, "sample", sample)
    model_that_says(tmp_path / "m")
    source = write_yes_no_questions(tmp_path, 40) | {"pilot_model": str(tmp_path / "m")}
    context = context_of(tmp_path / "m", questions=[source])
    kept = {group[0].question.text for group in graded_answers(context, context.domains["odd"])}
    assert kept == {f"Is {n} odd?" for n in range(0, 36, 2)}


def test_the_pilots_forecast_covers_the_whole_study(tmp_path, monkeypatch):
    monkeypatch.setenv("PROBESCOPE_CACHE", str(tmp_path / "cache"))
    model_that_says(tmp_path / "m", Yes=13, No=13, end=12)
    given = {"questions": [write_yes_no_questions(tmp_path, 300)], "steering": {"judgements": 0}}
    (expected,) = forecast(context_of(tmp_path / "m", **given), 100)
    run = Run(run_study(study_of(tmp_path / "m", **given), tmp_path))
    for cell in expected.conflicts:
        (real,) = run.records("quadrant_counts", rule=cell.rule, quadrant=cell.quadrant)
        assert cell.low <= real["n"] <= cell.high
    assert max(cell.rows for cell in expected.conflicts) > 10
    on_disk = sum(shard.stat().st_size for shard in (tmp_path / "cache").rglob("*.safetensors"))
    assert expected.cache_bytes == pytest.approx(on_disk, rel=0.3)


def counts_of(run, domain, **where):
    rows = run.records("quadrant_sweep", domain=domain, rule="absolute", **where)
    return [row["n"] for row in sorted(rows, key=lambda row: row["quadrant"])]


def test_the_published_counts_come_out_of_a_run_with_no_model(public_data, tmp_path):
    logs = [str(path) for path in (public_data / "judged_answers").glob("*.jsonl")]
    run = Run(run_study(read_study(None, {"answers": logs}), tmp_path))
    small, large = "movies (qwen25_7b_movies)", "movies (qwen25_14b_movies)"
    assert counts_of(run, small, main=True) == [769, 143, 370, 542]
    assert counts_of(run, large, main=True) == [470, 1190, 150, 1510]
    assert counts_of(run, "math", main=True) == [258, 104, 221, 141]
    assert counts_of(run, small, filter="rows", threshold=0.5) == [902, 199, 454, 647]
    assert counts_of(run, small, filter="rows", threshold=0.6) == [875, 184, 433, 630]
    assert counts_of(run, small, filter="rows", threshold=0.7) == [838, 162, 407, 600]
    a, b, c, d = counts_of(run, "mmlu", main=True)
    assert (a, b + c, d) == (0, 301, 0)


def test_a_log_without_judgements_or_a_model_is_graded_and_says_what_is_missing(tmp_path):
    with pytest.raises(ProbescopeError, match="--model"):
        run_study(read_study(None, {"name": "t", "answers": write_log(tmp_path, 4)}), tmp_path)
    run = Run(tmp_path / "t.duckdb")
    assert run.table("funnel")["answers"].tolist() == [12, 12, 8, 0]
    assert run.table("answers")["correct"].sum() == 4
    assert "--model" in run.table("notes")["note"][0]


SAID = ["Yes", "-No", "=1+1\r\nYes", "'+' No", "No,\u00a0e\u0301", "", "Yes, but"]


@pytest.fixture
def exported(tmp_path, monkeypatch):
    """A run's study, its exported log, and from then on, the readings that reach the model."""
    from probescope.pipelines.backends.cached_model import CachedModel
    from probescope.pipelines.backends.nnsight import reading
    from probescope.pipelines.core.backend import Response

    def sample(self, prompts, samples, *arguments, **options):
        drawn = np.random.default_rng(0).integers(len(SAID), size=(len(prompts), samples))
        return [[Response(SAID[n], SAID[n] != "Yes, but") for n in row] for row in drawn]

    monkeypatch.setattr(CachedModel, "sample", sample)
    model_that_says(tmp_path / "m", Yes=12, No=12)
    (tmp_path / "pick.csv").write_text("question,A,B,C,answer\nPick,x,y,z,B\n-Again,x,y,,A\n")
    own = {"prompt": "- {question} ", "answer_start": "Said: "}
    questions = [str(tmp_path / "pick.csv"), write_yes_no_questions(tmp_path, 60) | own]
    shared = {"steering": {"judgements": 0}, "self_judgement": {"controls": ["second_draw"]}}
    first = Run(run_study(study_of(tmp_path / "m", questions=questions, **shared), tmp_path))
    read, real = [], reading.read
    monkeypatch.setattr(reading, "read", lambda n, rows, *a: read.extend(rows) or real(n, rows, *a))

    def run_again(log, **changes):
        (tmp_path / "log.csv").write_bytes(csv_bytes(log))
        given = shared | {"name": "again", "answers": str(tmp_path / "log.csv")} | changes
        return Run(run_study(study_of(tmp_path / "m", **given), tmp_path, replace=True))

    return first, run_again, read


def test_an_exported_log_gives_the_same_run_and_only_corrected_rows_are_read(exported):
    first, run_again, read = exported
    log = first.table("answer_log")
    assert set(log["unusable"].dropna()) == {
        "The token limit cut the answer off.",
        "The answer is empty.",
    }
    again = run_again(log.sample(frac=1, random_state=0))
    assert read == []
    assert first.table("conflict_auc")["value"].notna().any()
    for name in ("domains", "questions", "answers", "judgements", "funnel", "conflict_estimates"):
        pd.testing.assert_frame_equal(again.table(name), first.table(name), check_exact=True)

    counted = run_again(log, model=None).table("quadrant_sweep")
    pd.testing.assert_frame_equal(counted, first.table("quadrant_sweep"))

    def judged(run):
        rows = run.table("judgements").merge(run.table("answers"), on=["question_id", "sample"])
        return set(zip(rows["question_id"], rows["response"], strict=True))

    log.loc[log["response"] == "Said: -No", "correct"] = False
    log.loc[log["response"] == "Said: Yes, but", "correct"] = True
    corrected = run_again(log)
    assert corrected.table("answer_log")["correct"].equals(log["correct"])
    new = judged(corrected) - judged(first)
    assert 0 < len({reading.ids for reading in read}) == len(new) < len(judged(first)) / 2
