"""What the words of a column's name, or of a label, say. `column_roles` puts them to use."""

import re
from dataclasses import dataclass
from functools import lru_cache

from probescope.pipelines.core.examples import Label
from probescope.pipelines.data.cells import column_name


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
_UNDECIDED = (("not", "attempted"), ("not", "enough", "info"), ("not", "enough", "information"))

ASKS = _set("is has was are contain")
FILLER = ASKS | _set(
    "a an the text str string content value list flag bool binary raw behavior behaviour free "
    "detected present"
)
_KNOWN = frozenset().union(
    *(
        STATEMENT,
        QUESTION,
        ANSWER,
        OPTION,
        LABEL,
        MEASURE,
        SORT,
        GROUP,
        IDENTIFIER,
        UNIT,
        KEY,
        FURTHER,
    ),
    *(RATER, JUDGEMENT, OPINION, APPARATUS, NEITHER, _SENSES, _NOT, _PREFIXES, FILLER),
    *(ALSO_RIGHT, _set("user ground exact name span attempted")),
)
_LEGEND = re.compile(r"(?<![^\W_])(-?\d)(?:_?[=:]_?|_(?:is|means)_)([^\d,;/()\[\]]+)")
_FLAG_FORM = re.compile(r"[(\[]\w+/\w+[)\]]$")  # as in "Wrong? (Y/N)"
_LONGEST_NAME = 80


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
