"""Steering on request, along any direction that a run holds."""

import math
from collections.abc import Sequence

import pandas as pd

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.cached_model import CachedModel
from probescope.pipelines.live.limits import MAX_DOSE, OWN, Limits, check_typed
from probescope.pipelines.settings import suggestion
from probescope.pipelines.steering.cases import Target, held_out_targets, typed_targets
from probescope.pipelines.steering.effects import (
    Direction,
    SteeringEffect,
    measure,
    rank_among_nulls,
)
from probescope.pipelines.steering.layers import ranked_directions


def steerable(run: Run) -> pd.DataFrame:
    """Every choice for `steer_live`. Within a direction, the best layer comes first."""
    return pd.DataFrame(
        [
            (dataset, along.source, along.direction, along.rule, along.layer)
            for dataset in _datasets(run)
            for layers in ranked_directions(run, dataset)
            for along in layers
        ],
        columns=["dataset", "source", "direction", "rule", "layer"],
    )


def find_direction(
    run: Run,
    dataset: str | None = None,
    direction: str = "sawmil_true",
    source: str | None = None,
    rule: str | None = None,
    layer: int | None = None,
) -> tuple[str, Direction]:
    """Fill in what was left out: the first dataset, its own probe, and that probe's best layer."""
    datasets = _datasets(run)
    if not datasets:
        raise ProbescopeError(
            f"The run '{run.name}' has no direction to steer statements along. "
            "Wait for its directions stage, or run a study with --statements."
        )
    dataset = _among("dataset", dataset or datasets[0], datasets)
    found = [along for layers in ranked_directions(run, dataset) for along in layers]
    _among("direction", direction, [along.direction for along in found])
    found = [along for along in found if along.direction == direction]
    sources = [along.source for along in found]
    source = _among("source", source or (dataset if dataset in sources else sources[0]), sources)
    found = [along for along in found if along.source == source]
    if rules := sorted(along.rule for along in found if along.rule):
        rule = _among("rule", rule or rules[0], rules)
        found = [along for along in found if along.rule == rule]
    layers = [along.layer for along in found]
    if layer is not None and layer not in layers:
        raise ProbescopeError(
            f"The run has no {direction} at layer {layer}. "
            f"Choose from: {', '.join(map(str, sorted(layers)))}."
        )
    return dataset, found[0 if layer is None else layers.index(layer)]


def steer_live(
    run: Run,
    model: CachedModel,
    *,
    dataset: str | None = None,
    direction: str = "sawmil_true",
    source: str | None = None,
    rule: str | None = None,
    layer: int | None = None,
    dose: float = 3.0,
    statements: int | Sequence[str] = 24,
) -> SteeringEffect:
    """Steer that many held-out statements, or the typed ones, and rank the effect among nulls."""
    dataset, along = find_direction(run, dataset, direction, source, rule, layer)
    check_request(dose, statements, OWN)
    targets = targets_of(run, model, dataset, statements)
    (effect,) = measure(run, model, dataset, targets, [(along, dose)])
    return rank_among_nulls(run, model, targets, effect)


def check_request(dose: float, statements: int | Sequence[str], limits: Limits) -> None:
    """Needs no model, so that a refusal is quick."""
    if not (math.isfinite(dose) and 0 <= dose <= MAX_DOSE):
        raise ProbescopeError(f"Give a dose from 0 to {MAX_DOSE:g}. Both signs are always run.")
    typed = [] if isinstance(statements, int) else [line for line in statements if line.strip()]
    if not 0 < (statements if isinstance(statements, int) else len(typed)) <= limits.statements:
        raise ProbescopeError(f"Steer from 1 to {limits.statements} statements at a time.")
    for line in typed:
        check_typed("statement", line, limits.characters)


def targets_of(
    run: Run, model: CachedModel, dataset: str, statements: int | Sequence[str]
) -> list[Target]:
    if isinstance(statements, int):
        return held_out_targets(run, model, dataset, statements)
    return typed_targets(run, model, statements)


def _datasets(run: Run) -> list[str]:
    return list(run.table("dose_scales", ["dataset"])["dataset"].unique())


def _among(what: str, name: str, choices: list[str]) -> str:
    if name not in choices:
        remedy = suggestion(name, list(dict.fromkeys(choices)))
        raise ProbescopeError(f"The run has no {what} '{name}' to steer with. {remedy}")
    return name
