"""Running analyses over the layers, and writing what they give as rows of `conflict_estimates`."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from threadpoolctl import ThreadpoolController

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.self_judgement.transfers import AtLayer, Layer, Transfer
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.estimate_rows import estimate_row
from probescope.probes.arrays import Floats
from probescope.probes.estimate import Estimate
from probescope.probes.nulls import rank_p_value
from probescope.probes.window import window_layers

Row: TypeAlias = dict[str, Any]

COMPONENT_STATISTICS = ("meta_sj", "truth_oc", "delta_cb")

_MAX_THREADS = 8  # each holds one analysis's resampled scores


@dataclass(frozen=True)
class Measure:
    at: AtLayer  # gives (statistics, 1 + replicates); the first column is the estimate
    intervals: Callable[[Floats], list[Estimate]]  # of that, or of its mean over layers
    n: int
    refitted: bool = False
    null: bool = False  # the replicates are null draws


@dataclass(frozen=True)
class Analysis:
    transfer: Transfer
    control: str
    prepare: Callable[[Transfer], Measure]  # may raise NotEstimableError
    statistics: Sequence[str] = COMPONENT_STATISTICS
    curve: bool = False  # a row for each layer
    window: bool = True  # a row for the mean over the window


def estimate(context: Context, analyses: Sequence[Analysis], title: str) -> list[Row]:
    """Layers are the outer loop, so each is read once and only one is in memory."""
    window = [n for n in window_layers(context.model.n_layers) if n in context.layers]
    rows: list[Row] = []
    ready: list[tuple[Analysis, Measure]] = []
    for analysis in analyses:
        try:
            ready.append((analysis, analysis.prepare(analysis.transfer)))
        except NotEstimableError as error:
            rows += _refused(analysis, str(error))

    totals: list[Any] = [0.0] * len(ready)
    layers = context.layers if any(analysis.curve for analysis, _ in ready) else window
    for number in context.progress.track(layers if ready else [], title):
        in_window = number in window
        due = [place for place, (analysis, _) in enumerate(ready) if analysis.curve or in_window]
        measured = _at_layer(Layer(number), [ready[place] for place in due])
        for place, values in zip(due, measured, strict=True):
            if in_window:
                totals[place] = totals[place] + values
            if ready[place][0].curve:
                rows += _measured(*ready[place], values, number, in_window)

    for (analysis, measure), total in zip(ready, totals, strict=True):
        if not window:
            rows += _refused(analysis, _no_window(context.model.n_layers))
        elif analysis.window:
            rows += _measured(analysis, measure, total / len(window), None, True)
    return rows


def _at_layer(layer: Layer, due: Sequence[tuple[Analysis, Measure]]) -> list[Floats]:
    """Half the work is sorting, so the threads that BLAS would use each take whole analyses."""
    constant = {s: layer[s].constant for analysis, _ in due for s in analysis.transfer.samples}

    def at(analysis: Analysis, measure: Measure) -> Floats:
        if any(constant[sample] for sample in analysis.transfer.samples):
            return np.full((len(analysis.statistics), 1), np.nan)  # ties would pass for AUC 0.5
        return measure.at(layer)

    blas = _blas()
    threads = min([_MAX_THREADS, *(library["num_threads"] for library in blas.info())])
    with blas.limit(limits=1), ThreadPoolExecutor(threads) as pool:
        return list(pool.map(at, *zip(*due, strict=True)))


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


def _measured(
    analysis: Analysis, measure: Measure, values: Floats, layer: int | None, in_window: bool
) -> Iterator[Row]:
    place = {"layer": layer, "in_window": in_window, "n": measure.n}
    try:
        estimates = measure.intervals(values)
    except NotEstimableError:
        reason = "The activations are constant or not finite. Try other layers, or float32."
        refusal = place | {"status": "not_estimable", "reason": reason}
        yield from (key | refusal for key in _keys(analysis))
        return
    for key, found, drawn in zip(_keys(analysis), estimates, values, strict=True):
        row = estimate_row(key, found) | place
        if measure.null:
            yield row | {"p_value": rank_p_value(drawn[0], drawn[1:][np.isfinite(drawn[1:])])}
        else:
            yield row | {"refitted": measure.refitted}


def _refused(analysis: Analysis, reason: str) -> list[Row]:
    n = len(analysis.transfer.target.conflicts)
    refusal = {
        "layer": None,
        "in_window": True,
        "n": n,
        "status": "not_estimable",
        "reason": reason,
    }
    return [key | refusal for key in _keys(analysis)] if analysis.window else []


def _keys(analysis: Analysis) -> list[Row]:
    source, target = analysis.transfer.samples
    key = {
        "source": source.domain,
        "target": target.domain,
        "rule": target.rule,
        "threshold": target.threshold,
        "draw": target.draw,
        "control": analysis.control,
    }
    return [key | {"statistic": statistic} for statistic in analysis.statistics]


def _no_window(n_layers: int) -> str:
    layers = window_layers(n_layers)
    if not layers:
        return "The model has no layer between 40% and 80% of its depth. Use a deeper model."
    return (
        f"No extracted layer lies in the window. Add one from {layers[0]} to {layers[-1]} "
        "with --layers."
    )
