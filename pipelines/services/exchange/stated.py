"""What a probe file from elsewhere says of itself, in small arrays, metadata or JSON."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from probescope.errors import ProbescopeError
from probescope.pipelines.backends.cache import Arrays
from probescope.pipelines.data.cells import cell_text, code, structured
from probescope.pipelines.services.exchange.places import Place, place_named, words
from probescope.pipelines.services.exchange.probe_file import CARD_KEY
from probescope.pipelines.services.exchange.tensor_files import TensorFile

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
    stated = Stated()
    for key, array in file.arrays.items():
        if array.dtype.kind in "US" and array.size == 1:
            for entry in _entries(key, array.item()):
                _read_entry(stated, *entry)
        # A vector may be called layer or model too, but holds fractions.
        elif not (_is_codes(array) and _read_known(stated, key, array.ravel().tolist())):
            stated.arrays[key] = array
    for key, text in file.metadata.items():
        for entry in _entries(key, text):
            _read_entry(stated, *entry)
    return stated


def _is_codes(array: Any) -> bool:
    return array.dtype.kind != "f" or bool((array == np.round(array)).all())


def _entries(key: str, value: Any) -> Iterator[tuple[str, list[Any]]]:
    """JSON is opened, at any depth."""
    value = structured(_decoded(value))
    if isinstance(value, dict) and list(map(str, value)) == list(map(str, range(len(value)))):
        value = list(value.values())
    if isinstance(value, dict):
        for inner, each in value.items():
            yield from _entries(f"{key}.{inner}", each)
    elif value not in (None, "", "None", "null", []):
        yield key, value if isinstance(value, list) else [value]


def _decoded(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _read_entry(stated: Stated, key: str, values: list[Any]) -> None:
    if not _read_known(stated, key, values) and not _HOUSEKEEPING.fullmatch(key):
        stated.others[key] = values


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
