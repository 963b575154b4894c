from dataclasses import replace

import numpy as np
import pytest
from hooks import hooked_pass

from probescope import ProbescopeError
from probescope.pipelines.analyses.steering.effects import StoredDirection, sigma_and_direction
from probescope.pipelines.services.live.generation import generate
from probescope.pipelines.services.live.limits import SHARED
from probescope.pipelines.services.live.steering import (
    check_request,
    dose_response,
    steer_live,
    typed_targets,
)
from probescope.probes.nulls import rank_p_value

ALONG = StoredDirection("places", "sawmil_true", None, 1)
RIGA = "The city of Riga is located in [Latvia]."


def test_the_curve_arrives_in_steps_and_equals_each_dose_alone(run, model):
    states = list(dose_response(run, model, "places", ALONG, 3.0, 6))
    fractions = [state.fraction for state in states]
    assert fractions == sorted(fractions)
    assert fractions.index(1) == len(states) - 1
    banded = [sum(bool(effect.nulls) for effect in state.curve) for state in states if state.curve]
    assert list(dict.fromkeys(banded)) == [0, 1, 2, 3, 4]
    assert [effect.dose for effect in states[-1].curve] == [1, 2, 3, 6]
    for effect in states[-1].curve:
        alone = steer_live(run, model, layer=1, dose=effect.dose, statements=6)
        assert vars(effect.did) == pytest.approx(vars(alone.did), abs=1e-3)
        assert effect.locality.value == pytest.approx(alone.locality.value, abs=1e-4)
        nulls = [null.beta3 for null in alone.nulls]
        assert [null.beta3 for null in effect.nulls] == pytest.approx(nulls, abs=1e-3)


@pytest.mark.parametrize("count", [19, 38, 39, 59, 99])
def test_leaving_the_band_is_being_specific(run, model, count):
    effect = steer_live(run, model, statements=1)
    sizes = np.random.default_rng(0).normal(size=count)
    band = replace(effect, nulls=[replace(effect.did, beta3=size) for size in sizes]).null_reach
    assert rank_p_value(band + 1e-9, np.abs(sizes)) <= 0.05 < rank_p_value(band, np.abs(sizes))


def test_moved_tokens_equal_a_hook_and_strong_steering_changes_the_first(run, model, tiny_llama):
    (target,) = typed_targets(run, model, [RIGA])
    sigma, steer = sigma_and_direction(run, "places", ALONG)
    prompt, vector = target.case.prefix, 30 * sigma * steer
    expected = np.exp(
        [
            hooked_pass(tiny_llama[1], prompt, (1, len(prompt) - 1, sign * vector))[1][-1]
            for sign in (0, 1, -1)
        ]
    )
    (one,) = generate(model, target, 1, vector, tokens=1)
    assert one.opening == "The city of Riga is located in"
    assert len(set(expected.argmax(axis=1))) == 3
    firsts = [model.tokens.decode_after(prompt, [token]) for token in expected.argmax(axis=1)]
    assert [one.unsteered, one.added, one.subtracted] == firsts
    furthest = np.argsort(-np.abs(expected[1:] - expected[0]).max(axis=0))[:8]
    found = [(move.unsteered, move.added, move.subtracted) for move in one.moves]
    np.testing.assert_allclose(found, expected[:, furthest].T, atol=1e-4)

    *_, still = generate(model, target, 1, 0 * vector, tokens=5)
    assert still.added == still.subtracted == still.unsteered
    assert still.unsteered.startswith(one.unsteered)
    assert still.moves == ()


def test_a_text_that_ends_after_two_of_a_hundred_tokens_comes_back(
    run, model, tiny_llama, monkeypatch
):
    (target,) = typed_targets(run, model, [RIGA])
    prompt, vector = target.case.prefix, 0.5 * sigma_and_direction(run, "places", ALONG)[1]
    rows = [[], [], []]
    for sign, written in zip((0, 1, -1), rows, strict=True):
        for _ in range(3):
            steer = (1, slice(len(prompt) - 1, None), sign * vector)
            log_probs = hooked_pass(tiny_llama[1], (*prompt, *written), steer)[1]
            written.append(int(log_probs[-1].argmax()))
    stops = frozenset(written[2] for written in rows)
    assert not stops & set(rows[1][:2])
    monkeypatch.setattr(model.tokens, "end_of_turn_ids", stops)
    steps = list(generate(model, target, 1, vector, tokens=100))
    assert len(steps) == 3
    assert steps[-1].added == model.tokens.decode_after(prompt, rows[1][:2])


@pytest.mark.parametrize(
    ("statements", "message"),
    [(9, "from 1 to 8"), ([RIGA] * 9, "from 1 to 8"), (["a " * 151], "the limit is 300")],
)
def test_a_shared_server_refuses_much_work_without_the_model(statements, message):
    with pytest.raises(ProbescopeError, match=message):
        check_request(3, statements, SHARED)


def test_a_shared_server_bounds_objects_and_random_directions(run, model):
    long = ["The city of Riga is in [x🙂🙂🙂🙂]."]
    with pytest.raises(ProbescopeError, match="tokens, and the limit is 12"):
        next(dose_response(run, model, "places", ALONG, 3, long, SHARED))
    *_, last = dose_response(run, model, "places", ALONG, 3, [RIGA], replace(SHARED, nulls=2))
    assert [len(effect.nulls) for effect in last.curve] == [2] * 4
