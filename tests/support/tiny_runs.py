"""Studies of a three-layer random model: the whole pipeline in seconds."""

from probescope.pipelines.study import read_study


def tiny_study(model_folder, **changes):
    given = {
        "name": "tiny",
        "model": str(model_folder),
        "replicates": 100,
        "statements": [{"data": "cities", "limit": 300}],
        "veracity": {"probes": ["sawmil", "mean_difference"]},
        "steering": {"directions": ["sawmil_true", "mean_difference", "W_meta"], "statements": 6},
    }
    return read_study(None, given | changes)
