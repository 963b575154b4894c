"""What a run file records about how it was made."""

import json
import platform
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from importlib import metadata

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
    row: dict[str, object] = {
        "name": context.study.name,
        "format_version": FORMAT_VERSION,
        "study": context.study.model_dump_json(),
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
            "device": checkpoint.device,
        }
    return pd.DataFrame([row])
