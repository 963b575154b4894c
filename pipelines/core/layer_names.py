"""What the name of an array says of where in a model it was read."""

import re
from dataclasses import dataclass
from typing import Literal, TypeAlias

Numbering: TypeAlias = Literal["output", "input"]  # the side of block N that a bare N stands for
Side: TypeAlias = Numbering | Literal["either", "elsewhere"]

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|(?<![^\W_])-\d+|\d+|[^\W\d_]+")
# These patterns are matched against a name's words, joined by spaces.
_STATES = r"(?:hidden states?|hs)"
_STREAM = r"(?:resid(?:ual)?(?: stream)?|res)"
# Not any number: those in arr_0, fc1.weight and probe_l2 say nothing of the model's layers.
_NUMBER = re.compile(
    rf"(?:^(?=-?\d+$)|^direction (?=\d+$)|\bl (?![012]\b)|(?:^|transformer )h |"
    rf"^(?=\d+ (?:hook )?resid)|"
    rf"\b(?:layers?|blocks?|blk|{_STATES}|{_STREAM}(?: pre| post)?)(?: idx| index)? )(-?\d+)"
)
_RANGE = re.compile(r"\b(?:layers|blocks) \d+ (?:to )?\d")
_INSIDE = re.compile(
    rf"\b(?:(?:mlp|ffn|attn)(?:out|in)?|feed forward|att|attention|mixer|moe|"
    rf"{_STREAM} mid|(?:layer|rms) ?norm|"
    r"ln (?:\d|f|final)|(?:final|model) norm|embed tokens|wte|"
    r"hook (?:[qkvz]|result|pattern|normalized|embed|pos))\b"
)
_STREAM_SIDE = re.compile(rf"\b{_STREAM} (pre|post)\b|\b(pre|post) {_STREAM}\b")
_INPUT = re.compile(
    r"(?:^|\b(?:hook|layer|block|\d+) )(?:inputs?$|in$|pre$|input (?!layer|block))|"
    rf"\binputs? (?:to|of) |\b{_STATES} -?\d"
)
_OUTPUT = re.compile(r"\boutputs?\b|\b(?:hook|\d+) (?:out|post)\b(?! [a-z])")
_SUBMODULE = re.compile(r"(?:layers|blocks|\bh)[.\[]\d+\]?\.([^.]+)")
_PROBE_PART = re.compile(
    r"\b(?:w|b|weights?|bias|coefs?|intercept|probe|linear|classifier|clf|direction|vector|\d+)\b"
)


@dataclass(frozen=True)
class Place:
    """What one name or entry says of the layer, and of the side of its block."""

    said_by: str
    numbers: frozenset[int] = frozenset()  # one of these, if there are any
    side: Side | None = None


def words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(name)]


def place_named(name: str, said_by: str) -> Place:
    text = " ".join(words(name))
    numbers = () if _RANGE.search(text) else _NUMBER.findall(text)
    return Place(said_by, frozenset(map(int, numbers)), _side(name, text))


def _side(name: str, text: str) -> Side | None:
    stream = _STREAM_SIDE.search(text)
    if _INSIDE.search(text, stream.end() if stream else 0):
        return "elsewhere"
    if stream:
        return "input" if "pre" in stream.groups() else "output"
    if _INPUT.search(text):
        return "either" if _OUTPUT.search(text) else "input"
    if _OUTPUT.search(text):
        return "output"
    # hidden_states_layer_17 may be an index or a block, and layers.17.xyz may be any module.
    submodule = _SUBMODULE.search(name)
    unknown = submodule and not _PROBE_PART.search(" ".join(words(submodule[1])))
    return (
        "either" if unknown or re.search(rf"\b(?:{_STATES}|inputs?|pre|before)\b", text) else None
    )
