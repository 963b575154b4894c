"""The one routine that every probe goes through: fit, calibrate, predict, choose a layer."""

import json
from dataclasses import dataclass

import numpy as np
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_info, threadpool_limits

from probescope.errors import NotEstimableError
from probescope.pipelines.context import Context, Tables
from probescope.pipelines.veracity.corpus import Corpus
from probescope.pipelines.veracity.description import describe
from probescope.pipelines.veracity.estimates import Scoreboard, not_estimable
from probescope.pipelines.veracity.fitting import Fit, fit_validated, validation_parts
from probescope.pipelines.veracity.head_geometry import fit_on_one_axis, geometry_rows
from probescope.pipelines.veracity.registry import PROBES, Pooling, Recipe
from probescope.pipelines.veracity.report import Report
from probescope.pipelines.veracity.rows import Rows
from probescope.pipelines.veracity.scoring import (
    Calibration,
    Predictions,
    calibrate,
    predict,
    score,
)
from probescope.pipelines.veracity.stored import probe_columns
from probescope.probes.linear import LinearProbe
from probescope.probes.scaler import Scaler


@dataclass(frozen=True)
class _Result:
    fit: Fit
    calibrations: dict[Pooling, Calibration]
    predictions: dict[Pooling, Predictions]


def evaluate(context: Context, corpus: Corpus) -> Tables:
    if any(PROBES[name].pooling != "text" for name in context.study.veracity.probes):
        corpus.read()
    # NumPy and SciPy each bring a pool of threads, which spin against each other for the cores.
    pools = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    with threadpool_limits(max(min(pools, default=1) // 2, 1), user_api="blas"):
        return _Evaluation(context, corpus).tables()


class _Evaluation:
    def __init__(self, context: Context, corpus: Corpus) -> None:
        self._context, self._corpus, self._report = context, corpus, Report()
        texts = corpus.rows(None)
        self._parts = validation_parts(context, corpus.part(texts, "train"))
        self._board = Scoreboard(context, corpus.part(texts, "test"))
        self._results: dict[str, dict[int | None, _Result]] = {
            name: {} for name in context.study.veracity.probes
        }

    def tables(self) -> Tables:
        describe(self._report, self._context, self._corpus)
        on_text = [name for name in self._results if PROBES[name].pooling == "text"]
        on_layers = [name for name in self._results if name not in on_text]
        self._evaluate_layer(None, on_text)
        if on_layers:
            title = f"Fitting probes on {self._corpus.name}"
            for layer in self._context.progress.track(self._corpus.layers, title):
                self._evaluate_layer(layer, on_layers)
        for name, results in self._results.items():
            chosen = self._choose_layer(name)
            for at, result in results.items():
                self._record(name, at, result, chosen=at == chosen)
        return self._report.tables()

    def _evaluate_layer(self, layer: int | None, names: list[str]) -> None:
        """Only one layer's activations are held at a time."""
        rows = self._corpus.rows(layer)
        train = self._corpus.part(rows, "train")
        calibration = self._corpus.part(rows, "calibration").compact()
        test = self._corpus.part(rows, "test").compact()
        for name in names:
            try:
                self._results[name][layer] = self._evaluate(PROBES[name], train, calibration, test)
            except NotEstimableError as error:
                self._record_failure(name, layer, str(error))
        if layer is not None:
            self._project(layer, train, test)

    def _evaluate(self, recipe: Recipe, train: Rows, calibration: Rows, test: Rows) -> _Result:
        fit = fit_validated(self._context, recipe, train, self._parts)
        calibrations = {
            pooling: calibrate(scores, calibration.labels)
            for pooling, scores in score(fit.probe, calibration, recipe.poolings).items()
        }
        predictions = {
            pooling: predict(scores, calibrations[pooling], self._context.study.veracity.alpha)
            for pooling, scores in score(fit.probe, test, recipe.poolings).items()
        }
        return _Result(fit, calibrations, predictions)

    def _choose_layer(self, name: str) -> int | None:
        """The best on held-out training rows; of equals, the earliest."""
        quality = {
            layer: result.fit.validation_mcc
            for layer, result in self._results[name].items()
            if result.fit.validation_mcc is not None
        }
        if not quality and len(self._results[name]) > 1:
            self._report.note(
                self._corpus.name,
                f"No layer of {name} has a validation MCC, so the first stands as its chosen one.",
            )
        first = next(iter(self._results[name]), None)
        return max(quality, key=quality.__getitem__, default=first)

    def _record(self, name: str, layer: int | None, result: _Result, *, chosen: bool) -> None:
        dataset, recipe, fit = self._corpus.name, PROBES[name], result.fit
        key = {"dataset": dataset, "probe": name, "layer": layer}
        row = {
            "pooling": recipe.pooling,
            "validation_mcc": fit.validation_mcc,
            "chosen": chosen,
            "classes": list(result.predictions[recipe.pooling].classes),
            "settings": json.dumps(fit.settings),
            "status": "ok",
        }
        if isinstance(fit.probe, LinearProbe):
            row |= probe_columns(fit.probe)
            if not recipe.shuffled:
                self._record_directions(name, layer, fit.probe, fit.flat_heads)
        self._report.add("fitted_probes", key, [row])
        for pooling, calibration in result.calibrations.items():
            pooled = key | {"pooling": pooling}
            heads = [{"head": head, "nonconformity": own} for head, own in calibration.items()]
            self._report.add("calibrations", pooled, heads)
            self._report.add_predictions(
                pooled | {"target": dataset},
                self._board,
                result.predictions[pooling],
                by_polarity=chosen,
            )
        if recipe.one_against_rest and not fit.flat_heads & {"true", "false"}:
            reference = self._one_axis(name, layer, fit) if chosen else None
            self._report.add("head_geometry", key, geometry_rows(fit, reference))

    def _record_directions(
        self, name: str, layer: int | None, probe: LinearProbe, flat: set[str]
    ) -> None:
        dataset = self._corpus.name
        for head, readout, steer in zip(probe.heads, probe.readout, probe.steer, strict=True):
            direction = PROBES[name].direction_name(name, head)
            if head in flat:
                note = f"{direction} has no direction at layer {layer}: its weights may be zero."
                self._report.note(dataset, note)
            else:
                row = {"direction": direction, "readout": readout, "steer": steer}
                self._report.add("directions", {"source": dataset, "layer": layer}, [row])

    def _record_failure(self, name: str, layer: int | None, reason: str) -> None:
        dataset, recipe = self._corpus.name, PROBES[name]
        key = {"dataset": dataset, "probe": name, "layer": layer}
        row = {"pooling": recipe.pooling, "chosen": False, "status": "not_estimable"}
        self._report.add("fitted_probes", key, [row | {"reason": reason}])
        for pooling in recipe.poolings:
            pooled = key | {"target": dataset, "pooling": pooling}
            self._report.add("probe_estimates", pooled, not_estimable(reason))

    def _one_axis(self, name: str, layer: int | None, fit: Fit) -> Fit | None:
        train = self._corpus.part(self._corpus.rows(layer), "train")
        try:
            return fit_on_one_axis(self._context, PROBES[name], train, fit)
        except NotEstimableError as error:
            self._report.note(self._corpus.name, f"No one-axis reference for {name}. {error}")
            return None

    def _project(self, layer: int, train: Rows, test: Rows) -> None:
        try:
            scaler = Scaler.fit(train.last)
        except NotEstimableError as error:
            self._report.note(self._corpus.name, f"No projection at layer {layer}. {error}")
            return
        components = PCA(2, svd_solver="randomized", random_state=0)
        components.fit(scaler.transform(train.last))
        x, y = components.transform(scaler.transform(test.last)).astype(np.float32).T
        key = {"dataset": self._corpus.name, "layer": layer, "statement_id": test.ids}
        self._report.add_columns("statement_projections", key | {"x": x, "y": y})
