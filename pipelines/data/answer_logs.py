"""Answers made elsewhere, with or without their grades and the model's judgement.

A run's own export also holds its settings and order, so that the run can be made again.
"""

import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast, get_args

from pydantic import ValidationError

from probescope.errors import ProbescopeError
from probescope.pipelines.core.examples import Kind, Label, LoggedAnswer, Question, without_options
from probescope.pipelines.core.settings import QuestionSource
from probescope.pipelines.data.cells import cell_text, code, short_cells, truth_value
from probescope.pipelines.data.column_words import label_cells
from probescope.pipelines.data.grading import fold, grade_begun
from probescope.pipelines.data.labels import LabelColumn, read_labels
from probescope.pipelines.data.question_table import (
    QuestionTable,
    free_references,
    is_exported,
    letter,
    right_letters,
)
from probescope.pipelines.data.questions import make_question
from probescope.pipelines.data.table import Table

_LEAST_REVERSED = 4
_NO_GRADE = "The log grades it as neither correct nor wrong."

_SETTINGS = {
    "kind": "kind",
    "prompt": "prompt_template",
    "answer_start": "answer_start",
    "max_new_tokens": "max_new_tokens",
}
EXPORTED_COLUMNS = (
    "run",
    "sample",
    "question_number",
    "unusable",
    "judged_by",
    *_SETTINGS.values(),
)
_ESCAPED = re.compile(r"'+ *[=+\-@\t\r\n]")


@dataclass(frozen=True)
class LoggedDomain:
    """The answers that a log gives under one domain's name."""

    name: str  # empty where the log gives none
    kind: Kind
    questions: list[Question]  # in the table's order, or the exported run's
    source: QuestionSource  # with the settings that the log holds
    ordered: bool  # whether that is the order to keep
    both: Counter[tuple[bool, bool]]  # the log's grade, and the one that its references give
    notes: tuple[str, ...]

    @property
    def disagreements(self) -> int:
        return self.both[True, False] + self.both[False, True]


def read_answers(
    table: Table, given: QuestionSource
) -> tuple[list[LoggedDomain], QuestionTable, LabelColumn]:
    """The log's domains, its cells by role, and its own grade of each row."""
    log = QuestionTable(unescaped(table), given.columns or {}, log=True)
    log.roles.require("question", "response")
    if not log.columns.keys() & {"correct", "reference"}:
        raise ProbescopeError(
            f"{table.path} has no reference column to grade against, and no grades. Add a column "
            "called 'reference', or 'correct' with 1 or 0, or name one: --columns correct=NAME."
        )
    grades = LabelColumn([None] * len(log))
    if "correct" in log.columns:
        said = (given.labels or {}).items()
        meanings = {value: cast(Label, x) for value, x in said if x in get_args(Label)}
        grades = read_labels(log.roles, "correct", meanings)
    domains = list(_domains(log, given, grades))
    if log.roles.is_open("correct"):
        _refuse_unnamed_grades(log, given)
    return domains, log, grades


def _refuse_unnamed_grades(log: QuestionTable, given: QuestionSource) -> None:
    """A flag of any name that nearly follows our grades, either way round, may be the user's."""
    for column in log.roles.witnesses:
        flags = list(map(truth_value, label_cells(log.table, column)))
        if not {True, False} <= set(flags):
            continue
        supposed = LabelColumn([None if x is None else "true" if x else "false" for x in flags])
        both = sum((domain.both for domain in _domains(log, given, supposed)), Counter())
        cells = dict(zip(flags, label_cells(log.table, column), strict=True))
        for turned in (False, True):
            differing = sum(n for (theirs, ours), n in both.items() if (theirs != ours) != turned)
            if differing and min(both[x != turned, x] for x in (True, False)) >= 2 * differing:
                raise ProbescopeError(
                    f"{log.table.path}: '{column}' may hold grades, since it nearly follows those "
                    f"that '{log.columns['reference']}' gives. Read it, with --columns "
                    f"correct={column} --labels {cells[not turned]}=true,{cells[turned]}=false"
                    ", or read no grades, with --columns correct=."
                )


