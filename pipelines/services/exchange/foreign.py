"""The linear probe in a file from another tool.

Every array gets a role from the words of its name. Its other words say which probe of the file it
belongs to. What gets no role is refused, or else named in the result.
"""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from probescope.errors import ProbescopeError
from probescope.pipelines.backends.cache import Arrays
from probescope.pipelines.core.layer_names import Place, Side, place_named, words
from probescope.pipelines.data.cells import cell_text, truth_value
from probescope.pipelines.services.exchange.estimators import true_against_false
from probescope.pipelines.services.exchange.stated import LayerChoice, Stated, is_assumed, listed
from probescope.probes.arrays import Floats

_ROLES = {
    word: role
    for role, spellings in {
        "bias": "bias biases intercept intercepts b",
        "mean": "mean means mu avg center centre",
        "scale": "scale scales std stds stdev stddev sd sigma",
        "variance": "var variance",
    }.items()
    for word in spellings.split()
}
_WEIGHTS = re.compile(r"w|weights?|coef\w*|direction|vector")
_TRANSFORM = re.compile(r"\w*scaler|standardi[sz]\w+|normali[sz](er|ation)|preprocess\w*")
# Words that say only that a statistic is of the activations.
_OF_ACTIVATIONS = re.compile(
    rf"{_TRANSFORM.pattern}|standard|norm|x|feat(ure)?s?|inputs?|train(ing)?|acts?|activations?|"
    r"data|global|hidden|dev"
)
# These make a mean a direction or a class's centre, and not a scaler's.
_OF_CLASSES = re.compile(
    r"true|false|pos(itive)?|neg(ative)?|(in)?correct|class|diff(erence)?|mass|direction|vector"
)
# Steps before the weights that cannot be folded in.
_OTHER_STEP = re.compile(
    rf"{_TRANSFORM.pattern}|pca|components|whiten\w*|min|max|shift|offset|loc|ln|bn"
)
_TURNS_AROUND = re.compile(r"signs?|flip(ped)?|negated?|invert(ed)?|reversed?|polarity")
_ALREADY_RAW = {"raw", "folded", "unscaled"}


@dataclass(frozen=True)
class Foreign:
    layer: int
    weights: Floats  # on raw activations
    intercept: float | None
    records_layer: bool
    notes: list[str]  # what was assumed or left unused


def read_foreign(
    path: Path, stated: Stated, places: list[Place], choice: LayerChoice, tensor: str | None
) -> Foreign:
    """`places` are what the file as a whole says of where the probe reads."""
    what, arrays = path.name, stated.arrays
    vectors = _vector_places(arrays)
    if len({place.numbers for place in vectors.values() if place.numbers}) > 1:
        # The file's own numbers then tell of the whole set, or of its best.
        places = [replace(place, numbers=frozenset()) for place in places]
    key = _choose(what, vectors, places, choice, tensor)
    places = [vectors[key], *places]
    classes = _classes(what, stated, key, list(vectors))
    row_layers, row_notes = stated.row_layers, []
    if not (row_layers or vectors[key].numbers) and (
        stack := _row_a_layer(key, arrays[key].shape, classes, choice.n_layers)
    ):
        places, row_layers = [stack, *places], sorted(stack.numbers)
        row_notes = [f"The {len(row_layers)} rows of '{key}' are taken as one for each layer."]
    layer = choice.settle(what, places)

    parts, unused = _parts(what, arrays, key, list(vectors))
    unused += [other for other in vectors if other != key and _rivals(vectors[other], vectors[key])]
    _refuse_unread(what, stated, key, unused, picked=tensor is not None)
    found = {role: numbers(name, arrays[name]) for role, name in parts.items()}
    found["weights"] = numbers(key, arrays[key])
    if len(classes) != len(row_layers) or found["weights"].ndim > 2:
        found = _at_layer(found, row_layers, places, replace(choice, layer=layer))
    weights, bias = _contrast(what, found["weights"], found.get("bias"), classes)
    scaler = [name for role, name in parts.items() if role != "bias"]
    notes = row_notes + _assumptions(places, choice, layer, path.suffix.lower() == ".gguf")
    if _ALREADY_RAW.intersection(words(key)):
        unused += scaler
    elif scaler and weights.ndim == 1:
        weights, bias = _fold(what, weights, bias, found, stated)
        notes.append(f"The file's scaler ({listed(scaler)}) is folded into '{key}'.")
    if unused := [*unused, *stated.others, *filter(None, [stated.unread_layer])]:
        notes.append(f"These entries of the file are not used: {listed(unused)}.")
    return Foreign(layer, weights, bias, any(place.numbers for place in places), notes)


