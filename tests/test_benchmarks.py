"""The benchmarks run, and their checks can fail. No time is asserted."""

import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

pytestmark = pytest.mark.slow


@pytest.fixture
def load(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    return lambda name: importlib.import_module(f"benchmarks.{name}")


@pytest.fixture
def models(load, tiny_llama, tmp_path):
    lines = [
        f"The city of {city} is located in {country}.,{city},{country},{country == 'Peru'}"
        for city in (f"L{'i' * length}m{vowel}" for length in range(4) for vowel in "aeiou")
        for country in ("Peru", "Latvia")
    ]
    file = tmp_path / "cities.csv"
    file.write_text("\n".join(["statement,subject,object,label", *lines]))
    return load("models").Models(str(tiny_llama[0]), str(file), tmp_path)


def model_rows(load, models):
    extraction = load("extraction").Extraction(models, share=0.5)
    assert "| Sample | 20 |" in extraction.sizes()
    return [
        extraction.padded,
        extraction.sorted,
        lambda: load("answers").measure(models, questions=1),
        lambda: load("steering").measure(models, statements=2),
    ]


def test_every_row_agrees_with_its_baseline(load, models):
    results = [measure() for measure in model_rows(load, models)]
    results += [
        *load("extraction").Extraction(models, share=0.1).flops(),
        load("solvers").measure(models, statements=40, width=48),
        load("joint_bootstrap").measure(layers=1, hidden=8),
    ]
    columns = load("results").HEADER.splitlines()[0].count("|")
    assert [result.markdown().count("|") for result in results] == [columns] * len(results)


def test_a_baseline_with_other_weights_is_noticed(load, models):
    with torch.no_grad():
        models.plain.model.layers[2].mlp.down_proj.weight *= 1.05
    for measure in model_rows(load, models):
        with pytest.raises(load("results").DisagreementError):
            measure()


def test_a_missed_target_is_marked(load):
    result = load("results").Result
    assert "| 2 times | 3 times, **missed** |" in result("", "", 4, 2, 3, "").markdown()
    assert "| 90% | 85% |" in result("", "", 9, 10, 0.85, "").markdown()


def test_the_gpu_benchmark_agrees_on_a_tiny_shape(load):
    assert len(load("gpu").measure("cuda" if torch.cuda.is_available() else "cpu", "tiny")) == 3


@pytest.mark.parametrize(("margin", "drawn", "level"), [(1.96, 0, 0.95), (1, 0.5, 0.683)])
def test_coverage_is_that_of_a_known_normal_interval(load, margin, drawn, level):
    value = np.random.default_rng(0).normal(0, (1 - drawn) ** 0.5, 20_000)
    trials = pd.DataFrame({"value": value, "low": value - margin, "high": value + margin})
    trials = trials.assign(kind="", sample="", case="", truth=0, drawn=drawn)
    (found,) = load("coverage").by_case(trials).itertuples()
    assert (found.coverage, found.ratio) == pytest.approx((level, margin / 1.96), abs=0.015)


def test_a_second_call_agrees_with_its_passes_and_a_failed_command_has_no_time(load, models):
    commands = load("commands")
    assert "activations within" in commands.measure_second_call(models, repeats=1).markdown()
    wait = next(commands.measure_waits(models, repeats=1))
    assert 0 < wait.first_output <= wait.whole
    with pytest.raises(SystemExit, match="No such command"):
        commands._wait("", ["-m", "probescope", "absent"], models.folder)
