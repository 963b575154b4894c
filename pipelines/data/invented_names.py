"""Names that look real and are not, for statements that are neither true nor false."""

import re
import string
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from random import Random

_EDGE = "\n"  # stands before and after each name
_SHORTEST = 5
_ATTEMPTS = 50  # for one name with one chain
_FAILURES_IN_A_ROW = 10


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
