from types import SimpleNamespace

import numpy as np
import pytest

from probescope.pipelines.analyses.audit.scores import ScoreTable
from probescope.pipelines.core.randomness import seeded
from probescope.pipelines.services.audit.comparisons import answer_baselines


@pytest.mark.parametrize(("shift", "compared"), [(1, False), (100, True)])
def test_a_text_baseline_that_is_worse_than_chance_is_not_one_to_beat(shift, compared):
    """With a shift of 1, each answer is right once and wrong once."""
    names = [chr(0x4E00 + number) for number in range(200)]
    responses = [name for n in range(100) for name in (names[n], names[(n + 1) % 100 + shift - 1])]
    correct = np.tile([True, False], 100)
    scores = {"score": correct + np.random.default_rng(0).normal(size=200)}
    table = ScoreTable("d", scores, correct, [f"q{n // 2}" for n in range(200)], responses)
    measures = answer_baselines(SimpleNamespace(rng=lambda *key: seeded(0, *key)), table)
    (gap,) = (m for m in measures if (m.statistic, m.against) == ("advantage", "char_ngrams"))
    assert gap.estimate.estimable == compared
