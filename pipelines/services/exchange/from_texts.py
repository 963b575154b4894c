"""A probe from lists in memory. They go through a run's own reader and stage, in a passing run."""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import pandas as pd

from probescope.db.reader import Run
from probescope.db.writer import publish
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.veracity.registry import PROBES
from probescope.pipelines.analyses.veracity.stages import stages
from probescope.pipelines.backends.cache import DiskCache
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.core.settings import suggestion
from probescope.pipelines.data.cells import cell_text
from probescope.pipelines.data.in_memory import column, grouping_columns, text_list
from probescope.pipelines.data.loading import load_statements
from probescope.pipelines.data.records import StatementSet
from probescope.pipelines.provenance import run_info
from probescope.pipelines.services.exchange.calibrated import CalibratedProbe
from probescope.pipelines.services.exchange.run_probe import probe_of_run
from probescope.pipelines.study import Study, read_study

if TYPE_CHECKING:
    from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint

_NAME = "texts"


def fit_from_texts(
    open_model: Callable[[], "Checkpoint"],
    columns: Mapping[str, Iterable[Any] | None],
    probe: str,
    settings: Mapping[str, Any],
) -> CalibratedProbe:
    """`columns` are those of a statement file, and `settings` those of a study."""
    on_activations = [name for name, recipe in PROBES.items() if recipe.pooling != "text"]
    if probe not in on_activations:
        raise ProbescopeError(
            f"'{probe}' is not a probe on activations. {suggestion(probe, on_activations)}"
        )
    with TemporaryDirectory() as folder:
        path = Path(folder, f"{_NAME}.jsonl")
        _write_rows(path, columns)
        veracity = {**settings["veracity"], "probes": [probe]}
        study = read_study(None, {**settings, "statements": str(path), "veracity": veracity})
        dataset = _read_rows(path, study)
        checkpoint = open_model()
        model, run = (
            CachedModel(checkpoint, DiskCache(), Progress()),
            Run(Path(folder, "run.duckdb")),
        )
        context = Context(study, {dataset.name: dataset}, {}, model, Progress(), run)
        (stage,) = stages(context)
        tables = {**stage.compute(), "run_info": run_info(context)}
        publish(run.path, tables, stage.name, 0, fresh=True)
        file = probe_of_run(run, None, probe, None)
        del context, run, stage  # Windows cannot remove the folder while the run is open.
    return CalibratedProbe(file, lambda: checkpoint)


def _write_rows(path: Path, columns: Mapping[str, Iterable[Any] | None]) -> None:
    """The reader skips a row that is wholly empty, and names any other that lacks something."""
    cells = {role: _cells(role, given) for role, given in columns.items() if given is not None}
    if isinstance(frame := columns["statement"], pd.DataFrame):
        cells = {name: _cells(name, own) for name, own in grouping_columns(frame).items()} | cells
    count = len(cells["statement"])
    for role, given in cells.items():
        if len(given) != count:
            raise ProbescopeError(
                f"There are {count:,} texts and {len(given):,} {role}s. Give one for each text."
            )
    rows = (dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True))
    path.write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")


def _cells(role: str, given: Iterable[Any]) -> list[str]:
    cells = text_list(given) if role == "statement" else column(given, f"{role}s")
    return list(map(cell_text, cells))


def _read_rows(path: Path, study: Study) -> StatementSet:
    try:
        return load_statements(study.statements[0], study.seed)
    except ProbescopeError as error:
        line = rf"{re.escape(str(path))}, \w+ (\d+)"
        message = re.sub(line, lambda found: f"At index {int(found[1]) - 1}", str(error))
        raise ProbescopeError(message.replace(str(path), "The list")) from None
