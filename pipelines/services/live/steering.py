"""Steering on request, along any direction that a run holds."""

import math
from collections.abc import Sequence

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.steering.cases import Target, held_out_targets, typed_targets
from probescope.pipelines.analyses.steering.choices import find_direction
from probescope.pipelines.analyses.steering.effects import (
    SteeringEffect,
    measure,
    rank_among_nulls,
)
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.services.live.limits import MAX_DOSE, OWN, Limits, check_typed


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
