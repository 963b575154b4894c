"""Files and flags become a study, and a study becomes the context that its stages work in."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.backends.array_layers import Layout
from probescope.pipelines.backends.cache import DiskCache
from probescope.pipelines.backends.cached_model import CachedModel, open_checkpoint
from probescope.pipelines.backends.stored_arrays import StoredArrays
from probescope.pipelines.backends.workers import IN_PROCESS, Workers
from probescope.pipelines.core.backend import Backend, check_layers
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.examples import Domain, StatementSet
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.core.settings import (
    QuestionSource,
    StatementSource,
    as_entries,
    suggestion,
)
from probescope.pipelines.core.study import DATA_KEYS, Study
from probescope.pipelines.data.loading import (
    Aligner,
    load_answer_log,
    load_questions,
    load_statements,
)
from probescope.pipelines.data.named_sets import is_named
from probescope.wording import counted

Source = TypeVar("Source", StatementSource, QuestionSource)


def read_study(path: Path | None, overrides: Mapping[str, Any]) -> Study:
    """The study in a TOML file, if one is given, with keys overridden, in its sections too."""
    given = _read_toml(path) if path else {}
    for key, value in overrides.items():
        sections = isinstance(value, dict) and isinstance(given.get(key), dict)
        given[key] = given[key] | value if sections else value
    logs = [Path(log).stem for log in given.get("answers") or () if isinstance(log, str)]
    arrays = given.get("activations")
    logs = [Path(str(file)).stem for file in arrays] if isinstance(arrays, list) else logs
    stem = path.stem if path else Path(str(given.get("model") or "+".join(logs))).name[:100]
    given.setdefault("name", re.sub(r"[^\w.+-]+", "-", stem).strip(".+-") or "run")
    try:
        return Study.model_validate(given)
    except ValidationError as error:
        raise ProbescopeError(f"{path or 'The study'}: {_explain(error)}") from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ProbescopeError(
            f"Cannot read the study {path}: {error.strerror}. Check the path."
        ) from None
    except ValueError as error:
        raise ProbescopeError(f"{path} is not valid TOML in UTF-8: {error}.") from None

    def beside_study(value: Any) -> Any:
        exists = isinstance(value, str) and (path.parent / value).exists()
        return str(path.parent / value) if exists else value

    for key in given.keys() & DATA_KEYS:
        given[key] = as_entries(given[key], "data")
        for source in given[key] if isinstance(given[key], list) else ():
            if isinstance(source, dict) and "data" in source and not is_named(str(source["data"])):
                source["data"] = beside_study(source["data"])
    if isinstance(files := given.get("activations"), str | list):
        given["activations"] = list(map(beside_study, [files] if isinstance(files, str) else files))
    if "model" in given:
        given["model"] = beside_study(given["model"])
    return given


def _explain(error: ValidationError) -> str:
    first = error.errors()[0]
    message = first["msg"].removeprefix("Value error, ")
    if first["type"] == "literal_error":
        choices = re.findall(r"'([^']*)'", first["ctx"]["expected"])
        message = f"'{first['input']}' is unknown. {suggestion(str(first['input']), choices)}"
    place = ".".join(part for part in first["loc"] if isinstance(part, str))
    return (f"{place}: " if place else "") + message + ("" if message[-1] in ".?" else ".")


def prepare(
    study: Study,
    path: Path,
    progress: Progress,
    *,
    workers: Workers = IN_PROCESS,
    model: Backend | None = None,
    trust_remote_code: bool = False,
) -> Context:
    """Read the data and find the backend, before anything is written to the run at `path`.

    `model` is the study's, if the caller has opened it.
    """
    arrays = StoredArrays(Layout(study.array_layers, study.depth, study.tensor))
    aligners = iter([partial(arrays.align, file, study.layers) for file in _paired(study)])
    load = partial(load_statements, unlabelled=study.veracity.probes == ("ccs",))
    datasets = [
        load(_capped(source, study.limit), study.seed, next(aligners, None))
        for source in study.statements
    ]
    domains = _domains(study, aligners)
    names = Counter([dataset.name for dataset in datasets] + [domain.name for domain in domains])
    for name, count in names.items():
        if count > 1:
            raise ProbescopeError(
                f"Two sets of data are called '{name}'. Drop one, run them separately, or give "
                'one another name in a study file: { data = "...", name = "..." }.'
            )
    if study.activations:
        study = _on_arrays(study, arrays)
    model = model or open_backend(
        study, progress, workers=workers, trust_remote_code=trust_remote_code
    )
    return Context(
        _with_default_probes(study, datasets),
        {dataset.name: dataset for dataset in datasets},
        {domain.name: domain for domain in domains},
        arrays if study.activations else model,
        progress,
        Run(path),
        workers.map,
    )


def _with_default_probes(study: Study, datasets: list[StatementSet]) -> Study:
    """A reply has no one token that settles its label, so conversations add the mean's probe."""
    plain = all(isinstance(s.content, str) for dataset in datasets for s in dataset.statements)
    if plain or "probes" in study.veracity.model_fields_set:
        return study
    probes = (*study.veracity.probes, "mean_logistic")
    veracity = study.veracity.model_copy(update={"probes": probes})
    return study.model_copy(update={"veracity": veracity})


