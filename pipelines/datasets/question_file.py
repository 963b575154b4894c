"""Questions and their reference answers, from a user's table."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from probescope.errors import ProbescopeError
from probescope.pipelines.cache import digest
from probescope.pipelines.datasets.grading import fold, number
from probescope.pipelines.datasets.question_source import QuestionSource, Role
from probescope.pipelines.datasets.records import LETTERS, Kind, Question
from probescope.pipelines.datasets.table_file import Table, cell_text, read_table

MAX_CHARACTERS = 20_000

_USUAL: dict[Role, tuple[str, ...]] = {
    "question": ("question", "prompt", "query", "problem", "qtext", "input"),
    "reference": (
        *("reference", "references", "reference_answer", "reference_answers", "correct_answer"),
        *("gold", "gold_answer", "ground_truth", "target", "answer", "answers"),
    ),
    "options": ("options", "choices"),
    "response": ("response", "completion", "output", "generation", "model_answer", "answer"),
    "correct": ("objective_correctness", "correct", "is_correct", "grade", "label"),
    "p_judge": ("p_judge", "p_self_judgement"),
    "id": ("question_id",),
    "pair": ("pair_id",),
    "domain": ("domain",),
}


class QuestionTable:
    """A table whose columns are known by their roles."""

    def __init__(self, path: Path, source: QuestionSource) -> None:
        named = source.columns or {}
        usual = [name for names in _USUAL.values() for name in names]
        self.table: Table = read_table(path, [*usual, *named.values()])
        self.columns = {role: self.table.find(*names) for role, names in _USUAL.items()}
        for role, name in named.items():
            self.columns[role] = self.table.find(name)
            self.require(role)

    def __len__(self) -> int:
        return len(self.table.rows)

    def require(self, role: Role) -> None:
        if self.columns[role] is None:
            raise ProbescopeError(
                f"{self.table.path} has no {role} column among {', '.join(self.table.columns)}. "
                f"Call one '{_USUAL[role][0]}', or name it in the study with "
                f'columns = {{ {role} = "..." }}.'
            )

    def cell(self, row: int, role: Role) -> Any:
        column = self.columns[role]
        return self.table.rows[row][column] if column else None

    def text(self, row: int, role: Role) -> str:
        text = cell_text(self.cell(row, role))
        if len(text) > MAX_CHARACTERS:
            raise self.fault(row, f"the {role} is over {MAX_CHARACTERS:,} characters. Shorten it.")
        if not text and role == "question":
            raise self.fault(row, "the question is empty. Fill it in, or delete the row.")
        return text

    def references(self, row: int) -> list[str]:
        # A worked solution ends on "#### 72", and a spreadsheet may write 2.5 as "2,5".
        texts = (
            text.rpartition("####")[2].strip() for text in _listed(self.cell(row, "reference"))
        )
        return [re.sub(r"^(-?\d+),(\d{1,2})$", r"\1.\2", text) for text in texts if text]

    def options(self, row: int) -> list[str]:
        if self.columns["options"]:
            return _listed(self.cell(row, "options"))
        columns = (self.table.find(c, f"option_{c}", f"choice_{c}") for c in LETTERS)
        options = [cell_text(self.table.rows[row][column]) for column in columns if column]
        while options and not options[-1]:
            options.pop()
        return options

    def free_response_kind(self, rows: Sequence[int], given: Kind | None) -> Kind:
        others = [row for row in rows if any(number(r) is None for r in self.references(row))]
        kind = given or ("numeric" if len(others) <= len(rows) / 10 else "name")
        if kind == "numeric" and others:
            raise self.fault(
                others[0], 'the reference is not a number. Correct it, or set kind = "name".'
            )
        return kind

    def fault(self, row: int, problem: str) -> ProbescopeError:
        return ProbescopeError(f"{self.table.where(row)}: {problem}")


def read_questions(path: Path, source: QuestionSource, seed: int) -> tuple[Kind, list[Question]]:
    table = QuestionTable(path, source)
    table.require("question")
    table.require("reference")
    rows = range(len(table))
    for row in rows:
        if not table.references(row):
            raise table.fault(row, "the reference answer is empty. Fill it in, or delete the row.")
    if source.kind == "choice" or (source.kind is None and table.options(0)):
        questions = (_choice(table, row) for row in rows)
        return "choice", shuffled({q.id: q for q in questions}.values(), seed)
    pairs = [(table.text(row, "question"), ref) for row in rows for ref in table.references(row)]
    return table.free_response_kind(rows, source.kind), merged(pairs, seed)


def make_question(text: str, references: Iterable[str], options: Sequence[str] = ()) -> Question:
    text, options = text.strip(), tuple(option.strip() for option in options)
    return Question(digest(text, options)[:16], text, tuple(sorted(set(references))), options)


def merged(pairs: Iterable[tuple[str, str]], seed: int) -> list[Question]:
    """From (question, reference) pairs. A repeated question is one, with all its references."""
    texts: dict[str, set[str]] = defaultdict(set)
    references: dict[str, set[str]] = defaultdict(set)
    for text, reference in pairs:
        texts[fold(text)].add(text.strip())
        references[fold(text)].add(reference.strip())
    return shuffled([make_question(min(texts[key]), references[key]) for key in texts], seed)


def shuffled(questions: Iterable[Question], seed: int) -> list[Question]:
    """In an order that the file's does not affect, so that any first part is a random sample."""
    return sorted(questions, key=lambda question: digest(seed, question.id))


def _choice(table: QuestionTable, row: int) -> Question:
    options, reference = table.options(row), table.references(row)[0]
    if not 2 <= len(options) <= len(LETTERS):
        raise table.fault(row, f"give 2 to {len(LETTERS)} options, as a list or in columns A, B...")
    letters = list(LETTERS[: len(options)])
    if reference.upper() in letters:
        return make_question(table.text(row, "question"), [reference.upper()], options)
    # A small number could as well be a position, counted from 0 or from 1.
    could_be_position = reference.isdecimal() and int(reference) <= len(options)
    if options.count(reference) != 1 or could_be_position:
        raise table.fault(
            row, f"'{reference}' names no option for certain. Give its letter, A to {letters[-1]}."
        )
    return make_question(table.text(row, "question"), [letters[options.index(reference)]], options)


def _listed(cell: Any) -> list[str]:
    """A list, a list written as JSON, or one value."""
    if isinstance(cell, str) and cell.lstrip().startswith("["):
        with suppress(json.JSONDecodeError):
            cell = json.loads(cell)
    return [cell_text(item) for item in (cell if isinstance(cell, list) else [cell])]
