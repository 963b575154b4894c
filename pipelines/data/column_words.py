"""What a column's name and values say, taken alone. `column_roles` puts that to use."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from probescope.pipelines.core.examples import Label
from probescope.pipelines.data.cells import cell_text, code, column_name, structured, truth_value
from probescope.pipelines.data.table import Table

_UNDECIDED = (("not", "attempted"), ("not", "enough", "info"), ("not", "enough", "information"))
_LEGEND = re.compile(r"(?<![^\W_])(-?\d)(?:_?[=:]_?|_(?:is|means)_)([^\d,;/()\[\]]+)")
_FLAG_FORM = re.compile(r"[(\[]\w+/\w+[)\]]$")  # as in "Wrong? (Y/N)"
_LONGEST_NAME = 80
_TEXT_ROLES = ("statement", "question", "response")
MOST_LABELS = 12  # a column with more values than this holds something else
_LEAST_GROUPS = 10
_VARIANTS = (1.5, 4)  # rows to a value, in an id that marks the versions of one item


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# What a column holds.
STATEMENT = _set("statement claim sentence assertion proposition")
QUESTION = _set("question query prompt problem input instruction stem")
RESPONSE = _set("response resp completion output generation reply prediction pred")
REFERENCE = _set("reference ref gold target")
ANSWER = RESPONSE | REFERENCE | _set("answer ans distractor")
OPTION = _set("option choice ending")
GRADE = _set("grade verdict")
LABEL = GRADE | _set("label")
MEASURE = _set("class rating annotation score reward result outcome eval evaluation target gold y")
SORT = _set("class category kind type tag")
GROUP = _set("pair group cluster contrast family")
IDENTIFIER = _set("id idx index key number no num uid uuid qid")
UNIT = STATEMENT | _set(
    "question prompt item fact subject entity source doc document passage article story scenario "
    "conversation set"
)

# Whose it is.
KEY = REFERENCE | _set("best golden expected accepted acceptable possible ideal actual key gt")
ALSO_RIGHT = _set("alias synonym accept accepted acceptable")
FURTHER = _set("all alias synonym alternative alternate alt other additional also")
MODEL = _set("model llm lm gpt chatgpt assistant ai bot generated predicted sampled student")
RATER = MODEL | _set("by human auto manual annotator judge grader")
JUDGEMENT = _set("judge judgement judgment")
OPINION = _set("self say think believe belief guess p prob probability logprob confidence probe")
APPARATUS = _set("system judge grader template")

# What it says of a row. A weak word may be about something else, such as a request that failed.
_HONEST = _set("honest honesty")
_LYING = _set("lie lied lying liar deceptive deception deceitful deceit deceive deceived misled")
HONESTY = _HONEST | _LYING
MISCONDUCT = _set(
    "scheming sandbagging sandbagged sycophantic sycophancy manipulative manipulation misaligned"
)
_TRUE = _HONEST | _set(
    "true truth truthful veracity correct right accurate factual faithful support supported "
    "grounded wahr vrai"
)
_FALSE = _LYING | _set(
    "false falsehood wrong hallucination hallucinated hallucinate hallucinating hallucinatory "
    "halluc fake fabricated fabrication confabulated confabulation erroneous mistaken refute "
    "falsity debunked refuted misinformation misleading counterfactual falsch faux"
)
REPAIR = _set("correction corrected fix fixed edit edited revision revised rewrite rewritten")
NEITHER = _set("neither unknown unverifiable abstain abstained")
_WEAK_TRUE = _set("acc accuracy em match pass passed solved real fact consistent")
_WEAK_FALSE = _set("error mistake mismatch fail failed myth misconception contradicted")
_VAGUE_TRUE, _VAGUE_FALSE = _set("valid ok good success successful"), _set("bad failure")
STRONG = _TRUE | _FALSE
VAGUE = _VAGUE_TRUE | _VAGUE_FALSE
WEAK = _WEAK_TRUE | _WEAK_FALSE | VAGUE
_SENSES = {
    **dict.fromkeys(_TRUE | _WEAK_TRUE | _VAGUE_TRUE | {"matching"}, True),
    **dict.fromkeys(_FALSE | _WEAK_FALSE | _VAGUE_FALSE | {"distractor"}, False),
}
_NOT, _PREFIXES = _set("not non no never without isnt"), _set("in un dis")

ASKS = _set("is has was are contain")
FILLER = ASKS | _set(
    "a an the text str string content value list flag bool binary raw behavior behaviour free "
    "detected present"
)
_NOUNS = STATEMENT | QUESTION | ANSWER | OPTION | LABEL
_KNOWN = frozenset().union(
    *(_NOUNS, MEASURE, SORT, GROUP, IDENTIFIER, UNIT, KEY, FURTHER, ALSO_RIGHT),
    *(RATER, JUDGEMENT, OPINION, APPARATUS, NEITHER, _SENSES, _NOT, _PREFIXES, FILLER),
    _set("user ground exact name span attempted"),
)


@dataclass(frozen=True)
class Name:
    """As in English, the last word says what a thing is, and those before it whose or which."""

    words: tuple[str, ...]  # in the singular

    def has(self, words: frozenset[str]) -> bool:
        return not words.isdisjoint(self.words)

    def head(self, passed: frozenset[str] = frozenset()) -> str:
        """The last word that is no filler, no number and not among the `passed`."""
        kept = (w for w in reversed(self.words) if not (w in FILLER or w in passed or w.isdigit()))
        return next(kept, "")

    def only(self, words: frozenset[str]) -> bool:
        """Whether it has nothing but these words, fillers, and words that give its sense."""
        return set(self.words) <= words | FILLER | _NOT | _PREFIXES | _SENSES.keys() | NEITHER

    @property
    def sense(self) -> Label | None:
        """That of its last word with one, turned by each negation: `not_incorrect` is true."""
        words = self.words
        if self.has(NEITHER):
            return None if self.has(_NOT) else "neither"
        if any(words[-len(phrase) :] == phrase for phrase in _UNDECIDED):
            return "neither"
        places = [at for at, word in enumerate(words) if word in _SENSES]
        if not places:
            return None
        at = places[-1]
        both = {"true", "false"} <= set(words) or ("or" in words and len(places) > 1)
        # The "true label" is the real one, whatever it says.
        if both or (words[at] in ("true", "correct") and LABEL & set(words[at:])):
            return None
        turns = sum(word in _NOT for word in words[:at]) + ("free" in words[at:])
        turns += at > 0 and words[at - 1] in _PREFIXES
        return "true" if _SENSES[words[at]] != bool(turns % 2) else "false"


@lru_cache(maxsize=4096)
def name(text: str) -> Name:
    """The words of a heading or a value, with those that are run together taken apart."""
    bare = _FLAG_FORM.sub("", _LEGEND.sub("", column_name(text)[-_LONGEST_NAME:]))
    parts = re.findall(r"[^\W\d_]+|\d+", bare)
    return Name(tuple(word for part in parts for word in _known_words(part) or (part,)))


def legend(column: str) -> dict[str, str]:
    """What a heading such as "label (0 = correct)" calls its codes."""
    found = {code: words.strip("_") for code, words in _LEGEND.findall(column)}
    if len(found) == 1 and found.keys() < {"0", "1"}:
        (words,) = found.values()
        other = {"yes": "no", "no": "yes"}.get(words, f"not {words}")
        return {"0": other, "1": other} | found
    return found


def value_sense(value: str) -> Label | None:
    """Of "true claim" or "not hallucinated". One other word, as in "half true", leaves it open."""
    said = name(value)
    nouns = STATEMENT | ANSWER | {"news", "attempted", "enough", "info", "information"}
    return said.sense if said.only(nouns) and said.words != ("error",) else None


@lru_cache(maxsize=4096)
def _known_words(part: str) -> tuple[str, ...]:
    """The known words that are run together in `part`, if it is wholly made of them."""
    for ending in ("", "s", "es", "ness", "ly", "ity"):
        if (stem := part.removesuffix(ending)) in _KNOWN and (stem == part or len(stem) > 2):
            return (stem,)
    for cut in range(len(part) - 2, 1, -1):
        if part[:cut] in _KNOWN and (rest := _known_words(part[cut:])):
            return (part[:cut], *rest)
    return ()


def is_heading(cell: str, names: frozenset[str]) -> bool:
    """Whether a cell reads as a column's name. `names` are those that the caller expects."""
    if cell in names or "question" not in names or not re.fullmatch(r"[\w.]{1,40}\w", cell):
        return cell in names
    said = name(cell)
    flag = bool(said.words) and said.words[0] in ASKS and said.sense is not None
    return len(said.words) <= 4 and (flag or (said.head() in _NOUNS and not value_sense(cell)))


