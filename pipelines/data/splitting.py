"""Assigning a dataset's statements to train, calibration and test."""

from collections import Counter
from typing import Literal, get_args

import numpy as np

from probescope.errors import ProbescopeError
from probescope.pipelines.core.examples import Example, Label, StatementSet
from probescope.probes.arrays import Labels
from probescope.probes.splits import DROPPED, entity_split, grouped_split

SHARES = {"train": 0.55, "calibration": 0.2, "test": 0.25}
LEAST_ROWS = 50  # a fifth of them can calibrate at alpha = 0.1
LEAST_ROWS_OF_A_LABEL = 10
_LEAST_SUBJECTS = {"train": 2, "calibration": 1, "test": 1}  # of each label; one may be held out


def entities(statement: Example) -> tuple[str, str]:
    """The subject and the object, in one letter case. The object may be empty."""
    name = statement.text[slice(*statement.object_span)] if statement.object_span else ""
    return statement.group.casefold(), name.casefold()


def assign(
    dataset: StatementSet, kind: Literal["subject", "entity"], rng: np.random.Generator
) -> Labels:
    """The name of each statement's split, or "dropped"."""
    labels = np.array([statement.label for statement in dataset.statements])
    _require_rows(dataset.name, Counter(labels.tolist()))
    subjects, objects = np.array([entities(s) for s in dataset.statements], object).T
    shares = list(SHARES.values())
    if kind == "subject":
        parts = grouped_split(subjects, labels, shares, rng)
    elif not any(objects):
        raise ProbescopeError(
            f"'{dataset.name}' names no objects, so it has no entity split. "
            'Add an object column, or set split = "subject".'
        )
    else:
        parts = entity_split(subjects, objects, labels, shares, rng)
    split = np.where(parts == DROPPED, "dropped", np.array(list(SHARES))[parts])

    for label in np.unique(labels):
        own = labels == label
        for part, least in _LEAST_SUBJECTS.items():
            if len(set(subjects[own & (split == part)])) < least:
                other_way = ', or set split = "subject"' if kind == "entity" else ""
                raise ProbescopeError(
                    f"'{dataset.name}' cannot be split: its {own.sum()} {label} rows have "
                    f"{len(set(subjects[own]))} subjects, which leaves too few for {part}. It "
                    f"needs about {LEAST_ROWS_OF_A_LABEL} rows of each label with different "
                    f"subjects. Add rows{other_way}."
                )
    return split


def _require_rows(name: str, counts: Counter[str]) -> None:
    needed = [label for label in get_args(Label) if label != "neither" or counts[label]]
    if counts.total() < LEAST_ROWS or min(counts[x] for x in needed) < LEAST_ROWS_OF_A_LABEL:
        held = ", ".join(f"{counts[label]} {label}" for label in needed)
        raise ProbescopeError(
            f"'{name}' is too small to split: it has {counts.total()} rows ({held}), and needs "
            f"{LEAST_ROWS}, with {LEAST_ROWS_OF_A_LABEL} or more of each of those labels. "
            "Add rows, or raise its limit."
        )
