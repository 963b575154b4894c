"""Fitting a registered probe, with its parameter chosen on held-out parts of the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any

import numpy as np

from probescope.pipelines.context import Context
from probescope.pipelines.veracity.registry import Recipe
from probescope.pipelines.veracity.rows import LABELS, Rows, label_codes
from probescope.pipelines.veracity.scoring import Probe, score
from probescope.pipelines.veracity.settings import VALIDATION_PARTS, VeracitySettings
from probescope.probes.arrays import Floats, Ints
from probescope.probes.bags import Bags
from probescope.probes.bootstrap import group_weights
from probescope.probes.metrics import confusions, mcc
from probescope.probes.splits import grouped_split

_C_GRID = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
_K_GRID = (1, 10, 100, 500, 1000, 2000, 5000)


@dataclass(frozen=True)
class Fit:
    probe: Probe
    settings: dict[str, Any]
    scale: Floats | None  # of the z-scoring
    value: float | None  # of the searched parameter
    validation_mcc: float | None = None  # None when the held-out rows all get one prediction


def validation_parts(context: Context, train: Rows) -> Ints:
    """The part of each training row. The first `folds` parts are held out in turn."""
    shares = [1 / VALIDATION_PARTS] * VALIDATION_PARTS
    return grouped_split(train.subjects, train.labels, shares, context.rng("validation"))


def fit_validated(context: Context, recipe: Recipe, train: Rows, parts: Ints) -> Fit:
    settings = context.study.veracity
    if recipe.shuffled:  # one permutation for all layers, held-out parts included
        train = replace(train, labels=context.rng("shuffled labels").permutation(train.labels))
    if recipe.binary:
        train, parts = train.where(train.labels != "neither"), parts[train.labels != "neither"]

    grid = _grid(recipe, settings)
    predicted = np.empty((len(grid), len(train)), np.intp)
    for fold in np.unique(parts[parts < settings.folds]):
        fits = fit(recipe, train.where(parts != fold), settings, grid)
        grid = grid[: len(fits)]  # no k beyond the rank of any fold
        held_out = as_read(recipe, train.where(parts == fold))
        for row, candidate in zip(predicted, fits, strict=False):
            (scores,) = score(candidate.probe, held_out, [recipe.pooling]).values()
            row[parts == fold] = label_codes(np.array(scores.classes))[scores.logits.argmax(axis=1)]

    used = parts < settings.folds
    weights = np.ones((1, used.sum()))
    if recipe.searched == "C" and len(grid) > 1:
        rng = context.rng("validation bootstrap")
        weights = group_weights(train.subjects[used], context.study.replicates, rng)
    labels = label_codes(train.labels[used])
    quality = np.array(
        [mcc(confusions(labels, row[used], len(LABELS), weights)) for row in predicted[: len(grid)]]
    )
    best = simplest_within_one_error(quality)
    (final,) = fit(recipe, train, settings, [grid[best]])
    value = quality[best, 0]
    return replace(final, validation_mcc=float(value) if np.isfinite(value) else None)


def simplest_within_one_error(quality: Floats) -> int:
    """The first row whose first column is within a standard error of the best row's.

    The other columns are bootstrap replicates. With none, this is the best row.
    """
    values = np.nan_to_num(quality[:, 0], nan=-np.inf)
    replicates = quality[values.argmax(), 1:]
    valid = replicates[np.isfinite(replicates)]
    return int(np.argmax(values >= values.max() - (valid.std() if len(valid) else 0)))


def fit(
    recipe: Recipe, rows: Rows, settings: VeracitySettings, values: Sequence[float | None]
) -> list[Fit]:
    """A fit for each value of the searched parameter, as far as the rows allow."""
    kind = resolve_name(f"probescope.probes.{recipe.estimator}")
    rows = as_read(recipe, rows)
    X = {"text": rows.texts, "bag": rows.bags, "last_token": rows.bags.tokens}[recipe.pooling]
    if hasattr(kind, "path"):
        estimators = kind.path(X, rows.labels, values)
    else:
        options = {key: getattr(settings, key) for key in recipe.options}
        if "n_jobs" in kind().get_params():
            options["n_jobs"] = len(LABELS)
        inputs = {key: getattr(rows, key) for key in recipe.inputs}
        estimators = [
            kind(**options, **({recipe.searched: value} if recipe.searched else {})).fit(
                X, rows.labels, **inputs
            )
            for value in values
        ]
    return [_fit(recipe, *pair) for pair in zip(estimators, values, strict=False)]


def _fit(recipe: Recipe, estimator: Any, value: float | None) -> Fit:
    if recipe.pooling == "text":
        return Fit(estimator, estimator.settings_, None, value)
    # Rounded as it will be stored, so that the stored probe gives the stored scores.
    probe = replace(
        estimator.probe_,
        readout=estimator.probe_.readout.astype(np.float32),
        steer=estimator.probe_.steer.astype(np.float32),
    )
    return Fit(probe, estimator.settings_, estimator.scale_, value)


def as_read(recipe: Recipe, rows: Rows) -> Rows:
    """With only the tokens that the probe reads."""
    if recipe.pooling == "last_token":
        return replace(rows, bags=Bags.singletons(rows.last), masks=np.ones(len(rows), bool))
    return rows.compact()


def _grid(recipe: Recipe, settings: VeracitySettings) -> Sequence[float | None]:
    """The values to try, the simplest first."""
    if recipe.searched == "C":
        return _C_GRID if settings.C == "search" else (settings.C,)
    return _K_GRID if recipe.searched == "k" else (None,)
