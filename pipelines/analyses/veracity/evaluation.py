"""The stage that fits every probe at every layer, chooses a layer for each, and records them."""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.veracity.corpus import Corpus, Rows
from probescope.pipelines.analyses.veracity.estimates import Scoreboard, not_estimable
from probescope.pipelines.analyses.veracity.fitting import (
    FittedProbe,
    Tested,
    as_read,
    best_layer,
    few_threads,
    fit,
    fit_layers,
    tested_layers,
)
from probescope.pipelines.analyses.veracity.scoring import (
    DirectionProbe,
    Predictions,
    probe_columns,
)
from probescope.pipelines.core.context import Context, Tables
from probescope.pipelines.core.examples import LABELS, OUTCOMES
from probescope.pipelines.core.probe import PROBES, Recipe
from probescope.pipelines.data.data_checks import telling_cues
from probescope.pipelines.data.splitting import SHARES, entities
from probescope.probes.arrays import Floats
from probescope.probes.geometry import cosine_matrix, effective_rank, plant_one_axis
from probescope.probes.linear import LinearProbe


class TableRows:
    """Gathers a stage's rows into the tables of the run file."""

    def __init__(self) -> None:
        self._rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._frames: dict[str, list[pd.DataFrame]] = defaultdict(list)

    def add(self, table: str, key: Mapping[str, Any], rows: Iterable[Mapping[str, Any]]) -> None:
        self._rows[table] += ({**key, **row} for row in rows)

    def add_columns(self, table: str, columns: Mapping[str, Any]) -> None:
        self._frames[table].append(pd.DataFrame(columns))

    def note(self, dataset: str, note: str) -> None:
        self.add("notes", {"source": dataset}, [{"note": note}])

    def add_predictions(
        self, key: Mapping[str, Any], board: Scoreboard, given: Predictions, *, by_polarity: bool
    ) -> None:
        """`key` names the dataset, target, probe, layer and pooling."""
        self.add("probe_estimates", key, board.estimates(given, by_polarity=by_polarity))
        columns = {**key, "statement_id": board.rows.ids}
        columns["layer"] = np.nan if key["layer"] is None else key["layer"]
        for label in given.classes:
            at = LABELS.index(label)
            columns[f"probability_{label}"] = np.exp(given.log_probs[:, at]).astype(np.float32)
            if given.p_values is not None:
                columns[f"p_value_{label}"] = given.p_values[:, at]
        if given.p_values is None:
            columns["outcome"] = np.array(OUTCOMES)[given.outcomes]
        self.add_columns("statement_scores", columns)

    def tables(self) -> Tables:
        tables = {name: pd.DataFrame(rows) for name, rows in self._rows.items()}
        return tables | {
            name: pd.concat(frames, ignore_index=True) for name, frames in self._frames.items()
        }


def evaluate(context: Context, corpus: Corpus) -> Tables:
    """The tables of one dataset's stage."""
    return _Evaluation(context, corpus).tables()


def unstored_probe(context: Context, corpus: Corpus, name: str, layer: int | None) -> Tested:
    """A chosen probe that has no direction. It is not stored, so a resumed run fits it again."""

    def refit() -> Tested:
        fitted = fit_layers(context, corpus, [name], [] if layer is None else [layer])
        return tested_layers(fitted, name)[layer]

    return context.once(("unstored", corpus.name, name), refit)


class _Evaluation:
    def __init__(self, context: Context, corpus: Corpus) -> None:
        self._context, self._corpus, self._report = context, corpus, TableRows()
        self._test = corpus.part(corpus.rows(None), "test")
        self._board = Scoreboard(context, self._test)

    def tables(self) -> Tables:
        context, corpus, names = self._context, self._corpus, self._context.study.veracity.probes
        describe(self._report, context, corpus)
        fitted = fit_layers(context, corpus, names, corpus.layers)
        for layer, fits in fitted.items():
            for name, result in fits.probes.items():
                if isinstance(result, str):
                    self._record_failure(name, layer, result)
            self._record_projection(layer, fits.projection)
        with few_threads():
            for name in names:
                self._record_layers(name, tested_layers(fitted, name))
        return self._report.tables()

    def _record_layers(self, name: str, results: dict[int | None, Tested]) -> None:
        chosen = best_layer(results)
        if len(results) > 1 and results[chosen].fit.validation_mcc is None:
            self._report.note(
                self._corpus.name,
                f"No layer of {name} has a validation MCC, so the first stands as its chosen one.",
            )
        for layer, result in results.items():
            self._record(name, layer, result, chosen=layer == chosen)
        if results and not PROBES[name].has_direction:
            self._context.once(("unstored", self._corpus.name, name), lambda: results[chosen])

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
        if isinstance(fit.probe, DirectionProbe):
            row |= probe_columns(fit.probe.linear)
            if not recipe.shuffled:
                self._record_directions(name, layer, fit.probe.linear, fit.flat_heads)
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

    def _one_axis(self, name: str, layer: int | None, fit: FittedProbe) -> FittedProbe | None:
        train = self._corpus.part(self._corpus.rows(layer), "train")
        try:
            return fit_on_one_axis(self._context, PROBES[name], layer, train, fit)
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


