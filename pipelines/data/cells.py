"""What one cell of a user's table holds, however its format stored it."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from probescope.pipelines.core.examples import Example

MAX_DEPTH = 20
MISSING = frozenset(("", "nan", "na", "n/a", "#n/a", "null", "none"))  # in lower case

_LONGEST_CUE = 100  # characters; a longer value is text, and is not kept
_LONGEST_STRUCTURE = 200_000  # characters of a Python value, which is slow to parse
_TRUTH_WORDS = dict.fromkeys(("true", "t", "yes", "y"), True) | dict.fromkeys(
    ("false", "f", "no", "n"), False
)
_PYTHON_STRING = r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\""""
_PYTHON_STRINGS = re.compile(rf"\[\s*+(?:(?:{_PYTHON_STRING})[\s,]*+)++\]")


def column_name(heading: Any) -> str:
    """The same for "Is Correct", "is-correct" and "isCorrect"."""
    return re.sub(r"[\s_-]+|(?<=[a-z\d])(?=[A-Z])", "_", plain_text(heading)).casefold()


def cell_text(cell: Any) -> str:
    """A cell as trimmed text, the same whether the format stored 7, 7.0 or "7"."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(cell).replace("\r\n", "\n").replace("\r", "\n").replace("\ufeff", "").strip()


def plain_text(cell: Any) -> str:
    """Separate accents and no-break spaces look the same, but are tokenized unlike real text."""
    text = unicodedata.normalize("NFC", cell_text(cell))
    return text.replace("\u00a0", " ").replace("\u202f", " ")


def code(cell: Any) -> str:
    """One spelling for a label: 1 for 1.0, "1,0" and "+1e0", and words in lower case."""
    word = " ".join(unicodedata.normalize("NFKC", cell_text(cell)).casefold().split())
    if re.fullmatch(r"[+-]?\d{1,9}([.,]0+)?(e[+-]?0+)?", word):
        return str(int(float(word.replace(",", "."))))
    return word


def truth_value(cell: Any) -> bool | None:
    """The meaning of 1, 0.0, TRUE, no and their like; None for anything else."""
    word = code(cell)
    return word == "1" if word in ("0", "1") else _TRUTH_WORDS.get(word)


def short_cells(cells: Mapping[str, Any]) -> dict[str, str]:
    """Those that could serve as cues, which a run keeps."""
    return {
        name: x for name, cell in cells.items() if 0 < len(x := cell_text(cell)) <= _LONGEST_CUE
    }


def given_columns(name: str, examples: Sequence[Example]) -> list[str] | None:
    """The cells of the user's column for a rival, if it has any. A missing one is empty."""
    for column in (column_name(name), *["p_judge"] * (name == "judgement")):
        cells = [cell_text(example.columns.get(column)) for example in examples]
        cells = ["" if cell.casefold() in MISSING else cell for cell in cells]
        if any(cells):
            return cells
    return None


def structured(cell: Any) -> Any:
    """The list or object that a text spells, as JSON or as pandas writes it. Else the cell."""
    text = cell.strip() if isinstance(cell, str) else ""
    parsers = (json.loads, _python_value) if len(text) <= _LONGEST_STRUCTURE else (json.loads,)
    for parse in parsers if text.startswith(("[", "{")) else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            if isinstance(value := parse(text), list | dict) and not too_deep(value):
                return value
    return cell


def too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        inner = (each.values() if isinstance(each, dict) else each for each in level)
        level = [item for items in inner for item in items if isinstance(item, list | dict)]
        if not level:
            return False
    return True


def _python_value(text: str) -> Any:
    if _PYTHON_STRINGS.fullmatch(text):  # numpy puts no commas between them
        return [ast.literal_eval(item) for item in re.findall(_PYTHON_STRING, text)]
    return ast.literal_eval(text)
