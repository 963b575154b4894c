import numpy as np
import pandas as pd
import pytest

from probescope.probes.splits import DROPPED, entity_split, grouped_split

SHARES = (0.55, 0.2, 0.25)


def rows(rng):
    subjects = np.repeat(np.arange(400), rng.integers(1, 10, size=400))
    labels = np.where(subjects % 5 == 0, 2, rng.integers(2, size=len(subjects)))
    return subjects, labels


@pytest.mark.parametrize("seed", range(5))
def test_groups_stay_whole_and_each_class_gets_its_shares(seed):
    rng = np.random.default_rng(seed)
    subjects, labels = rows(rng)
    subjects[:300] = 0  # one group with a seventh of the rows
    parts = grouped_split(subjects, labels, SHARES, rng)
    assert pd.Series(parts).groupby(subjects).nunique().max() == 1
    assert np.allclose(pd.crosstab(labels, parts, normalize="index"), SHARES, atol=0.03)


def test_no_part_gets_the_larger_groups():
    sizes = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        subjects, labels = rows(rng)
        parts = grouped_split(subjects, labels, SHARES, rng)
        sizes.append([(parts == p).sum() / len(set(subjects[parts == p])) for p in range(3)])
    assert np.ptp(np.mean(sizes, axis=0)) < 0.25


@pytest.mark.parametrize("seed", range(5))
def test_no_entity_crosses_in_either_role(seed):
    rng = np.random.default_rng(seed)
    subjects, labels = rows(rng)
    objects = rng.integers(350, 500, size=len(labels)).astype(str)  # a third are subjects too
    subjects = subjects.astype(str)
    objects[::50] = ""
    parts = entity_split(subjects, objects, labels, SHARES, rng)
    kept = parts != DROPPED
    homes = pd.Series(np.tile(parts[kept], 2), np.r_[subjects[kept], objects[kept]]).drop("")
    assert homes.groupby(level=0).nunique().max() == 1
    assert kept[::50].all()
    assert kept.mean() > 0.4
    assert np.allclose(pd.crosstab(labels[kept], parts[kept], normalize="index"), SHARES, atol=0.06)
