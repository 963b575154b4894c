"""Running a study: stage after stage, each published as soon as it is done."""

import dataclasses
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import pandas as pd

from probescope.db.connection import SUFFIX
from probescope.db.writer import AUDIT_TABLES, exclusive, publish
from probescope.errors import ProbescopeError
from probescope.files import check_room
from probescope.pipelines.analyses.self_judgement.sampling import answer_folder, discard_answers
from probescope.pipelines.backends.cache import DiskCache
from probescope.pipelines.backends.workers import IN_PROCESS, Cluster, ray_workers
from probescope.pipelines.core.context import Context, Stage, Tables
from probescope.pipelines.core.progress import Listener, Progress, StatusFile
from probescope.pipelines.core.study import Study
from probescope.pipelines.provenance import made_by_earlier_release, run_info, study_hash
from probescope.pipelines.study import prepare

_MORE_ROOM = "Free some space and repeat the command; published results are intact."


def run_study(
    study: Study,
    folder: Path,
    *,
    replace: bool = False,
    trust_remote_code: bool = False,
    cluster: Cluster | None = None,
    on_progress: Listener = lambda title, done, total: None,
    on_resumed: Callable[[str], None] = lambda how: None,
    on_published: Callable[[str, float], None] = lambda title, seconds: None,
) -> Path:
    """Make `folder/NAME.duckdb`, or finish it if this same study began it."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{study.name}{SUFFIX}"
    pool = (
        ray_workers(cluster, DiskCache().folder, study.device, study.device_map)
        if cluster
        else nullcontext(IN_PROCESS)
    )
    with exclusive(path), StatusFile(path, replace=replace) as status, pool as workers:
        progress = Progress(status.listen, on_progress)
        resuming = path.exists() and not replace
        options: dict[str, Any] = {"workers": workers, "trust_remote_code": trust_remote_code}
        context = prepare(study, path, progress, **options)
        if resuming and study.dtype == "auto" and study.model:
            # `auto` depends on the machine and the release, and a run keeps the dtype it began in.
            begun = context.published.info.dtype
            if begun and begun != context.backend.info.dtype:
                kept_dtype = study.model_copy(update={"dtype": begun})
                context = prepare(kept_dtype, path, progress, **options)
        context = dataclasses.replace(context, answer_folder=answer_folder(path))
        stages = [] if resuming and _is_finished(context) else _stages(context)
        published: set[str] = set()
        kept: Tables = {}
        if resuming and stages:
            published, kept = _resume(context, [stage.name for stage in stages], on_resumed)
        context.finished_stages.update(published)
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
                tables |= kept
                tables["run_info"] = run_info(context)
                tables["stages"] = pd.DataFrame(
                    {"position": position, "stage": planned.name, "title": planned.title}
                    for position, planned in enumerate(stages)
                )
            publish(path, tables, stage.name, seconds, fresh=not published)
            published.add(stage.name)
            on_published(stage.title, seconds)
        discard_answers(path)
    return path


def _is_finished(context: Context) -> bool:
    run = context.published
    done = all(row["seconds"] is not None for row in run.records("stages"))
    return done and run.info.study_hash == study_hash(context)


def _stages(context: Context) -> list[Stage]:
    """The analyses take longer to import than a finished run takes to recognise."""
    from probescope.pipelines.analyses import directions
    from probescope.pipelines.analyses.self_judgement import stages as self_judgement
    from probescope.pipelines.analyses.steering import stages as steering
    from probescope.pipelines.analyses.veracity import stages as veracity
    from probescope.pipelines.services.audit import commands as audit

    parts = veracity, self_judgement, directions, steering, audit
    return [stage for part in parts for stage in part.stages(context)]


def _resume(
    context: Context, planned: list[str], on_resumed: Callable[[str], None]
) -> tuple[set[str], Tables]:
    """For a run file that exists: the stages to skip, and the tables to carry into a new file."""
    run, name = context.published, context.study.name
    done = {row["stage"]: row["seconds"] is not None for row in run.records("stages")}
    if run.info.study_hash == study_hash(context):
        published = set(filter(done.get, done))
        if len(published) < len(planned):
            count = f"{len(published)} of {len(planned)}"
            on_resumed(f"Resuming {name}: {count} stages are already published.")
        return published, {}
    if not made_by_earlier_release(context):
        raise ProbescopeError(
            f"{run.path} holds a different study. Choose another --name, "
            "or overwrite it with --replace."
        )
    if all(done.values()):
        on_resumed(f"An earlier release finished {name}. --replace computes it anew.")
        return set(planned), {}
    # Later stages build on earlier ones, so two releases' methods are never mixed.
    on_resumed(f"An earlier release began {name}. Every stage is computed anew.")
    return set(), {table: run.table(table) for table in AUDIT_TABLES}
