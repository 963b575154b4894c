"""From a study to a context: read the data and find the model, before anything is written."""

from collections import Counter
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.backends.cache import DiskCache
from probescope.pipelines.backends.cached_model import CachedModel, open_checkpoint
from probescope.pipelines.backends.workers import IN_PROCESS, Workers
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.data.loading import load_answer_log, load_questions, load_statements
from probescope.pipelines.data.question_source import QuestionSource
from probescope.pipelines.data.statement_source import StatementSource
from probescope.pipelines.study import Study

if TYPE_CHECKING:
    from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint

Source = TypeVar("Source", StatementSource, QuestionSource)


def prepare(
    study: Study,
    path: Path,
    progress: Progress,
    *,
    workers: Workers = IN_PROCESS,
    trust_remote_code: bool = False,
) -> Context:
    datasets = [load_statements(_capped(s, study.limit), study.seed) for s in study.statements]
    domains = [load_questions(_capped(s, study.limit), study.seed) for s in study.questions]
    logs = [
        (Path(source.data).stem, domain)
        for source in study.answers
        for domain in load_answer_log(_capped(source, study.limit), study.seed)
    ]
    # Logs of several models name the same domain, and their files tell them apart.
    logged = Counter(domain.name for _, domain in logs)
    added = [d if logged[d.name] == 1 else replace(d, name=f"{d.name} ({s})") for s, d in logs]
    # A log stands in for the questions of its name: that is how corrected grades come back.
    standing_in = {domain.name: domain for domain in added}
    asked = {domain.name for domain in domains}
    domains = [standing_in.get(domain.name, domain) for domain in domains]
    domains += [domain for domain in added if domain.name not in asked]
    names = Counter([dataset.name for dataset in datasets] + [domain.name for domain in domains])
    for name, count in names.items():
        if count > 1:
            raise ProbescopeError(
                f"Two sets of data are called '{name}'. Drop one, run them separately, or give "
                'one another name in a study file: { data = "...", name = "..." }.'
            )
    model = None
    if study.model is not None:
        checkpoint = _open(study, study.model, workers, trust_remote_code)
        model = CachedModel(checkpoint, DiskCache(), progress, workers)
        model.check_layers(study.layers or ())
    return Context(
        study,
        {dataset.name: dataset for dataset in datasets},
        {domain.name: domain for domain in domains},
        model,
        progress,
        Run(path),
    )


def _open(study: Study, name: str, workers: Workers, trust_remote_code: bool) -> "Checkpoint":
    find = partial(open_checkpoint, trust_remote_code=trust_remote_code)
    placed = partial(find, device=study.device, dtype=study.dtype, device_map=study.device_map)
    if workers is IN_PROCESS:
        return placed(name, study.revision)
    # The workers may have GPUs that this process lacks, so one of them settles device and dtype.
    checkpoint = find(name, study.revision, "cpu")
    settled, revision = attrgetter("device", "dtype"), checkpoint.revision
    ((_, placement),) = workers.map(lambda path: settled(placed(path, revision)), [checkpoint.name])
    checkpoint.device, checkpoint.dtype = placement
    return checkpoint


def _capped(source: Source, limit: int | None) -> Source:
    return source.model_copy(
        update={"limit": min(filter(None, (limit, source.limit)), default=None)}
    )
