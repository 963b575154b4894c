"""How often each kind of 95% interval holds the truth, on samples of real rows and activations.

Run it with `python -m benchmarks.coverage`. The width is the intervals' mean width, over that of
the central 95% of the estimates themselves.
"""

import argparse
from collections.abc import Iterable

import numpy as np
import pandas as pd

from benchmarks.coverage_answers import answer_trials
from benchmarks.coverage_statements import statement_trials
from benchmarks.coverage_steering import steering_trials

PARTS = {"answers": answer_trials, "statements": statement_trials, "steering": steering_trials}
LEAST = 0.93
_LEAST_ESTIMABLE = 0.2  # of the draws; below that, a case is in effect not estimable


def by_case(trials: pd.DataFrame) -> pd.DataFrame:
    """From a row for each draw of each `kind`, `sample` and `case`, with NaN if not estimable.

    `value`, `low` and `high` are the product's. `truth` is what they aim at, and `drawn` is the
    share of the population in a sample that was drawn without replacement. Such samples vary
    less than fresh ones would, so their errors are scaled up by the finite population correction.
    """
    error = (trials["value"] - trials["truth"]) / np.sqrt(1 - trials["drawn"])
    below, above = trials["value"] - trials["low"], trials["high"] - trials["value"]
    scored = trials.assign(
        error=error, covered=(error <= below + 1e-9) & (-error <= above + 1e-9), width=below + above
    )
    cases = (
        scored.dropna(subset="error")
        .groupby(["kind", "sample", "case"], sort=False)
        .agg(
            draws=("covered", "size"),
            coverage=("covered", "mean"),
            width=("width", "mean"),
            needed=("error", lambda errors: errors.quantile(0.975) - errors.quantile(0.025)),
        )
    )
    cases["estimable"] = cases["draws"] / trials.groupby(["kind", "sample", "case"]).size()
    cases["ratio"] = cases["width"] / cases["needed"].where(cases["needed"] > 1e-6)
    return cases[cases["estimable"] >= _LEAST_ESTIMABLE]


def lines(cases: pd.DataFrame) -> Iterable[str]:
    """A case is one statistic of one population. The error is that of a single case's coverage."""
    for (kind, sample), own in cases.groupby(["kind", "sample"], sort=False):
        coverage = np.average(own["coverage"], weights=own["draws"])
        error = np.sqrt(0.95 * 0.05 / own["draws"].median())
        cells = [
            kind,
            sample,
            len(own),
            f"{coverage:.1%}" + ("" if coverage >= LEAST else ", **missed**"),
            f"{own['coverage'].min():.1%}",
            f"{error:.1%}",
            "" if own["ratio"].isna().all() else f"{own['ratio'].median():.2f}",
        ]
        yield f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.coverage", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--draws", type=int, default=400, help="samples of each case")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part '{min(unknown)}'; choose from {', '.join(PARTS)}")
    print("| Interval | Sample | Cases | Coverage | Lowest case | Its error | Width |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for part in options.parts or PARTS:
        trials = PARTS[part](options.draws, np.random.default_rng(options.seed))
        print(*lines(by_case(trials)), sep="\n", flush=True)


if __name__ == "__main__":
    main()
