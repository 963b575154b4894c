"""Statements from tables, and back to a CSV file."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Sized
from pathlib import Path
from typing import get_args

import numpy as np

from probescope.errors import ProbescopeError
from probescope.pipelines.core.examples import Example, Label, StatementSet
from probescope.pipelines.core.settings import StatementRole, StatementSource
from probescope.pipelines.data.cells import cell_text, code, truth_value
from probescope.pipelines.data.column_roles import find_roles
from probescope.pipelines.data.labels import read_labels
from probescope.pipelines.data.statement_text import (
    MAX_CHARACTERS,
    is_negated,
    object_span,
    with_shared_subjects,
)
from probescope.pipelines.data.table import Table, is_chat, text_problem, turns

_EMPTY = "the statement is empty. Fill it in, or leave it out."
_NEGATED_WORDS = {"negated": True, "negative": True, "affirmative": False, "positive": False}


def statement_set(tables: Sequence[Table], source: StatementSource, seed: int) -> StatementSet:
    """In an order that the tables' does not affect. The seed is for `source.limit`'s sample."""
    statements, notes, _ = read_statements(tables, source)
    statements = in_canonical_order(statements)
    notes += _repeat_notes(statements)
    if source.limit and source.limit < len(statements):
        total = len(statements)
        subjects = _sample_subjects(statements, source.limit, seed)
        statements = [s for s in statements if s.group in subjects]
        notes.append(f"A sample of whole subjects: {len(statements):,} of {total:,} rows.")
    return StatementSet(source.set_name, tuple(statements), tuple(notes))


def read_statements(
    tables: Sequence[Table], source: StatementSource
) -> tuple[list[Example], list[str], dict[str, list[str]]]:
    """The rows in the tables' order, notes on what was inferred, and the columns read, by role."""
    statements, asked, groups, notes = [], [], [], []
    columns: dict[str, list[str]] = {}
    for table in tables:
        roles = find_roles(table, "statements", source.columns or {})
        found = roles.columns
        if "statement" in found and is_chat(table.rows[0][found["statement"]]):
            found["messages"] = found.pop("statement")
        if "statement" in found and "messages" in found:
            del found["statement" if "messages" in roles.chosen else "messages"]
        roles.require("messages" if "messages" in found else "statement", "label")
        labels, grouping = read_labels(roles, "label", source.labels or {}), roles.every("group")
        for index, label in enumerate(filter(None, labels.values)):
            statement, question = _statement(table, index, found, label)
            statements.append(statement)
            asked.append(question)
            groups.append([(c, x) for c in grouping if (x := code(table.rows[index][c]))])
        notes += [_polarity_note(table, found.get("negated")), *labels.notes]
        notes += [f"Rows that share a value of '{c}' stay in one split." for c in grouping]
        columns = columns or roles.by_role() | {"label": labels.columns}
    if any(asked):
        notes.append("A conversation is read as one text: its turns, a line each, without roles.")
    notes = [*dict.fromkeys(notes), *_missing_notes(statements, groups)]
    return with_shared_subjects(statements, asked, groups), notes, columns


def in_canonical_order(statements: Iterable[Example]) -> list[Example]:
    """By subject and text, so that the order of a file's rows changes no result."""
    return sorted(
        statements, key=lambda s: (s.group, s.text, s.label, s.object_span or (), s.negated)
    )


def _repeat_notes(statements: Sequence[Example]) -> Iterable[str]:
    labels = defaultdict(set)
    for s in statements:
        labels[s.text].add(s.label)
    if count := len(statements) - len(labels):
        yield f"Rows that repeat another's text, all kept: {count:,}."
    if count := sum(len(found) > 1 for found in labels.values()):
        yield f"Statements that appear with conflicting labels: {count:,}."


def _statement(
    table: Table, index: int, found: Mapping[StatementRole, str], label: Label
) -> tuple[Example, str]:
    """With the turns that it replies to, if it ends a conversation."""
    cells = {role: table.rows[index][column] for role, column in found.items()}
    said = [cells.get("statement")]
    if "messages" in found:
        said = [turn.content for turn in turns(table, index, found["messages"])] or [""]
        cells["statement"] = "\n".join(map(cell_text, said))
    text, subject, name = (
        table.text(index, cells.get(role), role, MAX_CHARACTERS)
        for role in ("statement", "subject", "object")
    )
    if not (text and cell_text(said[-1])):
        raise table.fault(index, _EMPTY)
    span = object_span(text, name) if name else None
    if name and not span:
        raise table.fault(
            index,
            f"the object {name[:60]!r} is not in the statement as whole words. "
            "Spell it as the statement does, or leave the cell empty.",
        )
    word = code(cells.get("negated"))
    signed = found.get("negated") == "polarity"
    plain = {"-1": True, "1": False}.get(word) if signed else truth_value(word)
    negated = _NEGATED_WORDS.get(word, plain) if word else is_negated(cell_text(said[-1]))
    if negated is None:
        raise table.fault(index, f"unclear polarity {word[:40]!r}. Write affirmative or negated.")
    others = {name: cell for name, cell in table.rows[index].items() if name not in found.values()}
    example = Example(text, label, subject, span, negated, columns=others)
    return example, " ".join(map(cell_text, said[:-1]))