def numbers(name: str, array: Any) -> Floats:
    if array.dtype.kind not in "fiu":
        raise ProbescopeError(f"'{name}' holds {array.dtype} values. Give an array of floats.")
    return np.asarray(array, np.float64)


def _role(key: str, array: Any) -> str | None:
    said = words(key)
    if array.dtype == bool or "with" in said:  # a scaler's settings, such as with_mean
        return None
    roles = {_ROLES[word] for word in said if word in _ROLES}
    if "bias" in roles and (array.size <= 3 or "b" not in said):
        return "bias"
    roles.discard("bias")
    of_classes = any(map(_OF_CLASSES.fullmatch, said))
    named_scaler = any(map(_TRANSFORM.fullmatch, said))
    if len(roles) == 1 and (named_scaler or (array.size > 1 and not of_classes)):
        return roles.pop()
    return None


def _vector_places(arrays: Arrays) -> dict[str, Place]:
    keys = [key for key, array in arrays.items() if array.size > 1 and not _role(key, array)]
    # With nothing else to be the direction, a lone mean is it.
    keys = keys or [key for key, array in arrays.items() if array.size > 3 and len(arrays) == 1]
    places = {key: place_named(key, f"the name '{key}'") for key in keys}
    # A lone layer1.weight or layers.0.weight is as likely the probe's own first module.
    if {place.numbers for place in places.values()} in ({frozenset([0])}, {frozenset([1])}):
        for key in filter(re.compile(r"(layer|block)s?[._]?\d\.weight$").search, keys):
            places[key] = replace(places[key], numbers=frozenset())
    return places


def _choose(
    what: str,
    vectors: dict[str, Place],
    places: list[Place],
    choice: LayerChoice,
    tensor: str | None,
) -> str:
    keys = list(vectors)
    if not keys:
        raise ProbescopeError(f"{what} holds no vector. Save the direction in it, as 'weight'.")
    if tensor is not None:
        if tensor not in keys:
            raise ProbescopeError(f"{what} has no vector '{tensor}'. Choose from: {listed(keys)}.")
        return tensor
    if any(place.numbers and place.side != "elsewhere" for place in vectors.values()):
        keys = [key for key in keys if vectors[key].side != "elsewhere"]
    allowed = {key: choice.allowed([vectors[key], *places]) for key in keys if vectors[key].numbers}
    if len({frozenset(each or ()) for each in allowed.values()}) > 1:
        layers = sorted({at for each in allowed.values() for at in each or () if at >= 0})
        if choice.layer not in layers:
            raise ProbescopeError(
                f"{what} has directions for the layers {listed(layers)}. Choose one with --layer."
            )
        keys = [key for key in keys if choice.layer in (allowed.get(key, layers) or ())]
    if len(keys) > 1:
        raise ProbescopeError(
            f"{what} holds several vectors: {listed(keys)}. Choose the direction with --tensor."
        )
    return keys[0]


def _rivals(one: Place, other: Place) -> bool:
    """Whether two vectors may be of one layer and site."""
    if not (one.numbers and other.numbers):
        return not one.numbers or one.side != "elsewhere"
    same_side = one.side == other.side or {one.side, other.side} & {None, "either"}
    return one.numbers == other.numbers and one.side != "elsewhere" and bool(same_side)


def _label(key: str) -> set[str]:
    """The words that tell one probe of a file from another."""
    return {
        word
        for word in words(key)
        if not (word in _ROLES or _WEIGHTS.fullmatch(word) or _OF_ACTIVATIONS.fullmatch(word))
        and word not in ("layer", "layers", "l")
    }


