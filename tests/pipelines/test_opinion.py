import numpy as np
import pandas as pd
import pytest
from run_files import write_run
from sklearn.metrics import roc_auc_score

from probescope.db.reader import Run
from probescope.pipelines import EXAMPLE_RUN
from probescope.pipelines.analyses.opinion import noun, standing, standings
from probescope.probes.estimate import Estimate


def answers(yes, swapped, seed=0, n=1200):
    """`yes` and `swapped` weigh a belief and the answer's length in each of the two judgements."""
    rng = np.random.default_rng(seed)
    belief, length, *noise = rng.normal(size=(4, n))
    tokens = np.round(20 + 4 * length)
    return pd.DataFrame(
        {
            "question_id": np.arange(n) // 2,
            "endorsed": yes[0] * belief + yes[1] * length + noise[0] > 0,
            "xy_log_odds": swapped and swapped[0] * belief + swapped[1] * length + noise[1],
            "answer_length": tokens,
            "rendered_length": tokens + rng.integers(20, 40, n),
        }
    )


@pytest.mark.parametrize(
    ("yes", "swapped", "verdict"),
    [
        ((2, 0), (2, 0), "opinion"),
        ((2, 0.6), (2, 0.6), "opinion"),
        ((2, 0), (0, 0), "fails the swap"),
        ((2, 0), (-2, 0), "fails the swap"),
        ((2, 0), None, "untested"),
        ((0, -3), None, "length"),
        ((1, 3), (2, 0), "length"),
        ((0, 0.5), (0, 2), "length"),
    ],
)
def test_a_planted_judgement_gets_its_standing(yes, swapped, verdict):
    found = standing("maths", "absolute", answers(yes, swapped))
    assert found.verdict == verdict
    assert (found.noun == "opinion") == (verdict == "opinion")


def test_unrelated_judgements_seldom_pass():
    found = [standing("maths", "absolute", answers((2, 0), (0, 0), s, 120)) for s in range(100)]
    assert sum(each.verdict == "opinion" for each in found) <= 6


def test_the_direction_must_predict_the_swapped_judgement_too():
    rows = answers((2, 0), (2, 0))
    for low, verdict in ((0.44, "fails the swap"), (0.51, "opinion")):
        assert standing("maths", "absolute", rows, Estimate(0.6, low, 0.7)).verdict == verdict


def test_the_two_orders_of_x_and_y_must_agree_where_a_run_has_them(tmp_path):
    rows = answers((2, 0), (2, 0), n=200).rename(columns={"answer_length": "n_tokens"})
    rows = rows.assign(
        question_id=rows.question_id.astype(str), sample=rows.index % 2, correct=True
    )
    rows["quadrant"] = rows.pop("endorsed").map({True: "A", False: "D"})
    bounds = {"agree": (0.51, 0.7), "unrelated": (0.44, 0.7), "letters": (0.1, 0.3)}
    rows = pd.concat(rows.assign(domain=domain) for domain in [*bounds, "few", "earlier"])
    key = ["domain", "question_id", "sample"]
    path = write_run(
        tmp_path / "run.duckdb",
        answers=rows[[*key, "correct"]].assign(response="x"),
        judgements=rows.drop(columns="quadrant").assign(draw=0),
        answer_quadrants=rows[[*key, "quadrant"]].assign(rule="absolute"),
        quadrant_sweep=[
            {"domain": domain, "rule": "absolute", "threshold": 0.7, "filter": "rows", "main": True}
            | {"quadrant": "A", "n": 50, "questions": 100}
            for domain in rows.domain.unique()
        ],
        label_orders=[
            {"domain": domain, "value": low + 0.1, "low": low, "high": high, "n": 9, "status": "ok"}
            for domain, (low, high) in bounds.items()
        ]
        + [{"domain": "few", "n": 3, "status": "not_estimable", "reason": "Too few."}],
    )
    found = standings(Run(path))
    passed = {domain for domain, own in found.items() if own.verdict == "opinion"}
    assert passed == {"agree", "few", "earlier"}
    assert {found[domain].verdict for domain in found.keys() - passed} == {"fails the swap"}
    assert "0.44" in found["unrelated"].sentence


def test_a_model_that_hardly_says_no_is_untested():
    rows = answers((2, 0), (2, 0)).sort_values("endorsed", ascending=False)
    rows = rows.head(rows.endorsed.sum() + 9)
    assert standing("maths", "absolute", rows).verdict == "untested"


def test_one_domain_that_fails_withholds_the_word():
    good, bad = (standing("d", "absolute", answers((2, 0), xy)) for xy in ((2, 0), (0, 0)))
    assert noun([good]) == "opinion" != noun([good, bad]) == noun([])


def test_the_examples_agreement_is_scikit_learns():
    run = Run(EXAMPLE_RUN)
    judged = run.table("judgements", draw=0)
    found = standings(run)
    assert found
    for domain, own in found.items():
        rows = run.table("answer_quadrants", domain=domain, rule=own.rule).merge(judged)
        rows = rows.dropna(subset="xy_log_odds")
        expected = roc_auc_score(rows.quadrant.isin(["A", "C"]), rows.xy_log_odds)
        assert own.agreement.value == pytest.approx(expected)
