"""Measure probescope beside its baselines, check that they agree, and print a Markdown table."""

import argparse
import platform
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import torch

from benchmarks import (
    answers,
    commands,
    dashboard,
    demo,
    extraction,
    joint_bootstrap,
    memory,
    solvers,
    steering,
)
from benchmarks.models import ROOT, Models
from benchmarks.results import HEADER, DisagreementError, Limit, Result, Unmeasured
from probescope.pipelines.services.given_model import model_opener

FOLDER = ROOT / "build" / "benchmarks"
MODEL, LARGE_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct", "HuggingFaceTB/SmolLM3-3B"
_ONLY_BY_NAME = {"bootstrap"}
_MATRIX_INSTRUCTIONS = re.compile(r"avx2|avx512_f|neon|sve|sme|amx_.*|.*bf16")

Rows = dict[str, Callable[[], Iterable[Result | Limit | Unmeasured]]]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    names = ", ".join(rows(*[Models(MODEL, "", FOLDER)] * 2, 1))
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {names}")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the inputs' sizes")
    parser.add_argument("--model", help=f"in place of {MODEL}, and of {LARGE_MODEL} for memory")
    parser.add_argument("--statements", default="trilemma-cities", help="a set's name, or a file")
    parser.add_argument("--dtype", default="auto", choices=["auto", "float32", "bfloat16"])
    options = parser.parse_args()
    models, large = (
        Models(options.model or name, options.statements, FOLDER, options.dtype)
        for name in (MODEL, LARGE_MODEL)
    )
    measures = rows(models, large, options.scale)
    if unknown := set(options.rows) - set(measures):
        parser.error(f"there is no row '{min(unknown)}'; choose from {names}")
    if not 0.01 <= options.scale <= 100:
        parser.error("give a scale from 0.01 to 100")

    FOLDER.mkdir(parents=True, exist_ok=True)
    print(machine(models), HEADER, sep="\n\n", flush=True)
    failures = []
    for row in options.rows or [name for name in measures if name not in _ONLY_BY_NAME]:
        try:
            for result in measures[row]():
                print(result.markdown(), flush=True)
        except DisagreementError as error:
            print(Unmeasured(row, str(error)).markdown(), flush=True)
            failures.append(row)
    if failures:
        raise SystemExit(f"The two sides disagree in: {', '.join(failures)}.")


def rows(models: Models, large: Models, scale: float) -> Rows:
    def scaled(count: int, least: int = 2) -> int:
        return max(round(scale * count), least)

    return {
        "statements": lambda: extraction.statements(models, scaled(1000)),
        "long": lambda: extraction.long(models, extraction.long_texts(models, scaled(12))),
        "pooled": lambda: extraction.pooled(models, extraction.long_texts(models, scaled(12))),
        "answers": lambda: [answers.measure(models, scaled(16))],
        "steering": lambda: [steering.measure(models, scaled(16))],
        "second-call": lambda: _second_call(models, scaled(300, 40)),
        "sawmil": lambda: [replace(solvers.measure(models, scaled(1200, 40)), goal=10)],
        "commands": lambda: (
            Limit(f"First output of {wait.command}", wait.first_output, "s", 1.5, 0.5)
            for wait in commands.measure_waits(models, scaled(300, 100), repeats=2)
        ),
        "dashboard": dashboard.visitors,
        "memory": lambda: [memory.measure(large)],
        "demo": lambda: [demo.measure(models.folder)],
        "bootstrap": lambda: [joint_bootstrap.measure()],
    }


def machine(models: Models) -> str:
    has = torch.cpu.get_capabilities()
    instructions = [name for name in sorted(has) if _MATRIX_INSTRUCTIONS.fullmatch(name)]
    return (
        f"{has.get('cpu_name') or platform.machine()} with "
        f"{', '.join(filter(has.get, instructions)) or 'no matrix instructions'}; "
        f"threads: {torch.get_num_threads()}; torch {torch.__version__}.\n"
        f"{models.name}, with dtype {models.dtype}, computes in {models.checkpoint.arithmetic}.\n"
        "Agreement gives each side's error against plain float32."
    )


def _second_call(models: Models, statements: int) -> Iterator[Result | Limit]:
    before = model_opener(models.name)().network
    yield replace(commands.measure_second_call(models, statements, 2), floor=None, goal=1 / 1.05)
    reloaded = model_opener(models.name)().network is not before
    yield Limit("The same, in loads of the model", int(reloaded), "loads", 0)


if __name__ == "__main__":
    main()
