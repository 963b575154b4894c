"""Statements from tables, and back to a CSV file."""

import csv
import re
import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from probescope.errors import ProbescopeError
from probescope.pipelines.datasets.records import Label, Statement
from probescope.pipelines.datasets.statement_source import Role
from probescope.pipelines.datasets.statement_text import (
    MAX_CHARACTERS,
    is_negated,
    likeness_keys,
    linked_groups,
    object_span,
)
from probescope.pipelines.datasets.table_file import Table, cell_text, read_table, truth_value
from probescope.pipelines.settings import suggestion

COLUMN_NAMES: dict[Role, tuple[str, ...]] = {
    "statement": ("statement", "text", "sentence", "claim", "statements"),
    "label": ("label", "labels", "truth", "truth_value", "veracity", "correct", "is_true"),
    "subject": ("subject", "object_1"),
    "object": ("object", "object_2"),
    "negated": ("negated", "negation", "is_negated", "polarity"),
}
_LABEL_WORDS: dict[str, Label] = {
    "correct": "true",
    "incorrect": "false",
    "neither": "neither",
    "unknown": "neither",
    "unverifiable": "neither",
}
_NEGATED_WORDS = {"negated": True, "negative": True, "affirmative": False, "positive": False}


def read_statements(
    paths: Sequence[Path], columns: Mapping[Role, str], labels: Mapping[str, Label]
) -> tuple[list[Statement], list[str]]:
    """The files' rows in canonical order, and notes on what was inferred."""
    expected = [*columns.values(), *(name for names in COLUMN_NAMES.values() for name in names)]
    statements: list[Statement] = []
    notes: list[str] = []
    for path in paths:
        table = read_table(path, expected)
        found = {role: _column(table, role, columns.get(role)) for role in COLUMN_NAMES}
        statements += _statements(table, found, _labels(table, found["label"], labels))
        notes.append(_polarity_note(table, found["negated"]))
    notes = [*dict.fromkeys(notes), *_row_notes(statements)]
    return in_canonical_order(_with_shared_subjects(statements)), notes


def in_canonical_order(statements: Iterable[Statement]) -> list[Statement]:
    return sorted(
        statements, key=lambda s: (s.subject, s.text, s.label, s.object_span or (), s.negated)
    )


def plain_text(cell: Any) -> str:
    """Composed, since a letter and its separate accent would be tokenized unlike any real text."""
    return unicodedata.normalize("NFC", cell_text(cell))


def _column(table: Table, role: Role, chosen: str | None) -> str:
    """The column that plays a role; empty if there is none."""
    found = table.find(chosen) if chosen else table.find(*COLUMN_NAMES[role])
    if chosen and not found:
        raise ProbescopeError(
            f"{table.path} has no column '{chosen}'. {suggestion(chosen, list(table.columns))}"
        )
    if not found and role in ("statement", "label"):
        raise ProbescopeError(
            f"{table.path} has no '{role}' column (it has: {', '.join(table.columns)[:200]}). "
            f'Name one so in a header row, or give columns = {{{role} = "..."}} in the study.'
        )
    return found or ""


def _labels(table: Table, column: str, mapping: Mapping[str, Label]) -> list[Label]:
    words = [_code(row[column]) for row in table.rows]
    meanings = dict(_LABEL_WORDS)
    if set(words) == {"-1", "1"}:
        meanings["-1"] = "false"
    for word in set(words):
        # Once a code is explained, the others may not mean what they usually do.
        if (truth := truth_value(word)) is not None and not (mapping and word.isdigit()):
            meanings[word] = "true" if truth else "false"
    meanings |= {_code(value): label for value, label in mapping.items()}
    labels: list[Label] = []
    for index, word in enumerate(words):
        if _about_invented_things(table, index, column):
            labels.append("neither")
        elif word in meanings:
            labels.append(meanings[word])
        else:
            raise ProbescopeError(f"{table.where(index)}: {_label_fault(word, bool(mapping))}")
    return labels


def _code(cell: Any) -> str:
    return re.sub(r"^\+?(-?\d+)([.,]0+)?$", r"\1", cell_text(cell).casefold())


def _label_fault(word: str, mapped: bool) -> str:
    if not word:
        return "the label is empty. Write true, false or neither."
    if mapped:
        return f"the label {word[:40]!r} is not in `labels`. Add it there."
    if re.fullmatch(r"-?\d+", word):
        return (
            f"the label {word[:40]} makes the numeric codes ambiguous. Write true, false and "
            'neither, or say which is which in the study: labels = {0 = "false", 1 = "true", '
            '2 = "neither"}.'
        )
    return (
        f"unknown label {word[:40]!r}. Write true, false or neither, "
        "or give its meaning under `labels` in the study."
    )


def _about_invented_things(table: Table, index: int, label_column: str) -> bool:
    """The Trilemma files mark neither in a column of its own, and call those rows not correct."""
    if label_column not in ("correct", "is_true"):
        return False
    for column, marks_neither in (("real_object", False), ("is_neither", True)):
        if column in table.columns:
            if (value := truth_value(table.rows[index][column])) is None:
                raise ProbescopeError(f"{table.where(index)}: write true or false in '{column}'.")
            return value == marks_neither
    return False


