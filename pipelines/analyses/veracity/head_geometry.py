"""How a probe's is-true and is-false heads lie to one another."""

from collections.abc import Iterator
from dataclasses import replace

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.veracity.fitting import Fit, as_read, fit
from probescope.pipelines.analyses.veracity.registry import Recipe
from probescope.pipelines.analyses.veracity.rows import Rows
from probescope.pipelines.core.context import Context
from probescope.probes.geometry import cosine_matrix, effective_rank, plant_one_axis
from probescope.probes.linear import LinearProbe


def geometry_rows(real: Fit, reference: Fit | None) -> Iterator[dict[str, object]]:
    for space in ("raw", "z_scored"):
        row: dict[str, object] = {"space": space, **_measure(real, space)}
        if reference:
            row |= {f"one_axis_{key}": value for key, value in _measure(reference, space).items()}
        yield row


def fit_on_one_axis(context: Context, recipe: Recipe, train: Rows, real: Fit) -> Fit:
    """The same fit, on rows in which true and false are opposites by construction."""
    rows = as_read(recipe, train)
    planted = plant_one_axis(rows.bags, rows.labels, rows.masks, context.rng("one axis"))
    (reference,) = fit(recipe, replace(rows, bags=planted), context.study.veracity, [real.value])
    if reference.flat_heads & {"true", "false"}:
        raise NotEstimableError("The planted axis is too weak to give both heads a direction.")
    return reference


def _measure(fitted: Fit, space: str) -> dict[str, float]:
    assert isinstance(fitted.probe, LinearProbe) and fitted.scale is not None
    pair = fitted.probe.readout[[fitted.probe.heads.index(head) for head in ("true", "false")]]
    if space == "z_scored":
        pair = pair * fitted.scale
    return {"cosine": float(cosine_matrix(pair)[0, 1]), "effective_rank": effective_rank(pair)}
