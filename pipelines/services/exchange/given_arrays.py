"""Activations that a function of the Python API is given in place of a model, or of texts."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from probescope.errors import ProbescopeError
from probescope.pipelines.backends.array_layers import Layout
from probescope.pipelines.backends.stored_arrays import ArrayRows, StoredArrays, row_digests
from probescope.pipelines.core.probe import Pooling
from probescope.pipelines.core.study import ArrayLayers, Study
from probescope.pipelines.data.array_files import SUFFIXES, holds_floats, named_arrays
from probescope.pipelines.data.table import Table
from probescope.pipelines.services.exchange.probe_file import ProbeFile
from probescope.probes.bags import Bags


def is_arrays(given: Any) -> bool:
    """Whether it is an array of floats, a dict or list of them, or a file of them."""
    if isinstance(given, str | os.PathLike):
        return Path(given).suffix.lower() in SUFFIXES and not Path(given).is_dir()
    if isinstance(given, Mapping):
        return any(map(is_arrays, (v for v in given.values() if not isinstance(v, str))))
    if isinstance(given, list | tuple) and given:
        first = given[0]
        if isinstance(first, list):
            return bool(first) and isinstance(first[0], float)
        return holds_floats(first) and len(first.shape) > 0
    return holds_floats(given)


class GivenArrays:
    """What `fit_probe` does with arrays: it names rows that have no text, and aligns the table."""

    def __init__(self, given: Any, layout: Layout) -> None:
        shapes = {getattr(each, "shape", ()) for each in given} if isinstance(given, list) else ()
        if len(shapes) == 1 and len(shape := tuple(*shapes)) == 2:
            raise ProbescopeError(
                f"Each of the {len(given):,} arrays has shape {shape}, so they may hold tokens, "
                "layers or rows. Give one array of (rows, layers, width), a dict by layer, or a "
                "dict of 'tokens' and 'offsets'."
            )
        self._source, self._layout = _source(given), layout

    def names(self, count: int) -> list[str]:
        """In place of texts. Rows with equal vectors get one name, and so stay in one split."""
        of = f"there are {count:,} labels"
        return row_digests(StoredArrays(self._layout).add(self._source, (count,), of))

    def align(self, study: Study, table: Table) -> tuple[Study, Table, StoredArrays]:
        backend = StoredArrays(self._layout)
        table = backend.align(self._source, study.layers, table)
        return study.model_copy(update={"layers": study.layers or backend.layers}), table, backend


def bags_for(file: ProbeFile, given: Any, array_layers: ArrayLayers = None) -> Bags:
    """At the probe's layer. A lone matrix is taken to be of that layer."""
    card = file.card
    return rows_for(file, card.layer, card.pooling, given, array_layers).bags(card.layer)


def rows_for(
    file: ProbeFile | None,
    layer: int,
    pooling: Pooling,
    given: Any,
    array_layers: ArrayLayers,
    table: Table | None = None,
) -> ArrayRows:
    """For a probe, with its file if it is ours: every row, or those of the table."""
    fitted = file.card.arrays if file else None
    layout = Layout(array_layers, fitted.depth if fitted else file.card.n_layers if file else None)
    if array_layers is None:
        layout = replace(layout, array_layers=fitted.layers if fitted else None, lone=layer)
    backend = StoredArrays(layout)
    if table is None:
        rows = np.arange(len(backend.add(_source(given))))
        backend.check_layers([layer])
    else:
        rows = np.array(backend.align(_source(given), [layer], table).array_rows)
    (held,) = backend.held
    if pooling != "last_token" and held.has_tokens != (not fitted or fitted.has_tokens):
        raise ProbescopeError(
            "The probe was fitted on one vector a row. Give those, and not tokens."
            if held.has_tokens
            else "The probe pools a row's tokens. Give a dict of 'tokens' and 'offsets', or a "
            "list with an array of (tokens, width) for each row."
        )
    linear = getattr(file and file.probe, "linear", None)
    width = linear.readout.shape[1] if linear else held.width
    if held.width != width:
        raise ProbescopeError(
            f"The activations have width {held.width:,}, and the probe reads {width:,}. "
            "Give those of the model that it was fitted on."
        )
    return ArrayRows(backend, rows)


def _source(given: Any) -> Any:
    """A list has an entry for each row: its vector, or a matrix of its tokens."""
    if not isinstance(given, list):
        return given
    if isinstance(given[0], list):
        return np.array(given)
    rows = [named_arrays(each).arrays["array"] for each in given]
    if len({row.shape[1:] if row.ndim == 2 else row.shape for row in rows}) > 1 or rows[0].ndim > 2:
        raise ProbescopeError(
            f"The list's arrays have shapes such as {rows[0].shape} and {rows[-1].shape}. Give "
            "each row a vector, or an array of (tokens, width), all of one width."
        )
    if rows[0].ndim == 1:
        return np.stack(rows)
    return {"tokens": np.concatenate(rows), "offsets": np.cumsum([0, *map(len, rows)])}
