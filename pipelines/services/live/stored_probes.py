"""A dataset's fitted probes, read from the run file once and kept for the next request."""

from collections import defaultdict
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Literal

import numpy as np

from probescope.db.reader import Run
from probescope.pipelines.analyses.veracity.scoring import Calibration, probe_from_columns
from probescope.pipelines.core.probe import Pooling
from probescope.pipelines.core.study import stored_study
from probescope.probes.familiarity import Familiarity
from probescope.probes.linear import LinearProbe


@dataclass(frozen=True)
class Fit:
    probe: LinearProbe
    pooling: Pooling
    calibration: Calibration
    chosen: bool


@dataclass(frozen=True)
class StoredProbes:
    dataset: str
    format: Literal["plain", "chat"]
    fits: dict[tuple[str, int], Fit]  # by probe and layer
    familiarity: tuple[int, Familiarity] | None  # with its layer

    @property
    def layers(self) -> list[int]:
        layers = {layer for _, layer in self.fits}
        return sorted(layers | {self.familiarity[0]} if self.familiarity else layers)

    @property
    def chosen(self) -> dict[str, int]:
        """Each probe's best layer."""
        return {name: layer for (name, layer), fit in self.fits.items() if fit.chosen}


def stored_probes(run: Run, dataset: str) -> StoredProbes:
    return _read(run, run.version, dataset)


@lru_cache(maxsize=6)
def _read(run: Run, version: tuple[int, int], dataset: str) -> StoredProbes:
    calibrations: dict[tuple[str, int, str], Calibration] = defaultdict(dict)
    for row in run.records("calibrations", dataset=dataset):
        key = row["probe"], row["layer"], row["pooling"]
        calibrations[key][row["head"]] = np.array(row["nonconformity"])
    fits = {
        (row["probe"], row["layer"]): Fit(
            probe_from_columns(row),
            row["pooling"],
            calibrations[row["probe"], row["layer"], row["pooling"]],
            row["chosen"],
        )
        for row in run.records("fitted_probes", dataset=dataset, status="ok")
        if row["layer"] is not None
    }
    familiarity = None
    for row in run.records("familiarity", dataset=dataset):
        arrays = {field.name: np.array(row[field.name]) for field in fields(Familiarity)}
        familiarity = row["layer"], Familiarity(**arrays)
    return StoredProbes(dataset, stored_study(run).veracity.format, fits, familiarity)
