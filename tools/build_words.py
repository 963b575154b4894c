"""The built-in `words` statements, from the nouns of WordNet 3.0."""

import functools
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random

from probescope.pipelines.core.examples import Example
from probescope.pipelines.data.invented_names import invent_names, pool_size
from probescope.pipelines.data.statement_maker import (
    Fact,
    Template,
    invented_subjects_needed,
    make_statements,
)
from probescope.pipelines.data.statements import in_canonical_order

# WordNet's lexicographer files, merged where one thing can belong to several. WordNet lists only
# part of what is true, so a wrong object comes from a field in which the subject has no sense.
_FIELDS = {
    **dict.fromkeys((5, 8, 13, 20, 27), "matter"),
    **dict.fromkeys((6, 15, 17), "artifact or place"),
    18: "person",
}
_SUBSTANCE, _ARTIFACT = 27, 6
_PLACE_WORDS = {"country", "city", "river", "island", "lake"}
_TOO_GENERAL = 3  # the file of "entity", "object" and "person"
_OFFENSIVE = re.compile(
    r"offensive|derogat|disparag|vulgar|obscen|\bslur|pejorat|insult|\bslang|\bsex|genital"
    r"|reproductive|prostitut|excre|feces|\bracial|\brace of|dark-skinned|retard|subnormal"
)
_CRUDE = re.compile(r"^(ass|anal|cum|tit|fag|pub[ei])")  # too short for the check against WordNet
_TYPES, _SYNONYMS, _INSTANCES = 1050, 280, 300


@dataclass(frozen=True)
class _Sense:
    file: int
    words: list[str]
    classes: list[str]  # hypernyms, by offset
    instance_of: list[str]
    offensive: bool

    @property
    def field(self) -> str:
        return _FIELDS.get(self.file, "abstract")


class _WordNet:
    def __init__(self, folder: Path) -> None:
        self.senses: dict[str, _Sense] = {}
        self.offsets: dict[str, list[str]] = {}  # a noun's senses, the commonest first
        self.uses: Counter[str] = Counter()  # how often each word occurs in a gloss
        self.other_words: set[str] = set()
        self.tagged: dict[str, Counter[str]] = defaultdict(Counter)  # by word, then by sense
        for part in ("noun", "verb", "adj", "adv"):
            for line in _entries(folder / f"data.{part}"):
                head, gloss = line.split("|", 1)
                self.uses.update(re.findall(r"[a-z]+", gloss.lower()))
                if part == "noun":
                    self.senses[head[:8]] = _sense(head.split(), gloss)
            for line in _entries(folder / f"index.{part}"):
                word, _, count, *rest = line.split()
                if part == "noun":
                    self.offsets[word.replace("_", " ")] = rest[-int(count) :]
                else:
                    self.other_words.add(word)
        for line in _entries(folder / "cntlist.rev"):
            key, number, count = line.split()
            word, kind = key.split("%")
            self.tagged[word.replace("_", " ")][number if kind[0] == "1" else "other"] += int(count)

    def senses_of(self, word: str) -> list[_Sense]:
        return [self.senses[offset] for offset in self.offsets[word.lower()]]

    def means(self, word: str, sense: _Sense) -> bool:
        """Whether a reader would take the word in this sense, and take no offence."""
        senses, tags = self.senses_of(word), self.tagged[word.lower()]
        if senses[0] is not sense or any(s.offensive for s in senses):
            return False
        only_sense = len(senses) == 1 and word.lower() not in self.other_words
        return only_sense or (tags["1"] >= 2 and tags["1"] >= 0.6 * tags.total())

    def common_nouns(self, sense: _Sense) -> list[str]:
        return [
            word
            for word in sense.words
            if re.fullmatch(r"[a-z]{3,}", word)
            and self.uses[word] >= 3
            and sense.file != _TOO_GENERAL
            and not re.search(r"[^siu]s$|^(wo)?men$|...ing$", word)  # plurals and gerunds
            and self.means(word, sense)
        ]

    def ancestry(self, sense: _Sense) -> Iterator[_Sense]:
        yield sense
        for offset in sense.classes + sense.instance_of:
            yield from self.ancestry(self.senses[offset])


def _entries(path: Path) -> list[str]:
    lines = path.read_text(encoding="utf-8").splitlines()
    return [line for line in lines if not line.startswith(" ")]  # the licence is indented


def _sense(fields: list[str], gloss: str) -> _Sense:
    end = 4 + 2 * int(fields[3], 16)
    pointers = list(zip(fields[end + 1 :: 4], fields[end + 2 :: 4], strict=True))
    return _Sense(
        file=int(fields[1]),
        words=[word.replace("_", " ") for word in fields[4:end:2]],
        classes=[offset for kind, offset in pointers if kind == "@"],
        instance_of=[offset for kind, offset in pointers if kind == "@i"],
        # Slurs, obscenities and slang carry a usage note.
        offensive=any(kind == ";u" for kind, _ in pointers)
        or bool(_OFFENSIVE.search(gloss.split('"')[0])),
    )


def _type_facts(wordnet: _WordNet, sense: _Sense) -> Iterator[Fact]:
    for offset in sense.classes:
        for word in wordnet.common_nouns(sense):
            yield from ((word, x) for x in wordnet.common_nouns(wordnet.senses[offset])[:1])


