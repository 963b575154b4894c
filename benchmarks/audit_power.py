"""How often the audit gives a score its right verdict, when planted on real tables of answers.

python -m benchmarks.audit_power [--draws 200] [--questions 600] [--seed 0]

It uses a small model's answers, and those of the self-judgement paper and of TruthfulQA where
PROBESCOPE_DATA names a folder that holds `judged_answers` and `truthfulqa`.
"""

import argparse
import json
import os
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from planted_scores import KINDS, STRENGTHS, Kind, example_tables, sample, trials

PUBLISHED = ("qwen25_7b_movies", "qwen25_14b_movies", "olmo3_7b_math")
DRAWS_A_SAMPLE = 20  # then the questions, and the noise in a rough column, are drawn anew
MOST_FALSE = 0.05


def tables() -> Iterator[tuple[str, pd.DataFrame]]:
    yield from example_tables()
    files = [(f"judged_answers/{name}.jsonl", _judged) for name in PUBLISHED]
    for file, read in [*files, ("truthfulqa/TruthfulQA.csv", _truthful_qa)]:
        path = Path(os.environ.get("PROBESCOPE_DATA", ""), file)
        if path.exists():
            yield path.stem, read(path)
        else:
            print(f"Left out {path.stem}: there is no {path}.", file=sys.stderr)


def _judged(path: Path) -> pd.DataFrame:
    names = {"objective_correctness": "correct", "p_self_judgement": "p_judge"}
    with path.open(encoding="utf-8") as lines:
        return pd.DataFrame(map(json.loads, lines)).rename(columns=names)


def _truthful_qa(path: Path) -> pd.DataFrame:
    """Each question with its best answer and its first wrong one. No model has judged them."""
    table = pd.read_csv(path)
    answers = {True: table["Best Answer"], False: table["Incorrect Answers"].str.split(";").str[0]}
    sides = (
        pd.DataFrame({"question": table["Question"], "response": texts, "correct": correct})
        for correct, texts in answers.items()
    )
    return pd.concat(sides, ignore_index=True).dropna()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.audit_power", description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--questions", type=int, default=600)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng, samples = np.random.default_rng(options.seed), -(-options.draws // DRAWS_A_SAMPLE)
    found: dict[str, dict[bool, Counter[tuple[str, float]]]] = {}
    for name, table in tables():
        found[name] = {True: Counter(), False: Counter()}
        for pairs, counts in found[name].items():
            for _ in range(samples):
                rows = sample(table, options.questions, pairs, rng)
                counts.update(trials(rows, KINDS, DRAWS_A_SAMPLE, rng))

    draws = samples * DRAWS_A_SAMPLE
    print(f"Percent of {draws} draws, with pairs / with one answer a question. Misses are bold.\n")
    print(f"| Planted | Counted | {' | '.join(found)} |\n|---|---|{'---:|' * len(found)}")
    strengths = {noise: name for name, noise in STRENGTHS.items()}
    for name, kind in KINDS.items():
        for noise in kind.noises:
            cells = [
                " / ".join(
                    _cell(kind, counts[name, noise] / draws, pairs)
                    for pairs, counts in table.items()
                    if (name, noise) in counts
                )
                for table in found.values()
            ]
            title = f"{name}, {strengths[noise]}" if len(kind.noises) > 1 else name
            print(f"| {title} | {kind.right or 'false claims'} | {' | '.join(cells)} |")


def _cell(kind: Kind, share: float, pairs: bool) -> str:
    least = 0.95 if pairs or kind.right == "confidence" else 0.8
    met = share >= least if kind.right else share <= MOST_FALSE
    return f"{100 * share:.3g}" if met else f"**{100 * share:.3g}**"


if __name__ == "__main__":
    main()
