"""The mean-difference probe beside other covariance estimates, on real activations.

Run it with `python -m benchmarks.shrinkage`. Each AUC is the mean over five folds of subjects.
"""

import argparse
from collections.abc import Callable

import numpy as np
from sklearn.covariance import ledoit_wolf, oas
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold
from sklearn.preprocessing import StandardScaler

from benchmarks import real_rows
from probescope.probes.arrays import Bools, Floats, Ints
from probescope.probes.mean_difference import MeanDifference

SETS = ("cities:2000", "words:1200", "trilemma-medical:1000")


def by_class(z: Floats, true: Bools, shrink: Callable[[Floats], tuple[Floats, float]]) -> Floats:
    """Shrink each class's covariance, then pool them."""
    pooled = sum((rows.sum() - 1) * shrink(z[rows])[0] for rows in (true, ~true))
    return np.linalg.solve(pooled, z[true].mean(axis=0) - z[~true].mean(axis=0))


def aucs(activations: Floats, true: Bools, train: Ints, test: Ints) -> list[float]:
    """Of our probe, and of OAS and Ledoit-Wolf by class."""
    z = StandardScaler().fit(activations[train]).transform(activations).astype(np.float64)
    ours = MeanDifference().fit(activations[train], true[train])
    scores = [ours.decision_function(activations[test])]
    scores += [z[test] @ by_class(z[train], true[train], shrink) for shrink in (oas, ledoit_wolf)]
    return [roc_auc_score(true[test], score) for score in scores]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.shrinkage", description=__doc__)
    parser.add_argument("sets", nargs="*", default=SETS, metavar="SET:ROWS")
    print(
        "| Statements | Layer | Ours | OAS by class | Ledoit-Wolf by class |\n|---|--:|--:|--:|--:|"
    )
    for name, limit in (each.rsplit(":", 1) for each in parser.parse_args().sets):
        table, layers = real_rows.statements(name, int(limit))
        decided = (table["label"] != "neither").to_numpy()
        true = (table["label"] == "true").to_numpy()[decided]
        folds = list(GroupKFold(5).split(true, groups=table["subject"][decided]))
        for layer, activations in layers.items():
            found = np.mean([aucs(activations[decided], true, *fold) for fold in folds], axis=0)
            print(f"| {name} | {layer} |", " | ".join(f"{auc:.3f}" for auc in found), "|")


if __name__ == "__main__":
    main()
