"""Names that look real and are not, for statements that are neither true nor false.

They are chosen to have the shapes of real names, so that length does not give "neither" away.
"""

import re
import string
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from random import Random
from typing import NamedTuple

_EDGE = "\n"  # stands before and after each name
_SHORTEST = 5
_ATTEMPTS = 50  # for one name with one chain
_FAILURES_IN_A_ROW = 10

_MOST_SPARES = 5000


def spelling(name: str) -> str:
    """Letters and digits without case or accents, to tell whether two names are the same."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKD", name).casefold())


def invent_names(
    examples: Iterable[str],
    known: Iterable[str],
    count: int,
    rng: Random,
    accept: Callable[[str], bool] = bool,
) -> list[str]:
    """Up to `count` names from a Markov chain over the examples' letters.

    None is within one edit of an example, a known name or another invented one, and none is made
    wholly of real names. The chain remembers three letters, and fewer once that runs dry.
    Lengths follow the examples', so repeat an example as often as it is used.
    """
    # A made-up number is still a real number.
    models = sorted(name for name in examples if not re.search(r"[\d\n]", name))
    if not models or not count:
        return []
    real = {spelling(name) for names in (models, known) for name in names}
    alphabet = {*spelling("".join(models)), *string.ascii_lowercase}
    longest = max(map(len, models))
    chains = {memory: _chain(sorted(set(models)), memory) for memory in (3, 2, 1)}

    def is_new(name: str) -> bool:
        letters = spelling(name)
        return (
            _SHORTEST <= len(letters) <= longest
            and letters not in real
            and not all(spelling(word) in real for word in re.split(r"[ -]", name))
            and real.isdisjoint(_one_edit_away(letters, alphabet))
            and accept(name)
        )

    invented: list[str] = []
    failures = 0
    while len(invented) < count and failures < _FAILURES_IN_A_ROW:
        # Short names are refused far more often, so a length is kept until it is met.
        length = max(_SHORTEST, len(rng.choice(models)))
        walks = (_walk(chains[m], m, length, rng) for m in chains for _ in range(_ATTEMPTS))
        if name := next(filter(is_new, walks), ""):
            invented.append(name)
            real.add(spelling(name))
        failures = 0 if name else failures + 1
    return invented


def _chain(names: Iterable[str], memory: int) -> dict[str, list[str]]:
    followers = defaultdict(list)
    for name in names:
        padded = _EDGE * memory + name + _EDGE
        for at in range(memory, len(padded)):
            followers[padded[at - memory : at]].append(padded[at])
    return followers


def _walk(chain: dict[str, list[str]], memory: int, length: int, rng: Random) -> str:
    """A name within one character of the length; else nothing."""
    for _ in range(10):
        name = _EDGE * memory
        for _ in range(length + 2):
            name += rng.choice(chain[name[-memory:]])
            if name.endswith(_EDGE):
                break
        if name.endswith(_EDGE) and len(name.strip(_EDGE)) >= length - 1:
            return name.strip(_EDGE)
    return ""


def _one_edit_away(word: str, alphabet: Iterable[str]) -> Iterator[str]:
    for at in range(len(word) + 1):
        head, tail = word[:at], word[at:]
        yield head + tail[1:]
        yield head + tail[1:2] + tail[:1] + tail[2:]
        for letter in alphabet:
            yield head + letter + tail
            yield head + letter + tail[1:]


class Shape(NamedTuple):
    characters: int
    words: int
    article: bool

    @classmethod
    def of(cls, name: str) -> "Shape":
        return cls(len(name), len(name.split()), bool(re.match(r"(?i)(the|an?) ", name)))

    def distance(self, other: "Shape") -> int:
        """A word counts as three characters, since it shows more."""
        words = abs(self.words - other.words) + (self.article != other.article)
        return abs(self.characters - other.characters) + 3 * words


def pool_size(needed: int) -> int:
    """How many names to invent so that those needed can be chosen by shape."""
    return needed + min(2 * needed, _MOST_SPARES)


class StandIns:
    def __init__(self, names: Iterable[str], rng: Random) -> None:
        self._rng = rng
        self._by_shape: dict[Shape, list[str]] = defaultdict(list)
        for name in names:
            self._by_shape[Shape.of(name)].append(name)

    def take(self, real: str) -> str:
        """A name of the nearest shape that is left, never to be given again."""
        shape = min(self._by_shape, key=Shape.of(real).distance)
        names = self._by_shape[shape]
        name = names.pop(self._rng.randrange(len(names)))
        if not names:
            del self._by_shape[shape]
        return name

    def borrow(self, reals: Sequence[str]) -> list[str]:
        """Names that differ from each other, and may be given again later."""
        names = [self.take(real) for real in reals]
        for name in names:
            self._by_shape[Shape.of(name)].append(name)
        return names
