"""Invented stand-ins shaped like real names, so that length does not give "neither" away."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from random import Random
from typing import NamedTuple

_MOST_SPARES = 5000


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
