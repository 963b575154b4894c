"""The steering stage: each direction at its best layers, then its median layer against nulls."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

import pandas as pd

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.steering.cases import held_out_targets
from probescope.pipelines.analyses.steering.choices import ranked_directions
from probescope.pipelines.analyses.steering.effects import (
    Direction,
    SteeringEffect,
    measure,
    rank_among_nulls,
)
from probescope.pipelines.core.context import Context, Stage, Tables


def stages(context: Context) -> list[Stage]:
    return [
        Stage(f"steering:{dataset}", f"Steering: {dataset}", partial(_steer, context, dataset))
        for dataset in context.datasets
        if context.study.steering.directions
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
    effects: dict[tuple[Direction, float], SteeringEffect] = {}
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
    row = _key(effect) | {"representative": bool(effect.nulls), "sigma": effect.sigma}
    if effect.did.standard_error is None:
        reason = (
            "Only one test statement can be steered. Add true, affirmative statements."
            if effect.did.n == 1
            else "Steering changed nothing that the statements' objects depend on. Raise the dose."
        )
        return row | {"n": effect.did.n, "status": "not_estimable", "reason": reason}
    return row | {
        **asdict(effect.did),
        "locality_kl": effect.locality.value,
        "locality_low": effect.locality.low,
        "locality_high": effect.locality.high,
        "null_beta3": [null.beta3 for null in effect.nulls] or None,
        "null_nie": [null.nie for null in effect.nulls] or None,
        "null_t_test_p": [null.p_value for null in effect.nulls] or None,
        "null_p_value": effect.null_p_value,
        "status": "ok",
    }


def _not_estimable(dataset: str, name: str, doses: Sequence[float], reason: str) -> pd.DataFrame:
    row = {"dataset": dataset, "source": dataset, "direction": name, "representative": True}
    return pd.DataFrame(
        row | {"dose": dose, "n": 0, "status": "not_estimable", "reason": reason} for dose in doses
    )
