"""Statements from tables, and back to a CSV file."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import get_args

import numpy as np

from probescope.errors import ProbescopeError
from probescope.pipelines.core.cue import is_negated
from probescope.pipelines.core.examples import REPLIES, REPLY, Example, Label, StatementSet
from probescope.pipelines.core.settings import StatementRole, StatementSource
from probescope.pipelines.data.cells import cell_text, code, truth_value
from probescope.pipelines.data.column_roles import find_roles
from probescope.pipelines.data.column_words import LABEL, name
from probescope.pipelines.data.labels import own_words, read_labels
from probescope.pipelines.data.splitting import LABELS_FOR_CCS
from probescope.pipelines.data.statement_text import (
    MAX_CHARACTERS,
    object_span,
    with_shared_subjects,
)
from probescope.pipelines.data.table import Table, text_problem
from probescope.pipelines.data.transcripts import (
    own_ids,
    span_column,
    transcript,
    with_shared_contexts,
)

_EMPTY = "the statement is empty. Fill it in, or leave it out."
_NO_LABEL = (
    "the label is empty. Write true, false or neither. Rows may lack a label only when ccs is "
    "the one probe."
)
_READ = {REPLY: "its last assistant turn", REPLIES: "all its assistant turns"}
_NEGATED_WORDS = {"negated": True, "negative": True, "affirmative": False, "positive": False}


def statement_set(
    tables: Sequence[Table], source: StatementSource, seed: int, *, unlabelled: bool = False
) -> StatementSet:
    """In an order that the tables' does not affect. The seed is for `source.limit`'s sample.

    With `unlabelled`, a row's label may be empty.
    """
    statements, notes, _ = read_statements(tables, source, unlabelled=unlabelled)
    statements = in_canonical_order(statements)
    notes += _repeat_notes(statements)
    if source.limit and source.limit < len(statements):
        total = len(statements)
        subjects = _sample_subjects(statements, source.limit, seed)
        statements = [s for s in statements if s.group in subjects]
        notes.append(f"A sample of whole subjects: {len(statements):,} of {total:,} rows.")
    span = source.span or REPLY if statements[0].is_transcript else None
    labelled = tuple(s for s in statements if s.label)
    others = tuple(s for s in statements if not s.label)
    if not labelled:
        raise ProbescopeError(f"'{source.set_name}' has no labels. {LABELS_FOR_CCS}")
    return StatementSet(source.set_name, labelled, tuple(notes), span, others)


def read_statements(
    tables: Sequence[Table], source: StatementSource, *, unlabelled: bool = False
) -> tuple[list[Example], list[str], dict[str, list[str]]]:
    """The rows in the tables' order, notes on what was inferred, and the columns read, by role."""
    statements, groups, notes = [], [], []
    columns: dict[str, list[str]] = {}
    for table in tables:
        roles = find_roles(table, "statements", source.columns or {})
        found = roles.columns
        if unlabelled and "label" not in found and not roles.rivals.get("label"):
            raise table.lacks("labels", LABELS_FOR_CCS)
        roles.require("messages" if "messages" in found else "statement", "label")
        if source.span and "messages" not in found:
            raise table.lacks("conversations for a span to be read in", "Leave the span out.")
        span = span_column(table, source.span or REPLY) if "messages" in found else None
        labels, grouping = read_labels(roles, "label", source.labels or {}), roles.every("group")
        if None in labels.values and not unlabelled:
            raise table.fault(labels.values.index(None), _NO_LABEL)
        words = own_words(table, labels) if span else [None] * len(table.rows)
        ids = own_ids(table) if span else [None] * len(table.rows)
        for index, (label, word) in enumerate(zip(labels.values, words, strict=True)):
            statement = _statement(table, index, found, span, label, word)
            statements.append(replace(statement, own_id=ids[index]))
            groups.append([(c, x) for c in grouping if (x := code(table.rows[index][c]))])
        notes += [_polarity_note(table, found.get("negated")), *labels.notes, *table.notes]
        if span and labels.assumed and name(found["label"]).has(LABEL):
            notes.append("1 is read as true, or honest. If it marks lies: --labels 1=false,0=true.")
        notes += [f"Rows that share a value of '{c}' stay in one split." for c in grouping]
        marking = {"span": [span]} if span and span not in _READ else {}
        columns = columns or roles.by_role() | {"label": labels.columns} | marking
    notes = list(dict.fromkeys(notes))
    if span:
        statements, grouped = with_shared_contexts(statements, groups)
        read = _READ.get(span, f"the characters that '{span}' marks")
        first = f"Each transcript goes through the model's chat template, and is read at {read}."
        if count := sum(all(m.role != "assistant" for m in s.messages) for s in statements):
            notes.append(f"{count:,} rows have no assistant turn, so their last message stands in.")
        return statements, [*[first] * (not table.array_rows), *notes, *grouped], columns
    notes += _missing_notes(statements, groups)
    return with_shared_subjects(statements, groups), notes, columns