def check_text(text: str) -> None:
    """Refuse a statement that is empty, too long or broken."""
    if problem := (text_problem(text, "statement", MAX_CHARACTERS) if text else _EMPTY):
        raise ProbescopeError(problem)


def _polarity_note(table: Table, column: str | None) -> str:
    if not column:
        return "Polarity is inferred from English and German negation words."
    if all(cell_text(row[column]) for row in table.rows):
        return f"Polarity is read from the column '{column}'."
    return f"Polarity is read from '{column}', and from negation words where that is empty."


def _missing_notes(statements: Sequence[Example], groups: Sequence[Sized]) -> Iterable[str]:
    total = len(statements)
    if count := sum(not (s.group or own) for s, own in zip(statements, groups, strict=True)):
        yield (
            f"No subject in {count:,} of {total:,} rows: a statement stays with its repeats and "
            "its negation, but others about the same thing can fall in another split."
        )
    if count := sum(not s.object_span for s in statements):
        yield f"No object in {count:,} of {total:,} rows: the last two tokens stand in for it."


def check_spreadsheet_safe(text: str) -> None:
    """Refuse a formula, since escaping it would change the text that is read back."""
    if text.startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[+-]\d+(\.\d+)?", text):
        raise ProbescopeError(
            f"a spreadsheet would run {text[:60]!r} as a formula. Do not begin it with {text[0]}."
        )


def write_statements(statements: Iterable[Example], path: Path) -> None:
    """Write a CSV file that `read_statements` reads back as it was."""
    header, rows = ("statement", "label", "subject", "object", "negated"), []
    for s in statements:
        name = s.text[slice(*s.object_span)] if s.object_span else ""
        rows.append((s.text, s.label or "", s.group, name, str(s.negated).lower()))
        for cell in rows[-1]:
            check_spreadsheet_safe(cell)
    # The byte-order mark makes Excel read accents rightly.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def _sample_subjects(statements: Sequence[Example], limit: int, seed: int) -> set[str]:
    """Random subjects whose rows come near to, and never over, `limit`, in the set's class mix."""
    labels = get_args(Label)
    by_subject: dict[str, list[int]] = defaultdict(lambda: [0] * len(labels))
    for s in statements:
        by_subject[s.group][labels.index(s.label)] += 1
    subjects = np.array(list(by_subject), dtype=object)
    order = np.random.default_rng(seed).permutation(len(subjects))
    counts = np.array(list(by_subject.values()))[order]
    sizes = counts.sum(axis=1)
    if sizes.min() > limit:
        raise ProbescopeError(
            f"A limit of {limit} holds no whole subject. Raise it to {sizes.min()} or more."
        )

    wanted = counts.sum(axis=0) * limit / len(statements)  # rows still to find, of each class
    room = limit
    taken = np.zeros(len(subjects), dtype=bool)

    def toggle(subject: int) -> None:
        nonlocal wanted, room
        sign = -1 if taken[subject] else 1
        wanted, room = wanted - sign * counts[subject], room - sign * int(sizes[subject])
        taken[subject] ^= True

    for subject in range(len(subjects)):
        if (counts[subject] <= wanted).all():
            toggle(subject)
    # Whole subjects leave a remainder. Fill it where the mix suffers least...
    while (fitting := np.flatnonzero(~taken & (sizes <= room))).size:
        toggle(fitting[((wanted - counts[fitting]) ** 2).sum(axis=1).argmin()])
    # ...and then by exchanging a subject for a larger one, unless that moves a class further off.
    for leaving in np.flatnonzero(taken)[::-1][:100]:
        larger = np.flatnonzero(
            ~taken & (sizes > sizes[leaving]) & (sizes <= sizes[leaving] + room)
        )
        misses = np.abs(wanted + counts[leaving] - counts[larger]).sum(axis=1)
        if larger.size and misses.min() <= np.abs(wanted).sum():
            toggle(leaving)
            toggle(larger[misses.argmin()])
    return set(subjects[order][taken])
