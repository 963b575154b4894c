"""What each command imports, which is most of the time to its first output."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import probescope
from probescope.pipelines import EXAMPLE_RUN
from probescope.pipelines.backends.nnsight.notes import lone_processor

pytestmark = pytest.mark.slow

MODELS = {"torch", "transformers", "nnsight"}
FITTING = {"numba", "sklearn", "scipy.stats"}
DRAWING = {"altair", "streamlit"}
TABLES = {"pandas", "duckdb"}
SCORES = Path(__file__).parents[1] / "examples" / "scores.csv"

COMMAND = """
from probescope.cli import app
assert not app(json.loads(sys.argv[1]), standalone_mode=False)
"""
FIT = """
import pandas, probescope
rows = pandas.read_csv("rows.csv")
probe = probescope.fit_probe(sys.argv[1], rows.statement, rows.label, probe="mean_difference")
probe.save(sys.argv[2])
"""
PAGES = """
import pkgutil, probescope.app.shell, probescope.app.pages as pages
for page in pkgutil.iter_modules(pages.__path__):
    __import__(f"{pages.__name__}.{page.name}")
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, labels = tmp_path_factory.mktemp("imports"), np.arange(120) % 2
    texts = [f"The city of {number} is located in {number % 7}." for number in range(120)]
    pd.DataFrame({"statement": texts, "label": labels}).to_csv(folder / "rows.csv", index=False)
    arrays = np.random.default_rng(0).normal(labels[:, None], size=(120, 8)).astype(np.float32)
    np.save(folder / "rows.npy", arrays)
    probe = probescope.fit_probe(arrays, None, labels, probe="mean_difference", array_layers=[0])
    probe.save(folder / "probe.safetensors")
    return folder


def imported(folder, code, *arguments):
    script = f"import json, sys\n{code}\nprint('', json.dumps(list(sys.modules)), sep='\\n')"
    command = [sys.executable, "-c", script, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=folder)
    assert done.returncode == 0, done.stderr
    modules = set(json.loads(done.stdout.splitlines()[-1]))
    assert "probescope" in modules
    return modules


def imported_by(folder, *words):
    return imported(folder, COMMAND, json.dumps(list(map(str, words))))


@pytest.mark.parametrize(
    ("words", "spared"),
    [
        (["--help"], DRAWING | TABLES | {"numpy"}),
        (["run", "--help"], DRAWING | TABLES | {"numpy"}),
        (["cache", "list"], DRAWING | TABLES | {"scipy"}),
        (["inspect", "rows.csv"], DRAWING | TABLES),
        (["sql", EXAMPLE_RUN, "FROM probe_metrics"], DRAWING | {"scipy"}),
        (["export", EXAMPLE_RUN, "--out", "exported.safetensors"], DRAWING),
        (["score", "probe.safetensors", "rows.npy", "--array-layers=0", "--out=s.csv"], DRAWING),
        (["audit", "--scores", SCORES], DRAWING),
        (["report", EXAMPLE_RUN], {"streamlit"}),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_command_that_fits_nothing_imports_no_model_and_no_solver(folder, words, spared):
    assert not imported_by(folder, *words) & (MODELS | FITTING | spared)


def test_nor_does_a_page(folder):
    assert not imported(folder, PAGES) & (MODELS | FITTING)


@pytest.mark.skipif(not lone_processor(), reason="only torch can say which devices there are")
def test_a_model_whose_outputs_are_in_the_cache_needs_no_torch(folder, tiny_llama):
    assert imported(folder, FIT, tiny_llama[0], "computed.safetensors") >= {"transformers", "numba"}
    assert imported(folder, FIT, tiny_llama[0], "cached.safetensors") & MODELS == {"transformers"}
    computed, cached = (
        probescope.load_probe(folder / f"{name}.safetensors") for name in ("computed", "cached")
    )
    assert computed.card.metrics and computed.card.metrics == cached.card.metrics

    run = "run", "--model", tiny_llama[0], "--statements=rows.csv", "--probes=mean_difference"
    assert imported_by(folder, *run) & MODELS == {"transformers"}
    assert not imported_by(folder, *run) & (MODELS | FITTING | DRAWING)