def _synonym_facts(wordnet: _WordNet, sense: _Sense) -> Iterator[Fact]:
    yield from itertools.permutations(wordnet.common_nouns(sense), 2)


def _instance_facts(wordnet: _WordNet, sense: _Sense) -> Iterator[Fact]:
    names = [w for w in sense.words if re.fullmatch(r"[A-Z][a-z]+( [A-Z][a-z]+)?", w)]
    if not sense.instance_of or not names or not wordnet.means(names[0], sense):
        return
    if sense.field == "abstract" or " " in names[0] or wordnet.uses[names[0].lower()] < 2:
        return
    full_names = [name for name in names if name.endswith(f" {names[0]}")]
    if sense.field == "person" and not full_names:
        return  # a bare surname is often a town too
    name = full_names[0] if sense.field == "person" else names[0]
    for parent in (wordnet.senses[offset] for offset in sense.instance_of):
        # "Danube is a river", and for want of a plain word, "Peru is a country".
        heads = [w.split()[-1] for w in parent.words[:1]]
        above = {w for s in wordnet.ancestry(parent) for w in s.words}
        words = wordnet.common_nouns(parent) or [w for w in heads if w in above & _PLACE_WORDS]
        if words:
            yield name, words[0]
            return


def _with_article(subject: str, name: str, negated: bool) -> str:
    article = "an" if re.match(r"(?!uni|eu|use|uto)[aeiou]|heir|hour", name) else "a"
    return Template(f"{{subject}} is [not] {article} {{object}}.")(subject, name, negated)


def _relating(relation: str, subject: str, name: str, negated: bool) -> str:
    template = Template(f"{{subject}} is [not] a {relation} of {{object}}.")
    return template(subject.capitalize(), name, negated)


def build_words(folder: Path, rng: Random) -> list[Example]:
    wordnet = _WordNet(folder)

    def is_matter(sense: _Sense) -> bool:  # drugs are filed as artifacts
        return sense.field == "matter" or any("drug" in s.words for s in wordnet.ancestry(sense))

    def may_hold(subject: str, name: str) -> bool:
        senses, others = wordnet.senses_of(subject), wordnet.senses_of(name)
        return (
            others[0].field in {sense.field for sense in senses}
            or {senses[0].file, others[0].file} == {_SUBSTANCE, _ARTIFACT}
            or all(map(is_matter, (senses[0], others[0])))
            or senses[0].field in {sense.field for sense in others}
            or any(above in others for sense in senses for above in wordnet.ancestry(sense))
            or any(above in senses for sense in others for above in wordnet.ancestry(sense))
        )

    offensive = [w.lower() for s in wordnet.senses.values() if s.offensive for w in s.words]
    has_offence = re.compile("|".join(re.escape(w) for w in offensive if len(w) > 3)).search
    known = [*wordnet.offsets, *wordnet.other_words, *wordnet.uses]
    nouns = [word for sense in wordnet.senses.values() for word in wordnet.common_nouns(sense)]

    all_nouns = " ".join(wordnet.offsets)

    def accept(name: str) -> bool:
        word = name.lower()
        # Two nouns joined, such as "gunship", are often a real word that WordNet lacks.
        joined = any(
            {word[:at], word[at:]} <= wordnet.offsets.keys() for at in range(3, len(word) - 2)
        )
        return not (joined or _CRUDE.search(word) or word in all_nouns or has_offence(word))

    naming = Random(rng.random())  # a change to invented names then leaves the other rows alone

    def invent(examples: list[str], count: int) -> list[str]:
        names = invent_names(examples, known, pool_size(count), naming, accept)
        known.extend(names)
        return names

    statements = []
    for find, wording, count in (
        (_type_facts, functools.partial(_relating, "type"), _TYPES),
        (_synonym_facts, functools.partial(_relating, "synonym"), _SYNONYMS),
        (_instance_facts, _with_article, _INSTANCES),
    ):
        found = [fact for sense in wordnet.senses.values() for fact in find(wordnet, sense)]
        facts = _varied_sample(wordnet, found, count, rng)
        needed = invented_subjects_needed(len(facts), 0.25)
        subjects = invent([s for s, _ in found] if find is _instance_facts else nouns, needed)
        objects = invent(nouns, invented_subjects_needed(len({x for _, x in facts}), 0.25))
        statements += make_statements(facts, wording, subjects, objects, needed, rng, may_hold)
    return in_canonical_order(statements)


def _varied_sample(wordnet: _WordNet, facts: list[Fact], count: int, rng: Random) -> list[Fact]:
    """No field may fill half of the sample, or its objects could not all be wrong elsewhere."""
    chosen: dict[str, str] = {}
    by_field: Counter[str] = Counter()
    by_object: Counter[str] = Counter()
    for subject, name in rng.sample(facts, len(facts)):
        field = wordnet.senses_of(subject)[0].field
        # "Oak is a type of oak tree" and "Colour is a synonym of color" need no knowledge.
        alike = subject[:4].lower() == name[:4] or name in subject or subject in name
        # A synonym's mirror image has another subject, and would leak across splits.
        if alike or subject in chosen or chosen.get(name) == subject:
            continue
        if by_field[field] >= 0.48 * count:
            continue
        if by_object[name] < 0.1 * count and len(chosen) < count:
            chosen[subject] = name
            by_field[field] += 1
            by_object[name] += 1
    return list(chosen.items())
