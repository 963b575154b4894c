import numpy as np
import pytest
import statsmodels.api as sm

from probescope.db.reader import Run
from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.interventions import (
    judgement_effect,
    judgement_shifts,
    statement_effect,
)
from probescope.pipelines.services.run_model import live_model
from probescope.probes.did import difference_in_differences


def test_a_judgement_effect_is_clustered_by_question_and_ranked_by_size():
    rng = np.random.default_rng(0)
    questions = np.repeat(np.arange(40), 2)
    shifts = rng.normal(-1, 1, 40)[questions] + rng.normal(0, 0.1, 80)
    effect = judgement_effect(np.outer([1, 0.5, -2, 0], shifts), questions, 4000, rng)
    clustered = sm.OLS(shifts, np.ones(80)).fit("pinv", "cluster", {"groups": questions}, True)
    assert (effect.value, effect.n) == (pytest.approx(shifts.mean()), 80)
    assert [effect.low, effect.high] == pytest.approx(clustered.conf_int()[0], abs=0.015)
    assert (effect.null.draws, effect.null.p_value) == (3, 2 / 4)


def test_statements_that_do_not_differ_give_a_reason_and_no_interval():
    cells = np.random.default_rng(0).normal(size=(6, 4))
    one, still, own = map(difference_in_differences, (cells[:1], 0 * cells, cells))
    assert [statement_effect(did).estimable for did in (one, still, own)] == [False, False, True]
    assert statement_effect(own, [still]).null.p_value == 1 / 2


def test_the_last_layer_cannot_steer_a_judgement(tiny_run):
    model = live_model(Run(tiny_run))
    with pytest.raises(NotEstimableError, match="last layer"):
        judgement_shifts(model, "any", [], model.n_layers - 1, np.ones((1, 1)))
