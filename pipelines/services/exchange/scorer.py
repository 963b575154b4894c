"""Any probe at work: on a user's rows, and on the tokens that their model generates."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from probescope.db.reader import RunInfo
from probescope.errors import ProbescopeError
from probescope.pipelines.backends.cached_model import CachedModel, local_model
from probescope.pipelines.core.backend import Backend
from probescope.pipelines.core.examples import REPLY, Example
from probescope.pipelines.core.probe import Probe
from probescope.pipelines.core.progress import Listener, Progress
from probescope.pipelines.core.settings import DataSource
from probescope.pipelines.core.study import ArrayLayers
from probescope.pipelines.data.cells import column_name
from probescope.pipelines.data.in_memory import chat_table, frame_table, listed, text_list
from probescope.pipelines.data.loading import is_dataset, open_table
from probescope.pipelines.data.rows_to_score import as_given, examples_to_score
from probescope.pipelines.data.table import Table
from probescope.pipelines.services.exchange.directions import Imported
from probescope.pipelines.services.exchange.functions import read_probe
from probescope.pipelines.services.exchange.given_arrays import is_arrays, rows_for
from probescope.pipelines.services.exchange.named_probe import (
    NamedProbe,
    imported_probe,
    pooling_named,
)
from probescope.pipelines.services.exchange.probe_file import Card, ProbeFile
from probescope.pipelines.services.exchange.stated import LayerChoice
from probescope.pipelines.services.exchange.watch import Watch
from probescope.probes.bags import Bags

if TYPE_CHECKING:
    from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint
    from probescope.pipelines.backends.nnsight.identity import Origin

Weights: TypeAlias = "Checkpoint | Origin"

# Whose activations are held at once.
_BATCH_TEXTS, _BATCH_CHARACTERS = 512, 400_000
_POOLED = {
    "last_token": "the last token",
    "bag": "the highest token",
    "mean": "the mean over tokens",
    "attention": "the probe's own pooling",
}


@dataclass(frozen=True)
class ProbeOptions:
    """What its user says of a probe. These are the options of `probescope score`."""

    layer: int | None = None
    pool: str | None = None
    higher_is_true: bool = True
    tensor: str | None = None
    numbering: Any = None
    any_model: bool = False


@dataclass(frozen=True)
class _Reading:
    """Rows on their way to a probe."""

    probe: NamedProbe
    count: int
    batches: Iterator[Bags]
    note: str


class Scorer:
    """A probe of any origin with its model, as `probescope.load_probe` gives it."""

    def __init__(
        self, source: Any, open_backend: Callable[[], Backend], options: ProbeOptions | None = None
    ) -> None:
        self.source, self.options = source, options or ProbeOptions()
        self._open_backend = open_backend
        self._card: Card | None = source.card if isinstance(source, ProbeFile) else None
        self._watched: WeakKeyDictionary[Any, NamedProbe] = WeakKeyDictionary()

    def score(
        self,
        data: Any,
        *,
        span: str | None = None,
        columns: Mapping[str, str] | None = None,
        column: str = "score",
        activations: Any = None,
        array_layers: ArrayLayers = None,
        on_progress: Listener = lambda title, done, total: None,
    ) -> pd.DataFrame:
        """The rows of a file, a DataFrame or a list, with their scores. A higher one means true.

        With the rows' `activations`, or with activations as `data`, no model runs.
        `attrs["notes"]` says how the rows were read and pooled, and what had to be assumed.
        """
        if activations is None and is_arrays(data):
            rows, table, activations = None, None, data
        else:
            rows, table = _rows(listed(data), columns or {})
        if table and rows is not None and column_name(column) in map(column_name, rows.columns):
            raise ProbescopeError(
                f"{table.path} already has a column '{column}'. Name the new one otherwise, with "
                "--column NAME (in Python, column=)."
            )
        if activations is not None:
            if span or columns:
                raise ProbescopeError("Activations need no text. Drop --span and --columns.")
            reading = self._from_arrays(activations, array_layers, table)
        elif table and array_layers is None:
            reading = self._from_model(table, columns or {}, span)
        else:
            raise ProbescopeError("--array-layers describes --activations. Add those.")
        probe, scores = reading.probe, []
        pooling = probe.statement_pooling
        with Progress(on_progress).task("Scoring", reading.count) as advance:
            for bags in reading.batches:
                scores.append(probe.scores(bags, pooling))
                advance(len(bags))
        scored = pd.DataFrame() if rows is None else rows.copy()
        scored[column] = np.concatenate(scores)
        turned = " The probe's own sign is reversed." * (probe.sign < 0)
        scored.attrs["notes"] = [
            reading.note,
            f"A row is scored by {_POOLED[pooling]}, and a higher score means true.{turned}",
            *probe.score_notes,
            *probe.notes,
        ]
        return scored

    def _from_model(self, table: Table, columns: Mapping[str, str], span: str | None) -> _Reading:
        card = self._card
        span = span or (card and card.span) or REPLY
        format = card.text_format if card else "plain"
        examples, read = examples_to_score(table, columns, span, format)
        backend = local_model(self.backend())
        probe = self.named(backend.checkpoint)
        note = f"Read as {read}, at layer {probe.layer} of {backend.info.model}."
        return _Reading(probe, len(examples), read_in_batches(backend, examples, probe.layer), note)

    def _from_arrays(self, given: Any, array_layers: ArrayLayers, table: Table | None) -> _Reading:
        options, found = self.options, self.source
        if not isinstance(found, Probe):
            choice = LayerChoice(options.layer, options.numbering, None)
            found = read_probe(found, choice, options.tensor, pooling_named(options.pool), True)
        probe = NamedProbe(found, getattr(found, "name", type(found).__name__))
        probe = probe.read_as(options.pool, options.higher_is_true, ())
        file, layer = self.source if self._card else None, probe.layer
        read = rows_for(file, layer, probe.statement_pooling, given, array_layers, table)
        (held,) = read.backend.held
        if isinstance(found, Imported):
            found.check_width(held.width, held.name)
            probe = replace(probe, notes=found.notes)
        parts = np.split(read.rows, range(_BATCH_TEXTS, len(read.rows), _BATCH_TEXTS))
        batches = (replace(read, rows=part).bags(layer) for part in parts)
        note = f"Read from {held.name} at layer {layer}. Nothing shows which model made it."
        return _Reading(probe, len(read.rows), batches, " ".join([note, *held.notes]))

    @contextmanager
    def watch(self, model: Any, *, any_model: bool = False) -> Iterator[Watch]:
        """Score each token that `model.generate` makes within the block.

        The model's weights are checked the first time that this probe watches it.
        """
        from probescope.pipelines.backends.nnsight.identity import origin_of
        from probescope.pipelines.backends.nnsight.twin import unwrap
        from probescope.pipelines.backends.nnsight.watching import watching

        model, _ = unwrap(model)
        probe = self._watched.get(model) or self.named(origin_of(model), any_model)
        if not any_model:
            self._watched[model] = probe
        watch = Watch(probe)
        with watching(model, probe.layer, watch.begin, watch.end):
            yield watch

    def backend(self) -> Backend:
        """Its model, as that is now. Refuses other weights than its card names."""
        self._refuse_arrays(self.options.any_model)
        backend = self._open_backend()
        if isinstance(backend, CachedModel):
            self._check(backend.checkpoint, self.options.any_model)
        return backend

    def _refuse_arrays(self, any_model: bool) -> None:
        if self._card and self._card.arrays and not any_model:
            raise ProbescopeError(
                "The probe was fitted on stored activations, so give it activations, as with "
                "--activations. To read texts with the model that made them, add --any-model, or "
                "in Python: load_probe(path, model, any_model=True)."
            )

    def _check(self, weights: Weights, any_model: bool) -> None:
        if not (card := self._card):
            return
        self._refuse_arrays(any_model)
        if card.arrays and card.arrays.depth not in (None, weights.n_layers):
            raise ProbescopeError(
                f"The probe was fitted on activations of depth {card.n_layers}, and "
                f"{weights.name} has {weights.n_layers} layers. Fit it again with array_layers, "
                "which says the layers that they are."
            )
        if not (any_model or weights.has_revision(card.model_revision)):
            why = f" ({weights.difference})" if weights.difference else ""
            raise ProbescopeError(
                f"{weights.name}{why} does not have the weights that the probe was fitted on: "
                f"those of {card.model} at revision {card.model_revision}. Give that model, fit "
                "the probe again, or add --any-model (in Python, any_model=True)."
            )

    def named(self, weights: Weights, any_model: bool = False) -> NamedProbe:
        """The probe as it reads that model. Refuses one that it does not fit."""
        card, options = self._card, self.options
        self._check(weights, any_model := any_model or options.any_model)
        same = card and weights.has_revision(card.model_revision)
        info = RunInfo.model_construct(  # type: ignore[call-arg]
            model=weights.name,
            model_revision=card.model_revision if card and same else weights.revision,
            n_layers=weights.n_layers,
            hidden_size=weights.hidden_size,
        )
        choices = options.layer, options.tensor, options.numbering, any_model, options.pool
        probe = imported_probe(self.source, info, weights.model_type, *choices, whole=True)
        return probe.read_as(options.pool, options.higher_is_true, ())


def read_in_batches(backend: Backend, examples: Sequence[Example], layer: int) -> Iterator[Bags]:
    """It refuses any bad example before the model runs, and leaves nothing in a cache."""
    held: dict[str, Any] = {}
    if isinstance(backend, CachedModel):
        backend = CachedModel(backend.checkpoint, held, Progress())
    backend.masks(examples)
    start, characters = 0, 0
    for end, example in enumerate(examples, 1):
        characters += len(example.text)
        if end in (len(examples), start + _BATCH_TEXTS) or characters >= _BATCH_CHARACTERS:
            yield backend.activations(examples[start:end], [layer], "Reading").bags(layer)
            start, characters = end, 0
            held.clear()


def _rows(data: Any, columns: Mapping[str, str]) -> tuple[pd.DataFrame, Table]:
    """As the user has them, and as a table to read."""
    if isinstance(data, str | os.PathLike):
        data = DataSource(data=os.fspath(data))
    if isinstance(data, DataSource):
        if not (is_dataset(data.data) or Path(data.data).expanduser().exists()):
            raise ProbescopeError(
                f"There is no file {data.data[:200]!r}. Name one, or give a list of texts."
            )
        table = open_table(data, columns, ())
        return as_given(table), table
    if not isinstance(data, pd.DataFrame):
        if chats := chat_table(data):
            return as_given(chats), chats
        data = pd.DataFrame({"text": text_list(data)})
    table = frame_table(data)
    if not table.rows or len(table.rows) < len(data):
        raise ProbescopeError("Give one row or more, and none that is empty.")
    return data, table
