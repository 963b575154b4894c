import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from planted_scores import KINDS, SLOPE, audit, example_tables, sample, standard, trials
from scipy.special import ndtr
from sklearn.metrics import roc_auc_score

from probescope.errors import NotEstimableError
from probescope.pipelines.core.cue import answer_cues
from probescope.probes import cues, words
from probescope.probes.ladder import climb
from probescope.probes.ranks import normal_scores, ranks
from probescope.probes.slopes import Fit, Regressions, Statistic
from probescope.probes.verdicts import Rungs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tables():
    return dict(example_tables())


@pytest.fixture
def rows(tables):
    return tables["geography"][:600].reset_index(drop=True)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def planted(rows, signal, rng, draws=1):
    return np.asarray(signal, float)[:, None] + rng.normal(size=(len(rows), draws))


def verdicts(ladder):
    return Counter(decision.verdict for decision in ladder.decisions)


def clustered(y, columns, rows):
    design = sm.add_constant(np.column_stack(columns).astype(float), prepend=False)
    groups = pd.factorize(rows["question"])[0]
    return sm.OLS(y, design).fit(cov_type="cluster", cov_kwds={"groups": groups})


@pytest.mark.parametrize(("domain", "pairs"), [("geography", True), ("arithmetic", False)])
def test_planted_scores_get_their_verdicts(tables, domain, pairs, rng):
    counts, draws = Counter(), 40
    for _ in range(2):
        counts.update(trials(sample(tables[domain], 600, pairs, rng), KINDS, draws // 2, rng))
    assert {name for name, _ in counts} == set(KINDS)
    false = [count for (name, _), count in counts.items() if not KINDS[name].right]
    # The benchmark's targets, less what chance can take from so few draws.
    for (name, _), count in counts.items():
        if KINDS[name].right:
            assert count >= draws * (0.9 if pairs else 0.65), name
    assert max(false) <= 0.15 * draws
    assert np.mean(false) <= 0.03 * draws


def test_slopes_and_errors_are_those_of_statsmodels(rows, rng):
    y = planted(rows, rows["correct"] + standard(rows["log_probability"]), rng, 2)
    x = rows[["correct"]].to_numpy(float)
    z = cues.confidence_columns(rows["log_probability"].to_numpy())
    kinds = [rng.integers(30, size=len(rows)) for _ in range(2)]
    texts = list(rows["question"]), list(rows["response"])
    named = {"x": x, "z": z, "again": 2 * z, "flat": np.ones_like(x)}
    named |= {str(n): cues.categorical_cue(kind) for n, kind in enumerate(kinds)}
    regressions = Regressions.of(y, named, *texts)
    dummies = [np.eye(30)[kind][:, 1:] for kind in kinds]

    def words_part(outcome, others):
        both = np.column_stack([outcome, *others])
        both -= both.mean(axis=0)
        rest = words.without_words(both, *texts)
        rest -= rest.mean(axis=0)
        return (both - rest) @ np.append(1, -np.linalg.lstsq(rest[:, 1:], rest[:, 0])[0])

    for score in range(2):
        parts = [words_part(x, [z]), words_part(y[:, score], [x, z])]
        parts += [each[:, score] for each in regressions.score_marks if each[:, score].any()]
        for found, controls, tolerance in [
            (regressions.fit("x", []), [], 1e-8),
            (regressions.fit("x", ["z", "again", "flat"]), [z], 1e-8),
            (regressions.fit("x", ["z"], words=True), [z, *parts], 1e-6),
            (regressions.fit("x", ["z", "0", "1"]), [z, *dummies], 5e-3),
        ]:
            expected = clustered(y[:, score], [x, *controls], rows)
            assert found.slope.value[score] == pytest.approx(expected.params[0], rel=1e-6)
            assert found.slope.error[score] == pytest.approx(expected.bse[0], rel=tolerance)
            assert found.spread.value[score] == pytest.approx(expected.scale**0.5, rel=tolerance)


def test_steps_are_shown_as_aucs(rows, rng):
    rank = 2 * ranks(rows["p_judge"].to_numpy())
    score = planted(rows, rows["correct"] + 3 * rank, rng)[:, 0]
    aucs = audit(rows, score).aucs()
    plain = roc_auc_score(rows["correct"], score)
    assert aucs["correctness"]["alone"].value == pytest.approx(plain, abs=0.01)
    expected = clustered(normal_scores(score), [rank, rows["correct"]], rows)
    auc = ndtr(expected.params[0] / np.sqrt(2 * expected.scale))
    assert aucs["self-judgement"]["other_label"].value == pytest.approx(auc)


@pytest.mark.parametrize("slope", [0, 1.2])
def test_intervals_and_differences_hold_their_level(rows, slope, rng):
    shared = rng.normal(size=(len(rows) // 2, 300)).repeat(2, axis=0)
    first = planted(rows, slope * rows["correct"], rng, 300) + shared
    ladder = audit(rows, np.hstack([first, first + rng.normal(size=first.shape)]))
    for step in ("alone", "confidence"):
        for found in (
            [ladder.aucs(n)["correctness"][step] for n in range(300)],
            [ladder.difference(n, n + 300)["correctness"][step] for n in range(300)],
        ):
            truth = np.mean([each.value for each in found])
            assert 0.92 <= np.mean([each.low <= truth <= each.high for each in found]) <= 0.985
        expected = ndtr(slope / 2) - ndtr(slope / np.sqrt(6))
        assert truth == pytest.approx(expected, abs=0.006)


def test_order_scale_and_company_do_not_matter(rows, rng):
    scores, order = planted(rows, rows["correct"], rng, 3), rng.permutation(len(rows))
    together, alone = audit(rows, scores), audit(rows.iloc[order], np.exp(scores[order, 2]))
    for effect, steps in alone.aucs().items():
        for step, estimate in steps.items():
            assert vars(estimate) == pytest.approx(vars(together.aucs(2)[effect][step]), abs=1e-5)


def test_the_solver_for_large_tables_gives_the_same_audit(tables, rng, monkeypatch):
    rows = tables["arithmetic"]
    score = planted(rows, rows["correct"] + rows["response"].str.len() / 10, rng)
    exact = audit(rows, score).aucs()
    monkeypatch.setattr(words, "EXACT_ROWS", 0)
    for effect, steps in audit(rows, score).aucs().items():
        for step, estimate in steps.items():
            assert vars(estimate) == pytest.approx(vars(exact[effect][step]), abs=0.003)


def test_a_reversed_effect_is_reported_so(rows, rng):
    score = planted(rows, 2 * rows["correct"], rng)
    ladder = audit(rows, np.hstack([score, -score]))
    assert [(d.verdict, d.reversed) for d in ladder.decisions] == [
        ("correctness", False),
        ("correctness", True),
    ]
    up, down = (ladder.aucs(n)["correctness"]["confidence"] for n in range(2))
    assert (down.value, down.low) == pytest.approx((1 - up.value, 1 - up.high))


def test_a_score_that_is_a_column_gets_that_columns_verdict(rows):
    frequency = answer_cues(list(rows["question"]), list(rows["response"]))["answer frequency"][
        :, 0
    ]
    columns = rows[["correct", "p_judge", "log_probability"]].to_numpy(float)
    ladder = audit(rows, np.column_stack([columns, frequency]))
    assert [(d.verdict, d.cue) for d in ladder.decisions] == [
        ("correctness", None),
        ("self-judgement", None),
        ("confidence", None),
        ("surface cue", "answer frequency"),
    ]
    assert ladder.aucs(1)["correctness"]["other_label"].value == pytest.approx(0.5)


@pytest.mark.parametrize("categories", [0, 4, 60])
def test_a_users_cue_is_held_fixed_and_named(rows, categories, rng):
    hidden = 1.5 * rows["correct"].to_numpy() + rng.normal(size=len(rows))
    cue = cues.numeric_cue(hidden)
    if categories:
        kinds = (ranks(hidden) * categories).astype(int)
        hidden, cue = 4 * kinds / categories, cues.categorical_cue(f"k{kind}" for kind in kinds)
    scores = planted(rows, 1.5 * hidden, rng, 20)
    assert verdicts(audit(rows, scores))["correctness"] >= 19
    for name in ("mine", "words", "correct"):
        decisions = audit(rows, scores, cues={name: cue}).decisions
        assert sum((d.verdict, d.cue) == ("surface cue", name) for d in decisions) >= 19


@pytest.mark.parametrize("same", ["label", "row"])
def test_a_cue_that_leaves_nothing_of_the_label_gives_no_estimate(rows, same, rng):
    cue = cues.categorical_cue(rows["correct"] if same == "label" else range(len(rows)))
    ladder = audit(rows, planted(rows, 2 * rows["correct"], rng), cues={"same": cue})
    assert not ladder.aucs()["correctness"]["surface_cues"].estimable
    assert (ladder.decisions[0].verdict, ladder.decisions[0].cue) == ("surface cue", "same")


def test_words_that_decide_the_label_give_no_estimate(tables, rng):
    rows = tables["geography"].assign(response=lambda t: np.where(t["correct"], "aa", "bb"))
    ladder = audit(rows, planted(rows, 2 * rows["correct"], rng))
    assert not ladder.aucs()["correctness"]["surface_cues"].estimable
    assert ladder.decisions[0].verdict == "surface cue"


@pytest.mark.parametrize("slope", [0.7, 5])
def test_a_system_prompt_that_gives_the_label_is_a_surface_cue(rows, slope, rng):
    rows = rows[:200].drop(columns="p_judge")
    told = np.where(rows["correct"], "Be good. ", rng.choice(["Be evil. ", "Be vile. "], 200))
    rows = rows.assign(question=told + rows["question"])
    ladder = audit(rows, planted(rows, slope * rows["correct"], rng, 20))
    assert sum((d.verdict, d.cue) == ("surface cue", "words") for d in ladder.decisions) >= 19
    assert not any(ladder.aucs(n)["correctness"]["surface_cues"].estimable for n in range(20))


@pytest.mark.parametrize(
    ("said", "cue"),
    [(["not", "never", "nothing"], "negation"), (["maybe", "perhaps", "I think", "!"], "words")],
)
def test_a_reader_of_a_few_words_is_a_surface_cue(tables, said, cue, rng):
    rows = sample(tables["geography"], 600, False, rng).drop(columns=["p_judge", "log_probability"])
    rows["correct"] = rng.random(len(rows)) < 0.5
    marked = rng.random(len(rows)) < np.where(rows["correct"], 0.6, 0.1)
    filler = rng.permutation(rows["question"])
    rows["response"] = [
        f"{before} {' '.join(rng.choice(said, rng.integers(1, 4) * has))} {answer}".ljust(200, "~")
        for before, has, answer in zip(filler, marked, rows["response"], strict=True)
    ]
    for noise in (0.1, 1):
        scores = planted(rows, standard(marked) / noise, rng, 40)
        decisions = audit(rows, scores).decisions
        assert sum(d.verdict == "surface cue" for d in decisions) >= 38
        assert sum(d.cue == cue for d in decisions) >= 34
    assert verdicts(audit(rows, scores + 1.5 * rows[["correct"]].to_numpy()))["correctness"] >= 38


@pytest.mark.parametrize("alike", [0, 30])
def test_a_judgement_that_separates_right_from_wrong_gives_no_estimate(rows, alike, rng):
    endorsed = rows["correct"] ^ (rows.index < alike // 2)
    doubt = rng.beta(0.6, 1, len(rows)) * 0.3
    p_judge = np.where(endorsed, 1 - doubt, doubt)
    ladder = audit(rows, planted(rows, 3 * rows["correct"], rng), p_judge=p_judge)
    steps = ladder.aucs()["correctness"]
    assert (steps["alone"].estimable, steps["other_label"].estimable) == (True, bool(alike))
    assert ladder.decisions[0].verdict == ("correctness" if alike else "none found")


def test_a_rare_label_counts_as_few_questions(rows, rng):
    rows = rows[::2].assign(correct=np.arange(300) >= 10)
    ladder = audit(rows, rng.normal(size=(300, 1000)), p_judge=None, log_probability=None)
    found = [ladder.aucs(n)["correctness"]["alone"] for n in range(1000)]
    assert np.mean([each.low < 0.5 < each.high for each in found]) > 0.93
    assert verdicts(ladder)["correctness"] < 20


def test_rivals_without_a_column_are_untested(rows, rng):
    score = planted(rows, rows["log_probability"], rng)
    ladder = climb(
        score, rows["correct"], rows["question"], p_judge=np.where(rows.index < 18, 0.2, 1)
    )
    assert ladder.untested == ("p_judge", "log_probability", "response")
    assert {effect: list(steps) for effect, steps in ladder.aucs().items()} == {
        "correctness": ["alone", "surface_cues"]
    }
    assert ladder.decisions[0].verdict == "correctness"
    assert audit(rows, score).untested == ()


def test_rows_without_a_judgement_are_left_out(rows, rng):
    score = planted(rows, 2 * standard(rows["p_judge"]), rng)
    known = rng.random(len(rows)) < 0.6
    ladder = audit(rows, score, p_judge=np.where(known, rows["p_judge"], np.nan))
    assert (ladder.used == known).all()
    assert ladder.decisions[0].verdict == "self-judgement"
    expected = audit(rows[known], score[known]).aucs()["correctness"]["other_label"]
    assert vars(ladder.aucs()["correctness"]["other_label"]) == pytest.approx(vars(expected))

    scarce = np.where(rows.index < 20, rows["p_judge"], np.nan)
    ladder = audit(rows, score, p_judge=scarce, cues={"mine": cues.numeric_cue(scarce)})
    assert (ladder.untested, ladder.used.all()) == (("p_judge", "mine"), True)


@pytest.mark.parametrize(
    ("questions", "right", "enough"),
    [(30, 10, True), (29, 10, False), (40, 9, False), (0, 0, False)],
)
def test_too_few_rows(rows, questions, right, enough, rng):
    few = rows[::2][:questions].assign(correct=np.arange(questions) < right)
    ladder = audit(few, rng.normal(size=questions))
    assert (ladder.decisions[0].verdict != "too few rows") == enough == bool(ladder.aucs())


def test_noise_on_many_rows_is_no_effect(rng):
    correct, questions = np.arange(6000) % 2 == 0, [str(n // 2) for n in range(6000)]
    scores = np.column_stack([rng.normal(size=(6000, 2)), correct + 3 * rng.normal(size=6000)])
    ladder = climb(scores, correct, questions, p_judge=rng.random(6000))
    assert [d.verdict for d in ladder.decisions] == ["no effect", "no effect", "correctness"]


def test_the_questions_that_would_decide_do(rows, rng):
    def weak(count):
        some = rows[: 2 * count].drop(columns=["p_judge", "log_probability"])
        return audit(some, planted(some, 0.7 * SLOPE * some["correct"], rng, 200))

    needed = [d.questions_needed for d in weak(60).decisions if d.questions_needed]
    assert len(needed) > 80
    assert 60 < min(needed) < max(needed) <= 20 * 60
    assert verdicts(weak(int(np.median(needed))))["correctness"] > 140


def test_the_largest_margin_is_where_the_last_test_fails(rng):
    def fit(value):
        slope = Statistic(np.array([value]), rng.normal(size=(200, 1)) / 200)
        return Fit(slope, slope, 1.0)

    fits = {"alone": fit(1.0), "surface_cues": fit(0.5)}
    [largest] = Rungs(fits, {}, {"surface_cues": 0}, 199).largest_margin()
    assert 0.5 < largest < 1
    for factor in (0.99, 1.01):
        holds = Rungs(fits, {}, {"surface_cues": factor * largest}, 199).holds("surface_cues")
        assert holds[0] == (factor < 1)


def test_answers_as_often_right_as_wrong_cost_no_power(rows, rng):
    questions = rows["question"][::2].repeat(2).tolist()
    names = [f"{number * 7919:x}" for number in range(300)]
    responses = [names[row // 2 - row % 2] for row in range(600)]
    correct = np.arange(600) % 2 == 0
    steps = climb(planted(rows, correct, rng), correct, questions, responses).aucs()["correctness"]
    alone, cued = (steps[step].high - steps[step].low for step in ("alone", "surface_cues"))
    assert cued < 1.2 * alone


def test_bad_columns_are_refused(rows):
    score = np.arange(600.0)
    for scores, more in [
        (np.where(score == 3, np.nan, score), {}),
        (score[1:], {}),
        (score, {"p_judge": score}),
        (score, {"cues": {"short": np.ones((5, 1))}}),
    ]:
        with pytest.raises(NotEstimableError):
            audit(rows, scores, **more)


def test_an_audit_imports_nothing_slow():
    script = (
        "import sys, probescope.probes.ladder, probescope.probes.monitor;"
        "assert not {'numba', 'sklearn', 'scipy.stats', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_rows_of_one_subject_are_one_question_however_they_are_worded():
    rng = np.random.default_rng(0)
    correct, subjects = np.repeat(rng.random(60) < 0.5, 4), [f"s{n // 4}" for n in range(240)]
    scores = correct + np.repeat(rng.normal(size=60), 4)
    worded = climb(scores, correct, [f"q{n}" for n in range(240)], subjects=subjects)
    assert worded.questions == 60
    alone = [
        each.aucs(0)["correctness"]["alone"] for each in (worded, climb(scores, correct, subjects))
    ]
    assert alone[0].low == pytest.approx(alone[1].low)
