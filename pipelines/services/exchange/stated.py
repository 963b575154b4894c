"""What a probe file from elsewhere says of itself, above all where in the model it reads.

Our layer N is the output of block N. A name gives a number, a side of the block, or both, and all
that a file says, in its names, small arrays, metadata or JSON, must agree.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from probescope.errors import ProbescopeError
from probescope.pipelines.backends.cache import Arrays
from probescope.pipelines.core.layer_names import Numbering, Place, place_named, words
from probescope.pipelines.data.array_files import TensorFile
from probescope.pipelines.data.cells import cell_text, code, structured
from probescope.pipelines.services.exchange.probe_file import CARD_KEY

MODEL_HINT = "controlvector.model_hint"

# Each is matched against the words of an entry's name, joined by spaces.
_LAYER = re.compile(
    r"(?!.*\b(?:n|num|number|total|min|max|start|end|first|last|skip|per|by) )"
    r"(?:.* )?(?:layer|block|hidden state)s?(?: (?:idx|index|indices|ids?|num|number|name|used))?"
)
_SITE = re.compile(
    r"(?:.* )?(?:hook|hookpoint|site|(?:sub)?module|component|stream|location|convention|indexing|"
    r"(?:act|activation)"
    r"(?= name| type))(?: (?:name|point|type|path))?"
)
_SITE_VALUE = re.compile(r"\S*(?:resid_(?:pre|mid|post)|(?:mlp|attn)_out|hook_)\S*")
_MODEL = re.compile(
    r"(?:(?:hf|source|target|language|base) )?(?:model|llm|lm)(?: (?:name|id|path|repo))?"
    r"|(?:model )?name or path"
)
_CLASSES = re.compile(r"(?:.* )?(?:classes|(?:class|label|target) (?:names|labels)|id 2 label)")
_HOUSEKEEPING = re.compile(rf"format|GGUF\..*|general\..*|controlvector\..*|{CARD_KEY}\..*")


@dataclass
class Stated:
    arrays: Arrays = field(default_factory=dict)  # the numbers that say none of the below
    places: list[Place] = field(default_factory=list)
    row_layers: list[int] = field(default_factory=list)  # a list of layers, in its own order
    unread_layer: str | None = None  # an entry that gives the layer in words, such as "middle"
    models: dict[str, str] = field(default_factory=dict)
    model_revision: str | None = None
    classes: dict[str, list[Any]] = field(default_factory=dict)
    others: dict[str, list[Any]] = field(default_factory=dict)

    @property
    def model(self) -> str | None:
        """Beside model_name, a bare model may be the kind of probe. A base model comes last."""
        names = sorted(self.models, key=lambda name: (name.startswith("base"), name == "model"))
        return self.models[names[0]] if names else None


def read_stated(file: TensorFile) -> Stated:
    """Sort a file's entries into what describes the probe and the numbers that may be it."""
    stated = Stated()
    for key, array in file.arrays.items():
        if array.dtype.kind in "US" and array.size == 1:
            _read_text(stated, key, array.item())
        # A vector may be called layer or model too, but holds fractions.
        elif not (_is_codes(array) and _read_known(stated, key, array.ravel().tolist())):
            stated.arrays[key] = array
    for key, text in file.metadata.items():
        _read_text(stated, key, text)
    return stated


def _is_codes(array: Any) -> bool:
    return array.dtype.kind != "f" or bool((array == np.round(array)).all())


def _read_text(stated: Stated, key: str, value: Any) -> None:
    """JSON is opened, at any depth."""
    value = structured(_decoded(value))
    if isinstance(value, dict) and list(map(str, value)) == list(map(str, range(len(value)))):
        value = list(value.values())
    if isinstance(value, dict):
        for inner, each in value.items():
            _read_text(stated, f"{key}.{inner}", each)
    elif value not in (None, "", "None", "null", []):
        values = value if isinstance(value, list) else [value]
        if not _read_known(stated, key, values) and not _HOUSEKEEPING.fullmatch(key):
            stated.others[key] = values