def describe(report: TableRows, context: Context, corpus: Corpus) -> None:
    """A dataset's rows, and what a reader should know about how they were treated."""
    rows = [
        {
            "statement_id": number,
            "text": statement.text,
            "label": statement.label,
            "subject": statement.group,
            "object_start": statement.object_span and statement.object_span[0],
            "object_end": statement.object_span and statement.object_span[1],
            "negated": statement.negated,
            "split": str(split),
        }
        for number, (statement, split) in enumerate(zip(corpus.examples, corpus.split, strict=True))
    ]
    report.add("statements", {"dataset": corpus.name}, rows)
    for note in (*context.datasets[corpus.name].notes, *_notes(context, corpus)):
        report.note(corpus.name, note)


def _notes(context: Context, corpus: Corpus) -> list[str]:
    settings, texts = context.study.veracity, corpus.rows(None)
    parts = {split: corpus.part(texts, split) for split in SHARES}
    sizes = ", ".join(f"{len(rows):,} {split}" for split, rows in parts.items())
    notes = [f"Split by {settings.split}: {sizes}."]
    if dropped := len(corpus.examples) - len(texts):
        notes.append(f"Rows dropped because their entities are in two splits: {dropped:,}.")
    seen = {name for at in parts["train"].ids for name in entities(corpus.examples[at]) if name}
    tested = parts["test"].ids
    if shared := sum(not seen.isdisjoint(entities(corpus.examples[at])) for at in tested):
        notes.append(
            f"{shared / len(tested):.0%} of test rows name an entity that a training row names, "
            'as an object in at least one of them. split = "entity" prevents that.'
        )
    decided = (parts["calibration"].labels != "neither").sum()
    if 1 / (decided + 1) > settings.alpha:
        notes.append(
            f"With {decided} true and false calibration rows, a two-class probe can rule out no "
            f"label at alpha = {settings.alpha}: that takes {math.ceil(1 / settings.alpha) - 1}."
        )
    if "neither" not in texts.labels:
        notes.append(
            "No row is labelled neither, so every probe has two classes, and the SVM's is-true "
            "and is-false heads are opposites by construction."
        )
    model = context.optional_model
    if settings.format == "chat" and model and not model.tokens.has_template:
        notes.append("The model has no chat template, so each statement follows 'User: '.")
    return [*notes, *telling_cues(texts.examples.tolist(), texts.labels.tolist())]


def geometry_rows(real: FittedProbe, reference: FittedProbe | None) -> Iterator[dict[str, object]]:
    """How a probe's is-true and is-false heads lie to one another."""
    for space in ("raw", "z_scored"):
        row: dict[str, object] = {"space": space, **_measure(real, space)}
        if reference:
            row |= {f"one_axis_{key}": value for key, value in _measure(reference, space).items()}
        yield row


def fit_on_one_axis(
    context: Context, recipe: Recipe, layer: int | None, train: Rows, real: FittedProbe
) -> FittedProbe:
    """The same fit, on rows in which true and false are opposites by construction."""
    rows = as_read(recipe, train)
    planted = plant_one_axis(rows.bags, rows.labels, rows.masks, context.rng("one axis"))
    (reference,) = fit(context.study, recipe, layer, replace(rows, bags=planted), [real.value])
    if reference.flat_heads & {"true", "false"}:
        raise NotEstimableError("The planted axis is too weak to give both heads a direction.")
    return reference


def _measure(fitted: FittedProbe, space: str) -> dict[str, float]:
    assert isinstance(fitted.probe, DirectionProbe) and fitted.scale is not None
    linear = fitted.probe.linear
    pair = linear.readout[[linear.heads.index(head) for head in ("true", "false")]]
    if space == "z_scored":
        pair = pair * fitted.scale
    return {"cosine": float(cosine_matrix(pair)[0, 1]), "effective_rank": effective_rank(pair)}
