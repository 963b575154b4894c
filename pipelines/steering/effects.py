"""Steering statements along stored directions. The stage and the live page both come here."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from probescope.db.reader import Run
from probescope.pipelines.cached_model import CachedModel
from probescope.pipelines.randomness import seeded
from probescope.pipelines.steering.cases import Target
from probescope.probes.arrays import Floats
from probescope.probes.bootstrap import Estimate, group_weights, summarise
from probescope.probes.did import CELLS, DifferenceInDifferences, difference_in_differences
from probescope.probes.nulls import rank_p_value

SPECIFIC_P = 0.05


@dataclass(frozen=True)
class Direction:
    source: str
    direction: str
    rule: str | None
    layer: int


@dataclass(frozen=True)
class SteeredStatement:
    statement_id: int | None
    text: str
    object: str
    correct_plus: float
    correct_minus: float
    random_plus: float
    random_minus: float
    locality_kl: float


@dataclass(frozen=True)
class SteeringEffect:
    dataset: str  # whose calibration rows set sigma
    along: Direction
    dose: float
    sigma: float
    did: DifferenceInDifferences
    locality: Estimate  # mean KL in nats, over both signs; a single statement has no real interval
    statements: tuple[SteeredStatement, ...]
    nulls: tuple[DifferenceInDifferences, ...] = ()
    null_p_value: float | None = None  # uncorrected

    @property
    def specific(self) -> bool:
        return self.null_p_value is not None and self.null_p_value <= SPECIFIC_P


def measure(
    run: Run,
    model: CachedModel,
    dataset: str,
    targets: Sequence[Target],
    arms: Sequence[tuple[Direction, float]],
) -> list[SteeringEffect]:
    """The effect of each (direction, dose). All of them must be of one layer, to share passes."""
    layer = arms[0][0].layer
    sigmas = [_stored(run, "dose_scales", "sigma", along, dataset=dataset) for along, _ in arms]
    vectors = [
        dose * sigma * np.array(_stored(run, "directions", "steer", along))
        for (along, dose), sigma in zip(arms, sigmas, strict=True)
    ]
    title = f"Steering layer {layer}"
    cells, divergence = steered_cells(model, targets, layer, np.array(vectors), title)
    study = run.info.study
    rng = seeded(study["seed"], "locality", dataset)
    weights = group_weights(np.arange(len(targets)), study["replicates"], rng)
    return [
        SteeringEffect(
            dataset,
            along,
            dose,
            sigma,
            difference_in_differences(outcomes),
            summarise(weights @ kl / len(targets)),
            tuple(
                SteeredStatement(
                    target.statement_id,
                    target.text,
                    target.object,
                    **dict(zip(CELLS, row, strict=True)),
                    locality_kl=own_kl,
                )
                for target, row, own_kl in zip(targets, outcomes.tolist(), kl.tolist(), strict=True)
            ),
        )
        for (along, dose), sigma, outcomes, kl in zip(arms, sigmas, cells, divergence, strict=True)
    ]


def rank_among_nulls(
    run: Run, model: CachedModel, targets: Sequence[Target], effect: SteeringEffect
) -> SteeringEffect:
    """Steer as far along each stored null direction, on the same statements and random tokens."""
    along = effect.along
    rows = run.records("null_directions", source=along.source, rule=along.rule, layer=along.layer)
    vectors = np.array([row["vector"] for row in sorted(rows, key=lambda row: row["draw"])])
    title = f"Random directions beside {along.direction}, dose {effect.dose:g}"
    cells, _ = steered_cells(
        model, targets, along.layer, effect.dose * effect.sigma * vectors, title
    )
    nulls = tuple(map(difference_in_differences, cells))
    p_value = rank_p_value(abs(effect.did.beta3), np.abs([null.beta3 for null in nulls]))
    return replace(effect, nulls=nulls, null_p_value=p_value)


def steered_cells(
    model: CachedModel, targets: Sequence[Target], layer: int, vectors: Floats, title: str
) -> tuple[Floats, Floats]:
    """The four cells (vectors, statements, 4), and the mean KL (vectors, statements)."""
    cases = [target.case for target in targets]
    steered = model.steer(cases, layer, np.vstack([vectors, -vectors]), title)
    plus, minus = np.split(steered.log_probs - steered.baseline, 2)
    cells = np.stack([plus[..., 0], minus[..., 0], plus[..., 1], minus[..., 1]], axis=-1)
    return cells, np.mean(np.split(steered.divergence, 2), axis=0)


def _stored(run: Run, table: str, column: str, along: Direction, **equals: object) -> Any:
    (row,) = run.records(table, [column], **asdict(along), **equals)
    return row[column]
