"""A probe's intervals with 390 true and 10 false rows."""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import log_expit
from scipy.stats import norm

from probescope.pipelines.analyses.veracity.corpus import Rows
from probescope.pipelines.analyses.veracity.estimates import Scoreboard
from probescope.pipelines.analyses.veracity.scoring import Predictions
from probescope.pipelines.core.randomness import seeded
from probescope.probes.bags import Bags

IDS = np.arange(400)
TRUE = IDS >= 10
STUDY = SimpleNamespace(replicates=200, veracity=SimpleNamespace(alpha=0.1))


def metrics(scores, seed=0):
    labels, bags = np.where(TRUE, "true", "false"), Bags.singletons(np.zeros((400, 1)))
    rows = Rows(IDS, IDS, labels, IDS, IDS < 0, bags, IDS >= 0)
    log_probs = np.column_stack([log_expit(scores), log_expit(-scores), np.full(400, -np.inf)])
    given = Predictions(("true", "false"), log_probs, log_probs.argmax(axis=1))
    board = Scoreboard(SimpleNamespace(study=STUDY, rng=partial(seeded, seed)), rows)
    return {row["metric"]: row for row in board.estimates(given, by_polarity=False)}


@pytest.mark.slow
def test_an_auc_is_covered_at_chance_and_near_one():
    for gap in (0, 3):
        noise = np.random.default_rng(gap).normal(size=(300, 400))
        aucs = [metrics(x + gap * TRUE, seed)["auc_true_false"] for seed, x in enumerate(noise)]
        truth = norm.cdf(gap / 2**0.5)
        assert np.mean([auc["low"] <= truth <= auc["high"] for auc in aucs]) >= 0.93


def test_no_error_among_ten_rows_is_not_certainty():
    found = metrics(np.where(TRUE, 5.0, -5.0))
    for metric in ("auc_true_false", "mcc", "mcc_accepted", "weighted_mcc"):
        assert found[metric]["value"] == found[metric]["high"] == 1
        assert 0.6 < found[metric]["low"] < 0.95
    assert 0.98 < found["acceptance"]["low"] < 1
