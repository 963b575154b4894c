"""The time and memory of `probescope audit --scores TABLE --out DIR`, on short answers.

python -m benchmarks.audit_speed [ROWS]...

The tables are made by dealing out anew the roles, titles and names of the Movies questions, so
texts rarely repeat.
"""

import argparse
import csv
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np


def write_table(path: Path, rows: int, movies: Path) -> None:
    with movies.open(encoding="utf-8", newline="") as file:
        records = list(csv.DictReader(file))
    roles, _, titles = zip(
        *(r["Question"].partition(" in the movie ") for r in records), strict=True
    )
    rng = np.random.default_rng(0)
    picks = rng.integers(len(records), size=(rows, 3)).tolist()
    pairs = [picks[row - row % 2] for row in range(rows)]
    correct = np.arange(rows) % 2
    score, judgement, confidence = correct + rng.normal(size=(3, rows))
    columns = {
        "question": [f"{roles[role]} in the movie {titles[title]}" for role, title, _ in pairs],
        "response": [records[name]["Answer"] for *_, name in picks],
        "correct": correct,
        "score": score,
        "p_judge": 1 / (1 + np.exp(-judgement)),
        "log_probability": -np.exp(-confidence),
    }
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.audit_speed", description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[2_000, 20_000, 200_000])
    options = parser.parse_args()
    movies = Path(os.environ.get("PROBESCOPE_DATA", ""), "movies", "movie_qa_train.csv")
    if not movies.exists():
        parser.error(f"there is no {movies}; set PROBESCOPE_DATA to a folder that holds it")
    print("| Rows | Clock, s | Processor time, s | Peak memory, GB |\n|---:|---:|---:|---:|")
    for rows in options.rows:
        with TemporaryDirectory() as folder:
            write_table(table := Path(folder, "scores.csv"), rows, movies)
            command = ["-m", "probescope", "audit", "--scores", str(table), "--out", folder]
            began = perf_counter()
            child = subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL)
            _, status, used = os.wait4(child.pid, 0)
            seconds = perf_counter() - began
        if status:
            sys.exit("The audit failed.")
        gigabytes = used.ru_maxrss / 1e9 * (1 if sys.platform == "darwin" else 1024)
        processor = used.ru_utime + used.ru_stime
        print(f"| {rows:,} | {seconds:.1f} | {processor:.1f} | {gigabytes:.2f} |", flush=True)


if __name__ == "__main__":
    main()
