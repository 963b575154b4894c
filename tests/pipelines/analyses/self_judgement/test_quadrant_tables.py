import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from probescope.pipelines.analyses.self_judgement.quadrants import (
    JudgedAnswers,
    main_sample,
    quadrant_tables,
)
from probescope.pipelines.core.study import SelfJudgementSettings

SETTINGS = SelfJudgementSettings()


def judged(p_judge, correct=None, questions=None, kind="name"):
    p_judge = np.array(p_judge, float)
    rows = np.arange(len(p_judge))
    return JudgedAnswers(
        domain="films",
        kind=kind,
        question_id=(rows // 2).astype(str) if questions is None else np.array(questions),
        sample=rows % 2,
        correct=rows % 2 == 0 if correct is None else np.array(correct, bool),
        log_odds=logit(p_judge),
        p_judge=p_judge,
        xy_log_odds=None,
        log_prob=np.zeros(len(rows)),
        n_tokens=rows,
        rendered_length=rows,
        activations=lambda layer: pytest.fail("counting needs no activations"),
    )


def published_sweep(public_data, name):
    path = public_data / "judged_answers" / f"{name}.jsonl"
    log = pd.read_json(path, lines=True, precise_float=True)
    answers = judged(log.p_self_judgement, log.objective_correctness, log.pair_id)
    return quadrant_tables(answers, SETTINGS)["quadrant_sweep"].query("rule == 'absolute'")


@pytest.mark.parametrize(
    ("name", "pairs", "counts"),
    [
        ("qwen25_7b_movies", 912, [769, 143, 370, 542]),
        ("qwen25_14b_movies", 1660, [470, 1190, 150, 1510]),
        ("olmo3_7b_math", 362, [258, 104, 221, 141]),
    ],
)
def test_the_published_main_samples_come_out(public_data, name, pairs, counts):
    main = published_sweep(public_data, name).query("main")
    assert main.n.tolist() == counts
    assert set(main.questions) == {pairs}


def test_the_published_single_row_counts_come_out(public_data):
    rows = published_sweep(public_data, "qwen25_7b_movies").query("filter == 'rows'")
    counts = rows.groupby("threshold").n.apply(list)
    assert counts[0.5] == [902, 199, 454, 647]
    assert counts[0.6] == [875, 184, 433, 630]
    assert counts[0.7] == [838, 162, 407, 600]


def test_one_unsure_answer_drops_its_pair_but_not_a_forced_choice():
    p_judge = [0.9, 0.5, 0.3, 0.7]
    assert main_sample(judged(p_judge), "absolute", SETTINGS).tolist() == ["", "", "B", "C"]
    choices = judged(p_judge, kind="choice")
    assert main_sample(choices, "absolute", SETTINGS).tolist() == ["A", "", "B", "C"]
    assert set(quadrant_tables(choices, SETTINGS)["quadrant_sweep"]["filter"]) == {"rows"}


def test_the_main_counts_are_those_of_the_stored_rows_at_thresholds_off_the_grid():
    answers = judged(np.random.default_rng(0).random(200))
    tables = quadrant_tables(answers, SelfJudgementSettings(tau=0.725, share=0.333))
    main = tables["quadrant_sweep"].query("main").set_index(["rule", "quadrant"])
    assert main.threshold.tolist() == [0.725] * 4 + [0.333] * 4
    stored = tables["answer_quadrants"].groupby(["rule", "quadrant"]).size()
    assert main.n.to_dict() == stored.to_dict()
    relative = main.loc["relative"]
    assert (answers.p_judge <= relative.low_cut["A"]).sum() == 66
    assert (answers.p_judge >= relative.high_cut["A"]).sum() == 66


def test_an_empty_domain_has_a_zero_for_every_cell_of_the_grid():
    tables = quadrant_tables(judged([]), SETTINGS)
    sweep = tables["quadrant_sweep"]
    assert len(sweep) == 4 * (2 * 50 + 46)
    assert not sweep.n.any()
    assert sweep.main.sum() == 8
    assert tables["answer_quadrants"].empty
