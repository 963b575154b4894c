"""The conflict test and the two components, held out or transferred, and running them by layer."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.self_judgement.samples import COMPONENTS
from probescope.pipelines.analyses.self_judgement.transfers import (
    AtLayer,
    FitContrasts,
    LayerActivations,
    Statistic,
    Transfer,
)
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.estimate_rows import NULL_CONTROL, RESAMPLED, estimate_row
from probescope.probes.arrays import Bools, Floats, Ints
from probescope.probes.auc import weighted_auc
from probescope.probes.estimate import Estimate
from probescope.probes.intervals import auc_interval, difference_interval, fewest_groups
from probescope.probes.transfer import component_aucs
from probescope.probes.window import window_layers

COMPONENT_STATISTICS = ("meta_sj", "truth_oc", "delta_cb")

_EXPERIMENTS = {
    ("W_mix",): ("mix_c_over_b",),
    ("W_oc",): ("oc_c_over_b",),
    COMPONENTS: COMPONENT_STATISTICS,
}
_MAX_THREADS = 8  # each holds one experiment's resampled scores


@dataclass(frozen=True)
class Measurement:
    """How to compute some statistics at a layer, and how to give them intervals."""

    at: AtLayer  # gives (statistics, 1 + replicates); the first column is the estimate
    intervals: Callable[[Floats], list[Estimate]]  # of that, or of its mean over layers
    n: int
    refitted: bool | None = None  # None when the replicates are null draws


@dataclass(frozen=True)
class Experiment:
    """Some statistics of one transfer, under one control."""

    transfer: Transfer
    control: str
    prepare: Callable[[Transfer], Measurement]  # may raise NotEstimableError
    statistics: Sequence[str] = COMPONENT_STATISTICS
    curve: bool = False  # a row for each layer
    window: bool = True  # a row for the mean over the window


@dataclass(frozen=True)
class Outcome:
    """One statistic of an experiment, at one layer or over the window."""

    experiment: Experiment
    statistic: str
    estimate: Estimate
    layer: int | None = None  # None for the mean over the window
    in_window: bool = True
    refitted: bool | None = None

    def row(self) -> dict[str, Any]:
        """As `conflict_estimates` holds it."""
        source, target = self.experiment.transfer.samples
        keys = {
            "source": source.domain,
            "target": target.domain,
            "rule": target.rule,
            "threshold": target.threshold,
            "draw": target.draw,
            "control": self.experiment.control,
            "statistic": self.statistic,
            "layer": self.layer,
            "in_window": self.in_window,
            "refitted": self.refitted,
        }
        return estimate_row(keys, self.estimate, NULL_CONTROL if self.estimate.null else RESAMPLED)


def main_experiments(transfer: Transfer) -> Iterator[Experiment]:
    """Between domains a curve takes the directions as given, and the window is a pass apart."""
    for directions, statistics in _EXPERIMENTS.items():
        apart = transfer.joint and directions == COMPONENTS
        curve = partial(over_target, directions=directions)
        yield Experiment(transfer, "none", curve, statistics, curve=True, window=not apart)
        if apart:
            yield Experiment(transfer, "none", over_window, statistics)


def over_target(transfer: Transfer, directions: Sequence[str] = COMPONENTS) -> Measurement:
    """Resample the target's questions, which within a domain are the source's too."""
    transfer.require(directions)
    return conflict_aucs(transfer, transfer.means(directions), transfer.target.conflicts)


def over_window(transfer: Transfer) -> Measurement:
    """Refit the components in each replicate, unless the target is a forced choice."""
    if not transfer.joint:
        return over_target(transfer)
    transfer.require(COMPONENTS)
    return joint(transfer, transfer.source.resampled_contrasts)


def joint(transfer: Transfer, contrasts: Floats) -> Measurement:
    """Pair each resample of the target with one of the source: (..., 1 + replicates, rows).

    A resampled direction holds the sample's noise and as much again. Being longer, it turns less
    than a fresh sample's would. So it goes half the way, and the change in the AUCs is doubled.
    """
    target = transfer.target
    statistic = aucs(target.endorsed, target.weights.take(target.conflicts, axis=1))
    fitted = contrasts[..., 0, :]
    halfway = (contrasts + fitted[..., np.newaxis, :]) / 2

    def at(layer: LayerActivations) -> Floats:
        given, moved = (statistic(transfer.conflict_scores(c, layer)) for c in (fitted, halfway))
        return 2 * moved - given

    return _measure(transfer, at, target.conflicts, refitted=True)


def conflict_aucs(
    transfer: Transfer, fit: FitContrasts, rows: Ints, statistic: Statistic | None = None
) -> Measurement:
    """On `rows`, which are conflicts of the target. The statistic is `aucs` unless given."""
    statistic = statistic or partial(aucs, transfer.target.quadrants[rows] == "C")
    at = transfer.resampled(fit, rows, statistic)
    return _measure(transfer, at, rows, refitted=transfer.held_out)


def aucs(endorsed: Bools, weights: Floats) -> Callable[[Floats], Floats]:
    """C over B for one direction's scores; both component AUCs and Delta_CB for two."""

    def of(scores: Floats) -> Floats:
        if len(scores) == 1:
            return weighted_auc(scores[0], endorsed, weights)[np.newaxis]
        return component_aucs(scores, endorsed, weights)

    return of


