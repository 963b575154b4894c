"""A calibrated probe together with its model, as the Python API fits it and hands it out."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probescope.db.reader import Run
from probescope.db.writer import publish
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.veracity.corpus import encode
from probescope.pipelines.analyses.veracity.scoring import check_alpha, predict, score_bags
from probescope.pipelines.analyses.veracity.stages import stages
from probescope.pipelines.backends.cache import DiskCache
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.core.backend import TokenRequest
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.examples import LABELS, OUTCOMES
from probescope.pipelines.core.probe import PROBES
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.core.settings import suggestion
from probescope.pipelines.data.cells import plain_text
from probescope.pipelines.data.in_memory import statement_table, text_list
from probescope.pipelines.data.statements import check_text, statement_set
from probescope.pipelines.provenance import run_info
from probescope.pipelines.services.exchange.output import new_file
from probescope.pipelines.services.exchange.probe_file import Metric, ProbeFile, probe_of_run
from probescope.pipelines.study import read_study
from probescope.probes.bags import Bags
from probescope.probes.conformal import prediction_sets

if TYPE_CHECKING:
    from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint

_BATCH_TEXTS = 2048  # whose activations are held at once
_NAME = "texts"


class CalibratedProbe:
    """Made by `probescope.fit_probe` or `probescope.load_probe`."""

    def __init__(self, file: ProbeFile, open_model: Callable[[], "Checkpoint"]) -> None:
        self.file, self.card, self._open_model = file, file.card, open_model

    def __repr__(self) -> str:
        return f"<{self.card.probe} probe at layer {self.layer} of {self.card.model}>"

    @property
    def layer(self) -> int:
        return self.card.layer

    @property
    def metrics(self) -> pd.DataFrame:
        """On test rows that chose nothing, with 95% intervals. The index names the metric."""
        rows = [metric.model_dump() for metric in self.card.metrics]
        return pd.DataFrame(rows, columns=list(Metric.model_fields)).set_index("metric")

    def predict(self, texts: Iterable[str], alpha: float | None = None) -> pd.DataFrame:
        """For each text: probabilities, conformal p-values, the conformal set and the outcome."""
        alpha = self.card.alpha if alpha is None else alpha
        check_alpha(alpha)
        if not (texts := text_list(texts)):
            raise ProbescopeError("Give a list of one text or more.")
        statements = [_statement(text, number) for number, text in enumerate(texts)]
        tables = [
            predictions(self.file, self._read(statements[start : start + _BATCH_TEXTS]), alpha)
            for start in range(0, len(texts), _BATCH_TEXTS)
        ]
        table = pd.concat(tables, ignore_index=True)
        table.insert(0, "text", texts)
        return table

    def save(self, path: str | Path, *, replace: bool = False) -> None:
        """Write the file that `probescope export` would."""
        path = Path(path).expanduser()
        if path.suffix.lower() != ".safetensors":
            raise ProbescopeError(
                f"A probe is saved as safetensors. Name it {path.stem}.safetensors."
            )
        with new_file(path, replace=replace) as draft:
            draft.write_bytes(self.file.to_bytes())

    @cached_property
    def _checkpoint(self) -> "Checkpoint":
        checkpoint = self._open_model()
        if checkpoint.revision != self.card.model_revision:
            raise ProbescopeError(
                f"{checkpoint.name} does not have the weights that the probe was fitted on: those "
                f"of {self.card.model} at revision {self.card.model_revision}. Give that "
                "model, or fit the probe again."
            )
        return checkpoint

    def _read(self, statements: list[str]) -> Bags:
        model = CachedModel(self._checkpoint, {}, Progress())
        encoded = [encode(model, text, None, self.card.text_format) for text in statements]
        readings = [TokenRequest(each.ids, each.bag) for each in encoded]
        return model.read(readings, [self.layer], "Reading").bags(self.layer)


def predictions(file: ProbeFile, bags: Bags, alpha: float) -> pd.DataFrame:
    """A row for each bag. The columns are named as in a run's `statement_scores`."""
    (scores,) = score_bags(file.linear, bags, [file.card.pooling]).values()
    found = predict(scores, file.calibration, alpha)
    assert found.p_values is not None
    known = {label: at for at, label in enumerate(LABELS) if label in scores.classes}
    return pd.DataFrame(
        {
            "outcome": np.array(OUTCOMES)[found.outcomes],
            "conformal_set": [
                tuple(label for label, at in known.items() if kept[at])
                for kept in prediction_sets(found.p_values, alpha)
            ],
            **{f"probability_{x}": np.exp(found.log_probs[:, at]) for x, at in known.items()},
            **{f"p_value_{label}": found.p_values[:, at] for label, at in known.items()},
        }
    )


def _statement(text: str, number: int) -> str:
    statement = plain_text(text)
    try:
        check_text(statement)
    except ProbescopeError as error:
        raise ProbescopeError(f"At index {number}: {error}") from None
    return statement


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
        veracity = {**settings["veracity"], "probes": [probe]}
        study = read_study(None, {**settings, "statements": _NAME, "veracity": veracity})
        dataset = statement_set([statement_table(columns)], study.statements[0], study.seed)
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
