"""Time and peak memory of a run at the demo's rows and at ten times as many.

    python -m benchmarks.growth [360M] [7B]

Forward passes are simulated, and their time is left out. All else is a real run: reading the files,
tokenizing, the cache on disk, fits, bootstraps, the audit and publishing.
"""

import csv
import multiprocessing
import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np

# The hidden size, and changes to the demo's study: in full, the wide one would take hours.
SHAPES = {
    "360M": (960, {}),
    "7B": (
        4096,
        {
            "veracity": {"layers": [6, 13, 19, 25], "probes": ["sawmil", "mean_difference"]},
            "self_judgement": {"controls": []},
        },
    ),
}
DEMO = Path(__file__).parents[1] / "pipelines" / "demo.toml"
OBJECTS = {
    "true": ["France", "Spain", "Italy", "Japan"],
    "false": ["Peru", "Chile", "India", "Kenya"],
    "neither": ["Narnia", "Gondor", "Oz", "Utopia"],
}


def write_statements(path, count, rng):
    rows = [("statement", "label", "subject", "object")]
    while len(rows) <= count:
        subject = "".join(rng.choice(list("abcdefghiklmnoprstu"), 7)).title()
        for verb in ("is", "is not"):
            for label in rng.choice(list(OBJECTS), 2, replace=False):
                # One object in ten misleads, so that no fit is an easy one.
                place = rng.choice(OBJECTS[rng.choice([label, *OBJECTS], p=[0.85, *[0.05] * 3])])
                text = f"The city of {subject} {verb} located in {place}."
                rows.append((text, label, subject, place))
    with path.open("w", newline="") as file:
        csv.writer(file).writerows({row[0]: row for row in rows[: count + 1]}.values())
    return str(path)


def write_answers(path, count, rng):
    rows = [("question", "response", "correct")]
    for number in range(count):
        question = f"What is {number} plus {rng.integers(100)} in {path.stem}?"
        rows += [(question, rng.integers(500), True), (question, 500 + rng.integers(500), False)]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return str(path)


class SimulatedModel:
    """An activation is noise, plus a vector for each of the last two tokens."""

    def __init__(self, width):
        self.rng, self.seconds = np.random.default_rng(0), 0.0
        self.vectors = self.rng.standard_normal((509, width), np.float32) * (9 / width**0.5)

    def read(self, network, readings, layers):
        from probescope.pipelines.backends.nnsight.reading import ReadOutput
        from probescope.pipelines.backends.prefix_tree import prefix_tree

        started = time.process_time()
        tree = prefix_tree([reading.ids for reading in readings])
        kept = [path[list(r.keep)] for r, path in zip(readings, tree.paths, strict=True)]
        nodes, index = np.unique(np.concatenate(kept), return_inverse=True)
        signal = sum(self.vectors[tree.token[nodes - back] % 509] for back in (0, 1))
        activations = [signal + self.rng.standard_normal(signal.shape, np.float32) for _ in layers]
        scored = sum(len(reading.score) for reading in readings)
        log_probs = np.log(self.rng.uniform(0.3, 0.5, scored))
        self.seconds += time.process_time() - started
        return ReadOutput(activations, index, log_probs)


def measure(width, changes, factor):
    from probescope.pipelines import study as preparing
    from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint
    from probescope.pipelines.run import run_study
    from probescope.pipelines.study import read_study
    from probescope.probes import SawMIL

    demo, rng, model = read_study(DEMO, {}), np.random.default_rng(0), SimulatedModel(width)
    checkpoint = Checkpoint(demo.model)
    checkpoint.hidden_size = width
    SawMIL().fit(np.eye(3, dtype=np.float32).repeat(9, axis=0), np.arange(27) // 9)  # compiles
    with TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["PROBESCOPE_CACHE"] = name
        files = {
            "statements": [
                write_statements(folder / f"{s.data}-like.csv", s.limit * factor, rng)
                for s in demo.statements
            ],
            "answers": [
                write_answers(folder / f"{s.data}-like.csv", s.limit * factor, rng)
                for s in demo.questions
            ],
        }
        fixed_work = {"questions": [], "steering": {"directions": []}, "audit": {"steer": False}}
        study = read_study(DEMO, files | fixed_work | changes)
        idle, started = peak_bytes(), time.process_time()
        with (
            patch.object(preparing, "open_checkpoint", lambda *args, **kwargs: checkpoint),
            patch.object(Checkpoint, "network", None),
            patch("probescope.pipelines.backends.nnsight.reading.read", model.read),
        ):
            run_study(study, folder)
        seconds = time.process_time() - started - model.seconds
        shards = {path: path.stat().st_size for path in folder.glob("shards/*/*")}
    one = f"-{study.veracity.layers[0]}"
    layer = sum(size for path, size in shards.items() if path.stem.endswith(one))
    return seconds, peak_bytes() - idle, layer, sum(shards.values())


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main():
    print("| Shape | Rows | CPU seconds | Growth | Peak above idle | One layer | Whole cache |")
    print("|---|---|---|---|---|---|---|")
    for shape in sys.argv[1:] or SHAPES:
        times = []
        for factor in (1, 10):
            # A process of its own, so that its peak is its own.
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                seconds, *sizes = process.submit(measure, *SHAPES[shape], factor).result()
            times.append(seconds)
            cells = [f"{factor} times", f"{seconds:.0f}", f"{seconds / times[0]:.1f} times"]
            cells += [f"{size / 1e9:.2f} GB" for size in sizes]
            print(f"| {shape} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
