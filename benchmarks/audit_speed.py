"""The time and memory of the audit's mathematics, on tables of short answers.

python -m benchmarks.audit_speed [ROWS]...

Each size runs in a process of its own, so that imports and peak memory count. The tables are made
by dealing out anew the roles, titles and names of the Movies questions, so texts rarely repeat.
"""

import argparse
import csv
import os
import resource
import subprocess
import sys
from pathlib import Path
from time import perf_counter, process_time

START = perf_counter()


def measure(rows: int, movies: Path) -> None:
    import numpy as np

    from probescope.probes.ladder import climb
    from probescope.probes.monitor import auc, recall

    imported = perf_counter()
    with movies.open(encoding="utf-8", newline="") as file:
        records = list(csv.DictReader(file))
    roles, _, titles = zip(
        *(r["Question"].partition(" in the movie ") for r in records), strict=True
    )
    rng = np.random.default_rng(0)
    picks = rng.integers(len(records), size=(rows, 3)).tolist()
    pairs = [picks[row - row % 2] for row in range(rows)]
    questions = [f"{roles[role]} in the movie {titles[title]}" for role, title, _ in pairs]
    responses = [records[name]["Answer"] for *_, name in picks]
    correct = np.arange(rows) % 2 == 0
    score, judgement, confidence = correct + rng.normal(size=(3, rows))

    began = perf_counter()
    graded = {"p_judge": 1 / (1 + np.exp(-judgement)), "log_probability": -np.exp(-confidence)}
    ladder = climb(score, correct, questions, responses, **graded)
    auc(score, correct, questions)
    recall(score, correct, questions)
    seconds = perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    gigabytes = peak / 1e9 * (1 if sys.platform == "darwin" else 1024)
    print(
        f"| {rows:,} | {imported - START:.1f} | {seconds:.1f} | {process_time():.1f} "
        f"| {gigabytes:.2f} | {ladder.decisions[0].verdict} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.audit_speed", description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[2_000, 20_000, 200_000])
    parser.add_argument("--here", action="store_true", help="measure one size in this process")
    options = parser.parse_args()
    movies = Path(os.environ.get("PROBESCOPE_DATA", ""), "movies", "movie_qa_train.csv")
    if not movies.exists():
        parser.error(f"there is no {movies}; set PROBESCOPE_DATA to a folder that holds it")
    if options.here:
        measure(options.rows[0], movies)
        return
    print("| Rows | Imports, s | Audit, s | Processor time in all, s | Peak memory, GB | Verdict |")
    print("|---:|---:|---:|---:|---:|---|", flush=True)
    for rows in options.rows:
        subprocess.run([sys.executable, "-m", __spec__.name, "--here", str(rows)], check=True)


if __name__ == "__main__":
    main()
