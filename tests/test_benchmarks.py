"""The benchmarks run, and their checks can fail. No time is asserted."""

import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from probescope.app import markup
from probescope.pipelines.backends.nnsight.onednn import use_onednn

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
    """The first line of each, which starts no process."""
    extraction, texts = load("extraction"), ["Lima is in Peru. " * 3, "Riga is not in Peru."]
    return [
        lambda: next(extraction.statements(models, 20)),
        lambda: next(extraction.pooled(models, texts)),
        lambda: load("answers").measure(models, questions=1),
        lambda: load("steering").measure(models, statements=3),
    ]


def test_the_model_rows_agree_with_float32(load, models):
    results = [measure() for measure in model_rows(load, models)]
    assert [result.floor for result in results] == [2.2, 1.7, 5, 15]


def test_the_other_rows_agree_and_fill_the_table(load, models):
    results = [
        *load("extraction").long(models, ["Lima is in Peru. " * 3, "Riga is not in Peru."]),
        load("solvers").measure(models, statements=40, width=48),
        load("joint_bootstrap").measure(layers=1, hidden=8),
        load("demo").measure(models.folder, commit="0" * 40),
    ]
    columns = load("results").HEADER.splitlines()[0].count("|")
    assert [result.markdown().count("|") for result in results] == [columns] * 6
    assert isinstance(results[-1], load("results").Unmeasured)


def test_visitors_see_in_a_crowd_what_they_see_alone(load, tiny_run, monkeypatch):
    dashboard = load("dashboard")
    monkeypatch.setattr(dashboard, "_THINKING_SECONDS", (0, 0.1))
    (row,) = dashboard.visitors(count=2, changes=4, run=tiny_run)
    assert row.figure > 0 and row.agreement.startswith("8 ")


def test_a_page_with_an_error_is_noticed(load):
    dashboard = load("dashboard")
    for shown in ({"exception": {"type": "E"}}, {"html": {"body": markup.notice("", "error")}}):
        with pytest.raises(load("results").DisagreementError):
            dashboard.Visitor(None)._show((0,), dashboard.Element(**shown))


def test_a_reference_with_other_weights_is_noticed(load, models):
    with torch.no_grad():
        for block in models.plain().model.layers:
            block.mlp.down_proj.weight *= 1.2
    for measure in model_rows(load, models):
        with pytest.raises(load("results").DisagreementError):
            measure()


def test_answers_drawn_by_other_numbers_are_noticed(load, models, monkeypatch):
    monkeypatch.setattr(load("answers"), "_uniforms", lambda _, __, count: np.full(count, 0.5))
    with pytest.raises(load("results").DisagreementError, match="draws"):
        load("answers").measure(models, questions=1)


@pytest.mark.parametrize(("lengths", "size"), [([5] * 8, 4), ([1] * 7 + [90], 1)])
def test_the_baseline_is_the_fastest_way_with_its_padding(load, models, monkeypatch, lengths, size):
    def seconds(model, texts):
        return (1 + len(texts) * len(texts[-1])) * (3 if model.dtype == torch.float32 else 1)

    monkeypatch.setattr(load("models"), "timed", lambda work, repeats: (None, work()))
    way = models.fastest([[0] * length for length in lengths], (1, 2, 4), seconds)
    assert (way.dtype, way.size) == ("bfloat16", size)


def test_held_weights_count_tied_ones_once_and_packed_ones_too(load):
    model = torch.nn.Sequential(*(torch.nn.Linear(16, 16, bias=False) for _ in range(3)))
    model[:2].bfloat16()
    model[1].weight = torch.nn.Parameter(model[0].weight.data)
    assert load("memory").held_bytes(model) == 16 * 16 * (2 + 4)
    use_onednn(wide := model[2:].requires_grad_(False))
    assert load("memory").held_bytes(wide) == 16 * 16 * 4


def test_floors_and_goals_are_marked(load):
    result, limit = load("results").Result, load("results").Limit
    assert "| 2 times, met | 3 times, **missed** |" in result("", "", 4, 2, 2, "", 3).markdown()
    assert "| 90% |  | 85%, met |" in result("", "", 9, 10, None, "", 0.85).markdown()
    assert "| 1 s | 1.5 s, met | 0.5 s, **missed** |" in limit("", 1, "s", 1.5, 0.5).markdown()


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
