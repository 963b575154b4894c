import numpy as np
import pytest
from sklearn.metrics.pairwise import cosine_similarity

from probescope.db.reader import Run
from probescope.probes.nulls import null_directions

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("vector", ["readout", "steer"])
def test_every_pair_of_a_layer_has_its_cosine(tiny_run, vector):
    run = Run(tiny_run)
    stored = {row["direction"]: row[vector] for row in run.records("directions", layer=1)}
    pairs = run.records("direction_cosines", layer=1, vector=vector)
    assert len(pairs) == len(stored) ** 2 >= 9
    for pair in pairs:
        expected = cosine_similarity([stored[pair["direction_a"]]], [stored[pair["direction_b"]]])
        assert pair["cosine"] == pytest.approx(expected.item())
        assert -1 < pair["null_low"] < 0 < pair["null_high"] < 1


def test_null_directions_follow_the_covariance_and_not_the_mean():
    rng = np.random.default_rng(0)
    scales = np.r_[3.0, np.ones(199)]
    nulls = null_directions(rng.normal(100, scales, (2000, 200)), 2000, rng)
    assert np.linalg.norm(nulls, axis=1) == pytest.approx(1)
    assert nulls[:, 0].std() / nulls[:, 1:].std() == pytest.approx(3, rel=0.1)
    assert np.abs(nulls.sum(axis=1)).mean() < 2
