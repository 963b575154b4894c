"""What tables of questions and of answers share: cells by role, and what the references are."""

import itertools
import re
import unicodedata
from collections.abc import Mapping, Sequence
from decimal import Decimal
from functools import cached_property
from typing import Any

from probescope.errors import ProbescopeError
from probescope.pipelines.core.examples import LETTERS, Kind
from probescope.pipelines.core.settings import QuestionRole
from probescope.pipelines.data.cells import cell_text, code, structured
from probescope.pipelines.data.column_roles import find_roles
from probescope.pipelines.data.column_words import is_plural, unwrapped
from probescope.pipelines.data.conversations import exchange
from probescope.pipelines.data.grading import number
from probescope.pipelines.data.table import Table, is_chat

MAX_CHARACTERS = 20_000
MAX_RESPONSE_CHARACTERS = 100_000

_SHEET_ERROR = re.compile(r"#(N/A|DIV/0!|REF!|VALUE!|NAME\?|NUM!|NULL!)")
_MARKS = (r"(?<!\S)\({}\)[.:]?\s*", r"(?m)^[ \t]*{}[.):]\s+", r"(?<!\S){}[.)]\s+")
_BETWEEN_ANSWERS = r"[;\n]|\s\|\s|(?<=\w)\|(?=\w)"
_ASKS_FOR_ANSWER = re.compile(r"\n\s*(the |my )?answer( is)?\s*:?\s*\(?$", re.IGNORECASE)
_ANNOUNCES_OPTIONS = re.compile(r"(?<!\S)(Answer )?([Cc]hoices|[Oo]ptions):$")

_MISSING = ("nan", "n/a", "na", "null", "none", "inf", "-inf", "infinity", "-infinity", "-")
_EITHER_WAY = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # thousands, or three decimals
_DECIMAL_COMMA = re.compile(r"-?(\d+|[1-9]\d{0,2}([. ]\d{3})+),\d+(e[+-]?\d+)?", re.IGNORECASE)
_POINTED_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}(\.\d{3})+")
_SPACED_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}( \d{3})+(\.\d+)?")
_EXPONENT = re.compile(r"[+-]?\d+(\.\d+)?e[+-]?\d{1,2}", re.IGNORECASE)