def _of_another(name: str, key: str, vectors: list[str]) -> bool:
    label = _label(name)
    return not label <= _label(key) and any(label <= _label(other) for other in vectors)


def _parts(
    what: str, arrays: Arrays, key: str, vectors: list[str]
) -> tuple[dict[str, str], list[str]]:
    """The names of the bias and the scaler of `key`, by role; and of arrays with no role."""
    claims: dict[str, list[str]] = {}
    unused = []
    for name, array in arrays.items():
        if name in vectors or _of_another(name, key, vectors):
            continue
        role, strange = _role(name, array), _label(name) - _label(key)
        says_so = role == "bias" or any(map(_TRANSFORM.fullmatch, words(name)))
        if role is None or not (says_so or array.squeeze().shape[-1] in arrays[key].shape):
            unused.append(name)
        elif says_so and not any(map(str.isdigit, strange)):
            claims.setdefault(role, []).append(name)
        elif role == "bias":
            unused.append(name)
        elif not strange and not any(map(_WEIGHTS.fullmatch, words(name))):
            claims.setdefault(role, []).append(name)
        else:
            raise ProbescopeError(
                f"Cannot tell whether '{name}' in {what} scales the input of '{key}'. If so, call "
                f"it scaler_{role}; if not, save the probe without it."
            )
    parts = {}
    for role, names in claims.items():
        # One that is named for this probe goes before one that the whole file shares.
        own = [name for name in names if _label(name) == _label(key)] or names
        if len(own) > 1:
            raise ProbescopeError(f"'{key}' in {what} has several of {listed(own)}. Keep one.")
        parts[role] = own[0]
        unused += [name for name in names if name != own[0]]
    return parts, unused


def _refuse_unread(what: str, stated: Stated, key: str, unused: list[str], *, picked: bool) -> None:
    """What could change the scores."""
    sizes = {name: stated.arrays[name].size for name in unused}
    sizes |= {name: len(values) for name, values in stated.others.items()}
    for name, size in sizes.items():
        said = words(name)
        step = any(map(_OTHER_STEP.fullmatch, said)) or bool(re.search(r"norm\d*\.", name))
        step = step and not {"direction", "vector", "coef"}.intersection(said)
        in_text = name in stated.others and size > 3 and _ROLES.keys() & said
        if (step and size > 3) or in_text:
            raise ProbescopeError(
                f"'{name}' in {what} looks like a step before '{key}'. Only arrays of a mean and "
                "a scale are folded in. Save weights that act on raw activations, or in Python "
                "audit the fitted pipeline."
            )
        if not picked and size > 1 and name in stated.arrays:
            raise ProbescopeError(
                f"What '{name}' in {what} means is unknown. If '{key}' does not need it, say so "
                f"with --tensor {key}."
            )
        if not picked and any(map(_TURNS_AROUND.fullmatch, said)):
            raise ProbescopeError(
                f"'{name}' in {what} may turn '{key}' around. Save a vector that points toward "
                f"true, or take it as it is with --tensor {key}."
            )


def _classes(what: str, stated: Stated, key: str, vectors: list[str]) -> list[Any]:
    """Names go before codes, since they say what the codes mean."""
    lists = {
        name: tuple(map(cell_text, values))
        for name, values in stated.classes.items()
        if not _of_another(name.replace("classes", ""), key, vectors)
    }
    named = {each for each in lists.values() if not each[0].lstrip("-").isdigit()}
    orders = named or set(lists.values())
    codes = [list(map(int, each)) for each in lists.values() if all(map(str.isdigit, each))]
    if len(orders) > 1 or (named and any(each != sorted(each) for each in codes)):
        raise ProbescopeError(
            f"{what} orders its classes in {listed(lists)} differently. Keep one."
        )
    return list(orders.pop()) if orders else []


def _row_a_layer(
    key: str, shape: tuple[int, ...], classes: list[Any], n_layers: int | None
) -> Place | None:
    """The layers of a matrix with a row for each block, and perhaps first for the embeddings."""
    if len(shape) < 2 or n_layers is None or shape[0] not in (n_layers, n_layers + 1):
        return None
    of_a_classifier = shape[0] <= 3 and re.search("weight|coef", key)
    if len(shape) == 2 and (shape[0] in (1, len(classes)) or of_a_classifier):
        return None
    side: Side | None = "input" if shape[0] > n_layers else None
    return Place(f"its {shape[0]} rows, for {n_layers} blocks", frozenset(range(shape[0])), side)


