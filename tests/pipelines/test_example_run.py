from pathlib import Path

import probescope
from probescope.db.reader import Run
from probescope.pipelines import EXAMPLE_RUN
from probescope.pipelines.core.study import stored_study
from probescope.pipelines.study import read_study


def test_it_is_small_and_was_made_by_the_study_beside_it():
    assert EXAMPLE_RUN.stat().st_size < 25_000_000
    study = read_study(EXAMPLE_RUN.with_suffix(".toml"), {}).model_dump()
    (log,) = study["answers"]
    log["data"] = Path(log["data"]).name  # A run stores no folder.
    assert stored_study(Run(EXAMPLE_RUN)).model_dump() == study


def test_it_is_finished_and_fills_every_table():
    results = probescope.open(EXAMPLE_RUN)
    assert results.table("stages")["seconds"].notna().all()
    empty = {table for table in results.tables if results.sql(f"FROM {table} LIMIT 1").empty}
    assert empty == {"transcript_scores", "transcript_tokens"}
