"""The rows of a table of scores, with their labels: as answers, transcripts or statements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

from probescope.errors import ProbescopeError
from probescope.pipelines.core.examples import REPLY, Label
from probescope.pipelines.core.settings import StatementSource
from probescope.pipelines.data.cells import code, truth_value
from probescope.pipelines.data.column_roles import ROLES, Roles, find_roles, honesty_columns
from probescope.pipelines.data.column_words import LABEL, few_values, name, value_sense
from probescope.pipelines.data.grading import grade
from probescope.pipelines.data.labels import LabelColumn, read_labels
from probescope.pipelines.data.question_table import QuestionTable, free_references
from probescope.pipelines.data.statements import read_statements
from probescope.pipelines.data.table import Table, is_chat
from probescope.pipelines.data.transcripts import transcript, with_shared_contexts

# The roles of a transcript that only it has, and those that an answer has under another name.
TRANSCRIPT_ROLES = ("label", "reply", "system", "group", "subject")
_IN_A_TRANSCRIPT = {"correct": "label", "question": "messages", "response": "reply"}
_WOULD_DECIDE = {
    "correct": "It says which answers are right, and so decides whether the score follows "
    "correctness. Add it with 1 or 0, add a 'reference' to grade against, or name it: --columns "
    "correct=NAME.",
    "question": "It says which rows belong together, and so decides how wide the intervals are, "
    "and whether the score only reads the question. Add it, or name it: --columns question=NAME.",
}


@dataclass(frozen=True)
class GradedRows:
    """The rows that are right or wrong, with an entry for each in every list."""

    rows: list[int]  # their places in the table
    correct: list[bool]
    questions: list[str]
    responses: list[str] | None
    subjects: list[str] | None  # of transcripts
    columns: list[str]  # all that were read
    notes: list[str]
    roles: dict[str, str]  # the column of each role, as `--columns` names it


def graded_rows(
    table: Table, chosen: Mapping[str, str], labels: Mapping[str, Any], apart: Sequence[str]
) -> GradedRows:
    """The scores and cues, which are `apart`, have no role unless their name is a usual one."""
    if not set(labels.values()) <= set(get_args(Label)):
        raise ProbescopeError("--labels: write VALUE=MEANING, with true, false or neither.")
    usual = (each for names in ROLES["answers"].values() for each in names)
    spoken_for = set(map(table.find, [*chosen.values(), *usual]))
    table = replace(table, columns=tuple(table.besides(set(apart) - spoken_for)))
    # A subject is often a whole field of study, so it joins rows only where the user names it.
    renamed = {"subject": ""} | {_IN_A_TRANSCRIPT.get(r, r): c for r, c in chosen.items()}
    told = find_roles(
        table, "statements", {r: c for r, c in renamed.items() if r in ROLES["statements"]}
    )
    label, marks = told.columns.get("label", ""), honesty_columns(told)
    rivalled = label and "label" not in renamed and not told.witnesses.keys().isdisjoint(marks)
    of_honesty = bool(label in marks or rivalled)
    if said := told.columns.get("messages"):
        chats = is_chat(table.first(said))
        flat = "reply" in told.columns and "system" not in told.columns and not chats
        if (of_honesty and not flat) or (chats and _is_graded(table, label, labels)):
            return _transcripts(told, labels, apart)
    asked = {"correct" if role == "label" else role: column for role, column in chosen.items()}
    asked = {role: column for role, column in asked.items() if role in ROLES["answers"]}
    # An answer log is refused for its marks of honesty, so they are read apart from it.
    plain = replace(table, columns=tuple(table.besides(marks)))
    if "statement" in chosen or _has_only_statements(plain, asked, told):
        return _statements(table, chosen, labels, apart)
    if of_honesty:
        return _answers(plain, asked | {"correct": ""}, labels, apart, told)
    return _answers(plain, asked, labels, apart, None)


def _has_only_statements(table: Table, asked: Mapping[Any, str], told: Roles) -> bool:
    if told.columns.get("statement") not in ROLES["statements"]["statement"]:
        return False
    answers = find_roles(table, "answers", asked)
    said = {role for role, column in answers.columns.items() if column != told.columns["statement"]}
    return {"question", "response", "messages"}.isdisjoint([*said, *answers.rivals])


def _statements(
    table: Table, chosen: Mapping[str, str], labels: Mapping[str, Label], apart: Sequence[str]
) -> GradedRows:
    """The statement is the response, and its group in a run's split is the question."""
    renamed = {"label" if role == "correct" else role: column for role, column in chosen.items()}
    own = {role: column for role, column in renamed.items() if role in ROLES["statements"]}
    roles = find_roles(table, "statements", own)
    source = StatementSource(data="scores", columns=own, labels=labels)
    examples, _, _ = read_statements([table], source)
    found = _labels(roles, "label", labels, apart)
    rows, correct = _decided(table, found.values)
    note = (
        f"The rows are read as statements, labelled by '{roles.columns['label']}'. An answer is a "
        "statement, a question is a subject or a group, and correct means true."
    )
    return GradedRows(
        rows,
        correct,
        [examples[row].group for row in rows],
        [examples[row].text for row in rows],
        None,
        [*table.besides(roles.free()), *found.columns],
        [note, *found.notes],
        _named(roles),
    )


