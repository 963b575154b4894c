"""The backend of activations that a user has made elsewhere, in files or in memory.

The files' rows are numbered on from one file to the next. A reader gives each example the number
of its row, `array_row`, so sorting and sampling the examples cannot part them from their vectors.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numpy.typing import NDArray

from probescope.db.reader import ArrayOrigin
from probescope.errors import ProbescopeError
from probescope.files import digest
from probescope.pipelines.backends.array_layers import Held, Layout, held_in
from probescope.pipelines.core.backend import BackendInfo
from probescope.pipelines.core.examples import Example
from probescope.pipelines.data.array_files import (
    BFLOAT16,
    named_arrays,
    open_arrays,
    release,
    widened,
)
from probescope.pipelines.data.table import Table
from probescope.probes.arrays import Bools, Floats, Ints
from probescope.probes.bags import DEFAULT_MASK_TOKENS, Bags

_BLOCK_BYTES = 2**25  # of a file, read at a time


class StoredArrays:
    """A `Backend`. Its sources are added one by one, each with the table of the same rows."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.held: list[Held] = []
        self._sources: list[Any] = []

    def add(self, source: Any, counts: tuple[int, ...] = (), of: str = "") -> Held:
        """A path, or arrays in memory. `counts` and `of` are as for `held_in`."""
        if isinstance(source, str | Path):
            source = Path(source).expanduser().absolute()
            held = held_in(source.name, open_arrays(source), self.layout, counts, of)
        else:
            held = held_in("the array", named_arrays(source), self.layout, counts, of)
        shapes = [
            f"{each.name} has {'tokens' if each.has_tokens else 'rows'} of width {each.width} "
            f"at the layers {list(each.layers)}"
            for each in (*self.held[:1], held)
        ]
        if self.held and _kind(held) != _kind(self.held[0]):
            raise ProbescopeError(f"{', and '.join(shapes)}. Give one run arrays of one model.")
        self.held.append(held)
        self._sources.append(source)
        return held

    def align(self, source: Any, layers: Sequence[int] | None, table: Table) -> Table:
        """Add the arrays of a table, and give it back with the number of each row's vectors.

        A table's empty rows may have vectors, which are passed over, or all have none.
        """
        if len(set(table.parts)) > 1:
            raise ProbescopeError(
                f"{table.path} has several files or splits, in an order that activations need "
                "not share. Give one file, or one --split."
            )
        filled, first = len(table.rows), sum(map(len, self.held))
        whole = filled + len(table.empty)
        of = f"{table.path} has {filled:,} rows" + f", or {whole:,} with its empty ones" * (
            whole > filled
        )
        held = self.add(source, (filled, whole), of)
        rows = np.arange(filled) if len(held) == filled else np.delete(range(whole), table.empty)
        self.check_layers(layers or ())
        try:
            for layer in layers or held.layers:
                for _ in _blocks(held, layer, rows):
                    pass
        except _BadRowError as error:
            raise table.fault(int(np.searchsorted(rows, error.row)), error) from None
        return replace(table, array_rows=(first + rows).tolist(), notes=held.notes)

    @property
    def layers(self) -> tuple[int, ...]:
        return tuple(self.held[0].layers)

    @property
    def n_layers(self) -> int:
        """Where the depth is unknown, the least that it can be."""
        return self.held[0].depth or self.layers[-1] + 1

    @property
    def hidden_size(self) -> int:
        return self.held[0].width

    @cached_property
    def info(self) -> BackendInfo:
        first = self.held[0]
        stored = first.layers[self.layers[0]].dtype
        dtype = "bfloat16" if stored == BFLOAT16 else "float16" if stored == "f2" else "float32"
        paths = tuple(str(source) for source in self._sources if isinstance(source, Path))
        return BackendInfo(
            ", ".join(held.name for held in self.held),
            digest(*map(_content_digest, self._sources, self.held)),
            dtype,
            arrays=ArrayOrigin(files=paths, has_tokens=first.has_tokens, depth=first.depth),
        )

    def check_layers(self, layers: Sequence[int]) -> None:
        """Refuse a layer that the arrays lack."""
        if missing := [layer for layer in layers if layer not in self.layers]:
            raise ProbescopeError(
                f"{self.held[0].name} has no layer {missing[0]}. Choose from "
                f"{', '.join(map(str, self.layers))}, or say which it holds with --array-layers."
            )

    def masks(self, examples: Sequence[Example]) -> list[Bools]:
        """No tokenizer says where an object is, so the last tokens stand in for it."""
        lengths = np.concatenate([np.diff(held.offsets) for held in self.held])[_rows(examples)]
        return [np.arange(length) >= length - DEFAULT_MASK_TOKENS for length in lengths]

    def activations(
        self, examples: Sequence[Example], layers: Sequence[int], title: str
    ) -> "ArrayRows":
        self.check_layers(layers)
        return ArrayRows(self, _rows(examples))

    def __getstate__(self) -> tuple[Layout, list[Any]]:
        """A worker maps the files for itself."""
        return self.layout, self._sources

    def __setstate__(self, state: tuple[Layout, list[Any]]) -> None:
        self.layout, self.held, self._sources = state[0], [], []
        for source in state[1]:
            self.add(source)


