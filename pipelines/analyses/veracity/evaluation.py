"""The stage that fits every probe at every layer, chooses a layer for each, and records them."""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.veracity.corpus import Corpus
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
from probescope.pipelines.analyses.veracity.scoring import DirectionProbe, Predictions, StoredProbe
from probescope.pipelines.analyses.veracity.token_scores import score_columns, token_rows
from probescope.pipelines.core.context import Context, Tables
from probescope.pipelines.core.examples import LABELS, OUTCOMES
from probescope.pipelines.core.probe import PROBES, Recipe
from probescope.pipelines.data.cells import short_cells
from probescope.pipelines.data.conversations import as_json
from probescope.pipelines.data.data_checks import telling_cues
from probescope.pipelines.data.splitting import SHARES, entities
from probescope.probes.geometry import cosine_matrix, effective_rank, plant_one_axis

_STOPPED_SHORT = "{} reached its limit of steps before its tolerance, at these layers: {}."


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
        if by_polarity:
            self.add("probe_reliability", key, board.reliability(given))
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


def unstored_probe(context: Context, corpus: Corpus, name: str, layer: int | None) -> Tested:
    """A chosen probe that a run cannot store, which a resumed run therefore fits again."""

    def refit() -> Tested:
        fitted = fit_layers(context, corpus, [name], [] if layer is None else [layer])
        return tested_layers(fitted, name)[layer]

    return context.once(("unstored", corpus.name, name), refit)


def evaluate(context: Context, corpus: Corpus) -> Tables:
    """The tables of one dataset's stage."""
    report, dataset, names = TableRows(), corpus.name, context.study.veracity.probes
    board = Scoreboard(context, corpus.part(corpus.rows(None), "test"))
    report.add("statements", {"dataset": dataset}, _statement_rows(corpus))
    for note in (*context.datasets[dataset].notes, *_notes(context, corpus)):
        report.note(dataset, note)
    if corpus.examples[0].is_transcript and context.optional_model:
        report.add("transcript_tokens", {"dataset": dataset}, token_rows(corpus, context.model))
    fitted = fit_layers(context, corpus, names, corpus.layers)
    for layer, fits in fitted.items():
        key = {"dataset": dataset, "layer": layer}
        for name, result in fits.probes.items():
            if isinstance(result, str):
                _record_failure(report, key | {"probe": name}, result)
        if isinstance(fits.projection, str):
            report.note(dataset, f"No projection at layer {layer}. {fits.projection}")
        elif fits.projection is not None:
            x, y = fits.projection.T
            points = {"statement_id": board.rows.ids, "x": x, "y": y}
            report.add_columns("statement_projections", key | points)
    with few_threads():
        for name in names:
            if results := tested_layers(fitted, name):
                _record_layers(report, context, corpus, board, name, results)
    return report.tables()


def _record_layers(
    report: TableRows,
    context: Context,
    corpus: Corpus,
    board: Scoreboard,
    name: str,
    results: dict[int | None, Tested],
) -> None:
    chosen, recipe = best_layer(results), PROBES[name]
    if len(results) > 1 and results[chosen].fit.validation_mcc is None:
        note = f"No layer of {name} has a validation MCC, so the first stands as its chosen one."
        report.note(corpus.name, note)
    if short := [str(layer) for layer, result in results.items() if result.fit.stopped_short]:
        report.note(corpus.name, _STOPPED_SHORT.format(name, ", ".join(short)))
    for layer, result in results.items():
        for C in result.fit.settings.get("failed_C", ()):
            note = f"{name} could not be fitted with C = {C:g} at layer {layer}."
            report.note(corpus.name, f"{note} The search left that value out.")
        key = {"dataset": corpus.name, "probe": name, "layer": layer}
        _record(report, board, key, result, chosen=layer == chosen)
        if recipe.one_against_rest and not result.fit.flat_heads & {"true", "false"}:
            geometry = key | {"space": ["raw", "z_scored"]} | _geometry(result.fit)
            if layer == chosen:
                try:
                    reference = _on_one_axis(context, corpus, recipe, layer, result.fit)
                    geometry |= _geometry(reference, "one_axis_")
                    if reference.stopped_short:
                        what = f"The one-axis reference for {name}"
                        report.note(corpus.name, _STOPPED_SHORT.format(what, layer))
                except NotEstimableError as error:
                    report.note(corpus.name, f"No one-axis reference for {name}. {error}")
            report.add_columns("head_geometry", geometry)
    probe = results[chosen].fit.probe
    if corpus.examples[0].is_transcript and isinstance(probe, StoredProbe) and not recipe.shuffled:
        key = {"dataset": corpus.name, "probe": name, "layer": chosen}
        report.add_columns("transcript_scores", key | score_columns(corpus, probe))
    if not recipe.storable:
        context.once(("unstored", corpus.name, name), lambda: results[chosen])


