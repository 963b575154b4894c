"""Dealing whole groups of rows into parts, with every class in the same shares."""

from collections.abc import Sequence

import numpy as np

from probescope.probes.arrays import Floats, Ints, Labels

DROPPED = -1
_LARGE_GROUP = 0.05  # of all rows; dealt last, such a group would upset the shares


def grouped_split(
    groups: Labels, labels: Labels, shares: Sequence[float], rng: np.random.Generator
) -> Ints:
    """The part of each row, as an index into `shares`. No group is in two parts."""
    return _deal(groups, labels, np.ones((len(groups), len(shares))), shares, rng)


def entity_split(
    subjects: Labels,
    objects: Labels,
    labels: Labels,
    shares: Sequence[float],
    rng: np.random.Generator,
) -> Ints:
    """As `grouped_split`, but no name is in two parts, whether as a subject or as an object.

    Objects are dealt first. Each subject then joins a part that holds one of its objects, and its
    rows about objects elsewhere are `DROPPED`. An empty object is no name.
    """
    named = objects != ""
    parts = grouped_split(objects[named], labels[named], shares, rng)
    home = dict(zip(objects[named], parts, strict=True))
    allowed = np.ones((len(subjects), len(shares)))
    for row, names in enumerate(zip(subjects, objects, strict=True)):
        for name in home.keys() & names:
            allowed[row] *= np.arange(len(shares)) == home[name]
    parts = _deal(subjects, labels, allowed, shares, rng)
    return np.where(allowed[np.arange(len(parts)), parts], parts, DROPPED)


def _deal(
    groups: Labels,
    labels: Labels,
    allowed: Floats,
    shares: Sequence[float],
    rng: np.random.Generator,
) -> Ints:
    """In random order, give each group to the part that is shortest of its classes.

    The choice ignores the group's size, so that no part gets the larger groups: conformal coverage
    needs calibration and test rows to be alike.
    """
    names, group_of_row = np.unique(groups, return_inverse=True)
    _, codes, totals = np.unique(labels, return_inverse=True, return_counts=True)
    counts = np.zeros((len(names), len(totals), len(shares)))
    np.add.at(counts, (group_of_row, codes), allowed)
    sizes = np.bincount(group_of_row)
    order = rng.permutation(len(names))
    large = np.where(sizes > _LARGE_GROUP * len(groups), sizes, 0)
    targets = np.outer(totals, shares)
    filled = np.zeros_like(targets)
    parts = np.empty(len(names), np.intp)
    for group in order[np.argsort(-large[order], kind="stable")]:
        rows = counts[group].sum(axis=0)
        fullness = (counts[group] * filled / targets).sum(axis=0) / np.maximum(rows, 1)
        parts[group] = part = np.where(rows > 0, fullness, np.inf).argmin()
        filled[:, part] += counts[group, :, part]
    return parts[group_of_row]
