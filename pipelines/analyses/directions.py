"""The stage that sets all directions side by side, and stores what using them live will need.

It is the one layer above the veracity and self-judgement analyses: it takes their directions from
the published tables, and from them the rows on which those were fitted.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from probescope.pipelines.analyses.self_judgement.answer_tables import require_results
from probescope.pipelines.analyses.self_judgement.quadrants import RULES, Rule
from probescope.pipelines.analyses.self_judgement.samples import (
    COMPONENTS,
    MIN_ROWS,
    Sample,
    main_samples,
)
from probescope.pipelines.analyses.veracity.corpus import Corpus, Rows, corpus
from probescope.pipelines.analyses.veracity.transfer import fitted_on
from probescope.pipelines.core.context import Context, Stage, Tables
from probescope.probes.arrays import Bools, Floats
from probescope.probes.contrasts import mean_contrasts
from probescope.probes.familiarity import Familiarity
from probescope.probes.geometry import correlations, cosine_matrix
from probescope.probes.nulls import null_directions, random_signs, unit
from probescope.probes.transfer import FOLDS, Centred, held_out_scores, training_weights
from probescope.probes.window import distance_from_middle

_BAND_DRAWS = 400
_KEY = ["source", "direction", "rule"]

Origin = tuple[str, Rule | None]  # a source and its rule: the rows behind a direction


class _HeldOut(NamedTuple):
    """One origin's rows, scored by directions that were not fitted on them."""

    scores: Floats  # (directions, rows)
    null_scores: Floats  # (draws, rows)
    seen: dict[Origin, Bools]  # the rows that another origin has too, and was fitted on


def stages(context: Context) -> list[Stage]:
    """None without a model."""
    if context.optional_backend is None:
        return []
    return [Stage("directions", "Cosines between directions", partial(_compare, context))]


def _compare(context: Context) -> Tables:
    require_results(context)
    stored = context.published.records("directions", [*_KEY, "layer"])
    layers = sorted({row["layer"] for row in stored})
    fitted = {(row["source"], row["direction"], row["rule"]) for row in stored}
    samples: dict[Origin, Sample] = {
        (sample.domain, rule): sample for rule in RULES for sample in main_samples(context, rule)
    }
    with_axes = [
        sample
        for sample in samples.values()
        if all((sample.domain, name, sample.rule) in fitted for name in COMPONENTS)
    ]
    parts = defaultdict(list)
    for layer in context.progress.track(layers, "Cosines"):
        for name, rows in _layer_tables(context, layer, samples, with_axes):
            parts[name].append(rows.assign(layer=layer))
    for sample in with_axes:
        parts["question_folds"].append(_question_folds(sample))
    return {name: pd.concat(frames) for name, frames in parts.items()}


def _layer_tables(
    context: Context, layer: int, samples: dict[Origin, Sample], with_axes: list[Sample]
) -> Iterator[tuple[str, pd.DataFrame]]:
    rows = context.published.records("directions", layer=layer)
    keys = pd.DataFrame(rows, columns=_KEY)
    origins = dict.fromkeys((row["source"], row["rule"]) for row in rows)
    n_layers, readouts = context.backend.n_layers, np.array([row["readout"] for row in rows])
    nulls: dict[Origin, Floats] = {}

    corpora = (corpus(context, name) for name in context.datasets)
    steered = [data for data in corpora if layer in data.layers]
    for data in steered:
        read = data.rows(layer)
        training, calibration = data.part(read, "train"), data.part(read, "calibration")
        projections = calibration.last @ np.array([row["steer"] for row in rows]).T
        yield "dose_scales", keys.assign(dataset=data.name, sigma=projections.std(axis=0, ddof=1))
        if (data.name, None) in origins:
            nulls[data.name, None] = _nulls(context, (data.name, None), training.last)
            tested = data.part(read, "test")
            held_out = _on_statements(context, data, tested, readouts, nulls[data.name, None])
            yield from _correlations(keys, (data.name, None), held_out)
        if layer == min(data.layers, key=lambda n: distance_from_middle(n, n_layers)):
            fitted = Familiarity.fit(training.bags, calibration.bags)
            yield "familiarity", pd.DataFrame([{"dataset": data.name, **vars(fitted)}])

    for source, rule in origins:
        if rule is not None:
            sample = samples[source, rule]
            activations = sample.activations(layer)
            nulls[source, rule] = _nulls(context, (source, rule), activations)
            held_out = _on_answers(sample, activations, rows, readouts, samples)
            yield from _correlations(keys, (source, rule), held_out)
            if sample in with_axes and layer in _axis_layers(context.layers, n_layers):
                yield "answer_axes", pd.DataFrame(_answer_axes(sample, activations))

    for vector in ("readout", "steer"):
        yield "cosines", _cosines(rows, keys, vector, nulls)
    for (source, rule), drawn in nulls.items() if steered else ():
        kept = drawn[: context.study.steering.nulls].astype(np.float32)
        stored = {"source": source, "rule": rule, "draw": range(len(kept)), "vector": list(kept)}
        yield "null_directions", pd.DataFrame(stored)


def _nulls(context: Context, origin: Origin, activations: Floats) -> Floats:
    draws = max(_BAND_DRAWS, context.study.steering.nulls)
    # The same signs at every layer make a null a direction through the model, as the real ones are.
    return null_directions(activations, draws, context.rng("null directions", *origin))


def _cosines(
    rows: list[dict[str, Any]], keys: pd.DataFrame, vector: str, nulls: dict[Origin, Floats]
) -> pd.DataFrame:
    vectors = np.array([row[vector] for row in rows])
    bands = {
        origin: np.percentile(unit(vectors) @ drawn.T, [2.5, 97.5], axis=1)
        for origin, drawn in nulls.items()
    }
    low, high = np.stack([bands[row["source"], row["rule"]] for row in rows], axis=-1)
    pairs = keys.merge(keys, how="cross", suffixes=("_a", "_b"))
    return pairs.assign(
        vector=vector,
        cosine=cosine_matrix(vectors).ravel(),
        null_low=low.ravel(),
        null_high=high.ravel(),
    )


