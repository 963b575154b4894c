"""Steering statements along stored directions. The stage and the live page both come here."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from probescope.db.reader import Run
from probescope.pipelines.analyses.steering.cases import Target
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.probes.arrays import Floats
from probescope.probes.did import CELLS, DifferenceInDifferences, difference_in_differences
from probescope.probes.estimate import SPECIFIC_P, Estimate
from probescope.probes.intervals import gamma_interval
from probescope.probes.nulls import rank_p_value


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

    @property
    def null_band(self) -> float | None:
        """The absolute beta3 that a specific effect exceeds; with too few nulls, their largest."""
        sizes = sorted((abs(null.beta3) for null in self.nulls), reverse=True)
        beyond = int(round(SPECIFIC_P * (len(sizes) + 1), 9))
        return sizes[max(beyond - 1, 0)] if sizes else None


def measure(
    run: Run,
    model: CachedModel,
    dataset: str,
    targets: Sequence[Target],
    arms: Sequence[tuple[Direction, float]],
) -> list[SteeringEffect]:
    """The effect of each (direction, dose). All of them must be of one layer, to share passes."""
    layer = arms[0][0].layer
    scaled = [dose_of_one(run, dataset, along) for along, _ in arms]
    vectors = [dose * sigma * steer for (_, dose), (sigma, steer) in zip(arms, scaled, strict=True)]
    outcomes = steered_cells(model, targets, layer, np.array(vectors), f"Steering layer {layer}")
    return [
        effect_of(dataset, arm, sigma, targets, cells, divergence)
        for arm, (sigma, _), cells, divergence in zip(arms, scaled, *outcomes, strict=True)
    ]


def rank_among_nulls(
    run: Run, model: CachedModel, targets: Sequence[Target], effect: SteeringEffect
) -> SteeringEffect:
    """Steer as far along each stored null direction, on the same statements and random tokens."""
    along = effect.along
    vectors = effect.dose * effect.sigma * null_vectors(run, along)
    title = f"Random directions beside {along.direction}, dose {effect.dose:g}"
    return ranked(effect, steered_cells(model, targets, along.layer, vectors, title)[0])


def dose_of_one(run: Run, dataset: str, along: Direction) -> tuple[float, Floats]:
    """Sigma, and the vector of length 1."""
    (scale,) = run.records("dose_scales", ["sigma"], **asdict(along), dataset=dataset)
    (direction,) = run.records("directions", ["steer"], **asdict(along))
    return scale["sigma"], np.array(direction["steer"])


def null_vectors(run: Run, along: Direction) -> Floats:
    rows = run.records("null_directions", source=along.source, rule=along.rule, layer=along.layer)
    return np.array([row["vector"] for row in sorted(rows, key=lambda row: row["draw"])])


def effect_of(
    dataset: str,
    arm: tuple[Direction, float],
    sigma: float,
    targets: Sequence[Target],
    cells: Floats,
    divergence: Floats,
) -> SteeringEffect:
    """From one vector's part of what `steered_cells` gives."""
    statements = tuple(
        SteeredStatement(
            target.statement_id,
            target.text,
            target.object,
            **dict(zip(CELLS, row, strict=True)),
            locality_kl=kl,
        )
        for target, row, kl in zip(targets, cells.tolist(), divergence.tolist(), strict=True)
    )
    locality = gamma_interval(divergence)
    did = difference_in_differences(cells)
    return SteeringEffect(dataset, *arm, sigma, did, locality, statements)


def ranked(effect: SteeringEffect, null_cells: Floats) -> SteeringEffect:
    nulls = tuple(map(difference_in_differences, null_cells))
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