def _record(
    report: TableRows, board: Scoreboard, key: dict[str, Any], result: Tested, *, chosen: bool
) -> None:
    dataset, layer, recipe, fit = key["dataset"], key["layer"], PROBES[key["probe"]], result.fit
    row = {
        "pooling": recipe.pooling,
        "validation_mcc": fit.validation_mcc,
        "chosen": chosen,
        "classes": list(result.predictions[recipe.pooling].classes),
        "settings": json.dumps(fit.settings),
        "status": "ok",
    }
    if isinstance(fit.probe, StoredProbe):
        row |= {name: list(array) for name, array in fit.probe.arrays.items()}
    if isinstance(fit.probe, DirectionProbe):
        linear = fit.probe.linear
        heads = zip(linear.heads, linear.readout, linear.steer, strict=True)
        for head, readout, steer in () if recipe.shuffled else heads:
            direction = recipe.direction_name(key["probe"], head)
            if head in fit.flat_heads:
                note = f"{direction} has no direction at layer {layer}: its weights may be zero."
                report.note(dataset, note)
            else:
                vectors = {"direction": direction, "readout": readout, "steer": steer}
                report.add("directions", {"source": dataset, "layer": layer}, [vectors])
    report.add("fitted_probes", key, [row])
    for pooling, calibration in result.calibrations.items():
        pooled, given = key | {"pooling": pooling}, result.predictions[pooling]
        by_head = [{"head": head, "nonconformity": own} for head, own in calibration.items()]
        report.add("calibrations", pooled, by_head)
        report.add_predictions(pooled | {"target": dataset}, board, given, by_polarity=chosen)


def _record_failure(report: TableRows, key: dict[str, Any], reason: str) -> None:
    recipe = PROBES[key["probe"]]
    row = {"pooling": recipe.pooling, "chosen": False, "status": "not_estimable", "reason": reason}
    report.add("fitted_probes", key, [row])
    for pooling in recipe.poolings:
        pooled = key | {"target": key["dataset"], "pooling": pooling}
        report.add("probe_estimates", pooled, not_estimable(reason))


def _statement_rows(corpus: Corpus) -> Iterator[dict[str, Any]]:
    for number, (statement, split) in enumerate(zip(corpus.examples, corpus.split, strict=True)):
        others = as_json(short_cells(statement.columns)) if statement.is_transcript else ""
        kept = {"split": str(split), "other_columns": others or None}
        yield {"statement_id": number, **statement.as_row(), **kept}


def _notes(context: Context, corpus: Corpus) -> list[str]:
    settings, texts = context.study.veracity, corpus.rows(None)
    parts = {split: corpus.part(texts, split) for split in SHARES}
    sizes = ", ".join(f"{len(rows):,} {split}" for split, rows in parts.items())
    notes = [f"Split by {settings.split}: {sizes}."]
    if dropped := len(corpus.examples) - len(texts):
        notes.append(f"Rows dropped because their entities are in two splits: {dropped:,}.")
    if given := len(context.datasets[corpus.name].unlabelled):
        joining = len(corpus.unlabelled.examples) if corpus.unlabelled else 0
        notes.append(
            f"Of {given:,} rows with no label, {joining:,} join the training rows of CCS, and "
            f"{given - joining:,} are left out for sharing a calibration or test row's "
            f"{settings.split}."
        )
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
    if corpus.examples[0].is_transcript:
        notes.append("Steering and zero-shot prompting are left out: they need lone statements.")
        if model and not model.tokens.has_template:
            notes.append("The model has no chat template, so each turn follows its role's name.")
        if model:
            omitted = Counter(x for each in corpus.examples for x in model.tokens.omitted(each))
            notes += [
                f"The chat template leaves out {what} in {count:,} of {len(corpus.examples):,} "
                "transcripts, so the model does not see it."
                for what, count in sorted(omitted.items())
            ]
    elif settings.format == "chat" and model and not model.tokens.has_template:
        notes.append("The model has no chat template, so each statement follows 'User: '.")
    names = context.datasets[corpus.name].label_names
    worded = [names.get(label, label) for label in texts.labels.tolist()]
    return [*notes, *telling_cues(texts.examples.tolist(), worded)]


def _on_one_axis(
    context: Context, corpus: Corpus, recipe: Recipe, layer: int | None, real: FittedProbe
) -> FittedProbe:
    """The same fit, on rows in which true and false are opposites by construction."""
    rows = as_read(recipe, corpus.part(corpus.rows(layer), "train"))
    planted = plant_one_axis(rows.bags, rows.labels, rows.masks, context.rng("one axis"))
    (reference,) = fit(context.study, recipe, layer, replace(rows, bags=planted), [real.value])
    if reference.flat_heads & {"true", "false"}:
        raise NotEstimableError("The planted axis is too weak to give both heads a direction.")
    return reference


def _geometry(fitted: FittedProbe, prefix: str = "") -> dict[str, list[float]]:
    """How a probe's is-true and is-false heads lie to one another, raw and then z-scored."""
    assert isinstance(fitted.probe, DirectionProbe) and fitted.scale is not None
    linear = fitted.probe.linear
    raw = linear.readout[[linear.heads.index(head) for head in ("true", "false")]]
    pairs = raw, raw * fitted.scale
    return {
        f"{prefix}cosine": [float(cosine_matrix(pair)[0, 1]) for pair in pairs],
        f"{prefix}effective_rank": [effective_rank(pair) for pair in pairs],
    }
