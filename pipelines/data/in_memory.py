"""Tables and texts as a program hands them over. Errors name a row by its index.

Iterating a table or a dict gives the names of its columns, which must never pass for its texts.
"""

from collections.abc import Iterable, Iterator, Mapping, Sized
from collections.abc import Set as AbstractSet
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from probescope.errors import ProbescopeError
from probescope.pipelines.core.examples import Example
from probescope.pipelines.data import column_words
from probescope.pipelines.data.cells import cell_text, column_name, plain_text, truth_value
from probescope.pipelines.data.column_roles import USUAL_NAMES, find_roles, text_columns
from probescope.pipelines.data.conversations import turns
from probescope.pipelines.data.table import Table, from_records, headings, is_chat
from probescope.pipelines.data.table_files import read_table
from probescope.pipelines.data.transcripts import span_column, transcript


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
    columns = {**columns, "statement": listed(columns["statement"])}
    if (chats := chat_table(columns["statement"])) is not None:
        return _with_columns(chats, columns)
    if columns["label"] is None:
        raise ProbescopeError("Give a label for each text: true, false or neither.")
    cells = {
        role: text_list(given) if role == "statement" else column(given, f"{role}s")
        for role, given in columns.items()
        if given is not None
    }
    if isinstance(frame := columns["statement"], pd.DataFrame):
        cells = _grouping_columns(frame_table(frame)) | cells
    count = len(cells["statement"])
    _require_lengths(cells, count)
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
    alone = isinstance(ignore, str | Mapping | pd.DataFrame)
    names, arrays = list[str](), dict[str, Any]()
    for entry in [ignore] if alone else [] if ignore is None else ignore:
        if isinstance(entry, Mapping | pd.DataFrame):
            arrays |= {str(name): values for name, values in entry.items()}
            names += map(str, entry)
        elif isinstance(entry, str):
            names.append(entry)
        else:
            raise ProbescopeError('Give values to ignore a name, as in ignore={"topic": values}.')
    cells: dict[str, list[Any]] = {}
    if names and isinstance(texts, pd.DataFrame):
        frame = frame_table(texts)
        cells = {c: [row[c] for row in frame.rows] for c in frame.besides(table.columns)}
    for name, values in arrays.items():
        given = column(values, f"values of '{name}'")
        if len(given) != len(table.rows):
            raise ProbescopeError(
                f"There are {len(table.rows):,} texts and {len(given):,} values of '{name}'. "
                "Give one for each text."
            )
        if not any(map(cell_text, given)):
            raise ProbescopeError(
                f"Every value of '{name}' is missing. Give some, or leave it out."
            )
        if column_name(name) in table.columns:
            raise ProbescopeError(f"The rows have a column '{name}'. Give other values a new name.")
        cells[column_name(name)] = given
    rows = [row | {c: own[at] for c, own in cells.items()} for at, row in enumerate(table.rows)]
    return replace(table, rows=rows), names


def listed(given: Any) -> Any:
    """A generator as a list, so that it can be looked at twice."""
    return list(given) if isinstance(given, Iterator) else given


def chat_table(given: Any) -> Table | None:
    """Conversations, from a DataFrame or from a list of lists of messages. None for texts."""
    if isinstance(given, pd.DataFrame):
        table = frame_table(given)
        found = find_roles(table, "statements", {}).columns
        return _whole(table, len(given)) if "messages" in found else None
    cells = column(given, "texts")
    if cells and isinstance(cells[0], dict) and is_chat(cells[:1]):
        raise ProbescopeError("This is one conversation. Give a list of them, as in [messages].")
    if not cells or isinstance(cells[0], str):
        return None
    records = [x if isinstance(x, dict) else {"messages": x} for x in map(_plain, cells)]
    if not any(map(is_chat, records[0].values())):
        return None
    return _whole(from_records(Path("The list"), list(enumerate(records)), "index"), len(cells))


def _whole(table: Table, count: int) -> Table:
    """A skipped row would move every later result up."""
    if len(table.rows) < count:
        raise ProbescopeError(f"{table.path} has rows with no conversation. Drop them.")
    return table.with_fields()


def transcripts_of(table: Table, span: str) -> list[Example]:
    """The conversations in a table, whatever its labels are."""
    roles = find_roles(table, "statements", {})
    roles.rivals.pop("label", None)
    roles.require("messages")
    span = span_column(table, span)
    return [transcript(table, index, roles.columns, span) for index in range(len(table.rows))]


def _with_columns(table: Table, columns: Mapping[str, Any]) -> Table:
    """The given labels, subjects and objects take the place of the table's own."""
    given = {role: x for role, x in columns.items() if x is not None and role != "statement"}
    cells = {role: column(values, f"{role}s") for role, values in given.items()}
    _require_lengths(cells, len(table.rows))
    own = find_roles(table, "statements", {})
    dropped = [*own.witnesses, *own.rivals.get("label", ())] if "label" in cells else []
    kept = table.besides([*dropped, *cells, *(c for role in cells for c in own.every(role))])
    # The name of frame["deceptive"] stays when its flags are inverted, so it proves nothing.
    called = column_name(getattr(given.get("label"), "name", None))
    if column_words.name(called).sense == "false" and truth_value(cells["label"][0]) is not None:
        raise ProbescopeError(
            f"The labels are flags called '{called}', so True may mean a lie. Give words such as "
            "honest and lie, or give the whole table and leave the labels out."
        )
    rows = [
        {c: row[c] for c in kept} | {role: cell_text(x[at]) for role, x in cells.items()}
        for at, row in enumerate(table.rows)
    ]
    return replace(table, columns=(*kept, *cells), rows=rows)


def _require_lengths(cells: Mapping[str, Sized], count: int) -> None:
    for role, given in cells.items():
        if len(given) != count:
            raise ProbescopeError(
                f"There are {count:,} texts and {len(given):,} {role}s. Give one for each text."
            )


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
    """One text for each row, in order."""
    table = frame_table(frame)
    column, *others = text_columns(table)
    if others:
        raise ProbescopeError(
            f"The table has texts in {', '.join([column, *others])}. "
            f"Pass the column that you mean, as in frame['{column}']."
        )
    if is_chat(table.first(column)):
        raise ProbescopeError(f"'{column}' holds conversations. Give plain texts here.")
    texts = [plain_text(row[column]) for row in table.rows]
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
    return {key: [row[column] for row in table.rows] for key, column in named.items()}
