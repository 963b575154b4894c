"""Running a study: stage after stage, each published as soon as it is done."""

import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

import pandas as pd

from probescope.db.connection import SUFFIX
from probescope.db.writer import exclusive, publish
from probescope.errors import ProbescopeError
from probescope.pipelines import directions
from probescope.pipelines.audit import stages as audit
from probescope.pipelines.context import Context
from probescope.pipelines.disk import check_room
from probescope.pipelines.prepare import prepare
from probescope.pipelines.progress import Listener, Progress
from probescope.pipelines.provenance import run_info, study_hash
from probescope.pipelines.ray_cluster import Cluster
from probescope.pipelines.ray_workers import ray_workers
from probescope.pipelines.self_judgement import stages as self_judgement
from probescope.pipelines.status import StatusFile
from probescope.pipelines.steering import stages as steering
from probescope.pipelines.study import Study
from probescope.pipelines.veracity import stages as veracity
from probescope.pipelines.workers import IN_PROCESS

_PARTS = (veracity, self_judgement, directions, steering, audit)
_MORE_ROOM = "Free some space and repeat the command; published results are intact."


def run_study(
    study: Study,
    folder: Path,
    *,
    replace: bool = False,
    trust_remote_code: bool = False,
    cluster: Cluster | None = None,
    on_progress: Listener = lambda title, done, total: None,
    on_resumed: Callable[[int, int], None] = lambda published, stages: None,
    on_published: Callable[[str, float], None] = lambda title, seconds: None,
) -> Path:
    """Make `folder/NAME.duckdb`, or finish it if this same study began it."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{study.name}{SUFFIX}"
    pool = ray_workers(cluster, study) if cluster else nullcontext(IN_PROCESS)
    with exclusive(path), StatusFile(path) as status, pool as workers:
        progress = Progress(status.listen, on_progress)
        context = prepare(
            study, path, progress, workers=workers, trust_remote_code=trust_remote_code
        )
        stages = [stage for part in _PARTS for stage in part.stages(context)]
        published = set() if replace else _published_stages(context)
        if 0 < len(published) < len(stages):
            on_resumed(len(published), len(stages))
        for stage in stages:
            if stage.name in published:
                continue
            status.begin_stage(stage.title)
            # Publishing copies the file, and the stage adds to the copy.
            size = path.stat().st_size if published else 0
            check_room(folder, 2 * size, f"Publishing '{stage.title}'", _MORE_ROOM)
            started = time.monotonic()
            tables = dict(stage.compute())
            seconds = time.monotonic() - started
            # A run that is being replaced stays until there is something to put in its place.
            if not published:
                tables["run_info"] = run_info(context)
                tables["stages"] = pd.DataFrame(
                    {"position": position, "stage": planned.name, "title": planned.title}
                    for position, planned in enumerate(stages)
                )
            publish(path, tables, stage.name, seconds, fresh=not published)
            published.add(stage.name)
            on_published(stage.title, seconds)
    return path


def _published_stages(context: Context) -> set[str]:
    run = context.published
    if not run.path.exists():
        return set()
    if run.info.study_hash != study_hash(context):
        raise ProbescopeError(
            f"{run.path} holds a different study. Choose another --name, "
            "or overwrite it with --replace."
        )
    return {row["stage"] for row in run.records("stages") if row["seconds"] is not None}
