"""A table of questions or of answers, whose columns are known by their roles."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from probescope.pipelines.datasets.cells import cell_text, structured
from probescope.pipelines.datasets.chat_rows import CHAT_COLUMNS, exchange, is_chat
from probescope.pipelines.datasets.exported_log import is_exported
from probescope.pipelines.datasets.question_source import Role
from probescope.pipelines.datasets.records import LETTERS
from probescope.pipelines.datasets.table import Table

MAX_CHARACTERS = 20_000
MAX_RESPONSE_CHARACTERS = 100_000

_REFERENCES = (
    *("reference", "references", "reference_answer", "reference_answers", "correct_answer"),
    *("best_answer", "answerkey", "answer_key", "gold", "gold_answer", "ground_truth", "target"),
    *("answer", "answers"),
)
_SHARED: dict[Role, tuple[str, ...]] = {
    "question": ("question", "prompt", "query", "problem", "qtext", "input", "instruction"),
    "context": ("context", "body", "passage", "instruction"),
    "messages": CHAT_COLUMNS,
    "options": ("options", "choices"),
}
QUESTION_ROLES: dict[Role, tuple[str, ...]] = _SHARED | {
    "reference": (*_REFERENCES, "label", "correct", "output", "completion"),
    "wrong": ("best_incorrect_answer", "incorrect_answer", "wrong_answer", "distractors"),
}
LOG_ROLES: dict[Role, tuple[str, ...]] = _SHARED | {
    "reference": _REFERENCES,
    "response": ("response", "completion", "output", "generation", "model_answer", "answer"),
    "correct": ("objective_correctness", "correct", "is_correct", "grade", "label"),
    "p_judge": ("p_judge", "p_self_judgement"),
    "id": ("question_id",),
    "pair": ("pair_id",),
    "domain": ("domain",),
}
QUESTION_COLUMNS = tuple(
    name for roles in (QUESTION_ROLES, LOG_ROLES) for names in roles.values() for name in names
)
_SHEET_ERROR = re.compile(r"#(N/A|DIV/0!|REF!|VALUE!|NAME\?|NUM!|NULL!)")


class QuestionTable:
    def __init__(self, table: Table, chosen: Mapping[Role, str], *, log: bool) -> None:
        self.table, self.exported = table, log and is_exported(table)
        self._reply: Role = "response" if log else "reference"
        self.columns = columns = table.roles(LOG_ROLES if log else QUESTION_ROLES, chosen)
        if columns.get("context") == columns.get("question"):
            columns.pop("context", None)
        # A conversation gives the question, and its reply the answer, where no column does.
        if "messages" in columns:
            chat = columns.pop("messages")
            replies = is_chat(table.rows[0][chat]) and exchange(table, 0, chat)[1] is not None
            if "messages" in chosen or (log and replies) or "question" not in columns:
                columns["question"] = chat
                stand_ins = ("answer",) if log else ("label", "correct")
                if replies and self._reply not in chosen:
                    own = columns.get(self._reply)
                    columns[self._reply] = chat if own in (None, *stand_ins) else str(own)
        self.chats = {name for name in columns.values() if is_chat(table.rows[0][name])}
        # A column called "answer" is the response where no other is.
        if log and columns.get("reference") == columns.get("response"):
            columns.pop("reference", None)
        named = ((c, f"option_{c}", f"choice_{c}", f"option{c}", f"choice{c}") for c in LETTERS)
        lettered = [table.find(*names) for names in named]
        self.option_columns = [] if "options" in (*columns, *chosen) else [*filter(None, lettered)]
        if len(self.option_columns) < 2:
            self.option_columns = []

    def __len__(self) -> int:
        return len(self.table.rows)

    def require(self, *roles: Role) -> None:
        for role in roles:
            if role not in self.columns:
                raise self.table.missing(role)

    def cell(self, row: int, role: Role) -> Any:
        column = self.columns.get(role)
        if column in self.chats:
            asked, reply = exchange(self.table, row, str(column))
            return reply if role == self._reply else asked
        return self.table.rows[row][column] if column else None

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
        cells = (self.table.rows[row][column] for column in self.option_columns)
        options = self.listed(row, "options") or [self._text(row, c, "option") for c in cells]
        while options and not options[-1]:
            options.pop()
        return options

    def option_names(self, row: int) -> list[str]:
        """What the row itself calls its options, as in {"text": [...], "label": ["1", "2"]}."""
        cell = structured(self.cell(row, "options"))
        names = cell.get("label", cell) if isinstance(cell, dict) else ()
        return list(map(cell_text, names)) if isinstance(names, list | dict) else []

    def listed(self, row: int, role: Role) -> list[str]:
        """A list, a list written as text, or one value."""
        cell = self.cell(row, role)
        items = structured(cell)
        if isinstance(items, dict):
            by_letter = role == "options" and "".join(map(str, items)).upper() in LETTERS
            inner = [items[key] for key in ("text", "value", "aliases") if key in items]
            items = list(items.values()) if by_letter else _flat(inner) if inner else cell
        items = [] if items is None else items if isinstance(items, list) else [items]
        return [self._text(row, item, role) for item in items]

    def _text(self, row: int, cell: Any, role: str) -> str:
        limit = MAX_RESPONSE_CHARACTERS if role == "response" else MAX_CHARACTERS
        return self.table.text(row, cell, role, limit, verbatim=self.exported)


def in_context(context: str, question: str) -> str:
    if not (context and question):
        return context or question
    return f"{context}{'' if context[-1] in '.,?!:' else '.'} {question}"


def _flat(values: Sequence[Any]) -> list[Any]:
    return [item for value in values for item in (value if isinstance(value, list) else [value])]
