"""What a user's arrays hold: which rows, at which layers. A shape that does not fit is refused."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from probescope.errors import ProbescopeError
from probescope.pipelines.core.layer_names import place_named, words
from probescope.pipelines.core.study import ArrayLayers
from probescope.pipelines.data.array_files import BFLOAT16, TensorFile, widened
from probescope.probes.arrays import Ints

_MOST_LAYERS = 256
_LAYER_LISTS = ("layer", "layers", "layer_ids", "layer_indices")


@dataclass(frozen=True)
class Layout:
    """What the user says of the arrays, by the study's keys."""

    array_layers: ArrayLayers = None
    depth: int | None = None
    tensor: str | None = None
    lone: int | None = None  # the layer of a single matrix that names none, whatever the above say


@dataclass(frozen=True)
class Held:
    """Row `i` has the vectors `offsets[i]` to `offsets[i + 1] - 1` of each layer."""

    name: str
    layers: dict[int, NDArray[Any]]  # (vectors, width), as stored
    offsets: Ints
    has_tokens: bool
    depth: int | None  # of the model, where that is known
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def width(self) -> int:
        return int(next(iter(self.layers.values())).shape[1])


def held_in(name: str, file: TensorFile, layout: Layout, counts: tuple[int, ...], of: str) -> Held:
    """The arrays must have one of `counts` rows, if any is given. `of` says what has that many."""
    file = _with_listed_rows(name, file, layout, counts)
    keys = _activation_keys(name, file, layout.tensor)
    arrays = [file.arrays[key] for key in keys]
    shape, offsets = arrays[0].shape, file.arrays.get("offsets")
    for key, array in zip(keys, arrays, strict=True):
        if array.shape != shape:
            raise ProbescopeError(
                f"In {name}, '{keys[0]}' has shape {shape} and '{key}' has {array.shape}. "
                "Give every layer the same rows and width."
            )
    if len(shape) > 2 + (len(keys) == 1) or 0 in shape or max(shape[1:-1] or [0]) > _MOST_LAYERS:
        _refuse_turned(name, shape, counts)
        raise ProbescopeError(
            f"{name} has shape {shape}. Give (rows, width) or (rows, layers, width), or else all "
            "tokens end to end, as 'tokens' with 'offsets'."
        )
    if offsets is None and "tokens" in keys:
        raise ProbescopeError(
            f"{name} has 'tokens' and no 'offsets'. Save them too: row i is "
            "tokens[offsets[i] : offsets[i + 1]]."
        )
    if offsets is None:
        _refuse_turned(name, shape, counts)
    bounds = np.arange(shape[0] + 1) if offsets is None else _checked_offsets(name, offsets, shape)
    if counts and len(bounds) - 1 not in counts:
        raise ProbescopeError(
            f"{name} has {len(bounds) - 1:,} rows (its shape is {shape}), and {of}. "
            "Give a row of activations for each, in the same order."
        )
    slices = list(arrays[0].swapaxes(0, 1)) if len(shape) == 3 else arrays
    numbers, depth, how = _numbered(name, file, keys, len(slices), layout)
    layers = {n: each for n, each in zip(numbers, slices, strict=True) if n is not None}
    unit = "one vector each" if offsets is None else "the last two tokens taken as the object"
    notes = [f"Activations are from {name}: {len(bounds) - 1:,} rows, with {unit}. {how}"]
    if unused := sorted(file.arrays.keys() - {*keys, "offsets", *_LAYER_LISTS}):
        notes.append(f"These arrays of {name} are not used: {', '.join(unused)[:300]}.")
    return Held(name, dict(sorted(layers.items())), bounds, offsets is not None, depth, (*notes,))


