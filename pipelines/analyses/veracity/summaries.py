"""Stored predictions at any alpha, with no refitting."""

from collections.abc import Iterable
from itertools import product

import numpy as np
import pandas as pd

from probescope.db.reader import Run
from probescope.errors import NotEstimableError, ProbescopeError
from probescope.pipelines.core.examples import ABSTAIN, LABELS, OUTCOMES, label_codes
from probescope.probes.arrays import Floats, Ints
from probescope.probes.conformal import outcomes, prediction_sets
from probescope.probes.metrics import MIN_ACCEPTED, confusions, coverage_and_size, mcc

_P_VALUES = [f"p_value_{label}" for label in LABELS]


def confusion(
    run: Run, dataset: str, target: str, probe: str, layer: int | None, pooling: str, alpha: float
) -> pd.DataFrame:
    """`n` for every `label` and `outcome`. Alpha has no bearing on zero-shot prompting."""
    labels, p_values, stored = _load(run, dataset, target, probe, layer, pooling)
    predicted = outcomes(prediction_sets(p_values, alpha)) if stored is None else stored
    counts = confusions(labels, predicted, len(LABELS), np.ones((1, len(labels))))
    cells = pd.DataFrame(product(LABELS, OUTCOMES), columns=["label", "outcome"])
    return cells.assign(n=counts.ravel().astype(int))


def alpha_curve(
    run: Run,
    dataset: str,
    target: str,
    probe: str,
    layer: int | None,
    pooling: str,
    alphas: Iterable[float],
) -> pd.DataFrame:
    """A row for each alpha. `mcc_accepted` is null where the accepted rows do not define it."""
    labels, p_values, stored = _load(run, dataset, target, probe, layer, pooling)
    if stored is not None:
        raise NotEstimableError("Zero-shot prompting has no conformal sets, and so no alpha.")
    weights, rows = np.ones((1, len(labels))), []
    for alpha in alphas:
        predicted = outcomes(prediction_sets(p_values, alpha))
        (coverage,), (size,) = coverage_and_size(labels, p_values, alpha, weights)
        (correlation,) = mcc(confusions(labels, predicted, len(LABELS), weights))
        if np.count_nonzero(predicted != ABSTAIN) < MIN_ACCEPTED:
            correlation = np.nan
        rows.append(
            (alpha, coverage, size, np.mean(predicted != ABSTAIN), correlation, len(labels))
        )
    columns = ["alpha", "coverage", "set_size", "acceptance", "mcc_accepted", "n"]
    return pd.DataFrame(rows, columns=columns)


def _load(
    run: Run, dataset: str, target: str, probe: str, layer: int | None, pooling: str
) -> tuple[Ints, Floats, Ints | None]:
    """The rows' labels and p-values, and their outcomes if these do not depend on alpha."""
    scores = run.table(
        "statement_scores",
        ["statement_id", "outcome", *_P_VALUES],
        dataset=dataset,
        target=target,
        probe=probe,
        layer=None if layer is None else int(layer),
        pooling=pooling,
    )
    if scores.empty:
        place = "" if layer is None else f" at layer {layer}"
        raise ProbescopeError(
            f"The run has no {pooling} scores of {probe}{place}, from '{dataset}' on '{target}'. "
            "Choose another probe or layer; transfer is scored at the chosen layer only."
        )
    rows = scores.merge(run.table("statements", ["statement_id", "label"], dataset=target))
    stored = rows["outcome"].dropna().to_numpy()
    return (
        label_codes(rows["label"].to_numpy()),
        rows[_P_VALUES].to_numpy(np.float64, na_value=np.nan),
        label_codes(stored, OUTCOMES) if len(stored) else None,
    )
