"""At which layers a direction can be steered, best first."""

from collections import defaultdict

from probescope.db.reader import Run
from probescope.pipelines.steering.effects import Direction
from probescope.probes.window import distance_from_middle


def ranked_directions(run: Run, dataset: str) -> list[list[Direction]]:
    """For each stored direction that can steer `dataset`, its layers from best to worst."""
    validation = {
        (row["dataset"], row["probe"], row["layer"]): (row["chosen"], row["validation_mcc"])
        for row in run.records(
            "fitted_probes", ["dataset", "probe", "layer", "chosen", "validation_mcc"]
        )
        if row["validation_mcc"] is not None
    }
    n_layers = run.info.n_layers or 1

    def merit(along: Direction) -> tuple[bool, float, float]:
        probes = (along.direction, along.direction.rpartition("_")[0])
        keys = [(along.source, probe, along.layer) for probe in probes]
        chosen, mcc = next((validation[key] for key in keys if key in validation), (False, -1.0))
        # The W directions have no validation score, so the window's middle layers are their best.
        return chosen, mcc, -distance_from_middle(along.layer, n_layers)

    by_direction = defaultdict(list)
    for row in run.records(
        "dose_scales", ["source", "direction", "rule", "layer"], dataset=dataset
    ):
        by_direction[row["source"], row["direction"], row["rule"]].append(Direction(**row))
    return [sorted(layers, key=merit, reverse=True) for layers in by_direction.values()]
