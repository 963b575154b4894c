"""Texts and their columns as a program hands them over.

Iterating a table or a dict gives the names of its columns, which must never pass for its texts.
"""

from collections.abc import Iterable, Mapping
from collections.abc import Set as AbstractSet
from pathlib import Path
from typing import Any

import pandas as pd

from probescope.errors import ProbescopeError
from probescope.pipelines.data.table_texts import table_texts, text_column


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
