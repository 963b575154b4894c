import numpy as np
import pytest
from hooks import hooked_pass

from probescope import ProbescopeError
from probescope.db.reader import Run
from probescope.pipelines.analyses.interventions import held_out_targets
from probescope.pipelines.services.live.steering import steer_live
from probescope.pipelines.services.run_model import live_model

OURS = {"direction": "sawmil_true", "dose": 3.0}


@pytest.fixture(scope="module")
def run(tiny_run):
    return Run(tiny_run)


@pytest.fixture(scope="module")
def model(run):
    return live_model(run)


def test_stored_cells_equal_a_hook_at_a_dose_worked_out_by_hand(run, model, tiny_llama):
    _, plain = tiny_llama
    (row,) = run.records("directions", direction="sawmil_true", layer=1)
    theta = np.array(row["steer"])
    calibration = [
        hooked_pass(plain, model.tokens.statement(text).ids)[0][1, -1]
        for text in run.table("statements", split="calibration")["text"]
    ]
    vector = 3 * np.std(calibration @ theta, ddof=1) * theta
    for target in held_out_targets(run, model, "places", 6):
        (source,) = run.records("statements", statement_id=target.statement_id)
        assert (source["split"], source["label"], source["negated"]) == ("test", "true", False)
        (stored,) = run.records(
            "steered_statements", **OURS, layer=1, statement_id=target.statement_id
        )
        prefix, (correct, random) = target.case.prefix, target.case.continuations
        assert model.tokens.decode_after(prefix, correct.ids).strip() == target.object
        assert len(random.ids) == len(correct.ids)
        for name, continuation in (("correct", correct), ("random", random)):
            ids, at = prefix + continuation.ids, np.arange(len(continuation.ids)) + len(prefix) - 1
            before = hooked_pass(plain, ids)[1][at, continuation.ids].sum()
            for side, sign in (("plus", 1), ("minus", -1)):
                after = hooked_pass(plain, ids, (1, len(prefix) - 1, sign * vector))[1]
                change = after[at, continuation.ids].sum() - before
                assert stored[f"{name}_{side}"] == pytest.approx(change, abs=1e-3)


def test_the_median_layer_is_the_one_ranked_among_nulls(run):
    rows = run.table("steering_effects", **OURS).sort_values("beta3")
    assert rows["representative"].tolist() == [False, True, False]
    median = rows.iloc[1]
    as_large = (np.abs(median["null_beta3"]) >= abs(median["beta3"])).sum()
    assert len(median["null_beta3"]) == 19
    assert median["null_p_value"] == (1 + as_large) / 20


def test_live_steering_repeats_the_stored_estimate(run, model):
    (stored,) = run.records("steering_effects", **OURS, representative=True)
    live = steer_live(run, model, **OURS, layer=stored["layer"], statements=6)
    assert live.did.beta3 == pytest.approx(stored["beta3"], abs=1e-4)
    assert [null.beta3 for null in live.nulls] == pytest.approx(stored["null_beta3"], abs=1e-4)


def test_a_direction_that_the_run_lacks_is_stored_with_the_reason(run):
    for row in run.records("steering_effects", direction="W_meta"):
        assert (row["status"], row["beta3"]) == ("not_estimable", None)
        assert "no W_meta direction" in row["reason"]
    assert len(run.table("steering_effects", direction="W_meta")) == 2


def test_one_typed_statement_gives_four_numbers_and_no_interval(run, model):
    marked = steer_live(run, model, statements=["Riga is in [Latvia].", " ", "Riga is in Latvia."])
    assert (marked.did.n, marked.did.low, marked.statements[0].object) == (1, None, "Latvia")
    assert marked.did.correct_plus != 0


def test_a_dose_of_zero_is_no_steering(run, model):
    effect = steer_live(run, model, dose=0, statements=3)
    assert (effect.did.beta3, effect.null_p_value, effect.specific) == (0, 1, False)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"direction": "sawmill_true"}, "Did you mean 'sawmil_true'"),
        ({"rule": "relative"}, "sawmil_true has none"),
        ({"layer": 7}, "Choose from: 0, 1, 2"),
        ({"dose": float("nan")}, "dose from 0"),
        ({"statements": 0}, "from 1 to"),
        ({"statements": ["[Riga] is nice."]}, "too little before its object"),
        ({"statements": ["A is [b] or [c]."]}, "exactly one object"),
    ],
)
def test_a_bad_choice_is_refused(run, model, choice, message):
    with pytest.raises(ProbescopeError, match=message):
        steer_live(run, model, **choice)
