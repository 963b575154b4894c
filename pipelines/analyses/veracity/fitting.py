"""Fitting a registered probe, with its parameter chosen on held-out parts of the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import Any

import numpy as np

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.veracity.registry import Recipe
from probescope.pipelines.analyses.veracity.rows import LABELS, Rows, label_codes
from probescope.pipelines.analyses.veracity.scoring import Probe, score
from probescope.pipelines.analyses.veracity.settings import VALIDATION_PARTS, VeracitySettings
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.randomness import seeded
from probescope.pipelines.study import Study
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

    @property
    def flat_heads(self) -> set[str]:
        """Those whose weights cannot be told from zero, so that their directions mean nothing."""
        return {head for head, flat in self.settings.get("flat", {}).items() if flat}


def validation_parts(context: Context, train: Rows) -> Ints:
    """The part of each training row. The first `folds` parts are held out in turn."""
    shares = [1 / VALIDATION_PARTS] * VALIDATION_PARTS
    return grouped_split(train.subjects, train.labels, shares, context.rng("validation"))


def fit_validated(study: Study, recipe: Recipe, train: Rows, parts: Ints) -> Fit:
    settings = study.veracity
    if recipe.shuffled:  # one permutation for all layers, held-out parts included
        shuffled = seeded(study.seed, "shuffled labels").permutation(train.labels)
        train = replace(train, labels=shuffled)
    if recipe.binary:
        train, parts = train.where(train.labels != "neither"), parts[train.labels != "neither"]

    grid = _grid(recipe, settings)
    predicted = {value: np.empty(len(train), np.intp) for value in grid}
    for fold in np.unique(parts[parts < settings.folds]):
        fits = fit(recipe, train.where(parts != fold), settings, list(predicted))
        predicted = {candidate.value: predicted[candidate.value] for candidate in fits}
        held_out = as_read(recipe, train.where(parts == fold))
        for candidate in fits:
            (scores,) = score(candidate.probe, held_out, [recipe.pooling]).values()
            codes = label_codes(np.array(scores.classes))
            predicted[candidate.value][parts == fold] = codes[scores.logits.argmax(axis=1)]

    used = parts < settings.folds
    weights = np.ones((1, used.sum()))
    if recipe.searched == "C" and len(grid) > 1:
        rng = seeded(study.seed, "validation bootstrap")
        weights = group_weights(train.subjects[used], study.replicates, rng)
    labels = label_codes(train.labels[used])
    quality = np.array(
        [mcc(confusions(labels, row[used], len(LABELS), weights)) for row in predicted.values()]
    )
    by_value = {
        value: float(found) if np.isfinite(found) else None
        for value, found in zip(predicted, quality[:, 0], strict=True)
    }
    (final,) = fit(recipe, train, settings, [list(by_value)[simplest_within_one_error(quality)]])
    search = {"validation_mcc": by_value} if len(grid) > 1 else {}
    return replace(final, settings=final.settings | search, validation_mcc=by_value[final.value])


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
    """A fit for each value of the searched parameter that these rows allow; at least one."""
    kind = resolve_name(f"probescope.probes.{recipe.estimator}")
    rows = as_read(recipe, rows)
    X = {"text": rows.texts, "bag": rows.bags, "last_token": rows.last}[recipe.pooling]
    if hasattr(kind, "path"):
        path = kind.path(X, rows.labels, values)
        return [_fit(recipe, *pair) for pair in zip(path, values, strict=False)]

    options = {key: getattr(settings, key) for key in recipe.options}
    inputs = {key: getattr(rows, key) for key in recipe.inputs}
    fits, failures = [], []
    for value in values:
        estimator = kind(**options, **({recipe.searched: value} if recipe.searched else {}))
        try:
            fits.append(_fit(recipe, estimator.fit(X, rows.labels, **inputs), value))
        except NotEstimableError as error:
            failures.append(error)
    if not fits:
        raise failures[0]
    return fits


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
