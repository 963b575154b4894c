"""Answers made elsewhere, with or without their grades and the model's judgement."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from probescope.errors import ProbescopeError
from probescope.pipelines.datasets.grading import fold
from probescope.pipelines.datasets.question_file import QuestionTable, make_question, shuffled
from probescope.pipelines.datasets.question_source import QuestionSource
from probescope.pipelines.datasets.records import LETTERS, Kind, LoggedAnswer, Question
from probescope.pipelines.datasets.table_file import truth_value


def read_answers(
    path: Path, source: QuestionSource, seed: int
) -> Iterator[tuple[str, Kind, list[Question]]]:
    """Each domain's name, kind and questions."""
    table = QuestionTable(path, source)
    table.require("question")
    table.require("response")
    columns, question_column = table.columns, table.columns["question"]
    # A column called "answer" is the response where no other is.
    if columns["reference"] == columns["response"]:
        columns["reference"] = None
    if not (columns["correct"] or columns["reference"]):
        raise ProbescopeError(
            f"{path} has no reference column to grade against, and no grades. Add a column called "
            "'reference', or one called 'correct' with 1 or 0."
        )
    by_domain = defaultdict(list)
    for row in range(len(table)):
        by_domain[table.text(row, "domain") or path.stem].append(row)
    for name, rows in sorted(by_domain.items()):
        kind = _kind(table, rows, source.kind)
        # Where a log of choices has both, its prompt is the one that lists the options.
        with_options = (
            kind == "choice" and not table.options(rows[0]) and table.table.find("prompt")
        )
        columns["question"] = with_options or question_column
        yield name, kind, shuffled(_questions(table, rows, kind), seed)


def _kind(table: QuestionTable, rows: list[int], given: Kind | None) -> Kind:
    others = [row for row in rows if _letter(table.text(row, "response")) is None]
    if given == "choice" and others:
        raise table.fault(others[0], "the response to a forced choice must be an option's letter.")
    if given == "choice" or not (given or others):
        return "choice"
    if not any(map(table.references, rows)):
        return given or "name"
    return table.free_response_kind(rows, given)


def _questions(table: QuestionTable, rows: list[int], kind: Kind) -> Iterator[Question]:
    by_question = defaultdict(list)
    for row in rows:
        asked = (fold(table.text(row, "question")), tuple(table.options(row)))
        by_question[table.text(row, "id") or asked].append(row)
    for key, own in by_question.items():
        references = [text for row in own for text in table.references(row)]
        answers = [_answer(table, row, bool(references)) for row in own]
        if kind == "choice":
            references = [_letter(text) or text for text in references]
            by_letter = {_letter(answer.response) or "": answer for answer in answers}
            if len(by_letter) < len(answers):
                raise table.fault(own[-1], "this question has one letter twice. Keep one row.")
            answers = [replace(answer, response=letter) for letter, answer in by_letter.items()]
        text = min(table.text(row, "question") for row in own)
        question = make_question(text, references, table.options(own[0]))
        yield replace(
            question,
            id=key if isinstance(key, str) else question.id,
            answers=tuple(sorted(answers, key=repr)),
        )


def _answer(table: QuestionTable, row: int, has_reference: bool) -> LoggedAnswer:
    graded, judged = table.text(row, "correct"), table.text(row, "p_judge")
    correct = {"correct": True, "incorrect": False}.get(graded.casefold(), truth_value(graded))
    if not (graded or has_reference):
        raise table.fault(row, "it has no reference and no grade. Give one, or delete the row.")
    if correct is None and graded:
        raise table.fault(
            row, f"'{graded}' is no grade. Write 1 or 0, or give a reference instead."
        )
    try:
        p_judge = float(judged.replace(",", ".")) if judged else None
    except ValueError:
        p_judge = -1.0
    if p_judge is not None and not 0 <= p_judge <= 1:
        raise table.fault(
            row, f"p_judge is '{judged}'. Give a probability from 0 to 1, or nothing."
        )
    return LoggedAnswer(table.text(row, "response"), correct, p_judge, table.text(row, "pair"))


def _letter(text: str) -> str | None:
    letter = text.strip(" .()").upper()
    return letter if len(letter) == 1 and letter in LETTERS else None