def _with_listed_rows(
    name: str, file: TensorFile, layout: Layout, counts: tuple[int, ...]
) -> TensorFile:
    """A list with a matrix of (tokens, width) for each row becomes tokens with offsets.

    `counts` only refuses, so that a file reads alike with its table and without.
    """
    if "offsets" in file.arrays:
        return file
    arrays, said = dict(file.arrays), layout.array_layers
    one_layer = layout.lone is None and said not in (None, "hidden_states") and len(said or ()) == 1
    for key, entries in file.lists.items():
        rows = [arrays[entry] for entry in entries if entry in arrays]
        kinds = {(row.ndim, row.shape[1:], row.dtype) for row in rows}
        if len(rows) < max(len(entries), 2) or len(kinds) > 1 or rows[0].ndim != 2:
            continue
        if not _is_matrix(rows[0]) or (key and layout.tensor and layout.tensor not in key):
            continue
        lengths = [len(row) for row in rows]
        if len(set(lengths)) == 1 and not one_layer:
            if len(rows) not in counts:
                continue
            raise ProbescopeError(
                f"{name} lists {len(rows):,} arrays of shape {rows[0].shape}, and there are as "
                "many rows. If each holds a row's tokens, name their one layer, as in "
                "--array-layers 16. If they hold layers, save one array of (rows, layers, width), "
                "or a dict by layer."
            )
        offsets = np.cumsum([0, *lengths])
        if not np.array_equal(arrays.setdefault("offsets", offsets), offsets):
            raise ProbescopeError(
                f"The lists in {name} give a row different numbers of tokens. Choose with --tensor."
            )
        arrays[key or "tokens"] = np.concatenate([arrays.pop(entry) for entry in entries])
    return TensorFile(arrays, file.metadata)


def _is_matrix(array: NDArray[Any]) -> bool:
    return array.ndim > 1 and (array.dtype.kind == "f" or array.dtype == BFLOAT16)


def _activation_keys(name: str, file: TensorFile, tensor: str | None) -> list[str]:
    """One array, or one for each layer, in the layers' order."""
    found = [key for key, array in file.arrays.items() if _is_matrix(array)]
    keys = [key for key in found if not tensor or key == tensor] or [
        key for key in found if str(tensor) in key
    ]
    if not keys:
        held = ", ".join(f"'{key}' is {a.dtype} {a.shape}" for key, a in file.arrays.items())
        raise ProbescopeError(
            f"{name} has no matrix of floats{f' called {tensor}' if tensor else ''} "
            f"({held[:300] or 'it has no array'}). Give one of shape (rows, width)."
        )
    numbers = {key: place_named(key, "").numbers for key in keys}
    kinds = {tuple(word for word in words(key) if word.isalpha()) for key in keys}
    if len(keys) > 1 and (len(kinds) > 1 or len({*numbers.values()} - {frozenset()}) < len(keys)):
        raise ProbescopeError(
            f"{name} holds several arrays: {', '.join(keys)[:300]}. Choose with --tensor, by a "
            "name or a part that some names share. One for each layer is named as in layer_8."
        )
    return sorted(keys, key=lambda key: min(numbers[key], default=0))


def _refuse_turned(name: str, shape: tuple[int, ...], counts: tuple[int, ...]) -> None:
    if len(shape) == 3 and shape[1] in counts and shape[:2] != (1, 1):
        raise ProbescopeError(
            f"{name} has shape {shape}, and there are {shape[1]:,} rows, so it may be (layers, "
            "rows, width). Save it as (rows, layers, width), with swapaxes(0, 1), or as a dict "
            "by layer."
        )


def _checked_offsets(name: str, offsets: NDArray[Any], shape: tuple[int, ...]) -> Ints:
    if offsets.ndim != 1 or offsets.dtype.kind not in "iu" or len(offsets) < 2:
        problem = f"are {offsets.dtype} of shape {offsets.shape}"
    elif (offsets[0], offsets[-1]) != (0, shape[0]):
        problem = f"run from {offsets[0]:,} to {offsets[-1]:,}"
    elif len(falling := np.flatnonzero(offsets[1:] < offsets[:-1])):
        problem = f"fall at row {falling[0]:,}"
    else:
        return np.array(offsets, np.intp)
    raise ProbescopeError(
        f"The offsets in {name} {problem}, and its tokens have shape {shape}. Give whole numbers "
        f"that rise from 0 to {shape[0]:,}, so that row i is tokens[offsets[i] : offsets[i + 1]]."
    )


