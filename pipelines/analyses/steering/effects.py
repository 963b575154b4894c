"""Choosing among a run's stored directions, and steering statements along them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.interventions import SteeringTarget, steered_cells
from probescope.pipelines.core.backend import LanguageModel
from probescope.pipelines.core.probe import PROBES, no_direction
from probescope.pipelines.core.settings import suggestion
from probescope.probes.arrays import Floats
from probescope.probes.did import CELLS, DifferenceInDifferences, difference_in_differences
from probescope.probes.estimate import Estimate, null_reach, steering_verdict
from probescope.probes.intervals import gamma_interval
from probescope.probes.nulls import band_in_size
from probescope.probes.window import distance_from_middle


@dataclass(frozen=True)
class StoredDirection:
    """The key of a row of `directions`."""

    source: str
    direction: str
    rule: str | None
    layer: int


@dataclass(frozen=True)
class SteeredStatement:
    """One statement's changes in log-probability, against no steering."""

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
    """What one dose along one direction does. `probescope steer --json` prints these fields."""

    dataset: str  # whose calibration rows set sigma
    along: StoredDirection
    dose: float
    sigma: float
    did: DifferenceInDifferences
    locality: Estimate  # mean KL in nats, over both signs; a single statement has no real interval
    statements: tuple[SteeredStatement, ...]
    nulls: tuple[DifferenceInDifferences, ...] = ()
    null_p_value: float | None = None  # uncorrected

    @property
    def specific(self) -> bool:
        """Whether it stands out from the null directions."""
        p_value = self.null_p_value
        return p_value is not None and steering_verdict(p_value, len(self.nulls)) == "specific"

    @property
    def null_reach(self) -> float | None:
        """The absolute beta3 that a specific effect exceeds."""
        return null_reach([null.beta3 for null in self.nulls])


def ranked_directions(run: Run, dataset: str) -> list[list[StoredDirection]]:
    """For each stored direction that can steer `dataset`, its layers from best to worst."""
    columns = ["dataset", "probe", "layer", "classes", "chosen", "validation_mcc"]
    validation = {
        (fit["dataset"], PROBES[fit["probe"]].direction_name(fit["probe"], head), fit["layer"]): (
            fit["chosen"],
            fit["validation_mcc"],
        )
        for fit in run.records("fitted_probes", columns)
        if fit["probe"] in PROBES and fit["validation_mcc"] is not None
        for head in fit["classes"] or ()
    }
    n_layers = run.info.n_layers or 1

    def merit(along: StoredDirection) -> tuple[bool, float, float]:
        chosen, mcc = validation.get((along.source, along.direction, along.layer), (False, -1.0))
        # The W directions have no validation score, so the window's middle layers are their best.
        return chosen, mcc, -distance_from_middle(along.layer, n_layers)

    by_direction = defaultdict(list)
    for row in run.records(
        "dose_scales", ["source", "direction", "rule", "layer"], dataset=dataset
    ):
        by_direction[row["source"], row["direction"], row["rule"]].append(StoredDirection(**row))
    return [sorted(layers, key=merit, reverse=True) for layers in by_direction.values()]


def steerable(run: Run) -> pd.DataFrame:
    """Every choice. Within a direction, the best layer comes first."""
    rows = [
        {"dataset": dataset, **vars(along)}
        for dataset in _datasets(run)
        for layers in ranked_directions(run, dataset)
        for along in layers
    ]
    return pd.DataFrame(rows, columns=["dataset", "source", "direction", "rule", "layer"])


