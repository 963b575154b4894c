"""The texts of a user's table, whatever else it holds."""

from pathlib import Path
from typing import TYPE_CHECKING

from probescope.errors import ProbescopeError
from probescope.pipelines.datasets.cells import plain_text
from probescope.pipelines.datasets.chat_rows import CHAT_COLUMNS, is_chat, turns
from probescope.pipelines.datasets.question_table import QUESTION_ROLES
from probescope.pipelines.datasets.record_files import from_records
from probescope.pipelines.datasets.statement_file import STATEMENT_ROLES
from probescope.pipelines.datasets.table import Table
from probescope.pipelines.datasets.table_file import read_table

if TYPE_CHECKING:
    from pandas import DataFrame

_COLUMNS = (*STATEMENT_ROLES["statement"], *QUESTION_ROLES["question"], *CHAT_COLUMNS)


def table_texts(table: "str | Path | DataFrame") -> list[str]:
    """Every statement, question and conversation in a file or a DataFrame.

    A conversation gives both what was asked and its whole text, since a run may hold either.
    """
    is_path = isinstance(table, str | Path)
    read = read_table(Path(table).expanduser(), _COLUMNS) if is_path else _from_frame(table)
    texts = []
    for column in _text_columns(read):
        for index, row in enumerate(read.rows):
            if is_chat(row[column]):
                said = turns(read, index, column)
                texts.append(" ".join(turn.text for turn in said if turn.speaker != "assistant"))
                texts.append(" ".join(turn.text for turn in said))
            else:
                texts.append(plain_text(row[column]))
    return list(filter(None, texts))


def text_column(frame: "DataFrame") -> list[str]:
    """One text for each row, in order. A conversation is its turns, a line each."""
    table = _from_frame(frame)
    column, *others = _text_columns(table)
    if others:
        raise ProbescopeError(
            f"The table has texts in {', '.join([column, *others])}. "
            f"Pass the column that you mean, as in frame['{column}']."
        )
    texts = [
        "\n".join(turn.text for turn in turns(table, index, column))
        if is_chat(row[column])
        else plain_text(row[column])
        for index, row in enumerate(table.rows)
    ]
    if len(texts) < len(frame) or not all(texts):
        raise ProbescopeError(f"The table has rows with no text in '{column}'. Drop them.")
    return texts


def _from_frame(frame: "DataFrame") -> Table:
    import json

    records = json.loads(frame.to_json(orient="records", date_format="iso", default_handler=str))
    return from_records(Path("The table"), list(enumerate(records, 1)), "row")


def _text_columns(table: Table) -> list[str]:
    if found := [name for name in table.columns if name in _COLUMNS]:
        return found
    raise ProbescopeError(
        f"{table.path} has no column of texts (it has: {', '.join(table.columns)[:200]}). "
        "Call one 'statement' or 'question'."
    )