def _domains(
    log: QuestionTable, given: QuestionSource, grades: LabelColumn
) -> Iterator[LoggedDomain]:
    numbers = [_exported_number(log, row, "question_number") for row in range(len(log))]
    ordered = any(number is not None for number in numbers)
    by_domain = defaultdict(list)
    for row in sorted(range(len(log)), key=lambda row: numbers[row] or math.inf):
        by_domain[log.text(row, "domain")].append(row)
    for name, rows in by_domain.items() if ordered else sorted(by_domain.items()):
        source = _with_stored_settings(log.table, rows, given) if log.exported else given
        if log.columns["question"] in log.chats and not source.prompt:
            source = source.model_copy(update={"prompt": "{question}"})  # all that the model saw
        kind, references = _references(log, rows, source)
        questions = [
            _question(log, own, kind, references, grades) for own in _by_question(log, rows, kind)
        ]
        both = _both_grades(kind, questions, source.answer_start or "")
        differing, notes = both[True, False] + both[False, True], [*grades.notes, *log.table.notes]
        reversed_ = all(both[x, not x] > 2 * both[x, x] for x in (True, False))
        if grades.assumed and reversed_ and differing >= _LEAST_REVERSED:
            raise ProbescopeError(
                f"{log.table.path}: '{log.columns['correct']}' is the opposite of what "
                f"'{log.columns['reference']}' gives, in {differing:,} of {both.total():,} rows. "
                "Say what its values mean, as in --labels 0=true,1=false."
            )
        if differing and not log.exported:
            notes.append(
                f"The log's grades are used. Grading against its references would disagree with "
                f"{differing:,} of {both.total():,}."
            )
        yield LoggedDomain(name, kind, questions, source, ordered, both, tuple(notes))


def _both_grades(
    kind: Kind, questions: Sequence[Question], start: str
) -> Counter[tuple[bool, bool]]:
    """The log's grade and ours, of the answers that have both."""
    pairs = (
        (answer.correct, grade_begun(kind, answer.response, question, start).correct)
        for question in questions
        for answer in question.answers
        if question.references and answer.correct is not None
    )
    return Counter((theirs, ours) for theirs, ours in pairs if ours is not None)


def _references(
    log: QuestionTable, rows: list[int], source: QuestionSource
) -> tuple[Kind, dict[int, list[str]]]:
    others = [row for row in rows if letter(log.text(row, "response")) is None]
    if source.kind == "choice" and others:
        raise log.table.fault(others[0], "the response to a forced choice must be a letter.")
    written = {row: log.references(row) for row in rows}
    if source.kind != "choice" and (source.kind or others):
        if source.kind and log.exported:
            return source.kind, written
        return free_references(log, rows, source.kind)
    letters = {row: [letter(text) or text for text in own] for row, own in written.items()}
    unclear = [row for row in rows if not all(map(letter, written[row]))]
    if unclear and all(map(log.options, unclear)):
        options = {row: log.options(row) for row in rows if written[row] and log.options(row)}
        codes = {
            value: meaning for value, meaning in (source.labels or {}).items() if letter(meaning)
        }
        letters |= {row: [right] for row, right in right_letters(log, options, codes).items()}
    elif ungraded := [row for row in unclear if not log.text(row, "correct")]:
        raise log.table.fault(ungraded[0], "the response is a letter. Give the reference's letter.")
    return "choice", letters


def _text(log: QuestionTable, row: int, kind: Kind) -> str:
    """Where a log of choices has both, its prompt is the one that lists the options."""
    options, prompt = log.options(row), log.table.find("prompt")
    if kind == "choice" and not options and prompt not in (None, log.columns["question"]):
        return log.plain(row, str(prompt))
    return without_options(log.question(row), options)


def _by_question(log: QuestionTable, rows: list[int], kind: Kind) -> list[list[int]]:
    """A question under several ids is one question, or it could be fitted on and also scored."""
    merge = kind != "choice" and not log.exported
    groups = defaultdict(list)
    asked_under: dict[str, Hashable] = {}
    for row in rows:
        asked, key = (fold(_text(log, row, kind)), tuple(log.options(row))), log.text(row, "id")
        if key and asked_under.setdefault(key, asked) != asked:
            raise log.table.fault(
                row, f"the id {key[:40]!r} also belongs to another question. Give each its own."
            )
        groups[asked if merge or not key else key].append(row)
    return list(groups.values())


