"""The texts that a probe was fitted on, from a user's table."""

from pathlib import Path

from probescope.errors import ProbescopeError
from probescope.pipelines.datasets.cells import plain_text
from probescope.pipelines.datasets.chat_rows import CHAT_COLUMNS, is_chat, turns
from probescope.pipelines.datasets.question_table import QUESTION_ROLES
from probescope.pipelines.datasets.statement_file import STATEMENT_ROLES
from probescope.pipelines.datasets.table_file import read_table

_COLUMNS = (*STATEMENT_ROLES["statement"], *QUESTION_ROLES["question"], *CHAT_COLUMNS)


def read_fitted_texts(path: Path) -> list[str]:
    """A conversation gives both what was asked and its whole text, since a run may hold either."""
    table, texts = read_table(path.expanduser(), _COLUMNS), []
    for column in (name for name in table.columns if name in _COLUMNS):
        for index, row in enumerate(table.rows):
            if is_chat(row[column]):
                said = turns(table, index, column)
                texts.append(" ".join(turn.text for turn in said if turn.speaker != "assistant"))
                texts.append(" ".join(turn.text for turn in said))
            else:
                texts.append(plain_text(row[column]))
    if not any(texts):
        raise ProbescopeError(
            f"{path} has no texts in a column called 'statement' or 'question'. Add that header."
        )
    return texts
