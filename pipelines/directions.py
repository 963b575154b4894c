"""The stage that sets all directions side by side: cosines, null directions and dose scales."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from probescope.pipelines.context import Context, Stage, Tables
from probescope.pipelines.self_judgement.conflicts import source_activations
from probescope.pipelines.self_judgement.quadrants import Rule
from probescope.pipelines.veracity.corpus import corpus
from probescope.probes.arrays import Floats
from probescope.probes.geometry import cosine_matrix
from probescope.probes.nulls import null_directions, unit

_BAND_DRAWS = 400
_KEY = ["source", "direction", "rule"]

Origin = tuple[str, Rule | None]  # a source and its rule: the rows behind a direction


def stages(context: Context) -> list[Stage]:
    if context.optional_model is None:
        return []
    return [Stage("directions", "Cosines between directions", partial(_compare, context))]


def _compare(context: Context) -> Tables:
    layers = sorted(context.published.table("directions", ["layer"])["layer"].unique().tolist())
    parts = defaultdict(list)
    for layer in context.progress.track(layers, "Cosines"):
        for name, rows in _layer_tables(context, layer):
            parts[name].append(rows.assign(layer=layer))
    return {name: pd.concat(frames) for name, frames in parts.items()}


def _layer_tables(context: Context, layer: int) -> Iterator[tuple[str, pd.DataFrame]]:
    rows = context.published.records("directions", layer=layer)
    keys = pd.DataFrame(rows, columns=_KEY)
    origins = dict.fromkeys((row["source"], row["rule"]) for row in rows)
    nulls = {origin: _nulls(context, origin, layer) for origin in origins}
    for vector in ("readout", "steer"):
        yield "cosines", _cosines(rows, keys, vector, nulls)

    steered = [name for name in context.datasets if layer in corpus(context, name).layers]
    for dataset in steered:
        calibration = corpus(context, dataset).last_tokens(layer, "calibration")
        projections = calibration @ np.array([row["steer"] for row in rows]).T
        yield "dose_scales", keys.assign(dataset=dataset, sigma=projections.std(axis=0, ddof=1))
    for (source, rule), drawn in nulls.items() if steered else ():
        kept = drawn[: context.study.steering.nulls].astype(np.float32)
        stored = {"source": source, "rule": rule, "draw": range(len(kept)), "vector": list(kept)}
        yield "null_directions", pd.DataFrame(stored)


def _nulls(context: Context, origin: Origin, layer: int) -> Floats:
    source, rule = origin
    if rule is None:
        activations = corpus(context, source).last_tokens(layer, "train")
    else:
        activations = source_activations(context, source, rule, layer)
    draws = max(_BAND_DRAWS, context.study.steering.nulls)
    # The same signs at every layer make a null a direction through the model, as the real ones are.
    return null_directions(activations, draws, context.rng("null directions", source, rule))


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
