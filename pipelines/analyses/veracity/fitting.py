"""The one routine that every probe goes through at a layer: fit, calibrate, predict."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import signature
from pkgutil import resolve_name
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from threadpoolctl import threadpool_info, threadpool_limits

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.veracity.corpus import Corpus, Rows
from probescope.pipelines.analyses.veracity.rivals import fit_eraser, with_rivals
from probescope.pipelines.analyses.veracity.scoring import (
    AttentionProbe,
    Calibration,
    ClassifierProbe,
    DirectionProbe,
    Predictions,
    TextClassifier,
    calibrate,
    predict,
    score,
    text_features,
)
from probescope.pipelines.core.backend import Activations
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.examples import LABELS, label_codes
from probescope.pipelines.core.probe import PROBES, Pooling, Probe, Recipe
from probescope.pipelines.core.randomness import seeded
from probescope.pipelines.core.study import VALIDATION_PARTS, Study, VeracitySettings
from probescope.probes.arrays import Floats, Ints, Labels
from probescope.probes.bags import Bags
from probescope.probes.bootstrap import group_weights
from probescope.probes.erasure import Eraser
from probescope.probes.estimator import bag_means
from probescope.probes.metrics import confusions, mcc
from probescope.probes.scaler import Scaler
from probescope.probes.splits import grouped_split

_C_GRID = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)
_K_GRID = (1, 10, 100, 500, 1000, 2000, 5000)


@dataclass(frozen=True)
class FittedProbe:
    """A probe, with the facts of its fit."""

    probe: Probe | TextClassifier
    settings: dict[str, Any]
    scale: Floats | None  # of the z-scoring
    value: float | None  # of the searched parameter
    validation_mcc: float | None = None  # None when the held-out rows all get one prediction

    @property
    def flat_heads(self) -> set[str]:
        """Those whose weights cannot be told from zero, so that their directions mean nothing."""
        return {head for head, flat in self.settings.get("flat", {}).items() if flat}

    @property
    def stopped_short(self) -> bool:
        """Whether this fit, or one that validated it, hit its solver's limit."""
        return bool(self.settings.get("stopped_short"))


@dataclass(frozen=True)
class Tested:
    """A fit, with its calibration and its predictions of the test rows under each pooling."""

    fit: FittedProbe
    calibrations: dict[Pooling, Calibration]
    predictions: dict[Pooling, Predictions]


@dataclass
class LayerFits:
    """A string stands for what was not estimable, and gives the reason."""

    probes: dict[str, Tested | str] = field(default_factory=dict)
    projection: Floats | str | None = None  # (test rows, 2); None where there are no activations

    @contextmanager
    def noting_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except NotEstimableError as error:
            self.probes[name] = str(error)


def fit_layers(
    context: Context, corpus: Corpus, names: Sequence[str], layers: Sequence[int]
) -> dict[int | None, LayerFits]:
    """The named baselines, under None, and then the named probes at each layer, in order."""
    texts = corpus.rows(None)
    train = corpus.part(texts, "train")
    shares = [1 / VALIDATION_PARTS] * VALIDATION_PARTS
    parts = grouped_split(train.subjects, train.labels, shares, context.rng("validation"))
    on_text = [name for name in names if PROBES[name].pooling == "text"]
    job = _LayerJob(context.study, on_text, texts, corpus.split[texts.ids], parts, None)
    fitted: dict[int | None, LayerFits] = {None: job(None)}
    if on_layers := [name for name in names if name not in on_text]:
        texts = with_rivals(context, corpus, texts)
        job = replace(job, names=on_layers, texts=texts, activations=corpus.activations)
        if others := corpus.unlabelled:
            job = replace(job, unlabelled=(others.rows(None), others.activations))
        with context.progress.task(f"Fitting probes on {corpus.name}", len(layers)) as advance:
            for layer, fits in context.map_jobs(job, layers):
                fitted[layer] = fits
                advance(1)
    return {layer: fitted[layer] for layer in (None, *layers) if layer in fitted}


def tested_layers(fitted: dict[int | None, LayerFits], name: str) -> dict[int | None, Tested]:
    """One probe, at the layers where it was estimable."""
    found = {layer: fits.probes.get(name) for layer, fits in fitted.items()}
    return {layer: result for layer, result in found.items() if isinstance(result, Tested)}


def best_layer(results: dict[int | None, Tested]) -> int | None:
    """The best on held-out training rows; of equals, the earliest."""
    mccs = {layer: result.fit.validation_mcc for layer, result in results.items()}
    known = {layer: found for layer, found in mccs.items() if found is not None}
    return max(known, key=known.__getitem__, default=next(iter(results), None))


