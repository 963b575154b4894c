"""Texts and tables as a program hands them over.

Iterating a table or a dict gives the names of its columns, which must never pass for its texts.
"""

import json
from collections.abc import Iterable, Mapping
from collections.abc import Set as AbstractSet
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from probescope.errors import ProbescopeError
from probescope.pipelines.data.cells import plain_text
from probescope.pipelines.data.column_roles import USUAL_NAMES, find_roles, text_columns
from probescope.pipelines.data.table import Table, from_records, is_chat, turns
from probescope.pipelines.data.table_files import read_table

if TYPE_CHECKING:
    from pandas import DataFrame


def column(values: Any, what: str) -> list[Any]:
    """One value for each row, in order. What is missing becomes an empty text."""
    flat = isinstance(values, Iterable) and len(getattr(values, "shape", [0])) == 1
    if not flat or isinstance(values, str | bytes | Mapping | AbstractSet):
        raise ProbescopeError(
            f"Give a list of {what}, or one column of a table, and not a {type(values).__name__}."
        )
    return ["" if pd.isna(value) is True else value for value in values]


def text_list(texts: Any) -> list[str]:
    """Of a DataFrame, its column of texts."""
    found = text_column(texts) if isinstance(texts, pd.DataFrame) else column(texts, "texts")
    for index, text in enumerate(found):
        if not isinstance(text, str):
            raise ProbescopeError(f"At index {index}: the statement is not text. Give a string.")
    return found


def fitted_texts(texts: Any) -> list[str]:
    """In no order, so a set will do, and so will every text of a table or a file."""
    if isinstance(texts, Path | pd.DataFrame):
        if found := table_texts(texts):
            return found
        raise ProbescopeError("The table given as fitted on holds no texts. Give the right one.")
    return text_list(list(texts) if isinstance(texts, AbstractSet) else texts)


def table_texts(table: "str | Path | DataFrame") -> list[str]:
    """Every statement, question and conversation in a file or a DataFrame.

    A conversation gives both what was asked and its whole text, since a run may hold either.
    """
    if isinstance(table, str | Path):
        read = read_table(Path(table).expanduser(), USUAL_NAMES).with_fields()
    else:
        read = _from_frame(table)
    texts = []
    for column in text_columns(read):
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
    column, *others = text_columns(table)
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


def grouping_columns(frame: "DataFrame") -> dict[str, list[Any]]:
    """The subjects and groups of a table of statements, as a file's would be found."""
    table = _from_frame(frame)
    roles = find_roles(table, "statements", {"label": ""})
    named = {column: column for column in roles.every("group")}
    if "subject" in roles.columns:
        named["subject"] = roles.columns["subject"]
    return {name: [row[column] for row in table.rows] for name, column in named.items()}


def _from_frame(frame: "DataFrame") -> Table:
    records = json.loads(frame.to_json(orient="records", date_format="iso", default_handler=str))
    return from_records(Path("The table"), list(enumerate(records, 1)), "row").with_fields()
