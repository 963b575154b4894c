"""What a statement's words tell: where its object is, and its polarity."""

import re

MAX_CHARACTERS = 2_000
NEGATION_WORDS = (
    "not|no|never|cannot|none|neither|nor|nobody|nothing|nowhere"
    "|nicht|nichts|niemals|niemand|weder|kein|keine|keinem|keinen|keiner|keines"
)

# Thai, Japanese, Chinese and Korean put no space at the edge of a name.
_SPACED_LETTER = re.compile(r"[^\W\u0e00-\u0e7f\u3040-\u9fff\uac00-\ud7af]")
_NEGATION = re.compile(rf"(?<![\w-])({NEGATION_WORDS})(?![\w-]| only\b)|\wn['\u2019]t\b", re.I)


def object_span(text: str, name: str) -> tuple[int, int] | None:
    """The last place where `name` stands in `text` as whole words, in any letter case."""
    text, name = _lower(text), _lower(name)
    start = text.rfind(name)
    while start >= 0:
        end = start + len(name)
        if not _inside_word(text, start) and not _inside_word(text, end):
            return start, end
        start = text.rfind(name, 0, end - 1)
    return None


def _lower(text: str) -> str:
    # A dotted capital I is the one letter whose lower case is longer, which would move offsets.
    return text.replace("\u0130", "i").replace("\u2019", "'").lower()


def _inside_word(text: str, at: int) -> bool:
    return 0 < at < len(text) and all(map(_SPACED_LETTER.match, text[at - 1 : at + 1]))


def is_negated(text: str) -> bool:
    """Whether an English or German negation word occurs, other than in a name such as "Dr. No"."""
    return any(found.start() == 0 or not found[0].istitle() for found in _NEGATION.finditer(text))
