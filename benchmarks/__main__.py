"""Measure probescope beside its baselines, check that they agree, and print a Markdown table."""

import argparse
import platform
from collections.abc import Callable
from functools import cache
from pathlib import Path

import torch

from benchmarks import answers, joint_bootstrap, solvers, steering
from benchmarks.extraction import Extraction
from benchmarks.models import Models
from benchmarks.results import HEADER, DisagreementError, Result

EXTRACTION = ("padded", "lmprobe", "sorted", "flops")
ROWS = (*EXTRACTION, "answers", "steering", "sawmil", "bootstrap")
FOLDER = Path(__file__).parents[1] / "build" / "benchmarks"


def main() -> None:
    options = _options()
    FOLDER.mkdir(parents=True, exist_ok=True)
    models = Models(options.model, options.statements, FOLDER)
    extraction = cache(lambda: Extraction(models, options.share))
    measures: dict[str, Callable[[], list[Result]]] = {
        "padded": lambda: [extraction().padded()],
        "lmprobe": lambda: [extraction().lmprobe()],
        "sorted": lambda: [extraction().sorted()],
        "flops": lambda: extraction().flops(),
        "answers": lambda: [answers.measure(models)],
        "steering": lambda: [steering.measure(models)],
        "sawmil": lambda: [solvers.measure(models)],
        "bootstrap": lambda: [joint_bootstrap.measure()],
    }
    rows = options.rows or ROWS
    print(
        f"{options.model} in float32; torch {torch.__version__}, {torch.get_num_threads()} threads "
        f"on {platform.machine()} with {torch.backends.cpu.get_cpu_capability()}.\n"
    )
    if set(rows) & set(EXTRACTION):
        print(extraction().sizes(), end="\n\n")
    print(HEADER, flush=True)
    failures = []
    for row in rows:
        try:
            print(*(result.markdown() for result in measures[row]()), sep="\n", flush=True)
        except DisagreementError as error:
            failures.append(f"In '{row}' the two sides disagree: {error}")
    if failures:
        raise SystemExit("\n".join(failures))


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}")
    parser.add_argument(
        "--share", type=float, default=1.0, help="extract this share of the statements' subjects"
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--statements", default="trilemma-cities", help="a set's name, or a file")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"there is no row '{min(unknown)}'; choose from {', '.join(ROWS)}")
    if not 0.01 <= options.share <= 1:
        parser.error("give a share from 0.01 to 1")
    return options


if __name__ == "__main__":
    main()
