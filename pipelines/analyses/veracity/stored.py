"""A fitted probe in the run file, and back."""

from dataclasses import fields
from typing import Any

import numpy as np

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.veracity.scoring import Calibration
from probescope.probes.linear import LinearProbe

ARRAYS = [field.name for field in fields(LinearProbe) if field.name != "classes"]


def probe_columns(probe: LinearProbe) -> dict[str, Any]:
    return {"classes": list(probe.classes)} | {name: list(getattr(probe, name)) for name in ARRAYS}


def probe_from_columns(row: dict[str, Any]) -> LinearProbe:
    return LinearProbe(tuple(row["classes"]), **{name: np.array(row[name]) for name in ARRAYS})


def find_fit(run: Run, dataset: str | None, probe: str, layer: int | None) -> dict[str, Any]:
    """A probe on activations: by default of the first dataset, and at its chosen layer."""
    columns = ["dataset", "probe", "layer", "pooling", "chosen", "status", "reason"]
    fits = [fit for fit in run.records("fitted_probes", columns) if fit["layer"] is not None]
    if not fits:
        raise ProbescopeError(
            f"The run '{run.name}' has no probe on activations. "
            "Make a run with --statements, or let this one go on if it has some."
        )
    wanted = {"dataset": dataset or fits[0]["dataset"], "probe": probe, "layer": layer}
    for column, value in wanted.items():
        choices = list(dict.fromkeys(fit[column] for fit in fits))
        if value is not None and value not in choices:
            raise ProbescopeError(
                f"The run has no {column} {value!r} among its probes on activations. "
                f"Choose from: {', '.join(map(str, sorted(choices)))}."
            )
        fits = [fit for fit in fits if value is None or fit[column] == value]
    fit = max(fits, key=lambda fit: fit["chosen"])
    if fit["status"] != "ok":
        raise ProbescopeError(f"{probe} was not fitted at layer {fit['layer']}. {fit['reason']}")
    return fit


def load_probe(run: Run, dataset: str, probe: str, layer: int) -> LinearProbe:
    (row,) = run.records(
        "fitted_probes", ["classes", *ARRAYS], dataset=dataset, probe=probe, layer=layer
    )
    return probe_from_columns(row)


def load_calibration(
    run: Run, dataset: str, probe: str, layer: int | None, pooling: str
) -> Calibration:
    rows = run.records("calibrations", dataset=dataset, probe=probe, layer=layer, pooling=pooling)
    return {row["head"]: np.array(row["nonconformity"]) for row in rows}
