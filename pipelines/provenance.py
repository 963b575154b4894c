"""What a run file records about how it was made."""

import json
import platform
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from probescope.db.connection import FORMAT_VERSION
from probescope.files import digest
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.study import Study, stored_study
from probescope.pipelines.data.cells import given_columns

_LIBRARIES = (
    "probescope",
    "duckdb",
    "nnsight",
    "numba",
    "numpy",
    "scikit-learn",
    "scipy",
    "torch",
    "transformers",
)


def study_hash(context: Context) -> str:
    """Equal when two studies give the same results: contents count, and paths do not."""
    info = context.optional_backend and context.optional_backend.info
    return digest(
        _settings(context.study),
        info and (info.model_revision, info.dtype),
        [asdict(dataset, dict_factory=_without_columns) for dataset in context.datasets.values()],
        [
            given_columns(name, dataset.statements)
            for dataset in context.datasets.values()
            for name in context.study.veracity.ignore
        ],
        [asdict(domain, dict_factory=_without_columns) for domain in context.domains.values()],
    )


def _without_columns(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """A row's place, id and other columns may change. Ignored ones are hashed apart."""
    free = ("columns", "place", "own_id", "position")
    return {name: value for name, value in fields if name not in free}


def made_by_earlier_release(context: Context) -> bool:
    """Whether the published run is this study in an earlier format, which was hashed otherwise.

    What the run stores of its settings, weights and rows is compared instead.
    """
    run, model = context.published, context.optional_backend
    if not run.outdated_stages or _settings(stored_study(run)) != _settings(context.study):
        return False
    revision, dtype = run.info.model_revision, run.info.dtype
    if not isinstance(model, CachedModel) or revision is None:
        same_weights = model is None and revision is None
    else:
        same_weights = model.info.dtype == dtype and model.checkpoint.has_revision(revision)
    return same_weights and _same_rows(context)


def _same_rows(context: Context) -> bool:
    """A set that the run had not reached has no stored rows to differ from."""

    def stored(table: str, columns: list[str], **equals: object) -> set[tuple[object, ...]]:
        return {tuple(row.values()) for row in context.published.records(table, columns, **equals)}

    for name, dataset in context.datasets.items():
        rows = stored("statements", ["text", "label"], dataset=name)
        if rows and rows != {(row.text, row.label) for row in dataset.statements}:
            return False
    for name, domain in context.domains.items():
        asked = stored("questions", ["question"], domain=name)
        logged = [answer for question in domain.questions for answer in question.answers]
        graded = {(each.response, each.correct) for each in logged if each.correct is not None}
        if asked and (
            asked != {(question.with_options,) for question in domain.questions}
            or not graded <= stored("answers", ["response", "correct"], domain=name)
        ):
            return False
    return True


def _settings(study: Study) -> dict[str, Any]:
    """Without those that only say where things are."""
    return study.model_dump(
        mode="json",
        exclude={
            **dict.fromkeys(("name", "model", "revision", "device", "device_map", "dtype"), True),
            "activations": True,
            **{key: {"__all__": {"data"}} for key in ("statements", "questions", "answers")},
        },
    )


def run_info(context: Context) -> pd.DataFrame:
    """The one row of the table of that name."""
    libraries = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            libraries[name] = metadata.version(name)
    study = json.loads(context.study.model_dump_json(), object_hook=_without_folders)
    row: dict[str, object] = {
        "name": context.study.name,
        "format_version": FORMAT_VERSION,
        "study": json.dumps(study, ensure_ascii=False, separators=(",", ":")),
        "study_hash": study_hash(context),
        "libraries": json.dumps(libraries),
        "created_at": datetime.now(UTC).replace(tzinfo=None),
    }
    if backend := context.optional_backend:
        arrays = backend.info.arrays
        row |= asdict(backend.info) | {"arrays": arrays and arrays.model_dump_json()}
        row |= {"n_layers": backend.n_layers, "hidden_size": backend.hidden_size}
    return pd.DataFrame([row])


def _without_folders(settings: dict[str, Any]) -> dict[str, Any]:
    """Pages show the study. Only here is it known whether `a/b` is a path or a hub's name."""
    for key in ("model", "data", "pilot_model"):
        if settings.get(key) and (path := Path(settings[key]).expanduser()).exists():
            settings[key] = path.name or path.resolve().name
    if settings.get("activations"):
        settings["activations"] = [Path(file).name for file in settings["activations"]]
    return settings
