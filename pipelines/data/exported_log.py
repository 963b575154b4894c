"""What a run's own `answer_log` holds besides answers, so that the run can be made again."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from probescope.pipelines.data.cells import cell_text, code
from probescope.pipelines.data.question_source import QuestionSource
from probescope.pipelines.data.table import Table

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


def is_exported(table: Table) -> bool:
    return {"prompt_template", "question_id"} <= set(table.columns)


def unescaped(table: Table) -> Table:
    """Without the apostrophes that keep a spreadsheet from running text as a formula."""

    def restore(cell: Any) -> Any:
        return cell[1:] if isinstance(cell, str) and _ESCAPED.match(cell) else cell

    if not (is_exported(table) and table.typed_as_text):
        return table
    return replace(table, rows=[{k: restore(cell) for k, cell in r.items()} for r in table.rows])


def with_stored_settings(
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
        raise table.fault(
            rows[0], f"'{column}': {problem.removeprefix('Value error, ')}."
        ) from None


def restored_id(logged: str, of_text: str) -> str:
    """A spreadsheet rounds an id that happens to look like a number, such as 1234567890123456."""
    try:
        rounded = math.isclose(float(logged.replace(",", ".")), float(of_text), rel_tol=0.01)
    except ValueError:
        return logged
    return of_text if rounded else logged