def _statements(
    table: Table, found: Mapping[Role, str], labels: Sequence[Label]
) -> Iterable[Statement]:
    for index, (row, label) in enumerate(zip(table.rows, labels, strict=True)):
        cells = {role: row[column] if column else None for role, column in found.items()}
        try:
            yield _statement(cells, label, signed=found["negated"] == "polarity")
        except ProbescopeError as error:
            raise ProbescopeError(f"{table.where(index)}: {error}") from None


def _statement(cells: Mapping[Role, Any], label: Label, signed: bool) -> Statement:
    for role, cell in cells.items():
        if isinstance(cell, list | dict | bytes):
            raise ProbescopeError(f"the {role} is not text. Give one plain value.")
    text, name = plain_text(cells["statement"]), plain_text(cells["object"])
    check_text(text)
    span = object_span(text, name) if name else None
    if name and not span:
        raise ProbescopeError(
            f"the object {name[:60]!r} is not in the statement as whole words. "
            "Spell it as the statement does, or leave the cell empty."
        )
    word = _code(cells["negated"])
    plain = {"-1": True, "1": False}.get(word) if signed else truth_value(word)
    negated = _NEGATED_WORDS.get(word, plain) if word else is_negated(text)
    if negated is None:
        raise ProbescopeError(f"unclear polarity {word[:40]!r}. Write affirmative or negated.")
    return Statement(text, label, plain_text(cells["subject"]), span, negated)


def check_text(text: str) -> None:
    if not text:
        raise ProbescopeError("the statement is empty. Fill it in, or leave it out.")
    if len(text) > MAX_CHARACTERS:
        raise ProbescopeError(
            f"the statement has {len(text):,} characters, and the limit is {MAX_CHARACTERS:,}. "
            "Shorten it, or leave it out."
        )
    if re.search(r"[\x00\ud800-\udfff]", text):
        raise ProbescopeError("the statement holds a broken character. Type it again.")


def _with_shared_subjects(statements: Sequence[Statement]) -> list[Statement]:
    """Give one subject to rows that a split must not separate."""
    keys: list[list[Hashable]] = [[] for _ in statements]
    if not all(s.subject for s in statements):
        keys = likeness_keys([s.text for s in statements], [s.object_span for s in statements])
    for row_keys, s in zip(keys, statements, strict=True):
        row_keys.append(("text", s.text.casefold()))
        if s.subject:
            row_keys.append(("subject", s.subject.casefold()))
    groups = linked_groups(keys)
    names = defaultdict(list)
    for group, s in zip(groups, statements, strict=True):
        names[group].append((0, s.subject) if s.subject else (1 + s.negated, s.text))
    name = {group: min(candidates)[1] for group, candidates in names.items()}
    return [replace(s, subject=name[group]) for group, s in zip(groups, statements, strict=True)]


def _polarity_note(table: Table, column: str) -> str:
    if not column:
        return "Polarity is inferred from English negation words."
    if all(cell_text(row[column]) for row in table.rows):
        return f"Polarity is read from the column '{column}'."
    return f"Polarity is read from '{column}', and from English negation words where that is empty."


def _row_notes(statements: Sequence[Statement]) -> Iterable[str]:
    total = len(statements)
    if count := sum(not s.subject for s in statements):
        yield (
            f"No subject in {count:,} of {total:,} rows: a statement stays with its repeats and "
            "its English negation, but others about the same thing can fall in another split."
        )
    if count := sum(not s.object_span for s in statements):
        yield f"No object in {count:,} of {total:,} rows: the last two tokens stand in for it."
    labels = defaultdict(set)
    for s in statements:
        labels[s.text].add(s.label)
    if count := total - len(labels):
        yield f"Rows that repeat another's text, all kept: {count:,}."
    if count := sum(len(found) > 1 for found in labels.values()):
        yield f"Statements that appear with conflicting labels: {count:,}."


def check_spreadsheet_safe(text: str) -> None:
    # Escaping would change the text that is read back, so such a cell is refused instead.
    if text.startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[+-]\d+(\.\d+)?", text):
        raise ProbescopeError(
            f"a spreadsheet would run {text[:60]!r} as a formula. Do not begin it with {text[0]}."
        )


def write_statements(statements: Iterable[Statement], path: Path) -> None:
    """Write a CSV file that `read_statements` reads back as it was."""
    rows = []
    for s in statements:
        name = s.text[slice(*s.object_span)] if s.object_span else ""
        rows.append((s.text, s.label, s.subject, name, str(s.negated).lower()))
        for cell in rows[-1]:
            check_spreadsheet_safe(cell)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # The byte-order mark makes Excel read accents rightly.
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([tuple(COLUMN_NAMES), *rows])
    except OSError as error:
        raise ProbescopeError(f"Cannot write {path}: {error.strerror}. Choose another.") from error
