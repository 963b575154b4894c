"""A study's statements: built in, published with a paper, or the user's own."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import get_args

import numpy as np

from probescope.errors import ProbescopeError
from probescope.pipelines.data.column_roles import USUAL_NAMES
from probescope.pipelines.data.own_data import check_no_reading_options, open_table
from probescope.pipelines.data.published import fetch
from probescope.pipelines.data.records import Label, Statement, StatementSet
from probescope.pipelines.data.statement_file import (
    in_canonical_order,
    read_statements,
    repeat_notes,
)
from probescope.pipelines.data.statement_source import StatementSource
from probescope.pipelines.data.table import Table
from probescope.pipelines.data.table_file import read_table

TABLES = Path(__file__).parent / "tables"
_BUILT_IN = ("cities", "words")
_TRILEMMA = {
    "trilemma-cities": ("city_locations",),
    "trilemma-medical": ("med_indications",),
    "trilemma-words": ("word_instances", "word_synonyms", "word_types"),
}
STATEMENT_SETS = (*_BUILT_IN, *_TRILEMMA)


def load_statements(source: StatementSource, seed: int) -> StatementSet:
    """The seed matters only to the sample that `source.limit` takes."""
    statements, notes, _ = read_statements(statement_tables(source), source)
    statements = in_canonical_order(statements)
    notes += repeat_notes(statements)
    if source.limit and source.limit < len(statements):
        total = len(statements)
        subjects = _sample_subjects(statements, source.limit, seed)
        statements = [s for s in statements if s.subject in subjects]
        notes.append(f"A sample of whole subjects: {len(statements):,} of {total:,} rows.")
    return StatementSet(source.set_name, tuple(statements), tuple(notes))


def statement_tables(source: StatementSource) -> list[Table]:
    if source.data not in STATEMENT_SETS:
        return [open_table(source, source.columns, STATEMENT_SETS)]
    check_no_reading_options(source)
    paths = [TABLES / f"{source.data}.csv"]
    if parts := _TRILEMMA.get(source.data):
        paths = [fetch(f"trilemma/{part}{end}.csv") for part in parts for end in ("", "_synthetic")]
    return [read_table(path, USUAL_NAMES) for path in paths]


def _sample_subjects(statements: Sequence[Statement], limit: int, seed: int) -> set[str]:
    """Random subjects whose rows come near to, and never over, `limit`, in the set's class mix."""
    labels = get_args(Label)
    by_subject: dict[str, list[int]] = defaultdict(lambda: [0] * len(labels))
    for s in statements:
        by_subject[s.subject][labels.index(s.label)] += 1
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
