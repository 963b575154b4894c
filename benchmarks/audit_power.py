"""How often the audit gives each planted probe its right verdict.

python benchmarks/audit_power.py [--seeds 200] [--questions 400] [--noise NAME]...
"""

import argparse
import sys
from collections import Counter
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))
from planted_probes import NOISE, RIGHT_VERDICT, decision, planted_probe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--questions", type=int, default=400)
    parser.add_argument("--noise", choices=list(NOISE), action="append")
    options = parser.parse_args()
    for noise in options.noise or NOISE:
        print(f"{noise}; {options.questions} questions, {options.seeds} seeds")
        for kind, right in RIGHT_VERDICT.items():
            decisions = [
                decision(planted_probe(kind, seed, noise, options.questions))
                for seed in range(options.seeds)
            ]
            verdicts = Counter(each.verdict for each in decisions)
            share = verdicts.pop(right, 0) / options.seeds
            auc = np.mean([max(e.raw.value for e in each.effects.values()) for each in decisions])
            print(f"  {kind:7}{share:7.1%} right, mean AUC {auc:.2f}  {dict(verdicts)}", flush=True)


if __name__ == "__main__":
    main()