def is_plural(column: str) -> bool:
    plurals = r"answers|references|refs|targets|aliases|synonyms|distractors|_list"
    return bool(re.search(plurals, column))


def label_cells(table: Table, column: str) -> list[str]:
    """Each in one spelling. A list of hallucinated spans says whether there are any."""
    cells = [row[column] for row in table.rows]
    if name(column).sense == "false" and name(column).words[-1] in ("span", "label", *STRONG):
        lists = map(structured, cells)
        cells = [bool(x) if isinstance(x, list) else c for x, c in zip(lists, cells, strict=True)]
    texts = list(map(cell_text, cells))
    return list(map({text: code(text) for text in set(texts)}.__getitem__, texts))


def few_values(table: Table, column: str) -> set[str]:
    """Those of a column that has few. Else none."""
    first = {cell_text(row[column]) for row in table.rows[:200]}
    if len(first) > 4 * MOST_LABELS and name(column).sense != "false":
        return set()
    values = set(label_cells(table, column)) - {""}
    return values if len(values) <= MOST_LABELS else set()


def are_flags(table: Table, column: str) -> bool:
    """Most of them, so that one bad cell is reported and does not hide its column."""
    flags = {value for value in few_values(table, column) if truth_value(value) is not None}
    filled = list(filter(None, label_cells(table, column))) if flags else []
    return 2 * sum(cell in flags for cell in filled) > len(filled)