@dataclass(frozen=True)
class _LayerJob:
    """It holds no backend and no run, so any worker can do it."""

    study: Study
    names: list[str]
    texts: Rows
    split: Labels  # of each of those rows
    parts: Ints  # of each training row; the first `folds` parts are held out in turn
    activations: Activations | None  # None for the baselines
    unlabelled: tuple[Rows, Activations] | None = None

    def __call__(self, layer: int | None) -> LayerFits:
        """Only this layer's activations are held, and while fitting, only its training rows."""
        (train,) = self._read(layer, "train")
        fits, fitted = LayerFits(dict.fromkeys(self.names, "")), {}
        others = None
        if self.unlabelled and layer is not None:
            others = replace(self.unlabelled[0], bags=self.unlabelled[1].bags(layer))
        with few_threads():
            for name in self.names:
                with fits.noting_failure(name):
                    fitted[name] = fit_validated(
                        self.study, PROBES[name], layer, train, self.parts, others
                    )
            calibration, test = self._read(layer, "calibration", "test")
            for name, each in fitted.items():
                with fits.noting_failure(name):
                    fits.probes[name] = _tested(each, calibration, test, self.study.veracity)
            if layer is not None:
                fits.projection = _project(train, test)
        return fits

    def _read(self, layer: int | None, *splits: str) -> list[Rows]:
        rows = self.texts
        if self.activations is not None and layer is not None:
            rows = replace(rows, bags=self.activations.bags(layer))
        return [rows.where(self.split == split).compact() for split in splits]


def _tested(fit: FittedProbe, calibration: Rows, test: Rows, settings: VeracitySettings) -> Tested:
    tested, calibrated = Tested(fit, {}, {}), score(fit.probe, calibration)
    for pooling, scores in score(fit.probe, test).items():
        own = tested.calibrations[pooling] = calibrate(calibrated[pooling], calibration.labels)
        tested.predictions[pooling] = predict(scores, own, settings.alpha)
    return tested


def fit_validated(
    study: Study,
    recipe: Recipe,
    layer: int | None,
    train: Rows,
    parts: Ints,
    unlabelled: Rows | None = None,
) -> FittedProbe:
    """Fit on all of `train`, with the searched parameter chosen on its held-out `parts`."""
    settings = study.veracity
    if recipe.shuffled:  # one permutation for all layers, held-out parts included
        shuffled = seeded(study.seed, "shuffled labels").permutation(train.labels)
        train = replace(train, labels=shuffled)
    if recipe.binary:
        train, parts = train.where(train.labels != "neither"), parts[train.labels != "neither"]

    grid = _grid(recipe, settings)
    predicted = {value: np.empty(len(train), np.intp) for value in grid}
    search: dict[str, Any] = {}
    for fold in np.unique(parts[parts < settings.folds]):
        others = unlabelled and _apart(unlabelled, set(train.subjects[parts == fold]))
        fits = fit(study, recipe, layer, train.where(parts != fold), list(predicted), others)
        predicted = {candidate.value: predicted[candidate.value] for candidate in fits}
        if any(candidate.stopped_short for candidate in fits):
            search["stopped_short"] = True
        held_out = as_read(recipe, train.where(parts == fold))
        for candidate in fits:
            scores = score(candidate.probe, held_out)[recipe.pooling]
            codes = label_codes(np.array(scores.classes))
            predicted[candidate.value][parts == fold] = codes[scores.logits.argmax(axis=1)]

        del held_out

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
    chosen = list(by_value)[simplest_within_one_error(quality)]
    (final,) = fit(study, recipe, layer, train, [chosen], unlabelled)
    if len(grid) > 1:
        search["validation_mcc"] = by_value
    if recipe.searched == "C" and len(by_value) < len(grid):
        search["failed_C"] = [value for value in grid if value not in by_value]
    return replace(final, settings=final.settings | search, validation_mcc=by_value[final.value])


def _apart(rows: Rows, subjects: set[str]) -> Rows:
    return rows.where(np.array([subject not in subjects for subject in rows.subjects]))


def simplest_within_one_error(quality: Floats) -> int:
    """The first row whose first column is within a standard error of the best row's.

    The other columns are bootstrap replicates. With none, this is the best row.
    """
    values = np.nan_to_num(quality[:, 0], nan=-np.inf)
    replicates = quality[values.argmax(), 1:]
    valid = replicates[np.isfinite(replicates)]
    return int(np.argmax(values >= values.max() - (valid.std() if len(valid) else 0)))


