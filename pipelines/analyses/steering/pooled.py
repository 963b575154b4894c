"""Steering effects pooled over every model and dataset in a set of runs."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from probescope.db.reader import Run
from probescope.pipelines.core.study import stored_study
from probescope.probes.estimate import SPECIFIC_P
from probescope.probes.pooling import (
    PooledEffect,
    benjamini_hochberg,
    clopper_pearson,
    dersimonian_laird,
    standardised_margin,
)

_FAMILY = ["direction", "domain", "dose"]  # what effects are pooled by
_CONFIGURATION = ["model_revision", "format", "dataset", *_FAMILY]


@dataclass(frozen=True)
class Pooled:
    """Both tables are empty when no run has a steering estimate.

    `configurations` has the `steering_effects` row of each representative layer, with `model`,
    `domain` (where a W direction was fitted; empty for a probe's), `signed_nie` and its interval
    (`signed_nie_low`, `signed_nie_high`), `significant` (after Benjamini-Hochberg) and `specific`
    (against the null directions, uncorrected).

    `summary` has a row for each `direction`, `domain` and `dose`: the count `n`; `nie` and
    `signed_nie`, each with `_low`, `_high` and `_tau2`; `success`, `positive` (significant, with
    beta3 above 0) and `specific`, each as a count with `_rate`, `_low` and `_high`; and `null_nie`
    and `null_success_rate`, which are what the null directions give on average.
    """

    configurations: pd.DataFrame
    summary: pd.DataFrame
    repeats: int  # left out, since another estimate stands for their configuration


def pool_steering(runs: Sequence[Run]) -> Pooled:
    """Of the representative layers, with each model, dataset and family counted once."""
    rows = [
        row
        | {
            "run": run.name,
            "domain": row["source"] if row["rule"] else "",
            "model": info.model,
            "model_revision": info.model_revision,
            "format": stored_study(run).veracity.format,
        }
        for run in runs
        for info in [run.info]
        for row in run.records("steering_effects", representative=True, status="ok")
    ]
    if not rows:
        return Pooled(pd.DataFrame(), pd.DataFrame(), 0)
    # Two runs of one model on one dataset are not independent evidence, and nor are a
    # domain's W directions under its two rules.
    table = pd.DataFrame(rows).sort_values(["n", "rule"], ascending=[False, True])
    table = with_signed_nie(table.drop_duplicates(_CONFIGURATION).sort_index())
    families = table.groupby(_FAMILY)
    table["significant"] = families["p_value"].transform(lambda p: benjamini_hochberg(p.to_numpy()))
    table["specific"] = table["null_p_value"] <= SPECIFIC_P
    summary = pd.DataFrame(
        dict(zip(_FAMILY, key, strict=True)) | _summarise(family)
        for key, family in table.groupby(_FAMILY)
    )
    return Pooled(table.reset_index(drop=True), summary, len(rows) - len(table))


def with_signed_nie(table: pd.DataFrame) -> pd.DataFrame:
    """Rows of `steering_effects`, with beta3 and its interval in residual standard deviations."""
    effect, error = (
        table[["beta3", "standard_error"]].to_numpy().T / table["residual_sd"].to_numpy()
    )
    margin = standardised_margin(effect, error, table["n"].to_numpy())
    return table.assign(
        signed_nie=effect, signed_nie_low=effect - margin, signed_nie_high=effect + margin
    )


def pooled_nie(family: pd.DataFrame, name: str) -> PooledEffect:
    """Of `nie` or `signed_nie`. One configuration alone keeps its own interval."""
    variances = ((family["standard_error"] / family["residual_sd"]) ** 2).to_numpy()
    pooled = dersimonian_laird(family[name].to_numpy(), variances)
    if len(family) == 1:
        margin = (family["signed_nie_high"] - family["signed_nie"]).item()
        pooled = replace(pooled, low=pooled.value - margin, high=pooled.value + margin)
    return replace(pooled, low=max(pooled.low, 0.0)) if name == "nie" else pooled


def _summarise(family: pd.DataFrame) -> dict[str, Any]:
    summary: dict[str, Any] = {"n": len(family)}
    for name in ("nie", "signed_nie"):
        pooled = pooled_nie(family, name)
        parts = asdict(pooled)
        summary |= {name: parts.pop("value")} | {f"{name}_{key}": parts[key] for key in parts}
    passes = {
        "success": family["significant"],
        "positive": family["significant"] & (family["beta3"] > 0),
        "specific": family["specific"],
    }
    for name, passed in passes.items():
        count = int(passed.sum())
        summary[name], summary[f"{name}_rate"] = count, count / len(family)
        summary[f"{name}_low"], summary[f"{name}_high"] = clopper_pearson(count, len(family))
    # Each null draw goes through the same correction across configurations as the direction did.
    draws = min(map(len, family["null_t_test_p"]))
    null_p = np.array([values[:draws] for values in family["null_t_test_p"]])
    return summary | {
        "null_nie": float(np.mean([np.mean(values) for values in family["null_nie"]])),
        "null_success_rate": float(benjamini_hochberg(null_p).mean()),
    }
