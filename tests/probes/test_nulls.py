import numpy as np
import pytest

from probescope.probes.nulls import null_scores


def test_no_row_is_scored_by_a_null_direction_that_its_question_helped_to_make():
    rng = np.random.default_rng(0)
    activations, groups = rng.normal(size=(30, 50)), rng.integers(9, size=30).astype(str)
    signs = np.random.default_rng(1).choice([-1, 1], (4, 30))
    centred = activations - activations.mean(axis=0)
    expected = [
        [
            (s * (groups != group)) @ centred @ row
            for row, group in zip(centred, groups, strict=True)
        ]
        for s in signs
    ]
    found = null_scores(activations, groups, 4, np.random.default_rng(1))
    assert found == pytest.approx(np.array(expected), abs=1e-3)
