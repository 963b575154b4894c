"""Run files for tests that need no pipeline: a real one, and those written table by table."""

import json
from datetime import datetime
from pathlib import Path

import pandas as pd

from probescope.db.connection import FORMAT_VERSION
from probescope.db.writer import publish

# Real rows, in format 1.
SMALL_MODEL_RUN = Path(__file__).parents[2] / "examples" / "smollm2" / "small-model.duckdb"


def write_run(path, info=(), **tables):
    row = {
        "name": path.stem,
        "format_version": FORMAT_VERSION,
        "study": json.dumps({"veracity": {"format": "plain"}}),
        "study_hash": "0",
        "libraries": "{}",
        "created_at": datetime(2000, 1, 1),
    }
    tables["run_info"] = [row | dict(info)]
    publish(path, {name: pd.DataFrame(rows) for name, rows in tables.items()}, "", 0, fresh=True)
    return path
