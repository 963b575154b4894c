"""At which layers a direction can be steered, best first."""

from collections import defaultdict

from probescope.db.reader import Run
from probescope.pipelines.steering.effects import Direction
from probescope.pipelines.veracity.registry import PROBES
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
