"""A table of questions or of answers, whose columns are known by their roles."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

from probescope.errors import ProbescopeError
from probescope.pipelines.data.cells import cell_text, structured
from probescope.pipelines.data.chat_rows import exchange, is_chat
from probescope.pipelines.data.column_roles import find_roles, is_plural, unwrapped
from probescope.pipelines.data.exported_log import is_exported
from probescope.pipelines.data.question_source import Role
from probescope.pipelines.data.records import LETTERS
from probescope.pipelines.data.table import Table

MAX_CHARACTERS = 20_000
MAX_RESPONSE_CHARACTERS = 100_000

_SHEET_ERROR = re.compile(r"#(N/A|DIV/0!|REF!|VALUE!|NAME\?|NUM!|NULL!)")
_MARKS = (r"(?<!\S)\({}\)[.:]?\s*", r"(?m)^[ \t]*{}[.):]\s+", r"(?<!\S){}[.)]\s+")
_BETWEEN_ANSWERS = r"[;\n]|\s\|\s|(?<=\w)\|(?=\w)"
_ASKS_FOR_ANSWER = re.compile(r"\n\s*(the |my )?answer( is)?\s*:?\s*\(?$", re.IGNORECASE)
_ANNOUNCES_OPTIONS = re.compile(r"(?<!\S)(Answer )?([Cc]hoices|[Oo]ptions):$")


class QuestionTable:
    def __init__(self, table: Table, chosen: Mapping[Role, str], *, log: bool) -> None:
        self.table, self.exported = table, log and is_exported(table)
        self._reply: Role = "response" if log else "reference"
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

    def __len__(self) -> int:
        return len(self.table.rows)

    def cell(self, row: int, role: Role) -> Any:
        column = self.columns.get(role)
        if column in self.chats:
            asked, reply = exchange(self.table, row, str(column))
            return reply if role == self._reply else asked
        cell = self.table.rows[row][column] if column else None
        return unwrapped(cell) if role == "response" else cell

    def text(self, row: int, role: Role) -> str:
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

    def listed(self, row: int, role: Role) -> list[str]:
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


def _items(cell: Any, role: Role) -> list[Any]:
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
