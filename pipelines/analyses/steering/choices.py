"""Which directions of a run can be steered along, and at which layers best."""

from collections import defaultdict

import pandas as pd

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.steering.effects import Direction
from probescope.pipelines.core.probe import PROBES
from probescope.pipelines.core.settings import suggestion
from probescope.probes.window import distance_from_middle


def ranked_directions(run: Run, dataset: str) -> list[list[Direction]]:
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

    def merit(along: Direction) -> tuple[bool, float, float]:
        chosen, mcc = validation.get((along.source, along.direction, along.layer), (False, -1.0))
        # The W directions have no validation score, so the window's middle layers are their best.
        return chosen, mcc, -distance_from_middle(along.layer, n_layers)

    by_direction = defaultdict(list)
    for row in run.records(
        "dose_scales", ["source", "direction", "rule", "layer"], dataset=dataset
    ):
        by_direction[row["source"], row["direction"], row["rule"]].append(Direction(**row))
    return [sorted(layers, key=merit, reverse=True) for layers in by_direction.values()]


def steerable(run: Run) -> pd.DataFrame:
    """Every choice. Within a direction, the best layer comes first."""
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