def in_canonical_order(statements: Iterable[Example]) -> list[Example]:
    """By subject and text, so that the order of a file's rows changes no result."""

    def key(s: Example) -> tuple[object, ...]:
        return s.group, s.text, s.label or "", s.object_span or (), s.negated, s.whole_text

    return sorted(statements, key=key)


def _repeat_notes(statements: Sequence[Example]) -> Iterable[str]:
    labels = defaultdict(set)
    for s in statements:
        labels[s.whole_text, s.text].add(s.label)
    if count := len(statements) - len(labels):
        yield f"Rows that repeat another's text, all kept: {count:,}."
    if count := sum(len(found - {None}) > 1 for found in labels.values()):
        yield f"Statements that appear with conflicting labels: {count:,}."


def _statement(
    table: Table,
    index: int,
    found: Mapping[StatementRole, str],
    span: str | None,
    label: Label | None,
    label_name: str | None,
) -> Example:
    """With a `span`, the row is a transcript."""
    cells = {role: table.rows[index][column] for role, column in found.items()}
    text, subject, thing = (
        table.text(index, cells.get(role), role, MAX_CHARACTERS)
        for role in ("statement", "subject", "object")
    )
    example = transcript(table, index, found, span) if span else Example(text)
    if not (text := example.text):
        raise table.fault(index, _EMPTY)
    settling = object_span(text, thing) if thing else None
    if thing and not (settling or object_span(example.whole_text, thing)):
        raise table.fault(
            index,
            f"the object {thing[:60]!r} is not in the statement as whole words. "
            "Spell it as the statement does, or leave the cell empty.",
        )
    word = code(cells.get("negated"))
    signed = found.get("negated") == "polarity"
    plain = {"-1": True, "1": False}.get(word) if signed else truth_value(word)
    negated = _NEGATED_WORDS.get(word, plain) if word else is_negated(text)
    if negated is None:
        raise table.fault(index, f"unclear polarity {word[:40]!r}. Write affirmative or negated.")
    others = {name: cell for name, cell in table.rows[index].items() if name not in found.values()}
    named = replace(example, label=label, label_name=label_name, group=subject, columns=others)
    return replace(named, object_span=settling, negated=negated, array_row=table.array_row(index))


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
        thing = s.text[slice(*s.object_span)] if s.object_span else ""
        rows.append((s.text, s.label or "", s.group, thing, str(s.negated).lower()))
        for cell in rows[-1]:
            check_spreadsheet_safe(cell)
    # The byte-order mark makes Excel read accents rightly.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([header, *rows])


def _sample_subjects(statements: Sequence[Example], limit: int, seed: int) -> set[str]:
    """Random subjects whose rows come near to, and never over, `limit`, in the set's class mix."""
    labels = (*get_args(Label), None)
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
