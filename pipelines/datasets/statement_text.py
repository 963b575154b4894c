"""What a statement's words tell: where its object is, its polarity, and which rows go together."""

import re
from collections.abc import Hashable, Iterable, Sequence

MAX_CHARACTERS = 2_000

# Thai, Japanese, Chinese and Korean put no space at the edge of a name.
_SPACED_LETTER = re.compile(r"[^\W\u0e00-\u0e7f\u3040-\u9fff\uac00-\ud7af]")
_NEGATION_WORDS = "not|no|never|cannot|none|neither|nor|nobody|nothing|nowhere"
_NEGATION = re.compile(rf"(?<![\w-])({_NEGATION_WORDS})(?![\w-]| only\b)|\wn['\u2019]t\b", re.I)
_CONTRACTED = {"can't": "can not", "cannot": "can not", "won't": "will not"}
_DO = ("do", "does", "did")
_LOST_IN_NEGATION = frozenset((*_NEGATION_WORDS.split("|"), *_DO, "a", "an", "any", "some"))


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
    """Whether an English negation word occurs, other than in a name such as "Dr. No"."""
    return any(found.start() == 0 or not found[0].istitle() for found in _NEGATION.finditer(text))


def _words(text: str) -> tuple[str, ...]:
    text = text.casefold().replace("\u2019", "'")
    for short, full in _CONTRACTED.items():
        text = text.replace(short, full)
    return tuple(re.findall(r"\w+", text.replace("n't", " not")))


def _gist(words: Iterable[str]) -> str:
    """The same for "lived in" and "did not live in"."""
    kept = (word for word in words if word not in _LOST_IN_NEGATION)
    return " ".join(re.sub(r"(?<=\w\w)(ies|ied|es|ed|[sey])$", "", word) for word in kept)


def likeness_keys(
    texts: Sequence[str], spans: Sequence[tuple[int, int] | None]
) -> list[list[Hashable]]:
    """For each text, keys that it shares with its repeats, its negation and its other objects."""
    all_words = [_words(text) for text in texts]
    # "did not win" hides an irregular "won", so the verb's place is left open.
    open_verbs = [
        [
            (words[:at], words[at + 3 :])
            for at in range(len(words) - 2)
            if words[at] in _DO and words[at + 1] == "not"
        ][:1]
        for words in all_words
    ]
    frames = {frame for found in open_verbs for frame in found}
    places = {(len(before), len(after)) for before, after in frames}
    all_keys: list[list[Hashable]] = []
    for text, span, words, found in zip(texts, spans, all_words, open_verbs, strict=True):
        keys: list[Hashable] = [("gist", _gist(words)), *found]
        for at in range(len(words)):
            if (at, len(words) - at - 1) in places:
                keys += frames & {(words[:at], words[at + 1 :])}
        if span and (before := _gist(_words(text[: span[0]]))):
            keys.append(("around", before, _gist(_words(text[span[1] :]))))
        all_keys.append(keys)
    return all_keys


def linked_groups(keys: Sequence[Iterable[Hashable]]) -> list[int]:
    """A number for each row, equal for rows that a chain of shared keys connects."""
    parent = list(range(len(keys)))

    def root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    first_with: dict[Hashable, int] = {}
    for row, row_keys in enumerate(keys):
        for key in row_keys:
            parent[root(row)] = root(first_with.setdefault(key, row))
    return [root(row) for row in range(len(keys))]