def _paired(study: Study) -> list[str]:
    """The activations of each table: by name where all the names match, or else in order."""
    files, tables = list(study.activations), [*study.statements, *study.answers]
    if files and len(files) != len(tables):
        raise ProbescopeError(
            f"There are {counted(len(tables), 'table')} and {counted(len(files), 'file')} of "
            "activations. Give --activations once for each table."
        )
    stems, names = [Path(file).stem for file in files], [Path(t.data).stem for t in tables]
    if sorted(stems) == sorted(set(names)):
        return [files[stems.index(name)] for name in names]
    crossed = any(stem != name and stem in names for stem, name in zip(stems, names, strict=False))
    if crossed or (files and study.statements and study.answers):
        raise ProbescopeError(
            f"It is unclear which of {', '.join(stems)} belongs to which of {', '.join(names)}. "
            f"Name each file of activations after its table, as in {names[0]}.npy."
        )
    return files


def _on_arrays(study: Study, arrays: StoredArrays) -> Study:
    """With the layers that the arrays hold, unless it names some of them."""
    arrays.check_layers(study.veracity.layers or ())
    if study.answers and arrays.held[0].depth is None:
        raise ProbescopeError(
            "Results on answers are averaged over the layers from 40% to 80% of the model's "
            "depth, which the activations do not show. Give its number of blocks with --depth."
        )
    return study.model_copy(update={"layers": study.layers or arrays.layers})


def open_backend(
    study: Study,
    progress: Progress,
    *,
    workers: Workers = IN_PROCESS,
    trust_remote_code: bool = False,
) -> Backend | None:
    """The source of activations that the study names, if any. No weights are loaded yet."""
    if study.model is None:
        return None
    find = partial(open_checkpoint, trust_remote_code=trust_remote_code)
    placed = partial(find, device=study.device, dtype=study.dtype, device_map=study.device_map)
    if workers is IN_PROCESS:
        checkpoint = placed(study.model, study.revision)
    else:
        # The workers may have GPUs that this process lacks, so one settles device and dtype.
        checkpoint = find(study.model, study.revision, "cpu")
        settled, revision = attrgetter("device", "dtype"), checkpoint.revision
        ((_, found),) = workers.map(lambda path: settled(placed(path, revision)), [checkpoint.name])
        checkpoint.device, checkpoint.dtype = found
    model = CachedModel(checkpoint, DiskCache(), progress, workers)
    check_layers(model, study.layers or ())
    return model


def _domains(study: Study, aligners: Iterator[Aligner]) -> list[Domain]:
    domains = [load_questions(_capped(s, study.limit), study.seed) for s in study.questions]
    logs = [
        (Path(source.data).stem, domain)
        for source in study.answers
        for domain in load_answer_log(
            _capped(source, study.limit), study.seed, next(aligners, None)
        )
    ]
    # Logs of several models name the same domain, and their files tell them apart.
    logged = Counter(domain.name for _, domain in logs)
    added = [d if logged[d.name] == 1 else replace(d, name=f"{d.name} ({s})") for s, d in logs]
    # A log stands in for the questions of its name: that is how corrected grades come back.
    standing_in = {domain.name: domain for domain in added}
    asked = {domain.name for domain in domains}
    domains = [standing_in.get(domain.name, domain) for domain in domains]
    return domains + [domain for domain in added if domain.name not in asked]


def _capped(source: Source, limit: int | None) -> Source:
    least = min(filter(None, (limit, source.limit)), default=None)
    return source.model_copy(update={"limit": least})