def _numbered(
    name: str, file: TensorFile, keys: list[str], count: int, layout: Layout
) -> tuple[list[int | None], int | None, str]:
    """The layer of each stored slice, or None for no layer; the depth; and how that is known."""
    said, depth = layout.array_layers, layout.depth
    own, side = _own_numbers(name, file, keys, count)
    if layout.lone is not None and count == 1:
        said = None if own else (layout.lone,)
    if said == "hidden_states":
        side = "input" if side != "output" else None
        if side is None:
            raise ProbescopeError(f"{name} names blocks' outputs. Leave out --array-layers.")
    elif said is not None:
        if len(said) != count:
            raise ProbescopeError(
                f"{name} holds {count} layers, and --array-layers names {len(said)}. Name each "
                "one, in the array's order."
            )
        if (
            own
            and side != "either"
            and list(said) != (named := [n - (side == "input") for n in own])
        ):
            raise ProbescopeError(
                f"{name} names the layers {named}, and --array-layers {list(said)}. Leave it out, "
                "or make it hidden_states if the names index those."
            )
        own, side = list(said), "output"
    if side == "either" or (side is None and depth is not None and count == depth + 1):
        raise ProbescopeError(
            f"The {count} layers in {name} may be numbered as transformers' hidden_states, which "
            "begin with the embeddings. If so, add --array-layers hidden_states. If not, list "
            "the blocks whose outputs they are, as in --array-layers 8,16."
        )
    if not own and depth is not None and count != depth + (side == "input"):
        raise ProbescopeError(
            f"{name} holds {count} layers, and the depth is {depth}. Say which they are, as in "
            "--array-layers 8,16."
        )
    numbers = [number - (side == "input") for number in own or range(count)]
    # Without a depth, only a whole stack shows how deep the model is.
    if depth is None and numbers == list(range(-(side == "input"), max(numbers) + 1)):
        blocks_inputs = side == "input" and said is None and own and "pre" in words(keys[0])
        depth = max(numbers) + 1 + bool(blocks_inputs)
    normed = depth - 1 if depth and side == "input" else None
    layers = [None if number in (-1, normed) else number for number in numbers]
    kept = [layer for layer in layers if layer is not None]
    if not kept or len(set(kept)) < len(kept) or max(kept) >= (depth or _MOST_LAYERS):
        raise ProbescopeError(
            f"{name} holds the layers {numbers}. Give different blocks' outputs, counted from 0"
            + (f" and below the depth, {depth}." if depth else ".")
        )
    how = f"Its layers are {', '.join(map(str, kept))}"
    if side == "input":
        how += ": the input of block k is layer k - 1, and what is no block's output is left out."
    elif side is None:
        how += f", by {'their names' if own else 'position'}; --array-layers can say otherwise."
    else:
        how += "."
    return (
        layers,
        depth,
        f"{how} The model's depth is {f'taken as {depth}' if depth else 'unknown'}.",
    )


def _own_numbers(
    name: str, file: TensorFile, keys: list[str], count: int
) -> tuple[list[int], str | None]:
    """The numbers that the file gives its layers, if any, and the side of the block."""
    places = [place_named(key, "") for key in keys]
    if places[0].side == "elsewhere":
        raise ProbescopeError(
            f"By its name, '{keys[0]}' in {name} is not the residual stream between blocks. To "
            "probe it all the same, name it as in layer_8."
        )
    own = [min(place.numbers) for place in places if place.numbers]
    for key in () if own else _LAYER_LISTS:
        if key in file.arrays:
            own = list(np.ravel(widened(file.arrays[key])).tolist())
        elif key in file.metadata:
            own = [int(word) for word in words(file.metadata[key]) if not word.isalpha()]
    if own and (len(own) != count or not all(isinstance(n, int) and n >= 0 for n in own)):
        raise ProbescopeError(
            f"{name} holds {count} layers, and names them {str(own)[:200]}. Give each one whole "
            "number, counted from 0."
        )
    # One matrix called hidden_states has no numbering to mistake.
    return own, places[0].side if own or count > 1 else None
