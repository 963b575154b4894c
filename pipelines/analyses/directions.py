"""The stage that sets all directions side by side, and stores what using them live will need.

It is the one layer above the veracity and self-judgement analyses: it takes their directions from
the published tables, and from them the rows on which those were fitted.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from probescope.pipelines.analyses.self_judgement.answer_tables import require_results
from probescope.pipelines.analyses.self_judgement.quadrants import RULES, Rule
from probescope.pipelines.analyses.self_judgement.samples import COMPONENTS, Sample, main_samples
from probescope.pipelines.analyses.veracity.corpus import corpus
from probescope.pipelines.core.context import Context, Stage, Tables
from probescope.probes.arrays import Floats
from probescope.probes.contrasts import mean_contrasts
from probescope.probes.familiarity import Familiarity
from probescope.probes.geometry import cosine_matrix
from probescope.probes.nulls import null_directions, unit
from probescope.probes.transfer import FOLDS, Centred, training_weights
from probescope.probes.window import distance_from_middle

_BAND_DRAWS = 400
_KEY = ["source", "direction", "rule"]

Origin = tuple[str, Rule | None]  # a source and its rule: the rows behind a direction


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
    n_layers = context.backend.n_layers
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
        if layer == min(data.layers, key=lambda n: distance_from_middle(n, n_layers)):
            fitted = Familiarity.fit(training.bags, calibration.bags)
            yield "familiarity", pd.DataFrame([{"dataset": data.name, **vars(fitted)}])

    for source, rule in origins:
        if rule is not None:
            sample = samples[source, rule]
            activations = sample.activations(layer)
            nulls[source, rule] = _nulls(context, (source, rule), activations)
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
