"""Whether a table holds statements, questions or answers, by its columns."""

from collections.abc import Mapping
from typing import Any, Literal

from probescope.errors import ProbescopeError
from probescope.pipelines.datasets.question_table import LOG_ROLES, QUESTION_ROLES, QuestionTable
from probescope.pipelines.datasets.statement_file import STATEMENT_ROLES
from probescope.pipelines.datasets.table import Table

Use = Literal["statements", "questions", "answers"]

ROLES: dict[Use, Mapping[Any, tuple[str, ...]]] = {
    "statements": STATEMENT_ROLES,
    "questions": QUESTION_ROLES,
    "answers": LOG_ROLES,
}


def likely_use(table: Table, chosen: Mapping[Any, str]) -> Use:
    """`chosen` are the columns that the user has named, by role."""
    possible = [use for use, roles in ROLES.items() if chosen.keys() <= roles.keys()] or [*ROLES]
    if len(possible) == 1:
        return possible[0]
    own = {use: {r: x for r, x in chosen.items() if r in roles} for use, roles in ROLES.items()}
    stated, logged = (table.roles(ROLES[use], own[use]) for use in ("statements", "answers"))
    if "statements" in possible and "label" in stated and "p_judge" not in logged:
        answered = "question" in logged and logged.get("response") not in (None, "answer")
        labelled_chat = "messages" in stated and stated["label"] != "correct"
        if labelled_chat or ("statement" in stated and not answered):
            return "statements"
    log = QuestionTable(table, own["answers"], log=True)
    if "question" in log.columns or "statements" not in possible:
        signs = log.columns.keys() & {"reference", "correct", "p_judge"}
        if log.columns.get("response") == "answer" and log.options(0):
            signs -= {"correct"}  # beside options, "label" and "correct" name the right one
        return "answers" if "response" in log.columns and signs else "questions"
    if stated.keys() & {"statement", "label"}:
        return "statements"
    raise ProbescopeError(
        f"{table.path} has no column of statements or questions (it has: "
        f"{', '.join(table.columns)[:200]}). Name them in a header row, or add "
        "--columns statement=NAME,label=NAME or --columns question=NAME,reference=NAME."
    )
