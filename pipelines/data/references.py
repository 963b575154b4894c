"""What a table's reference answers are: numbers, names, or options of a forced choice."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal

from probescope.pipelines.data.cells import code
from probescope.pipelines.data.grading import number
from probescope.pipelines.data.question_table import QuestionTable
from probescope.pipelines.data.records import LETTERS, Kind

_MISSING = ("nan", "n/a", "na", "null", "none", "inf", "-inf", "infinity", "-infinity", "-")
_EITHER_WAY = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # thousands, or three decimals
_DECIMAL_COMMA = re.compile(r"-?(\d+|[1-9]\d{0,2}([. ]\d{3})+),\d+(e[+-]?\d+)?", re.IGNORECASE)
_POINTED_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(\.\d{3})+")
_SPACED_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}( \d{3})+(\.\d+)?")
_EXPONENT = re.compile(r"[+-]?\d+(\.\d+)?e[+-]?\d{1,2}", re.IGNORECASE)


def free_references(
    table: QuestionTable, rows: Sequence[int], given: Kind | None
) -> tuple[Kind, dict[int, list[str]]]:
    """The kind of these rows, and each one's references."""
    written = {row: table.references(row) for row in rows}
    texts = {text for own in written.values() for text in own}
    if given == "name" or not texts:
        return given or "name", written
    spellings = {text: unicodedata.normalize("NFKC", text) for text in texts}
    clear = [text for text in spellings.values() if not _EITHER_WAY.fullmatch(text)]
    comma = any(map(_DECIMAL_COMMA.fullmatch, clear))
    point = any(re.fullmatch(r"-?[\d,]*\.\d+", text) for text in clear)
    numbers = {
        text: _number(each, comma and not (point and _EITHER_WAY.fullmatch(each)))
        for text, each in spellings.items()
    }
    others = [row for row in rows if any(numbers[text] is None for text in written[row])]
    words = [row for row in others if code(written[row][0]) not in _MISSING]
    if not given and (len(words) > len(rows) / 2 or not any(numbers.values())):
        return "name", written
    if others:
        raise table.table.fault(
            others[0], "the reference is not a number. Correct it, or add --kind name."
        )
    # Semicolons between the cells are a sign of decimal commas.
    if comma == point and (comma or table.table.separator == ";"):
        for row in rows:
            for text in filter(_EITHER_WAY.fullmatch, written[row]):
                whole, decimals = re.split("[.,]", text)
                raise table.table.fault(
                    row,
                    f"the reference {text} is ambiguous. "
                    f"Write {whole}{decimals} or {whole}.{decimals}0.",
                )
    return "numeric", {row: [str(numbers[text]) for text in own] for row, own in written.items()}


def letter(text: str) -> str | None:
    """Of "b", "B." or "(B)"."""
    found = text.strip(" .()").upper()
    return found if len(found) == 1 and found in LETTERS else None


def marked_letter(text: str) -> str | None:
    """Also of "(B) robin" and "B) robin"."""
    found = re.match(r"\(?([A-J])\) ", text)
    return found[1] if found else letter(text)


def right_letters(
    table: QuestionTable, options: Mapping[int, Sequence[str]], codes: Mapping[str, str]
) -> dict[int, str]:
    """Each row's right option. The whole column decides between letters, texts and positions."""
    given = {}
    for row in options:
        given[row], *more = table.references(row)
        if more:
            raise table.table.fault(row, "a forced choice has one right option. Keep one.")

    def at(row: int, position: int) -> str | None:
        return LETTERS[position] if 0 <= position < len(options[row]) else None

    def named(row: int, text: str) -> str | None:
        return at(row, LETTERS.index(found)) if (found := marked_letter(text)) else None

    def among(row: int, texts: Sequence[str]) -> str | None:
        for spell in (str, code):
            if len(found := [n for n, x in enumerate(texts) if spell(x) == spell(given[row])]) == 1:
                return at(row, found[0])
        return None

    def counted(row: int, first: int) -> str | None:
        text = code(given[row])
        return at(row, int(text) - first) if re.fullmatch(r"\d{1,2}", text) else None

    meanings = {code(value): meaning for value, meaning in codes.items()}
    if meanings:
        found = {row: named(row, meanings.get(code(text), text)) for row, text in given.items()}
    else:
        found = {
            row: among(row, table.option_names(row)) or named(row, given[row]) for row in given
        }
    if not meanings and not all(found.values()):
        by_text = {row: among(row, options[row]) for row in given}
        readings = [by_text, *({row: counted(row, first) for row in given} for first in (0, 1))]
        whole = [reading for reading in readings if all(reading.values())]
        if not whole:  # some letters and some texts
            found = {
                row: found[row] or (None if counted(row, 0) or counted(row, 1) else by_text[row])
                for row in given
            }
        elif all(reading == whole[0] for reading in whole):
            found = whole[0]
    for row in (row for row in given if not found[row]):
        letters = LETTERS[: len(options[row])]
        example = ",".join(f"{position}={each}" for position, each in enumerate(letters))
        raise table.table.fault(
            row,
            f"{given[row][:40]!r} names no option for certain. Give its letter, A to "
            f"{letters[-1]}, or say what the codes mean, as in --labels {example}.",
        )
    return {row: str(right) for row, right in found.items()}


def _number(text: str, decimal_comma: bool) -> str | None:
    """In one spelling, however a spreadsheet wrote it."""
    if decimal_comma and (_DECIMAL_COMMA.fullmatch(text) or _POINTED_THOUSANDS.fullmatch(text)):
        text = re.sub(r"[. ]", "", text).replace(",", ".")
    elif _SPACED_THOUSANDS.fullmatch(text):
        text = text.replace(" ", "")
    if _EXPONENT.fullmatch(text):
        text = f"{Decimal(text):f}"
    if number(text) is None:
        return None
    return re.sub(r"\.0*$|(\.\d*[1-9])0+$", r"\1", text.replace(",", ""))