def _decoded(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _read_known(stated: Stated, key: str, values: list[Any]) -> bool:
    *outer, last = key.split(".")
    name, values = " ".join(words(last)), list(map(_decoded, values))
    if name in ("name", "id", "index", "revision") and outer:  # as in {"model": {"name": ...}}
        name = " ".join([*words(outer[-1]), name])
    text = values[0] if len(values) == 1 and isinstance(values[0], str) else None
    if _LAYER.fullmatch(name) and values:
        _read_layers(stated, key, name, values)
    elif text and (_SITE.fullmatch(name) or _SITE_VALUE.fullmatch(text[:200])):
        place = place_named(text, f"the entry {key} = {text[:80]}")
        stated.places.append(place)
        return place.side is not None or bool(place.numbers)
    elif _MODEL.fullmatch(name) and text:
        stated.models[name] = text
    elif name == "model revision" and text and re.match(r"[0-9a-f]{32}", text):
        stated.model_revision = text
    elif _CLASSES.fullmatch(name) and len(values) > 1:
        stated.classes[key] = values
    else:
        return False
    return True


def _read_layers(stated: Stated, key: str, name: str, values: list[Any]) -> None:
    texts = [part for value in values for part in cell_text(value).split(",")]
    said_by = f"the entry {key} = {', '.join(texts)[:80]}"
    kind = "hidden_states" if "hidden state" in name else "layer"
    places = [
        place_named(f"{kind} {code(text)}" if re.fullmatch(r"-?\d+", code(text)) else text, said_by)
        for text in texts
    ]
    sides = {place.side for place in places}
    if len(sides) > 1:
        raise ProbescopeError(f"Several sites are named by {said_by}. Save the probe's own alone.")
    numbers = [number for place in places for number in place.numbers]
    stated.places.append(Place(said_by, frozenset(numbers), sides.pop()))
    if not numbers:
        stated.unread_layer = key
    elif len(numbers) > 1:
        stated.row_layers = numbers


@dataclass(frozen=True)
class LayerChoice:
    """What the user has said of the layer, and the depth of the model if it is known."""

    layer: int | None = None
    numbering: Numbering | None = None
    n_layers: int | None = None

    def allowed(self, places: Sequence[Place]) -> set[int] | None:
        """The layers that fit all of `places`, or None if they give no number."""
        sides = {place.side for place in places} & {"input", "output"}
        if not sides and self.numbering:
            sides = {self.numbering}
        elif not sides:
            sides = {"input", "output"} if "either" in (p.side for p in places) else {"output"}
        numbered = [place for place in places if place.numbers]
        # Beside blocks.17.hook_resid_pre, a bare number may be its 17 or our 16.
        if any(place.side == "input" for place in numbered):
            sides.add("output")
        each = [
            self._layers(place, [place.side] if place.side in ("input", "output") else sides)
            for place in numbered
        ]
        return set.intersection(*each) if each else None

    def _layers(self, place: Place, sides: Collection[str | None]) -> set[int]:
        if min(place.numbers) < 0 and self.n_layers is None:
            raise ProbescopeError(f"{place.said_by} counts from the end. Count from 0.")
        # From the end, a list of blocks and transformers' hidden_states agree.
        return {
            number + (self.n_layers or 0) if number < 0 else number - (side == "input")
            for number in place.numbers
            for side in sides
        }

    def settle(self, what: str, places: Sequence[Place] = ()) -> int:
        places = [place for place in places if place.numbers or place.side]
        said = listed(place.said_by for place in places)
        self._check_sides(what, places)
        allowed, layer = self.allowed(places), self.layer
        if allowed is None:
            if layer is None or layer < 0:
                raise ProbescopeError(
                    f"Say which layer {what} reads, with --layer (in Python, layer=). Layers are "
                    "blocks counted from 0, so transformers' hidden_states[k] is layer k - 1."
                )
            return int(layer)
        if not allowed:
            raise ProbescopeError(f"{what} gives different layers in {said}. Correct one of them.")
        if max(allowed) < 0:
            raise ProbescopeError(
                f"By {said}, {what} reads what comes before block 0. Only the output of a block "
                "is a layer here. Give a probe of a later layer."
            )
        allowed = {at for at in allowed if at >= 0}
        if layer is None and len(allowed) > 1:
            raise ProbescopeError(
                f"By {said}, {what} may read the output of any of the blocks "
                f"{listed(sorted(allowed))}. Say which with --layer."
            )
        if layer is not None and layer not in allowed:
            shifted = layer + 1 in allowed and is_assumed(places) and not self.numbering
            raise ProbescopeError(
                f"{what} is of layer {' or '.join(map(str, sorted(allowed)))}, not {layer}, by "
                f"{said}. {'Leave out' if len(allowed) == 1 else 'Choose one with'} --layer"
                + (", or add --numbering input if that indexes hidden_states." if shifted else ".")
            )
        layer = min(allowed) if layer is None else int(layer)
        if layer + 1 == self.n_layers and "input" in (self.numbering, *(p.side for p in places)):
            raise ProbescopeError(
                f"By {said}, {what} reads the last of transformers' hidden_states, which has been "
                "through the final norm and is no layer here. Give a probe of an earlier layer."
            )
        return layer

    def _check_sides(self, what: str, places: Sequence[Place]) -> None:
        for place in places:
            if place.side == "elsewhere":
                raise ProbescopeError(
                    f"By {place.said_by}, {what} does not read the residual stream between blocks, "
                    "and only that can be audited. Give a probe of a block's output, or change the "
                    "name if it misleads."
                )
            if self.numbering and place.side not in (None, "either", self.numbering):
                raise ProbescopeError(
                    f"By {place.said_by}, {what} reads a block's {place.side}. "
                    "Leave out --numbering."
                )
        with_number = {place.side for place in places if place.numbers} & {"input", "output"}
        if with_number and {place.side for place in places} & {"input", "output"} != with_number:
            said = listed(place.said_by for place in places)
            raise ProbescopeError(f"{what} gives different sites in {said}. Correct one of them.")
        if self.numbering and not any(place.numbers for place in places):
            raise ProbescopeError(
                f"--numbering is for a layer's number in a file, and {what} has none. Give only "
                "--layer, which is always the block whose output is read."
            )


def is_assumed(places: Sequence[Place]) -> bool:
    """Whether there is a number, and nothing to say which side of its block is meant."""
    sides = {place.side for place in places}
    return any(place.numbers for place in places) and sides.isdisjoint(("input", "output"))


def listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))[:300]
