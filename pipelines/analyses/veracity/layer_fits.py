"""The one routine that every probe goes through at a layer: fit, calibrate, predict.

It needs no model and no run, so any worker can do it.
"""

from dataclasses import dataclass, field, replace

import numpy as np
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_info, threadpool_limits

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.veracity.fitting import Fit, fit_validated
from probescope.pipelines.analyses.veracity.registry import PROBES, Pooling, Recipe
from probescope.pipelines.analyses.veracity.rows import Rows
from probescope.pipelines.analyses.veracity.scoring import (
    Calibration,
    Predictions,
    calibrate,
    predict,
    score,
)
from probescope.pipelines.backends.read_shards import Readings
from probescope.pipelines.study import Study
from probescope.probes.arrays import Floats, Ints, Labels
from probescope.probes.scaler import Scaler


@dataclass(frozen=True)
class Tested:
    fit: Fit
    calibrations: dict[Pooling, Calibration]
    predictions: dict[Pooling, Predictions]


@dataclass
class LayerFits:
    """A string stands for what was not estimable, and gives the reason."""

    probes: dict[str, Tested | str] = field(default_factory=dict)
    projection: Floats | str | None = None  # (test rows, 2); None where there are no activations


@dataclass(frozen=True)
class LayerJob:
    study: Study
    names: list[str]
    texts: Rows
    split: Labels  # of each of those rows
    parts: Ints  # for validation, of each training row
    readings: Readings | None  # None for the probes that read the text alone

    def __call__(self, layer: int | None) -> LayerFits:
        """Only this layer's activations are held."""
        rows = self.texts
        if self.readings is not None and layer is not None:
            rows = replace(rows, bags=self.readings.bags(layer))
        train = rows.where(self.split == "train")
        calibration = rows.where(self.split == "calibration").compact()
        test = rows.where(self.split == "test").compact()
        fits = LayerFits()
        with few_threads():
            for name in self.names:
                try:
                    fits.probes[name] = self._test(PROBES[name], train, calibration, test)
                except NotEstimableError as error:
                    fits.probes[name] = str(error)
            if layer is not None:
                fits.projection = _project(train, test)
        return fits

    def _test(self, recipe: Recipe, train: Rows, calibration: Rows, test: Rows) -> Tested:
        fit = fit_validated(self.study, recipe, train, self.parts)
        calibrations = {
            pooling: calibrate(scores, calibration.labels)
            for pooling, scores in score(fit.probe, calibration, recipe.poolings).items()
        }
        predictions = {
            pooling: predict(scores, calibrations[pooling], self.study.veracity.alpha)
            for pooling, scores in score(fit.probe, test, recipe.poolings).items()
        }
        return Tested(fit, calibrations, predictions)


def few_threads() -> threadpool_limits:
    """NumPy and SciPy each bring a pool of threads, which spin against each other for the cores."""
    pools = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    return threadpool_limits(max(min(pools, default=1) // 2, 1), user_api="blas")


def _project(train: Rows, test: Rows) -> Floats | str:
    try:
        scaler = Scaler.fit(train.last)
    except NotEstimableError as error:
        return str(error)
    components = PCA(2, svd_solver="randomized", random_state=0)
    components.fit(scaler.transform(train.last))
    projected: Floats = components.transform(scaler.transform(test.last)).astype(np.float32)
    return projected
