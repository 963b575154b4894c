"""From each earlier format to the next. Readers see the result, and the writer stores it.

A new table, or a new column that may be NULL, needs no step: it is empty in an older file. A step
gives a query for each table whose values change, over the tables as the step before left them.
"""

import json
from collections.abc import Callable
from pathlib import PureWindowsPath
from typing import Any

import duckdb

from probescope.db.connection import literal, model_name


def _to_format_2(connection: duckdb.DuckDBPyConnection) -> dict[str, str]:
    """The study, which pages show, loses its folders. Each stage says which format computed it."""
    queries = {
        "stages": "SELECT * REPLACE (if(seconds IS NULL, NULL, 1) AS format_version) FROM stages"
    }
    ((text, model),) = connection.execute("SELECT study, model FROM run_info").fetchall()

    def without_folders(part: dict[str, Any]) -> dict[str, Any]:
        # Format 1 does not say which of these were local, so a hub's owner goes too.
        for key in ("data", "pilot_model"):
            if isinstance(part.get(key), str):
                part[key] = PureWindowsPath(part[key]).name
        if model and "model" in part and model_name(model) != model:
            part["model"] = model_name(model)
        return part

    study = json.loads(text, object_hook=without_folders)
    if study != json.loads(text):
        queries["run_info"] = (
            f"SELECT * REPLACE ({literal(json.dumps(study))} AS study, study AS study_with_paths) "
            "FROM run_info"
        )
    return queries


# By the format that a step starts from.
STEPS: dict[int, Callable[[duckdb.DuckDBPyConnection], dict[str, str]]] = {1: _to_format_2}
