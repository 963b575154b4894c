"""A fitted probe in the run file, and back."""

from dataclasses import fields
from typing import Any

import numpy as np

from probescope.db.reader import Run
from probescope.pipelines.veracity.scoring import Calibration
from probescope.probes.linear import LinearProbe

ARRAYS = [field.name for field in fields(LinearProbe) if field.name != "classes"]


def probe_columns(probe: LinearProbe) -> dict[str, Any]:
    return {"classes": list(probe.classes)} | {name: list(getattr(probe, name)) for name in ARRAYS}


def load_probe(run: Run, dataset: str, probe: str, layer: int) -> LinearProbe:
    (row,) = run.records(
        "fitted_probes", ["classes", *ARRAYS], dataset=dataset, probe=probe, layer=layer
    )
    return LinearProbe(tuple(row["classes"]), **{name: np.array(row[name]) for name in ARRAYS})


def load_calibration(
    run: Run, dataset: str, probe: str, layer: int | None, pooling: str
) -> Calibration:
    rows = run.records("calibrations", dataset=dataset, probe=probe, layer=layer, pooling=pooling)
    return {row["head"]: np.array(row["nonconformity"]) for row in rows}
