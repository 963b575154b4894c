"""The steering stage: each direction at its best layers, then its median layer against nulls."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import pandas as pd

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.interventions import held_out_targets, statement_effect
from probescope.pipelines.analyses.steering.effects import (
    SteeringEffect,
    StoredDirection,
    measure,
    rank_among_nulls,
    ranked_directions,
)
from probescope.pipelines.core.context import Context, Stage, Tables
from probescope.pipelines.core.estimate_rows import STEERED_STATEMENTS, estimate_row
from probescope.probes.estimate import Estimate


def stages(context: Context) -> list[Stage]:
    """One for each dataset of lone statements, unless the study names no direction."""
    return [
        Stage(f"steering:{dataset}", f"Steering: {dataset}", partial(_steer, context, dataset))
        for dataset in context.datasets
        if context.study.steering.directions
        and context.optional_model
        and not context.datasets[dataset].span
    ]


def _steer(context: Context, dataset: str) -> Tables:
    run, model, settings = context.published, context.model, context.study.steering
    names, doses = settings.directions, sorted(set(settings.doses))
    try:
        targets = held_out_targets(run, model, dataset, settings.statements)
    except NotEstimableError as error:
        refused = [_not_estimable(dataset, name, doses, str(error)) for name in names]
        return {"steering_estimates": pd.concat(refused)}
    groups = [
        layers[: settings.best_layers]
        for layers in ranked_directions(run, dataset)
        if layers[0].direction in names and (layers[0].source == dataset or layers[0].rule)
    ]
    effects: dict[tuple[StoredDirection, float], SteeringEffect] = {}
    for layer in sorted({along.layer for group in groups for along in group}):
        arms = [(a, dose) for group in groups for a in group if a.layer == layer for dose in doses]
        effects |= zip(arms, measure(run, model, dataset, targets, arms), strict=True)
    for group in groups:
        for dose in doses:
            ordered = sorted((effects[along, dose] for along in group), key=lambda e: e.did.beta3)
            median = ordered[(len(ordered) - 1) // 2]
            effects[median.along, dose] = rank_among_nulls(run, model, targets, median)

    estimates = [pd.DataFrame(map(_estimate_row, effects.values()))]
    for name in sorted(set(names) - {group[0].direction for group in groups}):
        reason = (
            f"The run holds no {name} direction at a layer of {dataset}. "
            "Add its probe or its questions to the study, or see why it was not estimable."
        )
        estimates.append(_not_estimable(dataset, name, doses, reason))
    statements = pd.DataFrame(
        _key(effect) | {k: v for k, v in asdict(statement).items() if k not in ("text", "object")}
        for effect in effects.values()
        for statement in effect.statements
    )
    tables = {"steering_estimates": pd.concat(estimates), "steered_statements": statements}
    rows = context.datasets[dataset].statements
    if any(rows[t.statement_id].object_span is None for t in targets if t.statement_id is not None):
        note = "Where a statement names no object, steering scores its last word."
        tables["notes"] = pd.DataFrame([{"source": dataset, "note": note}])
    return tables


def _key(effect: SteeringEffect) -> dict[str, Any]:
    return {"dataset": effect.dataset, **asdict(effect.along), "dose": effect.dose}


def _estimate_row(effect: SteeringEffect) -> dict[str, Any]:
    keys = _key(effect) | {"representative": bool(effect.nulls), "sigma": effect.sigma}
    beta3 = statement_effect(effect.did, effect.nulls)
    if beta3.estimable:
        keys |= asdict(effect.did) | {
            "locality_kl": effect.locality.value,
            "locality_low": effect.locality.low,
            "locality_high": effect.locality.high,
            "null_nie": [null.nie for null in effect.nulls] or None,
            "null_t_test_p": [null.p_value for null in effect.nulls] or None,
        }
    return estimate_row(keys, beta3, STEERED_STATEMENTS)


def _not_estimable(dataset: str, name: str, doses: Sequence[float], reason: str) -> pd.DataFrame:
    keys = {"dataset": dataset, "source": dataset, "direction": name, "representative": True}
    missing = Estimate.not_estimable(reason)
    return pd.DataFrame(estimate_row(keys | {"dose": dose}, missing) for dose in doses)