def _at_layer(
    found: dict[str, Floats], row_layers: list[int], places: list[Place], choice: LayerChoice
) -> dict[str, Floats]:
    """Of arrays with a row for each of the layers that the file lists, the chosen layer's."""
    if found["weights"].shape[:1] != (len(row_layers),) or found["weights"].ndim < 2:
        return found
    listing = next((place for place in places if place.numbers == frozenset(row_layers)), None)
    if listing is None:
        return found
    others = [place for place in places if place is not listing]
    rows = [
        row
        for row, number in enumerate(row_layers)
        if choice.layer
        in (choice.allowed([replace(listing, numbers=frozenset([number])), *others]) or ())
    ]
    if len(rows) != 1:
        raise ProbescopeError(
            f"Several rows may be of layer {choice.layer}, by {listing.said_by}. "
            "Say how they are numbered with --numbering, or save one row."
        )
    return {
        role: array[rows[0]] if array.shape[:1] == (len(row_layers),) else array
        for role, array in found.items()
    }


def _contrast(
    what: str, weights: Floats, bias: Floats | None, classes: list[Any]
) -> tuple[Floats, float | None]:
    weights = weights.squeeze()
    if classes:
        weights = true_against_false(classes, np.atleast_2d(weights))
        bias = None if bias is None else true_against_false(classes, bias.ravel())
    if bias is not None and bias.size != 1 and weights.ndim == 1:
        raise ProbescopeError(f"{what} has {bias.size} intercepts for one vector. Save one.")
    return weights, None if bias is None or bias.size != 1 else bias.item()


def _fold(
    what: str, weights: Floats, bias: float | None, found: dict[str, Floats], stated: Stated
) -> tuple[Floats, float | None]:
    """As scikit-learn's StandardScaler does, a constant feature is given a scale of 1."""
    scaler = {role: found[role].squeeze() for role in found.keys() - {"weights", "bias"}}
    for role, array in scaler.items():
        if array.shape not in ((), weights.shape):
            raise ProbescopeError(
                f"The scaler's {role} in {what} has shape {array.shape}, and the weights have "
                f"{weights.shape}. Save weights that act on raw activations."
            )
        if not np.isfinite(array).all() or (role != "mean" and (array < 0).any()):
            raise ProbescopeError(f"The scaler's {role} in {what} is not valid. Fit it again.")
    spread = np.sqrt(scaler.get("variance", 1.0))
    scale = scaler.get("scale", spread)
    if "variance" in scaler and not (np.isclose(scale, spread, 1e-2, 1e-2) | (scale == 1)).all():
        raise ProbescopeError(f"The scaler's scale and variance in {what} disagree. Keep one.")
    if not _is_off(stated, "with_std"):
        weights = weights / np.where(scale == 0, 1, scale)
    if bias is not None and not _is_off(stated, "with_mean"):
        bias -= float(np.sum(weights * scaler.get("mean", 0.0)))
    return weights, bias


def _is_off(stated: Stated, option: str) -> bool:
    """A StandardScaler keeps its mean even when it is told not to subtract it."""
    flags = {key: array.ravel().tolist() for key, array in stated.arrays.items() if array.size == 1}
    given = (values for key, values in (flags | stated.others).items() if key.endswith(option))
    return any(list(map(truth_value, values)) == [False] for values in given)


def _assumptions(places: list[Place], choice: LayerChoice, layer: int, gguf: bool) -> list[str]:
    taken = f"It is read at the output of block {layer}, counted from 0"
    if "input" in (choice.numbering, *(place.side for place in places)):
        return [f"{taken}, which is the input of block {layer + 1}."]
    if choice.numbering or not is_assumed(places):
        return []
    other = "llama.cpp's cvector-generator made it" if gguf else "its number indexes hidden_states"
    return [f"{taken}. If {other}, give --numbering input."]