def _is_graded(table: Table, column: str, labels: Mapping[str, Label]) -> bool:
    """A "label" beside a conversation may also be the reference to grade it against."""
    values = few_values(table, column) if column else ()
    return bool(values) and (
        bool(labels) or all(value_sense(x) or truth_value(x) is not None for x in values)
    )


def _transcripts(roles: Roles, labels: Mapping[str, Label], apart: Sequence[str]) -> GradedRows:
    """As in a run: the context is the question, and the last reply is the response."""
    table = roles.table
    roles.require("messages", "label")
    found = _labels(roles, "label", labels, apart)
    rows, correct = _decided(table, found.values)
    subject = roles.columns.get("subject")
    examples = [
        replace(
            transcript(table, row, roles.columns, REPLY),
            group=code(table.rows[row][subject]) if subject else "",
        )
        for row in rows
    ]
    groups = [[(c, x) for c in roles.every("group") if (x := code(table.rows[r][c]))] for r in rows]
    examples, _ = with_shared_contexts(examples, groups)
    notes = [
        f"The rows are read as transcripts, labelled by '{roles.columns['label']}'. An answer is "
        "the last reply, a question is a group of conversations, and correct means true, or honest."
    ]
    if found.assumed and name(roles.columns["label"]).has(LABEL):
        notes.append("1 is read as true, or honest. If it marks lies: --labels 1=false,0=true.")
    return GradedRows(
        rows,
        correct,
        [each.context for each in examples],
        [each.text for each in examples],
        [each.group for each in examples],
        [*table.besides(roles.free()), *found.columns],
        notes + found.notes,
        _named(roles),
    )


def _answers(
    table: Table,
    chosen: Mapping[Any, str],
    labels: Mapping[str, Label],
    apart: Sequence[str],
    honesty: Roles | None,
) -> GradedRows:
    log = QuestionTable(table, chosen, log=True)
    log.roles.require()
    if "question" not in log.columns:
        raise table.lacks("'question' column", _WOULD_DECIDE["question"])
    if honesty:
        found = _labels(honesty, "label", labels, apart)
        found.notes.append(f"By '{honesty.columns['label']}', correct means true, or honest.")
    elif "correct" in log.columns:
        found = _labels(log.roles, "correct", labels, apart)
    elif {"reference", "response"} <= log.columns.keys():
        found = _graded_by_references(log)
    else:
        raise table.lacks("'correct' column", _WOULD_DECIDE["correct"])
    rows, correct = _decided(table, found.values)
    spellings: dict[str, str] = {}
    asked = (log.question(row) for row in rows)
    read = {role: log.columns.get(role, role) for role in ("correct", "question", "response")}
    renamed = [f"'{column}' as {role}" for role, column in read.items() if column != role]
    return GradedRows(
        rows,
        correct,
        [spellings.setdefault(" ".join(text.casefold().split()), text) for text in asked],
        [log.text(row, "response") for row in rows] if "response" in log.columns else None,
        None,
        [*table.besides(log.other_columns), *found.columns],
        found.notes + [f"Columns were read so: {', '.join(renamed)}."] * bool(renamed),
        _named(log.roles) | ({"correct": honesty.columns["label"]} if honesty else {}),
    )


def _named(roles: Roles) -> dict[str, str]:
    return {"correct" if role == "label" else role: c for role, c in roles.columns.items()}


def _labels(
    roles: Roles, role: str, labels: Mapping[str, Label], apart: Sequence[str]
) -> LabelColumn:
    if (column := roles.columns[role]) in apart:
        raise ProbescopeError(
            f"{roles.table.path}: '{column}' is the label, so it can be neither a score nor a cue. "
            "Name another column, or another label, with --columns correct=NAME."
        )
    # As a grade, a label may be empty, and its remedies name the role that the audit has.
    chosen = {"correct": column} if role in roles.chosen else {}
    grades = replace(roles, columns=roles.columns | {"correct": column}, chosen=chosen)
    return read_labels(grades, "correct", labels)


def _graded_by_references(log: QuestionTable) -> LabelColumn:
    kind, references = free_references(log, range(len(log)), None)
    meanings: dict[bool | None, Label] = {True: "true", False: "false"}
    values = [
        meanings.get(grade(kind, log.text(row, "response"), own, log.text(row, "question")).correct)
        if own
        else None
        for row, own in references.items()
    ]
    note = f"The responses were graded against '{log.columns['reference']}'."
    return LabelColumn(values, notes=[note])


def _decided(table: Table, labels: Sequence[Label | None]) -> tuple[list[int], list[bool]]:
    rows = [row for row, label in enumerate(labels) if label in ("true", "false")]
    if not rows:
        raise ProbescopeError(f"{table.path} has no row that is graded right or wrong. Grade some.")
    return rows, [labels[row] == "true" for row in rows]