def find_direction(
    run: Run,
    dataset: str | None = None,
    direction: str = "sawmil_true",
    source: str | None = None,
    rule: str | None = None,
    layer: int | None = None,
) -> tuple[str, StoredDirection]:
    """Fill in what was left out: the first dataset, its own probe, and that probe's best layer."""
    datasets = _datasets(run)
    if not datasets:
        raise ProbescopeError(
            f"The run '{run.name}' has no direction to steer statements along. "
            "Wait for its directions stage, or run a study with --statements."
        )
    dataset = _among("dataset", dataset or datasets[0], datasets)
    found = [along for layers in ranked_directions(run, dataset) for along in layers]
    probe = direction if direction in PROBES else direction.rpartition("_")[0]
    if probe in PROBES and PROBES[probe].pooling == "attention":
        raise no_direction(probe)
    _among("direction", direction, [along.direction for along in found])
    found = [along for along in found if along.direction == direction]
    sources = [along.source for along in found]
    source = _among("source", source or (dataset if dataset in sources else sources[0]), sources)
    found = [along for along in found if along.source == source]
    if rules := sorted(along.rule for along in found if along.rule):
        rule = _among("rule", rule or rules[0], rules)
        found = [along for along in found if along.rule == rule]
    elif rule:
        raise ProbescopeError(
            f"Only the W directions have a rule, and {direction} has none. Drop it."
        )
    layers = [along.layer for along in found]
    if layer is not None and layer not in layers:
        raise ProbescopeError(
            f"The run has no {direction} at layer {layer}. "
            f"Choose from: {', '.join(map(str, sorted(layers)))}."
        )
    return dataset, found[0 if layer is None else layers.index(layer)]


def _datasets(run: Run) -> list[str]:
    return list(run.table("dose_scales", ["dataset"])["dataset"].unique())


def _among(what: str, name: str, choices: list[str]) -> str:
    if name not in choices:
        remedy = suggestion(name, list(dict.fromkeys(choices)))
        raise ProbescopeError(f"The run has no {what} '{name}' to steer with. {remedy}")
    return name


def measure(
    run: Run,
    model: LanguageModel,
    dataset: str,
    targets: Sequence[SteeringTarget],
    arms: Sequence[tuple[StoredDirection, float]],
) -> list[SteeringEffect]:
    """The effect of each (direction, dose). All of them must be of one layer, to share passes."""
    layer = arms[0][0].layer
    scaled = [sigma_and_direction(run, dataset, along) for along, _ in arms]
    vectors = [dose * sigma * steer for (_, dose), (sigma, steer) in zip(arms, scaled, strict=True)]
    outcomes = steered_cells(model, targets, layer, np.array(vectors), f"Steering layer {layer}")
    return [
        effect_of(dataset, arm, sigma, targets, cells, divergence)
        for arm, (sigma, _), cells, divergence in zip(arms, scaled, *outcomes, strict=True)
    ]


def rank_among_nulls(
    run: Run, model: LanguageModel, targets: Sequence[SteeringTarget], effect: SteeringEffect
) -> SteeringEffect:
    """Steer as far along each stored null direction, on the same statements and random tokens."""
    along = effect.along
    vectors = effect.dose * effect.sigma * null_vectors(run, along)
    title = f"Random directions beside {along.direction}, dose {effect.dose:g}"
    return ranked(effect, steered_cells(model, targets, along.layer, vectors, title)[0])


def sigma_and_direction(run: Run, dataset: str, along: StoredDirection) -> tuple[float, Floats]:
    """The length of a dose of 1 on `dataset`, and the unit direction (hidden size,)."""
    (scale,) = run.records("dose_scales", ["sigma"], **asdict(along), dataset=dataset)
    (direction,) = run.records("directions", ["steer"], **asdict(along))
    return scale["sigma"], np.array(direction["steer"])


def null_vectors(run: Run, along: StoredDirection) -> Floats:
    """(draws, hidden size): the stored unit null directions of the same rows and layer."""
    rows = run.records("null_directions", source=along.source, rule=along.rule, layer=along.layer)
    return np.array([row["vector"] for row in sorted(rows, key=lambda row: row["draw"])])


def effect_of(
    dataset: str,
    arm: tuple[StoredDirection, float],
    sigma: float,
    targets: Sequence[SteeringTarget],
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
    """`effect` among null directions, whose cells are (draws, statements, 4)."""
    nulls = tuple(map(difference_in_differences, null_cells))
    p_value = band_in_size(effect.did.beta3, [null.beta3 for null in nulls]).p_value
    return replace(effect, nulls=nulls, null_p_value=p_value)
