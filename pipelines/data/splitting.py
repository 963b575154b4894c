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
LABELS_FOR_CCS = (
    "CCS finds its direction without labels, but needs some to set its sign, choose its layer, "
    f"calibrate and test it. Label both rows of {LEAST_ROWS // 2} pairs with different subjects, "
    "and leave the other labels empty. probescope.probes.CCS fits arrays with no label at all."
)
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
    _require_rows(dataset, Counter(labels.tolist()))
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


def unlabelled_for_training(
    dataset: StatementSet, split: Labels, kind: Literal["subject", "entity"]
) -> list[Example]:
    """The unlabelled rows that share no subject, or no entity, with a calibration or test row."""
    count = 2 if kind == "entity" else 1
    held_out = {
        name
        for statement, part in zip(dataset.statements, split, strict=True)
        if part in ("calibration", "test")
        for name in entities(statement)[:count]
        if name
    }
    return [each for each in dataset.unlabelled if held_out.isdisjoint(entities(each)[:count])]


def _require_rows(dataset: StatementSet, counts: Counter[str]) -> None:
    needed = [label for label in get_args(Label) if label != "neither" or counts[label]]
    if counts.total() < LEAST_ROWS or min(counts[x] for x in needed) < LEAST_ROWS_OF_A_LABEL:
        held = ", ".join(f"{counts[label]} {label}" for label in needed)
        raise ProbescopeError(
            f"'{dataset.name}' is too small to split: it has {counts.total()} "
            f"{'labelled ' * bool(dataset.unlabelled)}rows ({held}), and needs {LEAST_ROWS}, with "
            f"{LEAST_ROWS_OF_A_LABEL} or more of each of those labels. "
            + (LABELS_FOR_CCS if dataset.unlabelled else "Add rows, or raise its limit.")
        )