class QuestionTable:
    """Questions, or with `log` answers too, whose cells are read by role."""

    def __init__(self, table: Table, chosen: Mapping[QuestionRole, str], *, log: bool) -> None:
        self.table, self.exported = table, log and is_exported(table)
        self._reply: QuestionRole = "response" if log else "reference"
        self.roles = find_roles(table, "answers" if log else "questions", chosen)
        self.columns = columns = self.roles.columns
        if self.exported:
            self.roles.witnesses.clear()
        if columns.get("context") == columns.get("question"):
            columns.pop("context", None)
        # A conversation gives the question, and its reply the answer, where no column does.
        if "messages" in columns:
            chat = columns.pop("messages")
            replies = is_chat(table.rows[0][chat]) and exchange(table, 0, chat)[1] is not None
            if "messages" in chosen or (log and replies) or "question" not in columns:
                columns["question"] = chat
                own = columns.get(self._reply)
                stands_in = own in (None, "label", "correct")
                if replies and self._reply not in chosen and stands_in:
                    columns[self._reply] = chat
        self.chats = {name for name in columns.values() if is_chat(table.rows[0][name])}

        if not self.exported:
            self._refuse_commas_between_references()

    def _refuse_commas_between_references(self) -> None:
        """A cell such as "Paris, France" may be one answer or two."""
        for column in filter(is_plural, self.roles.every("reference")):
            cells = [structured(row[column]) for row in self.table.rows]
            texts = [cell for cell in cells if isinstance(cell, str) and cell]
            separated = any(re.search(_BETWEEN_ANSWERS, text) for text in texts)
            unclear = 2 * sum(", " in text for text in texts) > len(cells) and not separated
            if unclear and "reference" not in self.roles.chosen:
                raise ProbescopeError(
                    f"{self.table.path}: the commas in '{column}' may separate several answers. "
                    f"Put ; between answers, or if each cell is one, add --columns "
                    f"reference={column}."
                )

    @cached_property
    def other_columns(self) -> list[str]:
        """Those that have no role."""
        return self.roles.free()

    def __len__(self) -> int:
        return len(self.table.rows)

    def cell(self, row: int, role: QuestionRole) -> Any:
        column = self.columns.get(role)
        if column in self.chats:
            asked, reply = exchange(self.table, row, str(column))
            return reply if role == self._reply else asked
        cell = self.table.rows[row][column] if column else None
        return unwrapped(cell) if role == "response" else cell

    def text(self, row: int, role: QuestionRole) -> str:
        return self._text(row, self.cell(row, role), role)

    def plain(self, row: int, column: str) -> str:
        """The text in a column that has no role, and may be absent."""
        return self._text(row, self.table.rows[row].get(column), column)

    def question(self, row: int) -> str:
        context, question = self.text(row, "context"), self.text(row, "question")
        if not (context or question):
            raise self.table.fault(row, "the question is empty. Fill it in, or delete the row.")
        return in_context(context, question)

    def references(self, row: int) -> list[str]:
        # A worked solution ends on "#### 72".
        texts = [text.rpartition("####")[2].strip() for text in self.listed(row, "reference")]
        if error := next(filter(_SHEET_ERROR.fullmatch, texts), None):
            raise self.table.fault(row, f"the reference is the spreadsheet error {error}. Fix it.")
        return list(filter(None, texts))

    def options(self, row: int) -> list[str]:
        options = self.listed(row, "options")
        while options and not options[-1]:
            options.pop()
        return options

    def option_names(self, row: int) -> list[str]:
        """What the row itself calls its options, as in {"text": [...], "label": ["1", "2"]}."""
        cell = structured(self.cell(row, "options"))
        if isinstance(cell, list):
            return [cell_text(item.get("label")) for item in cell if isinstance(item, dict)]
        names = cell.get("label", cell) if isinstance(cell, dict) else ()
        return list(map(cell_text, names)) if isinstance(names, list | dict) else []

    def listed(self, row: int, role: QuestionRole) -> list[str]:
        """From each of the role's columns: a list, a list written as text, or one value."""
        columns = self.roles.every(role)
        if role == "options" and len(columns) > 1:
            return [self._text(row, self.table.rows[row][c], "option") for c in columns]
        items = []
        for at, column in enumerate(columns):
            cell = self.table.rows[row][column] if at else self.cell(row, role)
            own = _items(cell, role)
            if is_plural(column) and isinstance(cell, str) and own == [cell] and not self.exported:
                own = [part for part in re.split(_BETWEEN_ANSWERS, cell) if part.strip()]
            items += own
        texts = [self._text(row, item, role) for item in items]
        return list(filter(None, texts)) if len(columns) > 1 else texts

    def _text(self, row: int, cell: Any, role: str) -> str:
        limit = MAX_RESPONSE_CHARACTERS if role == "response" else MAX_CHARACTERS
        return self.table.text(row, cell, role, limit, verbatim=self.exported)


def in_context(context: str, question: str) -> str:
    """The question after its context, as one text."""
    if not (context and question):
        return context or question
    return f"{context}{'' if context[-1] in '.,?!:' else '.'} {question}"


def lettered_options(question: str) -> tuple[str, list[str]]:
    """A question without the options (A), (B)... that it lists itself, and those options."""
    text = _ASKS_FOR_ANSWER.sub("", question)
    for mark, letters in itertools.product(_MARKS, (LETTERS, LETTERS.lower())):
        marks = list(re.finditer(mark.format(letters[0]), text))[-1:]
        for letter in letters[1:] if marks else ():
            if not (found := re.compile(mark.format(letter)).search(text, marks[-1].end())):
                break
            marks.append(found)
        if len(marks) > 1:
            last, _, after = text[marks[-1].end() :].partition("\n")
            options = [text[a.end() : b.start()] for a, b in itertools.pairwise(marks)]
            stem = _ANNOUNCES_OPTIONS.sub("", text[: marks[0].start()].strip()).strip()
            return f"{stem}\n{after.strip()}".strip(), [x.strip() for x in (*options, last)]
    return question, []


def _items(cell: Any, role: QuestionRole) -> list[Any]:
    items = structured(cell)
    if isinstance(items, dict):
        if role == "options" and "".join(map(str, items)).upper() in LETTERS:
            return list(items.values())
        fields = {str(key).casefold(): value for key, value in items.items()}
        inner = [fields[key] for key in ("text", "value", "aliases") if key in fields]
        return [x for each in inner for x in (each if isinstance(each, list) else [each])] or [cell]
    if isinstance(items, list):
        return [item.get("text", item) if isinstance(item, dict) else item for item in items]
    return [] if items is None else [items]


def is_exported(table: Table) -> bool:
    """Whether it is a run's own `answer_log`."""
    return {"prompt_template", "question_id"} <= set(table.columns)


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
            raise table.table.fault(
                row,
                "a forced choice has one right option. Give its letter, text or position alone, "
                "and not a list of options or of flags.",
            )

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
