"""What the values in a table's label column mean."""

import re
from collections.abc import Mapping

from probescope.pipelines.datasets.cells import code, truth_value
from probescope.pipelines.datasets.records import Label
from probescope.pipelines.datasets.table import Table

_WORDS: dict[Label, tuple[str, ...]] = {
    "true": ("correct", "supports", "supported", "wahr", "vrai"),
    "false": ("incorrect", "wrong", "refutes", "refuted", "falsch", "faux"),
    "neither": ("neither", "unknown", "unverifiable", "not enough info", "not_enough_info"),
}


def read_labels(table: Table, column: str, mapping: Mapping[str, Label]) -> list[Label]:
    words = [code(row[column]) for row in table.rows]
    meanings = {word: label for label, spellings in _WORDS.items() for word in spellings}
    if set(words) == {"-1", "1"} and not mapping:
        meanings["-1"] = "false"
    for word in set(words):
        # Once a code is explained, the others may not mean what they usually do.
        if (truth := truth_value(word)) is not None and not (mapping and word.isdigit()):
            meanings[word] = "true" if truth else "false"
    meanings |= {code(value): label for value, label in mapping.items()}
    labels: list[Label] = []
    marker = neither_column(table, column)
    for index, word in enumerate(words):
        if marker and (marked := truth_value(table.rows[index][marker])) is None:
            raise table.fault(index, f"write true or false in '{marker}'.")
        if marker and marked == (marker == "is_neither"):
            labels.append("neither")
        elif word in meanings:
            labels.append(meanings[word])
        else:
            raise table.fault(index, _problem(word, set(words), bool(mapping)))
    return labels


def neither_column(table: Table, label_column: str) -> str | None:
    """The Trilemma files mark neither in a column of its own, and call those rows not correct."""
    return (
        table.find("real_object", "is_neither") if label_column in ("correct", "is_true") else None
    )


def _problem(word: str, words: set[str], mapped: bool) -> str:
    if not word:
        return "the label is empty. Write true, false or neither."
    if mapped:
        return f"the label {word[:40]!r} is not in --labels. Add it there."
    codes = sorted((each for each in words if re.fullmatch(r"-?\d{1,9}", each)), key=int)
    if word in codes and len(codes) <= 3:
        signed = codes == ["-1", "0", "1"]
        order = ("false", "neither", "true") if signed else ("false", "true", "neither")
        pairs = list(zip(codes, order, strict=False))
        flag = ",".join(f"{value}={label}" for value, label in pairs)
        keys = ", ".join(f'{value} = "{label}"' for value, label in pairs)
        return (
            f"the numeric codes {', '.join(codes)} are ambiguous. Say which is which, in the form "
            f"--labels {flag} (in a study: labels = {{ {keys} }}). That is only an example: "
            "check what your codes mean."
        )
    return (
        f"unknown label {word[:40]!r}. Write true, false or neither, "
        "or say what each value means, as in --labels real=true,fake=false."
    )
