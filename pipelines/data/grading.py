"""Objective correctness: whether a response gives a reference answer."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

from probescope.pipelines.core.examples import Kind, LoggedAnswer, Question

NO_NUMBER = "There is not exactly one number after 'Answer:'."

# An answer field runs to the end of the first line that has anything in it.
_FIELD = re.compile(r"\banswer[* ]*:[*\s]*(.*)", re.IGNORECASE)
_DECIMAL = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_NUMBER = re.compile(
    rf"(?P<minus>[-\u2212](?=\S))?(?:\\?[$€£])?"
    rf"(?:\\[dt]?frac\{{(?P<top>\d+)\}}\{{(?P<bottom>\d+)\}}|(?P<value>{_DECIMAL})(?:/(?P<by>\d+))?)"
)
# A sum that is restated, and words in place of its "=": 47 multiplied by 11 is 517.
_OPERATOR = r"[-+*/x\u00d7\u00f7\u2212]|plus|minus|times|(?:multiplied|divided) by"
_RESTATED = re.compile(
    rf"(?:{_DECIMAL})(?: *(?:{_OPERATOR}) *(?:{_DECIMAL}))+ (?:equals|is equal to|is) (?=[-*$]*\d)"
)
_OPERATOR_AT_END = re.compile(r"(?:[-+/\u00d7\u00f7^]|\s[*x])\s*$")
_APOSTROPHES = str.maketrans("\u2018\u2019", "''")


@dataclass(frozen=True)
class Grade:
    correct: bool | None
    reason: str | None = None  # why the response is unusable


def grade(kind: Kind, response: str, references: Sequence[str], question: str = "") -> Grade:
    """Whether the response gives one of the references, or why that cannot be told."""
    if "<think>" in response and "</think>" not in response:
        return Grade(None, "The model never finished thinking.")
    answer = response.rpartition("</think>")[2]
    if not re.search(r"\w", answer):
        return Grade(None, "The answer is empty.")
    if kind == "name":
        return _name(answer, references, question)
    if kind == "choice":
        return Grade(answer.strip(" .()\n").upper() in references)
    found = _final_number(response)
    if found is None:
        return Grade(None, NO_NUMBER)
    expected = (value for value in map(number, references) if value is not None)
    return Grade(any(_same(found[0], value) for value in expected))


def grade_begun(kind: Kind, response: str, question: Question, start: str) -> Grade:
    """A name is sought in the model's own words alone, and a number after its label."""
    own = response.removeprefix(start.strip())
    return grade(kind, own if kind == "name" else response, question.references, question.text)


def grade_logged(kind: Kind, answer: LoggedAnswer, question: Question, start: str) -> Grade:
    """The log's own grade, where it has one."""
    if answer.unusable or (answer.correct is not None and answer.response):
        return Grade(answer.correct, answer.unusable or None)
    return grade_begun(kind, answer.response, question, start)


def answer_end(kind: Kind, response: str) -> int:
    """Where the answer ends: with its number, or else before one final full stop."""
    if kind == "numeric" and (found := _final_number(response)):
        return found[1]
    return len(response.rstrip().removesuffix(".").rstrip()) or len(response)


def number(text: str) -> Fraction | None:
    """The value of a text that is one number, such as `1,234`, `$18` or `-3.0`."""
    match = _NUMBER.fullmatch(text.strip())
    return _value(match) if match else None


def contains(text: str, name: str) -> bool:
    """As whole words, so that Niger is not in Nigeria; case, accents and spacing aside."""
    wanted = fold(name)
    return bool(wanted and re.search(rf"(?<!\w){re.escape(wanted)}(?!\w)", fold(text)))


def fold(text: str) -> str:
    """Without case, accents or extra spaces."""
    decomposed = unicodedata.normalize("NFKD", text.casefold().translate(_APOSTROPHES))
    return " ".join("".join(c for c in decomposed if not unicodedata.combining(c)).split())


def _name(answer: str, references: Sequence[str], question: str) -> Grade:
    """A wrong grade makes a false conflict, so the two kinds that often get one are left out."""
    said = _words(answer)
    if held := [reference for reference in references if contains(answer, reference)]:
        if all(contains(question, name) and said != _words(name) for name in held):
            return Grade(None, "It holds a reference only by repeating words of the question.")
        return Grade(True)
    if not said <= _words(question) and any(said < _words(name) for name in references):
        return Grade(None, "It is only a part of a reference, and may be its short form.")
    return Grade(False)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", fold(text)))


def _final_number(response: str) -> tuple[Fraction, int] | None:
    """The value that the answer fields agree on, and where it last ends."""
    after_thinking = len(response) - len(response.rpartition("</think>")[2])
    found = []
    for field in _FIELD.finditer(response, after_thinking):
        restated = _RESTATED.match(response, *field.span(1))
        start = restated.end() if restated else field.start(1)
        start = max(start, response.rfind("=", *field.span(1)) + 1)
        numbers = list(_NUMBER.finditer(response, start, field.end(1)))
        value = _value(numbers[0]) if len(numbers) == 1 else None
        if value is None or _OPERATOR_AT_END.search(field[1]):
            return None
        found.append((value, numbers[0].end()))
    return found[-1] if len({value for value, _ in found}) == 1 else None


def _value(match: re.Match[str]) -> Fraction | None:
    top, bottom = (
        Fraction(Decimal(digits.replace(",", "")))
        for digits in (match["top"] or match["value"], match["bottom"] or match["by"] or "1")
    )
    return top / bottom * (-1 if match["minus"] else 1) if bottom else None


def _same(answer: Fraction, reference: Fraction) -> bool:
    """A float's rounding is forgiven, but never a long number's last digit."""
    return abs(answer - reference) <= min(abs(reference) / 10**8, Fraction(1, 10**6))
