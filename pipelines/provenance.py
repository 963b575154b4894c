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
from probescope.pipelines.cache import digest
from probescope.pipelines.context import Context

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
    settings = context.study.model_dump(
        mode="json",
        exclude={
            **dict.fromkeys(("name", "model", "revision", "device", "device_map", "dtype"), True),
            **{key: {"__all__": {"data"}} for key in ("statements", "questions", "answers")},
        },
    )
    checkpoint = context.optional_model and context.optional_model.checkpoint
    return digest(
        settings,
        checkpoint and (checkpoint.revision, checkpoint.dtype),
        [asdict(dataset) for dataset in context.datasets.values()],
        [asdict(domain) for domain in context.domains.values()],
    )


def run_info(context: Context) -> pd.DataFrame:
    libraries = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            libraries[name] = metadata.version(name)
    study = json.loads(context.study.model_dump_json(), object_hook=_without_folders)
    row: dict[str, object] = {
        "name": context.study.name,
        "format_version": FORMAT_VERSION,
        "study": json.dumps(study, ensure_ascii=False),
        "study_hash": study_hash(context),
        "libraries": json.dumps(libraries),
        "created_at": datetime.now(UTC).replace(tzinfo=None),
    }
    if context.optional_model:
        checkpoint = context.optional_model.checkpoint
        row |= {
            "model": checkpoint.name,
            "model_revision": checkpoint.revision,
            "n_layers": checkpoint.n_layers,
            "hidden_size": checkpoint.hidden_size,
            "dtype": checkpoint.dtype,
            "arithmetic": checkpoint.arithmetic,
            "model_type": checkpoint._config.model_type,
            "device": checkpoint.device,
        }
    return pd.DataFrame([row])


def _without_folders(settings: dict[str, Any]) -> dict[str, Any]:
    """Pages show the study. Only here is it known whether `a/b` is a path or a hub's name."""
    for key in ("model", "data", "pilot_model"):
        if settings.get(key) and (path := Path(settings[key]).expanduser()).exists():
            settings[key] = path.name or path.resolve().name
    return settings