@dataclass(frozen=True)
class ArrayRows:
    """The `Activations` of some rows, in the order given."""

    backend: StoredArrays
    rows: Ints

    def bags(self, layer: int) -> Bags:
        files = self.backend.held
        lengths = np.concatenate([np.diff(held.offsets) for held in files])[self.rows]
        offsets, first = np.r_[0, np.cumsum(lengths)], 0
        tokens = np.empty((offsets[-1], self.backend.hidden_size), np.float32)
        bags = Bags(tokens, np.arange(len(tokens)), offsets)
        for held in files:
            own = np.flatnonzero((self.rows >= first) & (self.rows < first + len(held)))
            places = bags.members(own)
            for entries, block in _blocks(held, layer, self.rows[own] - first):
                tokens[places[entries]] = block
            first += len(held)
        return bags


class _BadRowError(ProbescopeError):
    def __init__(self, held: Held, row: int, problem: str) -> None:
        super().__init__(
            f"Row {row:,} of {held.name}, counted from 0, {problem}. Extract it again, or drop "
            "the row from both the table and the activations."
        )
        self.row = row


def _blocks(held: Held, layer: int, rows: Ints) -> Iterator[tuple[Ints, Floats]]:
    """The rows' vectors as float32, in the file's order, with their places among all of them."""
    stored = held.layers[layer]
    if len(empty := rows[np.diff(held.offsets)[rows] == 0]):
        raise _BadRowError(held, int(empty[0]), "has no tokens")
    wanted = Bags(stored, np.arange(len(stored)), held.offsets).members(rows)
    order = np.argsort(wanted)
    step = max(_BLOCK_BYTES // max(abs(stored.strides[0]), 4 * held.width), 1)
    for start in range(0, len(order), step):
        entries = order[start : start + step]
        with np.errstate(over="ignore"):
            block = widened(stored[wanted[entries]]).astype(np.float32, copy=False)
        release(stored)
        if not (finite := np.isfinite(block).all(axis=1)).all():
            row = np.searchsorted(held.offsets, wanted[entries][~finite][0], "right") - 1
            raise _BadRowError(held, int(row), f"holds NaN or infinity at layer {layer}")
        yield entries, block


def _rows(examples: Sequence[Example]) -> Ints:
    if any(example.array_row is None for example in examples):
        raise ProbescopeError("Stored activations cannot read a new text. That needs a model.")
    return np.array([example.array_row for example in examples], np.intp)


def _kind(held: Held) -> tuple[object, ...]:
    return held.has_tokens, held.width, tuple(held.layers)


def _content_digest(source: Any, held: Held) -> str:
    if isinstance(source, Path):
        with source.open("rb") as file:
            return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
    return digest(row_digests(held))


def row_digests(held: Held) -> list[str]:
    """Equal for rows whose vectors are equal at the last layer."""
    stored: NDArray[Any] = held.layers[max(held.layers)]
    bounds = zip(held.offsets, held.offsets[1:], strict=False)
    return [xxhash.xxh3_64_hexdigest(stored[start:end].tobytes()) for start, end in bounds]
