"""A dataset made ready for probing: split, and read by the backend when first needed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np

from probescope.errors import ProbescopeError
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.backends.read_shards import Readings
from probescope.pipelines.core.backend import TokenRequest
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.examples import Example
from probescope.pipelines.data.splitting import assign
from probescope.probes.arrays import Bools, Floats, Ints, Labels
from probescope.probes.bags import Bags

if TYPE_CHECKING:
    from probescope.pipelines.backends.nnsight.tokens import EncodedStatement


@dataclass(frozen=True)
class Rows:
    ids: Ints  # statement ids
    texts: Labels
    labels: Labels
    subjects: Labels
    negated: Bools
    bags: Bags  # with no layer, the tokens have no features
    masks: Bools  # a flag for each token of each bag

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def last(self) -> Floats:
        return self.bags.last(self.bags.tokens)

    def where(self, keep: Bools) -> "Rows":
        """The flagged rows. They share these rows' tokens, so nothing large is copied."""
        inside = np.repeat(keep, self.bags.lengths)
        offsets = np.r_[0, np.cumsum(self.bags.lengths[keep])]
        return Rows(
            self.ids[keep],
            self.texts[keep],
            self.labels[keep],
            self.subjects[keep],
            self.negated[keep],
            Bags(self.bags.tokens, self.bags.index[inside], offsets),
            self.masks[inside],
        )

    def compact(self) -> "Rows":
        """The same rows, holding no tokens but their own."""
        return replace(self, bags=self.bags.select(np.arange(len(self))))


@dataclass(frozen=True)
class Corpus:
    name: str
    statements: tuple[Example, ...]
    split: Labels  # for each statement: train, calibration, test or dropped
    encoded: tuple["EncodedStatement", ...]
    layers: tuple[int, ...]
    model: CachedModel

    def rows(self, layer: int | None) -> Rows:
        """The statements that were not dropped. With no layer, the model is not run."""
        if layer is None:
            return self._text_rows
        readings = self._readings if layer in self.layers else self._read((layer,))
        return replace(self._text_rows, bags=readings.bags(layer))

    def read(self) -> Readings:
        """Run the model now, unless that is done."""
        return self._readings

    def part(self, rows: Rows, split: str) -> Rows:
        return rows.where(self.split[rows.ids] == split)

    @cached_property
    def _text_rows(self) -> Rows:
        ids = np.flatnonzero(self.split != "dropped")
        kept = [self.statements[number] for number in ids]
        masks = [self.encoded[number].mask for number in ids]
        offsets = np.cumsum([0, *map(len, masks)])
        return Rows(
            ids,
            np.array([statement.text for statement in kept], object),
            np.array([statement.label for statement in kept]),
            np.array([statement.group for statement in kept], object),
            np.array([statement.negated for statement in kept]),
            Bags(np.empty((1, 0)), np.zeros(offsets[-1], np.intp), offsets),
            np.concatenate(masks),
        )

    @cached_property
    def _readings(self) -> Readings:
        return self._read(self.layers)

    def _read(self, layers: tuple[int, ...]) -> Readings:
        encoded = (self.encoded[number] for number in self._text_rows.ids)
        readings = [TokenRequest(statement.ids, statement.bag) for statement in encoded]
        return self.model.read(readings, layers, f"Reading {self.name}")


def corpus(context: Context, dataset: str) -> Corpus:
    """Refuses a dataset that cannot be probed, with no forward pass."""
    return context.once(("corpus", dataset), lambda: _prepare(context, dataset))


def encode(
    model: CachedModel, text: str, span: tuple[int, int] | None, format: Literal["plain", "chat"]
) -> "EncodedStatement":
    encoded = model.tokens.statement(text, span, format)
    if not encoded.bag:
        raise ProbescopeError(
            f"The statement {text[:60]!r} is too short: this model's first token cannot be read, "
            "and it has no other. Write a whole sentence."
        )
    return encoded


def _prepare(context: Context, name: str) -> Corpus:
    settings, dataset, model = context.study.veracity, context.datasets[name], context.model
    layers = tuple(sorted(set(settings.layers or context.layers)))
    model.check_layers(layers)
    # No stream here is keyed by the dataset's name, so renaming a file changes no result.
    split = assign(dataset, settings.split, context.rng("split"))
    try:
        encoded = [
            encode(model, s.text, s.object_span, settings.format) for s in dataset.statements
        ]
    except ProbescopeError as error:
        raise ProbescopeError(f"In '{name}': {error}") from None
    return Corpus(name, dataset.statements, split, tuple(encoded), layers, model)