def _on_statements(
    context: Context, data: Corpus, tested: Rows, readouts: Floats, nulls: Floats
) -> _HeldOut:
    def seen_by(name: str) -> Bools:
        by_object = context.study.veracity.split == "entity"
        return fitted_on(corpus(context, name), data, by_object=by_object)

    seen: dict[Origin, Bools] = {
        (name, None): context.once(("seen", name, data.name), partial(seen_by, name))[tested.ids]
        for name in context.datasets
        if name != data.name
    }
    last = Centred.of(tested.last).deviations.T
    return _HeldOut(readouts @ last, nulls @ last, seen)


def _on_answers(
    sample: Sample,
    activations: Floats,
    rows: list[dict[str, Any]],
    readouts: Floats,
    samples: dict[Origin, Sample],
) -> _HeldOut:
    """The sample's own directions, null ones too, are refitted without each fold in turn."""
    origin = sample.domain, sample.rule
    centred, folds = Centred.of(activations), sample.answer_folds[sample.rows]
    weights = training_weights(folds)
    own = [at for at, row in enumerate(rows) if (row["source"], row["rule"]) == origin]
    refitted = mean_contrasts([rows[at]["direction"] for at in own], sample.quadrants, weights)
    signs = random_signs((_BAND_DRAWS, len(folds)), sample.rng("null correlations"))
    contrasts = (
        # Signs that sum to 0 give the same sum as signs on centred rows.
        np.vstack([refitted[:, fold], kept * (signs - (signs @ kept / kept.sum())[:, None])])
        for fold, kept in enumerate(weights)
    )
    out_of_fold = held_out_scores(contrasts, centred, folds, centred, folds)
    scores = readouts @ centred.deviations.T
    scores[own] = out_of_fold[: len(own)]
    asked = _asked(sample)
    seen = {
        key: pd.Index(asked).isin(_asked(other))
        for key, other in samples.items()
        if other.domain != sample.domain and other.rule == sample.rule
    }
    return _HeldOut(scores, out_of_fold[len(own) :], seen)


def _asked(sample: Sample) -> list[str]:
    """Each row's question. Two domains may hold the same one under different ids."""

    def read() -> list[str]:
        stored = sample.context.published.table(
            "questions", ["question_id", "question"], domain=sample.domain
        )
        texts = dict(zip(stored["question_id"], stored["question"], strict=True))
        return [texts[name].casefold() for name in sample.answers.question_id[sample.rows]]

    return sample.context.once(("asked", sample.domain, sample.rule), read)


def _correlations(
    keys: pd.DataFrame, origin: Origin, held_out: _HeldOut
) -> Iterator[tuple[str, pd.DataFrame]]:
    """Every direction against those of `origin`. No view sets one rule against the other."""
    places: dict[Origin, list[int]] = defaultdict(list)
    for at, (source, rule) in enumerate(zip(keys["source"], keys["rule"], strict=True)):
        places[source, None if pd.isna(rule) else rule].append(at)
    for other, own in places.items():
        usable = ~held_out.seen.get(other, np.zeros(held_out.scores.shape[1], bool))
        if usable.sum() < MIN_ROWS or {other[1], origin[1]} == set(RULES):
            continue
        scores = held_out.scores[:, usable]
        by_chance = correlations(scores[own], held_out.null_scores[:, usable])
        low, high = np.percentile(by_chance, [2.5, 97.5], axis=1).repeat(len(places[origin]), 1)
        pairs = keys.iloc[own].merge(keys.iloc[places[origin]], how="cross", suffixes=("_a", "_b"))
        found = correlations(scores[own], scores[places[origin]]).ravel()
        table = pairs.assign(correlation=found, null_low=low, null_high=high, n=usable.sum())
        yield "score_correlations", table[np.isfinite(found + low)]


def _axis_layers(layers: Sequence[int], n_layers: int) -> set[int]:
    """Those nearest the window's ends and middle. All layers would double the size of a run."""
    depths = (0.4, 0.6, 0.8)
    return {min(layers, key=lambda n: abs(n - depth * (n_layers - 1))) for depth in depths}


def _answer_axes(sample: Sample, activations: Floats) -> Iterator[dict[str, object]]:
    """W_meta and W_truth with their centres: from all the rows, and without each fold."""
    rows, folds = Centred.of(activations), sample.answer_folds[sample.rows]
    weights = np.vstack([np.ones(len(activations)), training_weights(folds)])
    centres = rows.mean + weights @ rows.deviations / weights.sum(axis=1, keepdims=True)
    vectors = mean_contrasts(COMPONENTS, sample.quadrants, weights) @ rows.deviations
    for direction, by_fold in zip(COMPONENTS, vectors, strict=True):
        for fold, vector, centre in zip((None, *range(FOLDS)), by_fold, centres, strict=True):
            # Without a fold that holds a whole cell there is no direction, and no stored score.
            if np.isfinite(vector).all():
                yield {
                    "source": sample.domain,
                    "rule": sample.rule,
                    "fold": fold,
                    "direction": direction,
                    "vector": vector,
                    "intercept": -float(centre @ vector),
                }


def _question_folds(sample: Sample) -> pd.DataFrame:
    folds = sample.answer_folds[sample.rows]
    rows = {"question_id": sample.answers.question_id[sample.rows], "fold": folds}
    return pd.DataFrame(rows).drop_duplicates().assign(source=sample.domain, rule=sample.rule)
