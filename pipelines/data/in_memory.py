"""Tables and texts as a program hands them over. Errors name a row by its index.

Iterating a table or a dict gives the names of its columns, which must never pass for its texts.
"""

from collections.abc import Iterable, Mapping
from collections.abc import Set as AbstractSet
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probescope.errors import ProbescopeError
from probescope.pipelines.data.cells import cell_text, column_name, plain_text
from probescope.pipelines.data.column_roles import USUAL_NAMES, find_roles, text_columns
from probescope.pipelines.data.table import Table, from_records, headings, is_chat, turns
from probescope.pipelines.data.table_files import read_table


def frame_table(frame: pd.DataFrame) -> Table:
    """A DataFrame as a table, which then reads like the same rows in a file."""
    path = Path("The table")
    names = headings(path, frame.columns)
    rows = frame.itertuples(index=False, name=None)
    records = [dict(zip(names, map(_plain, row), strict=True)) for row in rows]
    indexed = list(zip(frame.index.tolist(), records, strict=False))
    return from_records(path, indexed, "index").with_fields()


def statement_table(columns: Mapping[str, Any]) -> Table:
    """From a list for each role, or None. `statements.statement_set` makes the examples of it.

    The "statement" may be a DataFrame, whose subjects and groups are then taken too.
    """
    cells = {
        role: text_list(given) if role == "statement" else column(given, f"{role}s")
        for role, given in columns.items()
        if given is not None
    }
    if isinstance(frame := columns["statement"], pd.DataFrame):
        cells = _grouping_columns(frame_table(frame)) | cells
    count = len(cells["statement"])
    for role, given in cells.items():
        if len(given) != count:
            raise ProbescopeError(
                f"There are {count:,} texts and {len(given):,} {role}s. Give one for each text."
            )
    index = frame.index.tolist() if isinstance(frame, pd.DataFrame) else range(count)
    records = [
        (place, {role: cell_text(own[row]) for role, own in cells.items()})
        for row, place in enumerate(index)
    ]
    table = from_records(Path("The list"), records, "index")
    if not table.rows:
        raise ProbescopeError("The list has no rows of data. Give at least one text.")
    return table


def with_rival_columns(table: Table, texts: Any, ignore: Any) -> tuple[Table, list[str]]:
    """And the names to ignore. Their values are a dict's arrays, or the texts' DataFrame's columns.

    The table does not list the new cells among its columns, so that none is taken for a role.
    """
    if isinstance(ignore, pd.Series | np.ndarray) and len(ignore) == len(table.rows):
        raise ProbescopeError('Give the values to ignore a name, as in ignore={"topic": values}.')
    names = [ignore] if isinstance(ignore, str) else [] if ignore is None else list(ignore)
    cells: dict[str, list[Any]] = {}
    if names and isinstance(texts, pd.DataFrame):
        frame = frame_table(texts)
        cells = {c: [row[c] for row in frame.rows] for c in frame.besides(table.columns)}
    for name in names if isinstance(ignore, Mapping | pd.DataFrame) else ():
        given = column(ignore[name], f"values of '{name}'")
        if len(given) != len(table.rows):
            raise ProbescopeError(
                f"There are {len(table.rows):,} texts and {len(given):,} values of '{name}'. "
                "Give one for each text."
            )
        if column_name(name) in table.columns or not any(map(cell_text, given)):
            raise ProbescopeError(f"Give '{name}' some values, and a name that no column has.")
        cells[column_name(name)] = given
    rows = [row | {c: own[at] for c, own in cells.items()} for at, row in enumerate(table.rows)]
    return replace(table, rows=rows), names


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


def table_texts(table: str | Path | pd.DataFrame) -> list[str]:
    """Every statement, question and conversation in a file or a DataFrame.

    A conversation gives both what was asked and its whole text, since a run may hold either.
    """
    if isinstance(table, str | Path):
        read = read_table(Path(table).expanduser(), USUAL_NAMES).with_fields()
    else:
        read = frame_table(table)
    texts = []
    for column in text_columns(read):
        for index, row in enumerate(read.rows):
            if is_chat(row[column]):
                said = turns(read, index, column)
                texts.append(" ".join(turn.content for turn in said if turn.role != "assistant"))
                texts.append(" ".join(turn.content for turn in said))
            else:
                texts.append(plain_text(row[column]))
    return list(filter(None, texts))


def text_column(frame: pd.DataFrame) -> list[str]:
    """One text for each row, in order. A conversation is its turns, a line each."""
    table = frame_table(frame)
    column, *others = text_columns(table)
    if others:
        raise ProbescopeError(
            f"The table has texts in {', '.join([column, *others])}. "
            f"Pass the column that you mean, as in frame['{column}']."
        )
    texts = [
        "\n".join(turn.content for turn in turns(table, index, column))
        if is_chat(row[column])
        else plain_text(row[column])
        for index, row in enumerate(table.rows)
    ]
    if len(texts) < len(frame) or not all(texts):
        raise ProbescopeError(f"The table has rows with no text in '{column}'. Drop them.")
    return texts


def _plain(cell: Any) -> Any:
    """In the types that a JSON file gives, with no digit of a number lost."""
    if isinstance(cell, np.ndarray | np.generic):
        cell = cell.tolist()
    if isinstance(cell, dict):
        return {str(key): _plain(value) for key, value in cell.items()}
    if isinstance(cell, list | tuple):
        return list(map(_plain, cell))
    return None if pd.isna(cell) is True else cell


def _grouping_columns(table: Table) -> dict[str, list[Any]]:
    """The subjects and groups of a table of statements, as a file's would be found."""
    roles = find_roles(table, "statements", {"label": ""})
    named = {column: column for column in roles.every("group")}
    if "subject" in roles.columns:
        named["subject"] = roles.columns["subject"]
    return {name: [row[column] for row in table.rows] for name, column in named.items()}
