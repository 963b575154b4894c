"""How long a user waits: for each command's first output, and for a second call in one process.

python -m benchmarks.commands [--model NAME] [--rows N]
"""

import argparse
import os
import socket
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from unittest.mock import patch

import numpy as np
import pandas as pd

import probescope
from benchmarks.models import Models
from benchmarks.results import HEADER, Result, timed, within
from probescope.pipelines import EXAMPLE_RUN
from probescope.pipelines.backends.nnsight.reading import read
from probescope.pipelines.core.backend import TokenRequest
from probescope.pipelines.services.given_model import model_opener

WAIT_HEADER = (
    "| Command | First output, s | Whole, s | Processor time, s | Target, s |\n"
    "|---|---:|---:|---:|---:|"
)
_FIRST_OUTPUT_SECONDS = 1.5
_SHARE_IN_PASSES = 1 / 1.05
_SCORES = Path(__file__).parents[1] / "examples" / "scores.csv"
_FIT = """
import sys, pandas, probescope
rows = pandas.read_csv("rows.csv")
print(probescope.fit_probe(sys.argv[1], rows.statement, rows.label, layers=[1]))
"""


@dataclass(frozen=True)
class Wait:
    command: str
    first_output: float  # on either stream, with no terminal, so that no progress bar counts
    whole: float
    processor: float

    def markdown(self) -> str:
        target = f"{_FIRST_OUTPUT_SECONDS}" + ", **missed**" * self.missed
        times = (f"{each:.2f}" for each in (self.first_output, self.whole, self.processor))
        return f"| {' | '.join([self.command, *times, target])} |"

    @property
    def missed(self) -> bool:
        return self.first_output > _FIRST_OUTPUT_SECONDS


def measure_waits(models: Models, rows: int = 300, repeats: int = 3) -> Iterator[Wait]:
    """The quickest of `repeats` processes for each, after one that fills the caches."""
    on_arrays = "run --statements rows.csv --activations rows.npy --array-layers 0 --name arrays"
    on_model = "run --statements rows.csv --layers 1 --probes mean_difference --name model --model"
    commands = {
        "`--help`": ["--help"],
        "`cache list`": ["cache", "list"],
        "`inspect`": ["inspect", "rows.csv"],
        "`sql`": ["sql", EXAMPLE_RUN, "FROM probe_metrics LIMIT 5"],
        "`audit --scores`": ["audit", "--scores", _SCORES],
        "`serve`": ["serve", "--example", "--port", _free_port()],
        "`report`": ["report", EXAMPLE_RUN],
        "`run` on stored activations": [*on_arrays.split(), "--replace"],
        "`export`": ["export", "results/arrays.duckdb", "--out=probe.safetensors", "--replace"],
        "`score` on stored activations": [
            *("score", "probe.safetensors", "rows.npy", "--array-layers=0"),
            *("--out=scores.csv", "--replace"),
        ],
        "`run`, all in the cache": [*on_model.split(), _findable(models.name), "--replace"],
        "`run`, already finished": [*on_model.split(), _findable(models.name)],
    }
    processes = {name: ["-m", "probescope", *words] for name, words in commands.items()}
    processes["`fit_probe`, all in the cache"] = ["-c", _FIT, _findable(models.name)]
    with _own_cache(models) as folder:
        _write_rows(models, rows, folder)
        for name, arguments in processes.items():
            waits = [_wait(name, arguments, folder) for _ in range(1 + repeats)]
            yield min(waits[1:], key=lambda wait: wait.first_output)


def measure_second_call(models: Models, rows: int = 300, repeats: int = 3) -> Result:
    """`extract`, beside its forward passes alone."""
    texts = [each.text for each in models.statements(rows)]
    checkpoint = model_opener(models.name)()
    network, layers = checkpoint.network, list(range(checkpoint.n_layers))
    requests = [
        TokenRequest(each.ids, each.own) for each in map(checkpoint.tokens.statement, texts)
    ]
    bare, bare_seconds = timed(lambda: read(network, requests, layers), repeats)

    arrays, seconds = timed(lambda: probescope.extract(models.name, texts, layers), repeats)
    expected = bare.activations[-1][bare.index]
    errors = np.concatenate([array[-1] for array in arrays]) - expected
    error = float(np.linalg.norm(errors) / np.linalg.norm(expected))
    return Result(
        f"A second `extract` in one process, of {len(texts)} statements at all layers",
        "Its forward passes alone",
        bare_seconds,
        seconds,
        _SHARE_IN_PASSES,
        within(1e-4 if checkpoint.dtype == "float32" else 0.02, error, "activations"),
    )


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])


def _findable(model: str) -> str:
    return str(Path(model).resolve()) if Path(model).is_dir() else model


@contextmanager
def _own_cache(models: Models) -> Iterator[Path]:
    with (
        TemporaryDirectory(dir=models.folder) as folder,
        patch.dict(os.environ, PROBESCOPE_CACHE=str(Path(folder, "cache").resolve())),
    ):
        yield Path(folder)


def _write_rows(models: Models, rows: int, folder: Path) -> None:
    statements = [(each.text, each.label) for each in models.statements(rows)]
    table = pd.DataFrame(statements, columns=["statement", "label"])
    table.to_csv(folder / "rows.csv", index=False)
    means = (table[["label"]] == "true").to_numpy(float)
    arrays = np.random.default_rng(0).normal(means / 4, size=(len(table), 256))
    np.save(folder / "rows.npy", arrays.astype(np.float32))


def _wait(name: str, arguments: Sequence[object], folder: Path) -> Wait:
    command = [sys.executable, *map(str, arguments)]
    began, before = perf_counter(), os.times()
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as child:
        assert child.stdout is not None
        output, first_output = child.stdout.read(1), perf_counter() - began
        if "serve" in arguments:
            child.stdout.readline()
            child.terminate()
        output += child.stdout.read()
    whole, after = perf_counter() - began, os.times()
    if child.returncode:
        raise SystemExit(f"{name} failed:\n{output.decode(errors='replace')}")
    return Wait(name, first_output, whole, sum(after[2:4]) - sum(before[2:4]))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.commands", description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--rows", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with TemporaryDirectory() as folder:
        models = Models(options.model, "cities", Path(folder))
        print(WAIT_HEADER, flush=True)
        for wait in measure_waits(models, options.rows, options.repeats):
            print(wait.markdown(), flush=True)
        print(f"\n{HEADER}")
        print(measure_second_call(models, options.rows, options.repeats).markdown())


if __name__ == "__main__":
    main()
