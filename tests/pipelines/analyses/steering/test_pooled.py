import numpy as np
import pytest
from run_files import write_run
from statsmodels.stats.meta_analysis import combine_effects

from probescope.db.reader import Run
from probescope.pipelines.analyses.steering.pooled import pool_steering

BETA3 = np.array([2.0, -1.5, 0.1, 0.9])
P_VALUES = [0.001, 0.02, 0.8, 0.045]  # the last passes alone, and not after the correction


def effect(number, **changes):
    beta3 = BETA3[number]
    return {
        "dataset": "d",
        "source": "d",
        "direction": "svm_true",
        "layer": 1,
        "dose": 3.0,
        "representative": True,
        "beta3": beta3,
        "standard_error": 0.4,
        "low": beta3 - 0.8,
        "high": beta3 + 0.8,
        "p_value": P_VALUES[number],
        "residual_sd": 2.0,
        "nie": abs(beta3) / 2,
        "null_nie": [0.1, 0.3],
        "null_t_test_p": [0.0001, 0.9],
        "null_p_value": 0.05 if number == 0 else 0.5,
        "n": 100,
        "status": "ok",
    } | changes


def run_of(path, model, *rows):
    return Run(write_run(path, {"model": model, "model_revision": model}, steering_estimates=rows))


def test_representative_layers_are_pooled_once_each(tmp_path):
    other_layer = effect(0, representative=False, layer=2, beta3=50.0)
    runs = [run_of(tmp_path / f"{n}.duckdb", f"m{n}", effect(n), other_layer) for n in range(4)]
    smaller_repeat = run_of(tmp_path / "again.duckdb", "m2", effect(0, n=24))
    pooled = pool_steering([smaller_repeat, *runs])
    (row,) = pooled.summary.to_dict("records")
    assert (pooled.repeats, row["n"]) == (1, 4)
    assert (row["success"], row["positive"], row["specific"]) == (2, 1, 1)
    assert (row["null_success_rate"], row["null_nie"]) == pytest.approx((0.5, 0.2))
    for name, effects in (("nie", np.abs(BETA3) / 2), ("signed_nie", BETA3 / 2)):
        expected = combine_effects(effects, np.full(4, 0.2**2), method_re="dl")
        assert row[name] == pytest.approx(expected.mean_effect_re)
        assert row[f"{name}_tau2"] == pytest.approx(expected.tau2)


def test_a_w_direction_is_pooled_for_each_domain_and_counts_once_for_its_rules(tmp_path):
    origins = [("b", "relative"), ("b", "absolute"), ("a", "relative"), ("c", "absolute")]
    rows = [
        effect(number, direction="W_meta", source=source, rule=rule)
        for number, (source, rule) in enumerate(origins)
    ]
    pooled = pool_steering([run_of(tmp_path / "a.duckdb", "m", *rows)])
    assert pooled.summary[["domain", "n"]].to_numpy().tolist() == [["a", 1], ["b", 1], ["c", 1]]
    assert pooled.summary["signed_nie"].tolist() == pytest.approx(BETA3[[2, 1, 3]] / 2)
    assert pooled.repeats == 1


def test_runs_without_steering_pool_to_nothing(tmp_path):
    assert pool_steering([Run(write_run(tmp_path / "a.duckdb"))]).summary.empty
