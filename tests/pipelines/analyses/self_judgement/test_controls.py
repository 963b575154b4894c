"""Each control against a confound of its own kind, and against a real effect."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from planted_answers import SJ_AXIS, estimates, holding, planted, window

from probescope.pipelines.analyses.self_judgement.controls import (
    random_directions,
    shuffled_labels,
)
from probescope.pipelines.analyses.self_judgement.samples import main_samples
from probescope.pipelines.analyses.self_judgement.transfers import LayerActivations, Transfer
from probescope.pipelines.core.study import Control
from probescope.probes.nulls import rank_p_value

pytestmark = pytest.mark.slow

SOURCE = planted("source", 0, oc=0.3, sj=1, questions=1000)


def along_sj(values):
    return np.outer(values - np.mean(values), SJ_AXIS)


def noise(answers):
    return np.random.default_rng(7).normal(size=len(answers.o))


def ease(answers):
    """A trait of the question, which both of its answers share."""
    return noise(answers)[answers.question]


def easy_questions_are_endorsed(name, seed):
    return planted(
        name,
        seed,
        questions=3000,
        log_odds=lambda a: 3 * np.sign(a.log_odds * a.o + 4 * ease(a)),
        extra=lambda a: along_sj(2 * ease(a)),
    )


def meta_before_and_after(control, source, target, **options):
    rows = estimates(source, target, controls_run=[control], **options)
    return [window(rows, "source", "target", c).value["meta_sj"] for c in ("none", control)]


@pytest.fixture(scope="module")
def real_effect():
    def domain(name, seed, **options):
        return planted(name, seed, 0.3, 1, xy_log_odds=lambda a: 0.9 * a.log_odds, **options)

    return estimates(
        domain("a", 0),
        domain("b", 1),
        domain("quiz", 2, kind="choice", questions=150),
        second_draw=[domain("a", 3), domain("b", 4)],
        controls_run=get_args(Control),
        layers=(2, 3),
    )


def test_every_control_keeps_a_real_effect(real_effect):
    assert set(real_effect.control) == {"none", *get_args(Control)}
    assert set(real_effect.status) == {"ok"}
    assert (real_effect.query("statistic == 'meta_sj'").value > 0.8).all()
    assert (real_effect.query("statistic in ['meta_sj_coefficient', 'delta_fe']").low > 0).all()


def test_each_control_runs_where_it_applies(real_effect):
    targets = real_effect.query("source == 'a'").groupby("control").target.agg(set)
    assert targets.pop("letter_effects") == {"quiz"}
    assert targets.pop("second_draw") == {"a", "b"}
    assert targets.pop("random_directions") == {"b", "quiz"}
    assert all(names == {"a", "b", "quiz"} for names in targets)


def test_the_sweep_filters_single_rows_at_each_threshold(real_effect):
    answers = planted("b", 1)
    conflict = answers.correct != (answers.log_odds > 0)
    swept = window(real_effect, "a", "b", "threshold_sweep").loc["delta_cb"]
    sure = np.maximum(answers.p_judge, 1 - answers.p_judge)
    assert swept.threshold.tolist() == [0.5, 0.6, 0.7, 0.8]
    assert swept.n.tolist() == [(conflict & (sure >= tau)).sum() for tau in swept.threshold]


def test_source_fixed_effects_remove_a_trait_of_the_question():
    source = easy_questions_are_endorsed("source", 1)
    target = planted("target", 2, sj=0.3, questions=2000)
    # Here the trait hides a real effect of the opposite sign, which only the pairs can show.
    hidden = replace(
        source, activations=lambda n: source.activations(n) - along_sj(source.log_odds / 10)
    )
    before, after = meta_before_and_after("source_fixed_effects", hidden, target)
    assert before > 0.6
    assert after < 0.4


def test_target_fixed_effects_remove_a_trait_of_the_question():
    target = easy_questions_are_endorsed("target", 1)
    rows = estimates(SOURCE, target, controls_run=["target_fixed_effects"])
    for source in ("source", "target"):
        assert window(rows, source, "target").value["meta_sj"] > 0.8
        adjusted = window(rows, source, "target", "target_fixed_effects")
        assert adjusted.value["meta_sj_coefficient"] == pytest.approx(0, abs=0.04)


@pytest.mark.parametrize(
    ("control", "cue"),
    [
        ("residualised", "log_prob"),
        ("residualised", "n_tokens"),
        ("length_matched", "rendered_length"),
    ],
)
def test_a_surface_cue_is_removed(control, cue):
    target = planted(
        "target",
        1,
        questions=2000,
        extra=lambda a: along_sj(getattr(a, cue) / 5),
        **{cue: lambda a: np.round(40 + 4 * np.sign(a.log_odds) + 5 * noise(a))},
    )
    before, after = meta_before_and_after(control, SOURCE, target)
    assert before > 0.75
    assert after == pytest.approx(0.5, abs=0.05)


def test_a_favourite_letter_is_removed_only_by_letter_effects():
    target = planted(
        "target",
        1,
        kind="choice",
        questions=1000,
        log_odds=lambda a: 3 * np.sign(noise(a) + np.where(a.sample == 1, 1.5, -1)),
        extra=lambda a: along_sj(4 * (a.sample == 1)),
    )
    assert meta_before_and_after("residualised", SOURCE, target)[1] > 0.7
    assert meta_before_and_after("letter_effects", SOURCE, target)[1] == pytest.approx(
        0.5, abs=0.05
    )


def test_xy_labels_remove_a_mere_urge_to_say_yes():
    def unrelated(answers):
        return np.where(answers.question % 10, 3 * np.sign(noise(answers)), np.nan)

    def urge(answers):
        return np.random.default_rng(8).choice([-3.0, 3.0], len(answers.o))

    target = planted("target", 1, sj=1, questions=2000, log_odds=urge, xy_log_odds=unrelated)
    before, after = meta_before_and_after("xy_labels", SOURCE, target)
    assert before > 0.85
    assert after == pytest.approx(0.5, abs=0.05)


def test_the_second_draw_exposes_an_accident_of_the_first():
    again = [SOURCE, planted("target", 2, questions=2000)]
    first = planted("target", 1, sj=1)
    before, after = meta_before_and_after("second_draw", SOURCE, first, second_draw=again)
    assert before > 0.85
    assert after == pytest.approx(0.5, abs=0.05)


def test_the_sweep_exposes_an_effect_of_unsure_answers_alone():
    target = planted(
        "target",
        1,
        questions=3000,
        log_odds=lambda a: 2 * noise(a),
        extra=lambda a: along_sj(2 * a.s * (abs(a.log_odds) < 1)),
    )
    rows = estimates(SOURCE, target, controls_run=["threshold_sweep"])
    meta = window(rows, "source", "target", "threshold_sweep").loc["meta_sj"].value
    assert meta.iloc[0] > 0.7
    assert meta.iloc[-1] == pytest.approx(0.5, abs=0.05)


def test_pairs_of_two_kinds_are_a_singular_design():
    source = planted("a", 0, log_odds=lambda a: 3 * np.sign(ease(a)))
    rows = estimates(source, controls_run=["source_fixed_effects", "target_fixed_effects"])
    reasons = rows.query("control != 'none' and rule == 'absolute'").reason
    assert reasons.str.contains("singular").tolist() == [True] * 8


NULLS = [(shuffled_labels, 0), (shuffled_labels, 1), (random_directions, 1)]


def null_measure(null, target, seed, sj, questions=100):
    domains = [planted(d, 2 * seed + n, sj=sj, questions=questions) for n, d in enumerate("ab")]
    with holding(*domains, seed=seed) as context:
        samples = main_samples(context, "absolute")
    return null(Transfer(samples[0], samples[target]))


@pytest.mark.parametrize(("null", "target"), NULLS)
def test_without_an_effect_null_p_values_are_uniform(null, target):
    draws = [
        null_measure(null, target, seed, 0, 150).at(LayerActivations(3))[0] for seed in range(100)
    ]
    p_values = np.array([rank_p_value(drawn[0], drawn[1:]) for drawn in draws])
    assert np.mean(p_values <= 0.05) <= 0.11
    assert np.mean(abs(p_values - 0.5) < 0.25) == pytest.approx(0.5, abs=0.15)


@pytest.mark.parametrize(("null", "target"), NULLS)
def test_a_null_draw_is_the_same_at_every_layer(null, target):
    measure = null_measure(null, target, 0, sj=2)
    assert (
        np.corrcoef(measure.at(LayerActivations(2))[0, 1:], measure.at(LayerActivations(3))[0, 1:])[
            0, 1
        ]
        > 0.5
    )


def test_a_real_effect_stands_above_both_nulls(real_effect):
    nulls = real_effect.query("p_value.notna() and statistic == 'meta_sj'")
    assert set(nulls.control) == {"shuffled_labels", "random_directions"}
    assert (nulls.p_value <= 0.05).all()
    assert ((nulls.low < 0.5) & (nulls.high > 0.5)).all()
