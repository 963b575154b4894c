"""Statements made from a user's table of facts."""

from collections.abc import Sequence
from pathlib import Path
from random import Random

from probescope.errors import ProbescopeError
from probescope.pipelines.core.settings import suggestion
from probescope.pipelines.data.cells import plain_text
from probescope.pipelines.data.invented_names import invent_names
from probescope.pipelines.data.name_shapes import pool_size
from probescope.pipelines.data.records import StatementSet
from probescope.pipelines.data.statement_file import check_spreadsheet_safe
from probescope.pipelines.data.statement_maker import (
    Fact,
    Template,
    invented_subjects_needed,
    make_statements,
)
from probescope.pipelines.data.table import Table
from probescope.pipelines.data.table_file import read_table

MAX_FACTS = 50_000
MAX_NAME_CHARACTERS = 200


def statements_from_facts(
    path: Path,
    template: str,
    subject_column: str = "subject",
    object_column: str = "object",
    neither_share: float = 0.25,
    seed: int = 0,
    encoding: str | None = None,
) -> StatementSet:
    """Any pair that the table does not list is taken to be false."""
    if not 0 <= neither_share <= 0.5:
        raise ProbescopeError("The share of neither statements must be between 0 and 0.5.")
    wording = Template(plain_text(template))
    table = read_table(path, (subject_column, object_column), encoding)
    facts = _facts(table, subject_column, object_column)
    subjects, objects = [subject for subject, _ in facts], [name for _, name in facts]
    notes = []

    # Counted first, since the neither share is a share of the rows that are made.
    usable = len(make_statements(facts, wording, (), (), 0, Random(seed))) // 4
    if usable < len(facts):
        notes.append(
            f"Left out {len(facts) - usable:,} of {len(facts):,} facts: their objects are too "
            "common to be wrong as often as right, and would give the label away."
        )
    needed = invented_subjects_needed(usable, neither_share)
    rng = Random(seed)
    new_subjects = invent_names(subjects, objects, pool_size(needed), rng)
    if needed and not new_subjects:
        raise ProbescopeError(
            f"No new names can be made from the subjects in {path}. "
            "Add more that are spelt in letters, or set --neither to 0."
        )
    if len(new_subjects) < needed:
        notes.append(f"Only {len(new_subjects):,} of {needed:,} subjects could be invented.")
    needed = min(needed, len(new_subjects))
    # A handful of invented objects would let one word stand for the whole class.
    object_count = max(2, min(len(set(objects)), needed))
    new_objects = invent_names(objects, [*subjects, *new_subjects], pool_size(object_count), rng)
    if new_subjects and len(new_objects) < object_count:
        new_objects = sorted(set(objects))
        notes.append("Too few objects could be invented, so neither statements use real ones.")
    if new_subjects:
        notes.append("Invented names are checked against this table only. Read them for real ones.")
    statements = make_statements(facts, wording, new_subjects, new_objects, needed, Random(seed))
    return StatementSet(path.stem, tuple(statements), tuple(notes))


def _facts(table: Table, *chosen: str) -> Sequence[Fact]:
    if len(table.rows) > MAX_FACTS:
        raise ProbescopeError(f"{table.path} has over {MAX_FACTS:,} facts. Keep a sample of them.")
    subject_column, object_column = found = [table.find(name) for name in chosen]
    if not any(found) and chosen == ("subject", "object") and len(table.columns) == 2:
        subject_column, object_column = table.columns
    if not subject_column or not object_column:
        role, name = ("object", chosen[1]) if subject_column else ("subject", chosen[0])
        raise ProbescopeError(
            f"{table.path} has no column '{name}'. Name the {role}'s column with --{role}. "
            f"{suggestion(name, list(table.columns))}"
        )
    if subject_column == object_column:
        raise ProbescopeError("The subject and the object are the same column. Name two columns.")
    subjects, objects = _names(table, subject_column), _names(table, object_column)
    return sorted(set(zip(subjects, objects, strict=True)))


def _names(table: Table, column: str) -> list[str]:
    """A column's cells, with one spelling for names that differ only in letter case."""
    names = []
    for index, row in enumerate(table.rows):
        names.append(name := " ".join(plain_text(row[column]).split()))
        try:
            if not 0 < len(name) <= MAX_NAME_CHARACTERS or isinstance(row[column], list | dict):
                raise ProbescopeError(
                    f"write one name of 1 to {MAX_NAME_CHARACTERS} characters under '{column}'."
                )
            check_spreadsheet_safe(name)
        except ProbescopeError as error:
            raise ProbescopeError(f"{table.where(index)}: {error}") from None
    usual = {name.casefold(): name for name in sorted(names, key=lambda n: (n.istitle(), n))}
    return [usual[name.casefold()] for name in names]
