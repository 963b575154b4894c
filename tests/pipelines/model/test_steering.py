import numpy as np
import pytest
from hooks import hooked_pass
from scipy.special import softmax
from scipy.stats import entropy

from probescope.pipelines.requests import Continuation, SteeringCase

CASES = [
    SteeringCase((0, 5, 6), (Continuation((7, 8, 9), 3), Continuation((20, 21, 22), 3))),
    # This prefix runs through the first one's steered token, which must stay unsteered here.
    SteeringCase((0, 5, 6, 7), (Continuation((8,), 1), Continuation((30,), 1))),
    SteeringCase((0, 5, 6), (Continuation((11, 12, 13), 1), Continuation((11, 12, 14), 1))),
]


@pytest.mark.parametrize("layer", [0, 1, 2])
def test_steering_equals_a_hook_that_adds_the_vector(model, plain, layer):
    vectors = np.random.default_rng(0).normal(size=(2, 32))
    steered = model.steer(CASES, layer, vectors, "")
    for c, case in enumerate(CASES):
        for k, continuation in enumerate(case.continuations):
            ids = case.prefix + continuation.ids
            at = np.arange(len(ids) - continuation.scored, len(ids))
            tokens = np.array(ids)[at]
            _, before = hooked_pass(plain, ids)
            assert steered.baseline[c, k] == pytest.approx(before[at - 1, tokens].sum(), abs=1e-3)
            for v, vector in enumerate(vectors):
                _, after = hooked_pass(plain, ids, (layer, len(case.prefix) - 1, vector))
                expected = after[at - 1, tokens].sum()
                assert steered.log_probs[v, c, k] == pytest.approx(expected, abs=1e-3)
                if k == 0:
                    p, q = (softmax(np.delete(x[at[0] - 1], tokens[0])) for x in (before, after))
                    assert steered.divergence[v, c] == pytest.approx(entropy(p, q), abs=1e-4)
    assert np.abs(steered.log_probs - steered.baseline)[:, 0].min() > 1e-4


def test_many_vectors_over_several_passes_equal_each_alone(model):
    vectors = np.random.default_rng(1).normal(size=(150, 32))
    together, alone = model.steer(CASES, 1, vectors, ""), model.steer(CASES, 1, vectors[-1:], "")
    np.testing.assert_allclose(together.log_probs[-1:], alone.log_probs, atol=1e-3)
    np.testing.assert_allclose(together.divergence[-1:], alone.divergence, atol=1e-4)


def test_a_zero_vector_changes_exactly_nothing(model):
    steered = model.steer(CASES, 1, np.zeros((3, 32)), "")
    assert not (steered.log_probs - steered.baseline).any()
    assert not steered.divergence.any()
