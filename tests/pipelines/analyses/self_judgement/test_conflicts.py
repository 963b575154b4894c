from dataclasses import replace
from typing import get_args

import duckdb
import numpy as np
import pytest
from planted_answers import HIDDEN, OC_AXIS, SJ_AXIS, estimates, holding, planted, window
from run_files import write_run
from scipy.stats import norm

from probescope.db.writer import publish
from probescope.pipelines.analyses.self_judgement.conflicts import (
    conflict_tables,
)
from probescope.pipelines.analyses.self_judgement.controls import control_tables
from probescope.pipelines.analyses.self_judgement.experiments import (
    main_experiments,
    over_window,
    run_experiments,
)
from probescope.pipelines.analyses.self_judgement.samples import main_samples
from probescope.pipelines.analyses.self_judgement.transfers import LayerActivations, Transfer
from probescope.pipelines.core.study import Control
from probescope.probes.window import window_layers

AUCS = ["mix_c_over_b", "oc_c_over_b", "meta_sj", "truth_oc"]


def planted_auc(effect):
    """Of two classes at +-effect along the direction, in noise of variance 1."""
    return norm.cdf(2 * effect / 2**0.5)


@pytest.mark.parametrize(
    ("depth", "first", "last"), [(28, 11, 21), (32, 13, 24), (48, 19, 37), (16, 6, 12)]
)
def test_the_window_is_the_papers(depth, first, last):
    assert window_layers(depth) == list(range(first, last + 1))


def test_planted_directions_and_aucs_are_recovered():
    domains = [planted(name, n, oc=0.3, sj=0.7, questions=2000) for n, name in enumerate("ab")]
    domains.append(planted("c", 2, oc=0.3, sj=0.7, questions=1000, kind="choice"))
    with holding(*domains) as context:
        tables = conflict_tables(context)
        assert len(main_samples(context, "relative")[0].activations(3)) == 2800
    found = tables["directions"].query("source == 'a' and rule == 'absolute'")
    readout = found.set_index("direction").readout
    assert readout["W_meta"] == pytest.approx(1.4 * SJ_AXIS, abs=0.12)
    assert readout["W_truth"] == pytest.approx(0.6 * OC_AXIS, abs=0.12)
    assert set(tables["directions"].source) == {"a", "b"}

    mix = planted_auc((0.7**2 - 0.3**2) / np.hypot(0.7, 0.3))
    for target in "abc":
        value = window(tables["conflict_estimates"], "a", target).value
        assert value["mix_c_over_b"] == pytest.approx(mix, abs=0.04)
        assert value["meta_sj"] == pytest.approx(planted_auc(0.7), abs=0.04)
        assert value["truth_oc"] == pytest.approx(planted_auc(0.3), abs=0.06)
        assert value["delta_cb"] == pytest.approx(value["meta_sj"] - value["truth_oc"])


@pytest.mark.parametrize(("oc", "sj", "side"), [(0, 1, 1), (1, 0, -1)])
def test_the_conflict_test_follows_whichever_effect_is_planted(oc, sj, side):
    rows = estimates(planted("a", 0, oc, sj), planted("b", 1, oc, sj))
    for target in "ab":
        assert (side * (window(rows, "a", target).value[AUCS[:2]] - 0.5) > 0.3).all()


def test_an_effect_that_reverses_in_the_target_is_reported_below_chance():
    rows = estimates(planted("a", 0, oc=1, sj=1), planted("b", 1, oc=-1, sj=-1))
    assert (window(rows, "a", "b").high[["meta_sj", "truth_oc"]] < 0.2).all()
    assert (window(rows, "b", "b").low[["meta_sj", "truth_oc"]] > 0.8).all()


def test_no_effect_gives_chance():
    rows = estimates(planted("a", 0, questions=2000), planted("b", 1, questions=2000))
    assert rows.query("statistic in @AUCS").value.to_numpy() == pytest.approx(0.5, abs=0.06)


