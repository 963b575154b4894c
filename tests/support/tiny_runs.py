"""Studies of a three-layer random model: the whole pipeline in seconds."""

import shutil

import duckdb
import numpy as np
from pandas.testing import assert_frame_equal

import probescope
from probescope.pipelines.study import read_study

# A random model knows no facts, so here the object alone gives the label.
_OBJECTS = {"true": ["Latvia", "Ice"], "false": ["Peru", "12"], "neither": ["cold", "No"]}


def write_statements(path, subjects=80):
    rng = np.random.default_rng(0)
    lines = ["statement,label,subject,object"]
    for _ in range(subjects):
        city = "".join(rng.choice(list("abcdefgh"), 5)).title()
        for label, objects in _OBJECTS.items():
            place, verb = rng.choice(objects), rng.choice(["is", "is not"])
            lines.append(f"The city of {city} {verb} located in {place}.,{label},{city},{place}")
    path.write_text("\n".join(lines))
    return str(path)


def tiny_study(model_folder, **changes):
    given = {
        "name": "tiny",
        "model": str(model_folder),
        "replicates": 100,
        "statements": write_statements(model_folder / "places.csv"),
        "veracity": {"probes": ["sawmil", "mean_difference"]},
        "steering": {"directions": ["sawmil_true", "mean_difference", "W_meta"], "statements": 6},
    }
    return read_study(None, given | changes)


def write_every_kind_of_work(folder, model_folder):
    """A study file that samples, reads, fits and steers."""
    write_statements(folder / "places.csv")
    (folder / "all.toml").write_text(
        f"""
        model = "{model_folder}"
        replicates = 100
        statements = "places.csv"
        questions = [{{ data = "arithmetic", limit = 60, max_new_tokens = 3 }}]
        veracity = {{ probes = ["sawmil", "mean_difference"] }}
        steering = {{ directions = ["sawmil_true"], statements = 12, doses = [3], nulls = 19 }}
        audit = {{ directions = [] }}
        """
    )
    return folder / "all.toml"


def copy_with(path, to, changes=""):
    """Publishes a copy of a run file as a stage does, by a rename, after the SQL `changes`."""
    draft = shutil.copy(path, to.with_name(".draft"))
    if changes:
        with duckdb.connect(draft) as run_file:
            run_file.execute(changes)
    return draft.replace(to)


def assert_same_results(path, expected_path):
    ours, expected = probescope.open(path), probescope.open(expected_path)
    for table in set(expected.tables) - {"run_info", "stages"}:
        query = f"FROM {table} ORDER BY ALL"
        assert_frame_equal(ours.sql(query), expected.sql(query), obj=table)
