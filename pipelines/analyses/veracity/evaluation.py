"""The stage that fits every probe at every layer, chooses a layer for each, and records them."""

import json
from collections.abc import Iterator

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.veracity.corpus import Corpus
from probescope.pipelines.analyses.veracity.description import describe
from probescope.pipelines.analyses.veracity.estimates import Scoreboard, not_estimable
from probescope.pipelines.analyses.veracity.fitting import Fit, validation_parts
from probescope.pipelines.analyses.veracity.head_geometry import fit_on_one_axis, geometry_rows
from probescope.pipelines.analyses.veracity.layer_fits import (
    LayerFits,
    LayerJob,
    Tested,
    few_threads,
)
from probescope.pipelines.analyses.veracity.registry import PROBES
from probescope.pipelines.analyses.veracity.report import Report
from probescope.pipelines.analyses.veracity.stored import probe_columns
from probescope.pipelines.core.context import Context, Tables
from probescope.probes.arrays import Floats
from probescope.probes.linear import LinearProbe


def evaluate(context: Context, corpus: Corpus) -> Tables:
    return _Evaluation(context, corpus).tables()


class _Evaluation:
    def __init__(self, context: Context, corpus: Corpus) -> None:
        self._context, self._corpus, self._report = context, corpus, Report()
        self._test = corpus.part(corpus.rows(None), "test")
        self._board = Scoreboard(context, self._test)
        self._results: dict[str, dict[int | None, Tested]] = {
            name: {} for name in context.study.veracity.probes
        }

    def tables(self) -> Tables:
        describe(self._report, self._context, self._corpus)
        fitted = dict(self._fit_layers())
        # In a fixed order, whichever worker finished first.
        for layer in (layer for layer in (None, *self._corpus.layers) if layer in fitted):
            for name, tested in fitted[layer].probes.items():
                if isinstance(tested, str):
                    self._record_failure(name, layer, tested)
                else:
                    self._results[name][layer] = tested
            self._record_projection(layer, fitted[layer].projection)
        with few_threads():
            for name, results in self._results.items():
                chosen = self._choose_layer(name)
                for at, result in results.items():
                    self._record(name, at, result, chosen=at == chosen)
        return self._report.tables()

    def _fit_layers(self) -> Iterator[tuple[int | None, LayerFits]]:
        context, corpus, texts = self._context, self._corpus, self._corpus.rows(None)
        on_text = [name for name in self._results if PROBES[name].pooling == "text"]
        on_layers = [name for name in self._results if name not in on_text]
        rows = (
            texts,
            corpus.split[texts.ids],
            validation_parts(context, corpus.part(texts, "train")),
        )
        yield None, LayerJob(context.study, on_text, *rows, None)(None)
        if not on_layers:
            return
        job = LayerJob(context.study, on_layers, *rows, corpus.read())
        title = f"Fitting probes on {corpus.name}"
        with context.progress.task(title, len(corpus.layers)) as advance:
            for finished in corpus.model.workers.map(job, corpus.layers):
                yield finished
                advance(1)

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

    def _record(self, name: str, layer: int | None, result: Tested, *, chosen: bool) -> None:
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

    def _record_projection(self, layer: int | None, projection: Floats | str | None) -> None:
        if isinstance(projection, str):
            self._report.note(self._corpus.name, f"No projection at layer {layer}. {projection}")
        elif projection is not None:
            key = {"dataset": self._corpus.name, "layer": layer, "statement_id": self._test.ids}
            x, y = projection.T
            self._report.add_columns("statement_projections", key | {"x": x, "y": y})
