"""The joint source-and-target bootstrap at the paper's size, beside a plain loop.

The activations are simulated. The loop runs a few of the same resamples, and its time is scaled up.
"""

from time import perf_counter

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.results import Result, within
from probescope.probes.arrays import Floats, Labels
from probescope.probes.bootstrap import group_weights
from probescope.probes.contrasts import mean_contrasts
from probescope.probes.quadrants import in_cells
from probescope.probes.transfer import Centred, component_aucs, project

SOURCE_ROWS, CONFLICTS = 4614, 513
REPLICATES, LOOPED = 1000, 10
TOLERANCE = 1e-4  # float32 sums in another order may swap a few nearly tied scores


def simulate(quadrants: Labels, hidden: int, rng: np.random.Generator) -> Floats:
    activations = rng.standard_normal((len(quadrants), hidden), np.float32)
    activations[:, 0] += 2 * in_cells(quadrants, "AC")
    activations[:, 1] += in_cells(quadrants, "AB")
    return activations


def plain(source: Floats, source_cells: Labels, target: Floats, cells: Labels) -> list[float]:
    a, b, c, d = (source[source_cells == cell].mean(axis=0) for cell in "ABCD")
    centred = target - source.mean(axis=0)
    meta = roc_auc_score(cells == "C", centred @ (a - b + c - d) / 2)
    truth = roc_auc_score(cells == "B", centred @ (a - c + b - d) / 2)
    return [meta, truth, meta - truth]


def measure(layers: int = 11, hidden: int = 3584) -> Result:
    rng = np.random.default_rng(0)
    pairs = rng.choice(["AC", "AD", "BC", "BD"], SOURCE_ROWS // 2)
    source_cells, cells = np.array(list("".join(pairs))), rng.choice(["B", "C"], CONFLICTS)
    source_weights = group_weights(np.arange(SOURCE_ROWS) // 2, REPLICATES, rng)
    weights = group_weights(np.arange(CONFLICTS), REPLICATES, rng)
    component_aucs(np.zeros((2, CONFLICTS), np.float32), cells == "C", weights)  # compiles

    start = perf_counter()
    contrasts = mean_contrasts(["W_meta", "W_truth"], source_cells, source_weights)
    fast_seconds, loop_seconds = perf_counter() - start, 0.0
    fast, looped = np.zeros((3, 1 + REPLICATES)), np.zeros((3, LOOPED))
    for _ in range(layers):
        source, target = simulate(source_cells, hidden, rng), simulate(cells, hidden, rng)
        start = perf_counter()
        scores = project(contrasts, Centred.of(source).deviations, Centred.of(target).deviations)
        fast += component_aucs(scores, cells == "C", weights) / layers
        fast_seconds += perf_counter() - start

        start = perf_counter()
        for replicate in range(LOOPED):
            s, t = (
                np.repeat(np.arange(drawn.shape[1]), drawn[1 + replicate].astype(int))
                for drawn in (source_weights, weights)
            )
            aucs = plain(source[s], source_cells[s], target[t], cells[t])
            looped[:, replicate] += np.array(aucs) / layers
        loop_seconds += (perf_counter() - start) * REPLICATES / LOOPED

    difference = np.abs(fast[:, 1 : 1 + LOOPED] - looped).max()
    return Result(
        f"Joint bootstrap: {REPLICATES:,} refits on {SOURCE_ROWS:,} rows, {CONFLICTS} conflicts, "
        f"{layers} layers of {hidden:,}",
        f"a plain loop, scaled up from {LOOPED} replicates",
        loop_seconds,
        fast_seconds,
        100,
        within(TOLERANCE, difference, "AUCs"),
    )
