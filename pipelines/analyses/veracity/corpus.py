"""A dataset made ready for probing: split, and read by the backend when first needed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from probescope.errors import ProbescopeError
from probescope.pipelines.core.backend import Activations, Backend, check_layers
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.examples import Example, Format
from probescope.pipelines.data.splitting import assign, unlabelled_for_training
from probescope.pipelines.data.statement_text import contrast_pairs
from probescope.probes.arrays import Bools, Floats, Ints, Labels
from probescope.probes.bags import Bags


@dataclass(frozen=True)
class Rows:
    """Examples at one layer, as arrays with an entry for each."""

    ids: Ints  # statement ids
    examples: Labels
    labels: Labels
    subjects: Labels
    negated: Bools
    bags: Bags  # with no layer, the tokens have no features
    masks: Bools  # a flag for each token of each bag
    rivals: Mapping[str, Labels | Floats] = field(default_factory=dict)  # to ignore, by name

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def texts(self) -> Labels:
        return np.array([example.text for example in self.examples], object)

    @cached_property
    def last(self) -> Floats:
        return self.bags.tokens if self.bags.are_rows else self.bags.last(self.bags.tokens)

    @cached_property
    def pairs(self) -> Ints:
        return np.array(contrast_pairs(self.examples.tolist()))

    def joined(self, others: "Rows") -> "Rows":
        """These rows and then the others, each with its last token alone."""
        columns = ("ids", "examples", "labels", "subjects", "negated", "last")
        ids, examples, labels, subjects, negated, last = (
            np.concatenate([getattr(self, name), getattr(others, name)]) for name in columns
        )
        bags, masks = Bags.singletons(last), np.ones(len(last), bool)
        return Rows(ids, examples, labels, subjects, negated, bags, masks)

    def where(self, keep: Bools) -> "Rows":
        """The flagged rows. They share these rows' tokens, so nothing large is copied."""
        inside = np.repeat(keep, self.bags.lengths)
        offsets = np.r_[0, np.cumsum(self.bags.lengths[keep])]
        return Rows(
            self.ids[keep],
            self.examples[keep],
            self.labels[keep],
            self.subjects[keep],
            self.negated[keep],
            Bags(self.bags.tokens, self.bags.index[inside], offsets),
            self.masks[inside],
            {name: values[keep] for name, values in self.rivals.items()},
        )

    def compact(self) -> "Rows":
        """The same rows, holding no tokens but their own."""
        if self.bags.repeats.all():
            return self
        return replace(self, bags=self.bags.select(np.arange(len(self))))


@dataclass(frozen=True)
class Corpus:
    """A dataset's examples, their splits, and the backend that reads them."""

    name: str
    examples: tuple[Example, ...]  # as the backend is given them
    split: Labels  # for each example: train, calibration, test or dropped
    masks: list[Bools]
    layers: tuple[int, ...]
    backend: Backend
    unlabelled: "Corpus | None" = None  # further training rows, which a run does not store

    @classmethod
    def of(
        cls,
        name: str,
        examples: Sequence[Example],
        split: Labels,
        format: Format,
        layers: tuple[int, ...],
        backend: Backend,
    ) -> "Corpus":
        """Refuses examples that the backend cannot read, with no forward pass."""
        examples = tuple(example.formatted(format) for example in examples)
        try:
            return cls(name, examples, split, backend.masks(examples), layers, backend)
        except ProbescopeError as error:
            raise ProbescopeError(f"In '{name}': {error}") from None

    def rows(self, layer: int | None) -> Rows:
        """The examples that were not dropped. With no layer, the backend reads nothing."""
        if layer is None:
            return self._text_rows
        activations = self.activations if layer in self.layers else self._read((layer,))
        return replace(self._text_rows, bags=activations.bags(layer))

    def part(self, rows: Rows, split: str) -> Rows:
        return rows.where(self.split[rows.ids] == split)

    @cached_property
    def activations(self) -> Activations:
        """Of the examples that were not dropped, at all its layers."""
        return self._read(self.layers)

    @cached_property
    def _text_rows(self) -> Rows:
        ids = np.flatnonzero(self.split != "dropped")
        kept = [self.examples[number] for number in ids]
        masks = [self.masks[number] for number in ids]
        offsets = np.cumsum([0, *map(len, masks)])
        return Rows(
            ids,
            np.array(kept, object),
            np.array([example.label for example in kept]),
            np.array([example.group for example in kept], object),
            np.array([example.negated for example in kept]),
            Bags(np.empty((1, 0)), np.zeros(offsets[-1], np.intp), offsets),
            np.concatenate(masks),
        )

    def _read(self, layers: tuple[int, ...]) -> Activations:
        examples = self._text_rows.examples.tolist()
        return self.backend.activations(examples, layers, f"Reading {self.name}")


def corpus(context: Context, name: str) -> Corpus:
    """The study's dataset of that name. Refuses one that cannot be probed, with no forward pass."""

    def make() -> Corpus:
        settings, dataset = context.study.veracity, context.datasets[name]
        layers = tuple(sorted(set(settings.layers or context.layers)))
        check_layers(context.backend, layers)
        # No stream here is keyed by the dataset's name, so renaming a file changes no result.
        split = assign(dataset, settings.split, context.rng("split"))
        reading = settings.format, layers, context.backend
        labelled = Corpus.of(name, dataset.statements, split, *reading)
        if not (others := unlabelled_for_training(dataset, split, settings.split)):
            return labelled
        trained = np.full(len(others), "train")
        return replace(labelled, unlabelled=Corpus.of(name, others, trained, *reading))

    return context.once(("corpus", name), make)
