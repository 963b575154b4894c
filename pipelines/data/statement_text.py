"""What statements' words tell: the object, the polarity, and which must stay in one split."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from probescope.pipelines.core.cue import NEGATION_WORDS
from probescope.pipelines.core.examples import Example

MAX_CHARACTERS = 2_000

# Thai, Japanese, Chinese and Korean put no space at the edge of a name.
_SPACED_LETTER = re.compile(r"[^\W\u0e00-\u0e7f\u3040-\u9fff\uac00-\ud7af]")

_CONTRACTED = {"can't": "can not", "cannot": "can not", "won't": "will not"}
_DO = ("do", "does", "did")
_ARTICLES = ("a", "an", "any", "some", "ein", "eine", "einem", "einen", "einer", "eines")
_LOST_IN_NEGATION = frozenset((*NEGATION_WORDS.split("|"), "nie", *_DO, *_ARTICLES))
_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")  # Chinese and Japanese have no spaces
_LEAST_LIKENESS = 0.5
_RAREST_WORDS, _NEIGHBOURS = 3, 8  # bound the comparisons for each statement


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


def with_shared_subjects(
    statements: Sequence[Example], given: Sequence[Sequence[Hashable]]
) -> list[Example]:
    """Give one subject to each group. `given` are the groups that a row's table puts it in."""
    keys: list[list[Hashable]] = [[("given", group) for group in own] for own in given]
    for row_keys, s in zip(keys, statements, strict=True):
        row_keys.append(("text", s.text.casefold()))
        if s.group:
            row_keys.append(("subject", s.group.casefold()))
    if not all(s.group for s in statements):
        words = [_words(s.text) for s in statements]
        for row_keys, own, loose in zip(keys, words, _loose_keys(statements, words), strict=True):
            row_keys += [("gist", _gist(own)), *loose]
        alone = _unmatched(statements, words, linked(keys))
        for pair in _closest_pairs({row: bag for row, bag in alone.items() if not given[row]}):
            for row in pair:
                keys[row].append(pair)
    groups = linked(keys)
    names = defaultdict(list)
    for group, s in zip(groups, statements, strict=True):
        names[group].append((0, s.group) if s.group else (1 + s.negated, s.text))
    name = {group: min(candidates)[1] for group, candidates in names.items()}
    return [replace(s, group=name[group]) for group, s in zip(groups, statements, strict=True)]


def contrast_pairs(statements: Sequence[Example]) -> list[int]:
    """A number that the two rows of a pair share, or -1. No label is read.

    A pair is a statement and its negation in one group, or else a group of exactly two rows.
    """
    sizes = Counter(s.group for s in statements)
    alike = defaultdict(list)
    for row, s in enumerate(statements):
        alike[s.group, () if sizes[s.group] == 2 else _gist(_words(s.text))].append(row)
    pairs = [-1] * len(statements)
    for (group, _), rows in alike.items():
        sides = [[row for row in rows if statements[row].negated == side] for side in (False, True)]
        for first, second in [rows] if sizes[group] == 2 else zip(*sides, strict=False):
            if statements[first].content != statements[second].content:
                pairs[first] = pairs[second] = first
    return pairs


def _words(text: str) -> tuple[str, ...]:
    text = text.casefold().replace("\u2019", "'")
    for short, full in _CONTRACTED.items():
        text = text.replace(short, full)
    return tuple(_WORD.findall(text.replace("n't", " not")))


def _gist(words: Iterable[str]) -> tuple[str, ...]:
    """The same for "lived in" and "did not live in"."""
    kept = ("have" if w in ("has", "had") else w for w in words if w not in _LOST_IN_NEGATION)
    return tuple(re.sub(r"(?<=\w\w)(ies|ied|es|ed|[sey])$", "", word) for word in kept)


def _loose_keys(
    statements: Sequence[Example], all_words: Sequence[tuple[str, ...]]
) -> list[set[Hashable]]:
    """Keys for a sentence with one part left open. One that many rows share is only a template."""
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
    all_keys = []
    for s, words, found in zip(statements, all_words, open_verbs, strict=True):
        keys: set[Hashable] = set(found)
        for at in range(len(words)):
            if (at, len(words) - at - 1) in places:
                keys |= frames & {(words[:at], words[at + 1 :])}
        if s.object_span and (before := _gist(_words(s.text[: s.object_span[0]]))):
            keys.add(("around", before, _gist(_words(s.text[s.object_span[1] :]))))
        all_keys.append(keys)
    rows_with = Counter(key for keys in all_keys for key in keys)
    most = max(20, len(statements) // 10)
    return [{key for key in keys if rows_with[key] <= most} for keys in all_keys]


def _unmatched(
    statements: Sequence[Example], words: Sequence[tuple[str, ...]], groups: Sequence[int]
) -> dict[int, frozenset[str]]:
    """One row of each group that lacks a subject and a negation, in the order of their texts."""
    members = defaultdict(list)
    for row in sorted(range(len(statements)), key=lambda row: statements[row].text):
        members[groups[row]].append(row)
    return {
        rows[0]: frozenset(_gist(words[rows[0]]))
        for rows in members.values()
        if len({statements[row].negated for row in rows}) == 1
        and not any(statements[row].group for row in rows)
    }


def _closest_pairs(words: dict[int, frozenset[str]]) -> Iterator[tuple[int, int]]:
    """Rewordings, by the share of their words in common, where rare words count for more.

    A row gets one partner at most, so no chain of likenesses can join a templated set.
    """
    rows, bags = list(words), list(words.values())
    counts = Counter(word for bag in bags for word in bag)
    # Whole numbers add up alike in any order. A word that one row alone has weighs as one of two.
    weight = {w: round(1000 * math.log(1 + len(bags) / max(n, 2))) for w, n in counts.items()}
    totals = [sum(map(weight.__getitem__, bag)) for bag in bags]
    holders: dict[str, list[int]] = defaultdict(list)
    alike = []
    for own, bag in enumerate(bags):
        rarest = sorted((counts[word], word) for word in bag if counts[word] > 1)[:_RAREST_WORDS]
        for other in {other for _, word in rarest for other in holders[word][-_NEIGHBOURS:]}:
            shared = 2 * sum(map(weight.__getitem__, bag & bags[other]))
            if (likeness := shared / (totals[own] + totals[other])) >= _LEAST_LIKENESS:
                alike.append((-likeness, other, own))
        for _, word in rarest:
            holders[word].append(own)
    paired: set[int] = set()
    for _, first, second in sorted(alike):
        if paired.isdisjoint((first, second)):
            paired |= {first, second}
            yield rows[first], rows[second]


def linked(keys: Sequence[Iterable[Hashable]]) -> list[int]:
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