def fit(
    study: Study,
    recipe: Recipe,
    layer: int | None,
    rows: Rows,
    values: Sequence[float | None],
    unlabelled: Rows | None = None,
) -> list[FittedProbe]:
    """A fit for each value of the searched parameter that these rows allow; at least one."""
    kind = resolve_name(f"probescope.probes.{recipe.estimator}")
    rows = as_read(recipe, rows)
    # Fitted on these rows alone, so that the held-out rows of validation shape no erasure.
    eraser = fit_eraser(rows) if rows.rivals and recipe.pooling != "text" else None
    if unlabelled:
        rows = rows.joined(unlabelled)
    if eraser:
        rows = replace(rows, bags=eraser.transform_bags(rows.bags))
    if recipe.pooling == "text":
        X = text_features(rows, recipe.cue)
    else:
        X = rows.bags if recipe.pooling in ("bag", "attention") else rows.last
    fitted = partial(_fitted, recipe, layer, eraser)
    if hasattr(kind, "path"):
        path = kind.path(X, rows.labels, values)
        return [fitted(*pair) for pair in zip(path, values, strict=False)]

    options = {key: getattr(study.veracity, key) for key in recipe.options}
    if "random_state" in signature(kind).parameters:
        options["random_state"] = int(seeded(study.seed, "estimator").integers(2**32))
    inputs = {key: getattr(rows, key) for key in recipe.inputs}
    fits, failures = [], []
    for value in values:
        estimator = kind(**options, **({recipe.searched: value} if recipe.searched else {}))
        try:
            fits.append(fitted(estimator.fit(X, rows.labels, **inputs), value))
        except NotEstimableError as error:
            failures.append(error)
    if not fits:
        raise failures[0]
    return fits


def _fitted(
    recipe: Recipe, layer: int | None, eraser: Eraser | None, estimator: Any, value: float | None
) -> FittedProbe:
    """The probe reads raw activations, whatever was erased from those that it was fitted on."""
    settings = getattr(estimator, "settings_", {})
    if layer is None:
        return FittedProbe(TextClassifier(estimator, recipe.cue), settings, None, value)
    if eraser:
        settings = settings | {"erased_directions": eraser.rank}
    probe: Probe
    if not recipe.linear:
        erase = eraser.transform_bags if eraser else None
        probe = ClassifierProbe(layer, recipe.pooling, estimator, erase)
        return FittedProbe(probe, settings, None, value)
    linear = eraser.fold(estimator.probe_) if eraser else estimator.probe_
    # Rounded as it will be stored, so that the stored probe gives the stored scores.
    linear = replace(
        linear, readout=linear.readout.astype(np.float32), steer=linear.steer.astype(np.float32)
    )
    probe = DirectionProbe(layer, recipe.pooling, linear)
    if recipe.pooling == "attention":
        query = estimator.query_
        if eraser:  # The constant that this leaves out is the same for all tokens of a softmax.
            query = query - eraser.readers @ (eraser.directions @ query)
        probe = AttentionProbe(layer, recipe.pooling, linear, query.astype(np.float32))
    return FittedProbe(probe, settings, estimator.scale_, value)


def as_read(recipe: Recipe, rows: Rows) -> Rows:
    """With only the vectors that the probe reads."""
    if recipe.pooling in ("last_token", "mean"):
        one = (
            rows.last
            if recipe.pooling == "last_token" or rows.bags.are_rows
            else bag_means(rows.bags)
        )
        bags = Bags.singletons(one.astype(rows.bags.tokens.dtype, copy=False))
        return replace(rows, bags=bags, masks=np.ones(len(rows), bool))
    return rows.compact()


def _grid(recipe: Recipe, settings: VeracitySettings) -> Sequence[float | None]:
    """The values to try, the simplest first."""
    if recipe.searched == "C":
        return _C_GRID if settings.C == "search" else (settings.C,)
    return _K_GRID if recipe.searched == "k" else (None,)


def few_threads() -> threadpool_limits:
    """NumPy and SciPy each bring a pool of threads, which spin against each other for the cores."""
    pools = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
    return threadpool_limits(max(min(pools, default=1) // 2, 1), user_api="blas")


def _project(train: Rows, test: Rows) -> Floats | str:
    try:
        scaler = Scaler.fit(train.last)
    except NotEstimableError as error:
        return str(error)
    components = PCA(2, copy=False, svd_solver="randomized", random_state=0)
    components.fit(scaler.transform(train.last))
    projected: Floats = components.transform(scaler.transform(test.last)).astype(np.float32)
    return projected