def _measure(transfer: Transfer, at: AtLayer, rows: Ints, *, refitted: bool) -> Measurement:
    endorsed, questions = transfer.target.quadrants[rows] == "C", transfer.target.questions[rows]
    if fewest_groups(endorsed, questions) < 2:
        raise NotEstimableError(
            "A conflict cell has one question, and so no interval. Add questions."
        )

    def intervals(statistics: Floats) -> list[Estimate]:
        each = [auc_interval(auc, endorsed, questions) for auc in statistics[:2]]
        if len(each) == 1:
            return each
        return [*each, difference_interval(each[0], each[1], statistics[:2])]

    return Measurement(at, intervals, len(rows), refitted)


def run_experiments(
    context: Context, experiments: Sequence[Experiment], title: str
) -> list[Outcome]:
    """Layers are the outer loop, so each is read once and only one is in memory."""
    window = [n for n in window_layers(context.backend.n_layers) if n in context.layers]
    outcomes: list[Outcome] = []
    ready: list[tuple[Experiment, Measurement]] = []
    for experiment in experiments:
        try:
            ready.append((experiment, experiment.prepare(experiment.transfer)))
        except NotEstimableError as error:
            outcomes += _refused(experiment, error)

    totals: list[Any] = [0.0] * len(ready)
    curves = [place for place, (experiment, _) in enumerate(ready) if experiment.curve]
    layers = context.layers if curves else window
    for number in context.progress.track(layers if ready else [], title):
        in_window = number in window
        due = range(len(ready)) if in_window else curves
        measured = _at_layer(LayerActivations(number), [ready[place] for place in due])
        for place, values in zip(due, measured, strict=True):
            if in_window:
                totals[place] = totals[place] + values
            if place in curves:
                outcomes += _measured(*ready[place], values, number, in_window)

    for (experiment, measure), total in zip(ready, totals, strict=True):
        if not window:
            outcomes += _refused(experiment, _no_window(context.backend.n_layers))
        elif experiment.window:
            outcomes += _measured(experiment, measure, total / len(window), None, True)
    return outcomes


def _at_layer(
    layer: LayerActivations, due: Sequence[tuple[Experiment, Measurement]]
) -> list[Floats]:
    """Half the work is sorting, so the threads that BLAS would use each take whole analyses."""
    constant = {s: layer[s].constant for experiment, _ in due for s in experiment.transfer.samples}

    def at(experiment: Experiment, measure: Measurement) -> Floats:
        if any(constant[sample] for sample in experiment.transfer.samples):
            return np.full((len(experiment.statistics), 1), np.nan)  # ties would pass for AUC 0.5
        return measure.at(layer)

    blas = _blas()
    threads = min([_MAX_THREADS, *(library["num_threads"] for library in blas.info())])
    with blas.limit(limits=1), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(at, *zip(*due, strict=True)))


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _measured(
    experiment: Experiment, measure: Measurement, values: Floats, layer: int | None, in_window: bool
) -> list[Outcome]:
    try:
        estimates, refitted = measure.intervals(values), measure.refitted
    except NotEstimableError:
        reason = "The activations are constant or not finite. Try other layers, or float32."
        estimates, refitted = [Estimate.not_estimable(reason)] * len(experiment.statistics), None
    return [
        Outcome(experiment, statistic, replace(found, n=measure.n), layer, in_window, refitted)
        for statistic, found in zip(experiment.statistics, estimates, strict=True)
    ]


def _refused(experiment: Experiment, reason: str | Exception) -> list[Outcome]:
    missing = Estimate.not_estimable(reason, len(experiment.transfer.target.conflicts))
    statistics = experiment.statistics if experiment.window else ()
    return [Outcome(experiment, statistic, missing) for statistic in statistics]


def _no_window(n_layers: int) -> str:
    layers = window_layers(n_layers)
    if not layers:
        return "The model has no layer between 40% and 80% of its depth. Use a deeper model."
    return (
        f"No extracted layer lies in the window. Add one from {layers[0]} to {layers[-1]} "
        "with --layers."
    )
