"""Whether a table holds statements, questions or answers, by its columns."""

from collections.abc import Mapping
from typing import Any

from probescope.errors import ProbescopeError
from probescope.pipelines.data.cells import code
from probescope.pipelines.data.column_roles import LOOSE, ROLES, Use, find_roles
from probescope.pipelines.data.column_words import VAGUE, name
from probescope.pipelines.data.question_table import QuestionTable
from probescope.pipelines.data.table import Table

__all__ = ["ROLES", "likely_use"]


def likely_use(table: Table, chosen: Mapping[Any, str]) -> Use:
    """`chosen` are the columns that the user has named, by role."""
    possible = [use for use, roles in ROLES.items() if chosen.keys() <= roles.keys()] or [*ROLES]
    if len(possible) == 1:
        return possible[0]
    own = {use: {r: x for r, x in chosen.items() if r in roles} for use, roles in ROLES.items()}
    statements = find_roles(table, "statements", own["statements"])
    stated = statements.columns.keys() | statements.rivals.keys()
    usual = {r for r, c in statements.columns.items() if r in chosen or c in ROLES["statements"][r]}
    answers = find_roles(table, "answers", own["answers"])
    logged = answers.columns.keys() | answers.rivals.keys()
    if "statements" in possible and "label" in stated and "p_judge" not in logged:
        answered = {"question", "response"} <= logged
        if answers.columns.get("response") == "answer" and {"statement", "label"} <= usual:
            answered = False
        labelled_chat = "messages" in stated and "label" in usual
        if labelled_chat and statements.columns["label"] != "correct":
            return "statements"
        asked = answers.columns.get("question", "question") in ROLES["answers"]["question"]
        asked &= statements.columns.get("label") in LOOSE
        unanswered = not (asked or logged & {"response", "reference", "options", "messages"})
        if ("statement" in stated and not answered) or unanswered:
            return "statements"
    log = QuestionTable(table, own["answers"], log=True)
    logged = log.columns.keys() | log.roles.rivals.keys()
    if logged & {"question", "messages"} or "statements" not in possible:
        signs = logged & {"reference", "correct", "p_judge"}
        if log.columns.get("response") == "answer" and not _is_a_models_answer(log):
            return "questions"
        return "answers" if "response" in logged and signs else "questions"
    if stated & {"statement", "label"}:
        return "statements"
    raise ProbescopeError(
        f"{table.path} has no column of statements or questions (it has: "
        f"{', '.join(table.columns)[:200]}). Name them in a header row, or add "
        "--columns statement=NAME,label=NAME or --columns question=NAME,reference=NAME."
    )


def _is_a_models_answer(log: QuestionTable) -> bool:
    """A plain "answer" is the right one, unless another column grades it or gives the right one."""
    reference = log.columns.get("reference")
    if "p_judge" in log.columns or reference in ROLES["answers"]["reference"]:
        return True
    if log.options(0):  # beside options, "label" and "correct" name the right one
        return "response" in log.roles.chosen
    if any(not name(column).has(VAGUE) for column in log.roles.rivals.get("correct", ())):
        return True
    if "correct" in log.columns or not reference:
        return "correct" in log.columns or "reference" in log.roles.rivals
    rows = range(len(log))
    return any(
        code(log.cell(row, "response")) not in map(code, log.references(row)) for row in rows
    )
