from importlib.resources import files
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from probescope.db.reader import Run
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


def test_a_model_that_hardly_says_no_is_untested():
    rows = answers((2, 0), (2, 0)).sort_values("endorsed", ascending=False)
    rows = rows.head(rows.endorsed.sum() + 9)
    assert standing("maths", "absolute", rows).verdict == "untested"


def test_one_domain_that_fails_withholds_the_word():
    good, bad = (standing("d", "absolute", answers((2, 0), xy)) for xy in ((2, 0), (0, 0)))
    assert noun([good]) == "opinion" != noun([good, bad]) == noun([])


def test_the_examples_agreement_is_scikit_learns():
    run = Run(Path(str(files("probescope.pipelines") / "example" / "example.duckdb")))
    judged = run.table("judgements", draw=0)
    found = standings(run)
    assert found
    for domain, own in found.items():
        rows = run.table("answer_quadrants", domain=domain, rule=own.rule).merge(judged)
        rows = rows.dropna(subset="xy_log_odds")
        expected = roc_auc_score(rows.quadrant.isin(["A", "C"]), rows.xy_log_odds)
        assert own.agreement.value == pytest.approx(expected)
