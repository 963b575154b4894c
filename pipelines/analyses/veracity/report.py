"""Gathering a stage's rows into the tables of the run file."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from probescope.pipelines.analyses.veracity.estimates import Scoreboard
from probescope.pipelines.analyses.veracity.rows import LABELS, OUTCOMES
from probescope.pipelines.analyses.veracity.scoring import Predictions
from probescope.pipelines.core.context import Tables


class Report:
    def __init__(self) -> None:
        self._rows: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._frames: dict[str, list[pd.DataFrame]] = defaultdict(list)

    def add(self, table: str, key: Mapping[str, Any], rows: Iterable[Mapping[str, Any]]) -> None:
        self._rows[table] += ({**key, **row} for row in rows)

    def add_columns(self, table: str, columns: Mapping[str, Any]) -> None:
        self._frames[table].append(pd.DataFrame(columns))

    def note(self, dataset: str, note: str) -> None:
        self.add("notes", {"source": dataset}, [{"note": note}])

    def add_predictions(
        self, key: Mapping[str, Any], board: Scoreboard, given: Predictions, *, by_polarity: bool
    ) -> None:
        """`key` names the dataset, target, probe, layer and pooling."""
        self.add("probe_estimates", key, board.estimates(given, by_polarity=by_polarity))
        columns = {**key, "statement_id": board.rows.ids}
        columns["layer"] = np.nan if key["layer"] is None else key["layer"]
        for label in given.classes:
            at = LABELS.index(label)
            columns[f"probability_{label}"] = np.exp(given.log_probs[:, at]).astype(np.float32)
            if given.p_values is not None:
                columns[f"p_value_{label}"] = given.p_values[:, at]
        if given.p_values is None:
            columns["outcome"] = np.array(OUTCOMES)[given.outcomes]
        self.add_columns("statement_scores", columns)

    def tables(self) -> Tables:
        tables = {name: pd.DataFrame(rows) for name, rows in self._rows.items()}
        return tables | {
            name: pd.concat(frames, ignore_index=True) for name, frames in self._frames.items()
        }
