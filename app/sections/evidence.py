"""The rows behind a number, sorted by the same functions that gave the number."""

import numpy as np
import pandas as pd

from probescope.app.names import Row
from probescope.app.serving import for_owner
from probescope.db import queries
from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.core.examples import LABELS, OUTCOMES
from probescope.probes.conformal import outcomes, prediction_sets
from probescope.probes.quadrants import (
    absolute_judgements,
    quadrant_letters,
    relative_judgements,
    whole_pairs,
)

SCORES = {"w_meta": "W_meta", "w_truth": "W_truth", "w_mix": "W_mix", "w_oc": "W_oc"}


def statements(run: Run, estimate: Row, alpha: float | None) -> pd.DataFrame:
    """The test rows of a row of `probe_metrics`, with the probe's `call` at `alpha`.

    With no alpha the probe never abstains, and calls the likeliest label.
    """
    key = (estimate[name] for name in ("dataset", "target", "probe", "layer", "pooling"))
    rows = queries.scored_statements(run, *key)

    def columns(prefix: str) -> np.ndarray:
        return rows[[prefix + label for label in LABELS]].to_numpy(np.float64, na_value=np.nan)

    if alpha is None:
        calls = np.take(LABELS, np.nanargmax(columns("probability_"), axis=1))
    elif rows["outcome"].notna().any():
        calls = rows["outcome"].to_numpy()
    else:
        calls = np.take(OUTCOMES, outcomes(prediction_sets(columns("p_value_"), alpha)))
    return rows.drop(columns="outcome").assign(call=calls, alpha=alpha)


def counted_by(metric: str, rows: pd.DataFrame) -> "pd.Series[bool]":
    """Which of a probe's test rows a metric is computed on."""
    if metric == "mcc_accepted":
        return rows["call"] != "abstain"
    if metric == "auc_true_false":
        return rows["label"] != "neither"
    if metric == "coverage":
        return (rows["label"] != "neither") | rows["probability_neither"].notna()
    return pd.Series(True, rows.index)


def in_quadrants(run: Run, cells: list[Row]) -> pd.DataFrame:
    """The answers that four rows of `quadrant_sweep` count, each with its `quadrant`."""
    first = cells[0]
    rows = queries.judged_answers(run, first["domain"], first["rule"])
    if not first["main"]:
        if first["rule"] == "absolute":
            sides = absolute_judgements(rows["p_judge"].to_numpy(np.float64), first["threshold"])
        else:
            sides = relative_judgements(rows["log_odds"].to_numpy(np.float64), first["threshold"])
        if first["filter"] == "pairs":
            sides = whole_pairs(sides, rows["pair"].to_numpy())
        rows["quadrant"] = quadrant_letters(rows["correct"].to_numpy(bool), sides)
    if any((rows["quadrant"] == cell["quadrant"]).sum() != cell["n"] for cell in cells):
        raise ProbescopeError(
            "The run's answers do not add up to these counts, so they are not listed."
            + for_owner(" Make the run again with `probescope run --replace`.")
        )
    return rows[rows["quadrant"] != ""]


def of_point(run: Run, point: Row) -> pd.DataFrame:
    """The scored answers of a row of `conflict_auc` at one layer. It is computed on B and C."""
    source, target, rule, layer = (point[key] for key in ("source", "target", "rule", "layer"))
    rows = queries.judged_answers(run, target, rule)
    return with_scores(run, rows[rows["quadrant"] != ""], source, target, rule, layer)


def with_scores(
    run: Run, rows: pd.DataFrame, source: str, target: str, rule: str, layer: int
) -> pd.DataFrame:
    """Answers of `target`, with a column for each direction of `source` that could be fitted."""
    key = {"source": source, "target": target, "rule": rule, "layer": layer}
    scores = run.table("answer_scores", ["question_id", "sample", *SCORES], **key)
    fitted = [name for name in SCORES if scores[name].notna().any()]
    return rows.merge(scores[["question_id", "sample", *fitted]], how="left") if fitted else rows