def test_repeated_questions_with_random_labels_give_chance():
    once = planted("a", 0, questions=400)
    rows = np.tile(np.arange(800), 4)
    memorable = np.random.default_rng(0).normal(size=(800, 400)).astype(np.float32)
    arrays = {k: v[rows] for k, v in vars(once).items() if isinstance(v, np.ndarray)}
    grouped = replace(once, **arrays, activations=lambda layer: memorable[rows])
    leaky = replace(grouped, question_id=(np.arange(3200) // 2).astype(str))
    assert window(estimates(grouped), "a", "a").value["meta_sj"] == pytest.approx(0.5, abs=0.1)
    assert window(estimates(leaky), "a", "a").value["meta_sj"] > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("target", [0, 1], ids=["held out", "joint"])
def test_intervals_cover_the_planted_auc(target):
    covered = []
    for seed in range(200):
        domains = [planted(d, 2 * seed + n, oc=0.6, sj=0.6) for n, d in enumerate("ab")]
        with holding(*domains, seed=seed, replicates=200) as context:
            samples = main_samples(context, "absolute")
        measure = over_window(Transfer(samples[0], samples[target]))
        meta = measure.intervals(measure.at(LayerActivations(3)))[0]
        covered.append(meta.low <= planted_auc(0.6) <= meta.high)
    assert 0.9 <= np.mean(covered) <= 0.99


def held_out_curve(answers, seed):
    with holding(answers, seed=seed) as context:
        (sample,) = main_samples(context, "absolute")
    curve = next(main_experiments(Transfer(sample, sample)))
    (row,) = (r.row() for r in run_experiments(context, [curve], "") if r.layer is not None)
    return row


def test_a_held_out_band_covers_chance_when_there_is_no_effect():
    rows = [held_out_curve(planted("a", seed, questions=150), seed) for seed in range(200)]
    assert np.mean([row["low"] <= 0.5 <= row["high"] for row in rows]) >= 0.93


def test_a_held_out_estimate_hardly_depends_on_the_folds():
    answers = planted("a", 0, questions=80)
    assert np.ptp([held_out_curve(answers, seed)["value"] for seed in range(10)]) < 0.05


def test_the_peak_is_the_layer_of_the_planted_effect():
    def peaked(name, seed):
        weak, strong = planted(name, seed, oc=1), planted(name, seed, oc=1, sj=2)
        return replace(weak, activations=lambda n: (strong if n == 5 else weak).activations(n))

    with holding(peaked("a", 0), peaked("b", 1), layers=(0, 3, 5)) as context:
        assert conflict_tables(context)["peak_layers"].layer.tolist() == [5, 5]


def finished(tmp_path, *domains, **options):
    """Every table, with every control, as it comes back from a run file."""
    path = write_run(tmp_path / "run.duckdb")
    with holding(*domains, second_draw=domains, controls=get_args(Control), **options) as context:
        publish(path, conflict_tables(context), "conflicts", 0, fresh=False)
        publish(path, control_tables(context), "controls", 0, fresh=False)
    with duckdb.connect(path, read_only=True) as file:
        names = ["conflict_estimates", "directions", "peak_layers"]
        run = {name: file.table(name).df() for name in names}
    rows = run["conflict_estimates"]
    assert (rows.value.isna() == (rows.status == "not_estimable")).all()
    assert (rows.value.isna() == rows.reason.notna()).all()
    key = ["source", "target", "rule", "threshold", "draw", "control", "statistic", "layer"]
    assert not rows.duplicated(key).any()
    return rows, run


def test_a_model_that_always_says_yes_is_pointed_to_the_relative_rule(tmp_path):
    yes = planted("a", 0, sj=1, log_odds=lambda a: a.log_odds + 7)
    rows, run = finished(tmp_path, yes)
    reason = window(rows, "a", "a").reason["delta_cb"]
    assert reason.startswith("B and D are empty in a")
    assert "use the relative rule" in reason
    assert set(rows.query("rule == 'absolute'").status) == {"not_estimable"}
    assert set(window(rows, "a", "a", rule="relative").status) == {"ok"}
    assert run["directions"].query("rule == 'absolute'").direction.tolist() == ["W_oc"]


def test_a_domain_with_no_pairs_leaves_the_others_alone(tmp_path):
    rows, run = finished(tmp_path, planted("a", 0), planted("none", 1, questions=0))
    assert rows.query("source == 'none' or target == 'none'").reason.str.contains("funnel").all()
    assert set(window(rows, "a", "a").status) == {"ok"}
    assert run["peak_layers"].empty


def test_a_cell_of_three_rows_stops_only_what_uses_it(tmp_path):
    def three_in_b(a):
        return np.where(a.correct, np.where(a.question < 3, -3, 3), 3 * np.sign(a.log_odds))

    rows, _ = finished(tmp_path, planted("a", 0, log_odds=three_in_b), planted("b", 1))
    outward = window(rows, "a", "b")
    assert outward.status[AUCS].tolist() == ["ok", "ok", "not_estimable", "not_estimable"]
    assert outward.reason["meta_sj"].startswith("B has 3 rows in a")
    assert window(rows, "b", "a").reason.str.contains("Add questions").all()


def test_layers_outside_the_window_give_curves_and_say_what_to_add(tmp_path):
    rows, _ = finished(tmp_path, planted("a", 0), planted("b", 1), layers=(0, 5))
    assert window(rows, "a", "b").reason.str.contains("from 2 to 4").tolist() == [True] * 5
    assert set(rows[rows.layer.notna()].status) == {"ok"}


def test_constant_activations_give_no_direction_and_no_auc(tmp_path):
    flat = replace(planted("a", 0), activations=lambda layer: np.ones((600, HIDDEN), np.float32))
    rows, run = finished(tmp_path, flat)
    assert set(rows.status) == {"not_estimable"}
    assert run["directions"].empty