def _question(
    log: QuestionTable,
    rows: list[int],
    kind: Kind,
    references: dict[int, list[str]],
    grades: LabelColumn,
) -> Question:
    right = [text for row in rows for text in references[row]]
    answers = [_answer(log, row, bool(right), grades.values[row]) for row in rows]
    if kind == "choice":
        answers = [replace(answer, response=str(letter(answer.response))) for answer in answers]
        if len({answer.response for answer in answers}) < len(answers):
            raise log.table.fault(rows[-1], "this question has one letter twice. Keep one row.")
    question = make_question(min(_text(log, r, kind) for r in rows), right, log.options(rows[0]))
    key = min(filter(None, (log.text(row, "id") for row in rows)), default=question.id)
    return replace(
        question,
        id=_restored_id(key, question.id) if log.exported else key,
        answers=_numbered(answers),
    )


def _numbered(answers: Sequence[LoggedAnswer]) -> tuple[LoggedAnswer, ...]:
    """In an order that the file's does not affect. Rows added to an export get new numbers."""
    by_number: dict[int, LoggedAnswer] = {}
    added = []
    for answer in sorted(answers, key=repr):
        if answer.sample is None or by_number.setdefault(answer.sample, answer) is not answer:
            added.append(answer)
    if not by_number:
        return tuple(added)
    by_number |= zip(itertools.count(max(by_number) + 1), added, strict=False)
    return tuple(replace(by_number[number], sample=number) for number in sorted(by_number))


def _answer(log: QuestionTable, row: int, has_reference: bool, grade: Label | None) -> LoggedAnswer:
    judged = code(log.text(row, "p_judge"))
    unusable = log.plain(row, "unusable") if log.exported and not grade else ""
    if not (grade or has_reference or unusable):
        raise log.table.fault(row, "it has no reference and no grade. Give one, or delete the row.")
    try:
        p_judge = float(judged.replace(",", ".")) if judged else None
    except ValueError:
        p_judge = -1.0
    if p_judge is not None and not 0 <= p_judge <= 1:
        raise log.table.fault(
            row, f"p_judge is {judged[:40]!r}. Give a probability from 0 to 1, or nothing."
        )
    return LoggedAnswer(
        log.text(row, "response"),
        {"true": True, "false": False}.get(grade or ""),
        p_judge,
        log.text(row, "pair"),
        _exported_number(log, row, "sample"),
        _NO_GRADE if grade == "neither" else unusable,
        judge_again=log.exported and code(log.table.rows[row].get("judged_by")) == "model",
        array_row=log.table.array_row(row),
        columns=short_cells(
            {
                column: log.table.rows[row][column]
                for column in log.other_columns
                if not (log.exported and column in EXPORTED_COLUMNS)
            }
        ),
    )


def _exported_number(log: QuestionTable, row: int, column: str) -> int | None:
    cell = log.table.rows[row].get(column)
    if not (log.exported and cell_text(cell)):
        return None
    if not (code(cell).isdecimal() and len(code(cell)) < 10):
        raise log.table.fault(row, f"'{column}' is no whole number. Restore it, or leave it empty.")
    return int(code(cell))


def unescaped(table: Table) -> Table:
    """Without the apostrophes that keep a spreadsheet from running text as a formula."""

    def restore(cell: Any) -> Any:
        return cell[1:] if isinstance(cell, str) and _ESCAPED.match(cell) else cell

    if not (is_exported(table) and table.typed_as_text):
        return table
    return replace(table, rows=[{k: restore(cell) for k, cell in r.items()} for r in table.rows])


def _with_stored_settings(
    table: Table, rows: Sequence[int], given: QuestionSource
) -> QuestionSource:
    """The study's own settings come first. Spaces at the ends of a prompt are part of it."""
    stored: dict[str, str] = {}
    for key, column in {"run": "run", **_SETTINGS}.items():
        for row in rows:
            if not cell_text(cell := table.rows[row].get(column)):
                continue
            value = str(cell) if key in ("prompt", "answer_start") else code(cell)
            if stored.setdefault(key, value) != value:
                raise table.fault(
                    row, f"'{column}' differs from earlier rows of this domain. Make them alike."
                )
    stored.pop("run", None)
    try:
        return QuestionSource.model_validate(stored | given.model_dump(exclude_none=True))
    except ValidationError as error:
        first = error.errors()[0]
        column, problem = _SETTINGS[str(first["loc"][0])], first["msg"]
        problem = problem.removeprefix("Value error, ")
        raise table.fault(rows[0], f"'{column}': {problem}.") from None


def _restored_id(logged: str, of_text: str) -> str:
    """A spreadsheet rounds an id that happens to look like a number, such as 1234567890123456."""
    try:
        rounded = math.isclose(float(logged.replace(",", ".")), float(of_text), rel_tol=0.01)
    except ValueError:
        return logged
    return of_text if rounded else logged