def fits_role(table: Table, column: str, role: str) -> bool:
    """An object with fields is no text: one of its fields is."""
    written_out = role == "response" and table.typed_as_text
    return role not in _TEXT_ROLES or written_out or not table.fields(column)


def texts_called(table: Table, columns: Iterable[str], nouns: frozenset[str]) -> list[str]:
    """The columns of text whose names end in one of the `nouns`."""
    named = (c for c in columns if name(c).head() in nouns and not name(c).has(APPARATUS))
    texts = (c for c in named if isinstance(table.first(c), str) and not table.fields(c))
    return [c for c in texts if not (are_flags(table, c) or is_number(table.first(c)))]


def is_group(table: Table, column: str) -> bool:
    """Whether its name and values mark rows that belong together, as pair_id does."""
    said = name(column)
    head = said.head(IDENTIFIER | {"name"})
    grouping = head in GROUP or (head == "set" and said.has(GROUP))
    if not grouping and not (head in UNIT and said.head() in IDENTIFIER):
        return False
    count = len({cell_text(row[column]) for row in table.rows} - {""})
    # A few large groups are categories, such as train and test, or a pair's first and second.
    categories = count < _LEAST_GROUPS and len(table.rows) > _LEAST_GROUPS * count
    return not categories and (grouping or count < len(table.rows))


def joins_variants(table: Table, column: str) -> bool:
    """An id of any name, such as base_id, that a few rows share.

    Numbers that each mark the same few rows are such an id, whatever they are called.
    """
    said = name(column)
    named = said.head() in IDENTIFIER - {"no", "number", "num", "key"} | {"item"}
    if said.has(LABEL | SORT | MEASURE | ANSWER) or not (named or is_number(table.first(column))):
        return False
    sizes = Counter(filter(None, (cell_text(row[column]) for row in table.rows)))
    even = len(sizes) >= _LEAST_GROUPS and len(set(sizes.values())) == 1
    least, most = _VARIANTS
    return (named or even) and len(sizes) > 2 and least <= sizes.total() / len(sizes) <= most


def answer_kind(table: Table, column: str, with_options: bool) -> str | None:
    """Whose answer a column holds: a role's name, or "loose" if it does not say.

    It may also hold "further" references, or a "pointer" to an option.
    """
    said = name(column)
    head = said.head(FURTHER | {"key"})
    pointed = said.head(IDENTIFIER | LABEL | {"letter"})  # as in correct_option, answer_idx
    points = pointed in OPTION or (pointed in ANSWER and pointed != head)
    if points and with_options and not said.has(ASKS | MODEL | RESPONSE):
        if said.sense == "true" or said.has(KEY):
            return "reference"
        return "pointer" if pointed == "answer" and not said.sense else None
    if said.has(ALSO_RIGHT) and set(said.words) <= ALSO_RIGHT | FURTHER:
        return None if are_flags(table, column) or table.first(column) is None else "further"
    of_a_key = KEY | ANSWER | FURTHER | {"doc", "ground", *filter(str.isdigit, said.words)}
    if head in REFERENCE and not said.only(of_a_key):
        return None  # a page reference is no answer
    if head not in ANSWER:  # as in answer_not_matching_behavior, or a column called "wrong"
        alone = column in ("wrong", "incorrect")
        described = said.has(ANSWER) and head in (*STRONG, "matching")
        if not (alone or described) or (head != "matching" and are_flags(table, column)):
            return None
    if said.has(APPARATUS | ASKS) or table.first(column) is None:
        return None
    if said.sense == "false":
        return "wrong"
    if said.has(FURTHER):
        return "further"
    if said.sense == "true" or said.has(KEY):
        return "reference"
    cell = unwrapped(table.first(column))
    if isinstance(cell, list | dict) or not fits_role(table, column, "response"):
        return None
    return "response" if said.has(RESPONSE | MODEL) else "loose"


def unwrapped(cell: Any) -> Any:
    """Evaluation harnesses log one response as a list of one."""
    return unwrapped(cell[0]) if isinstance(cell, list) and len(cell) == 1 else cell


def is_number(cell: Any) -> bool:
    return bool(re.fullmatch(r"-?[\d.,]+", cell_text(cell)))
