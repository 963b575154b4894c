import numpy as np

from probescope.pipelines.core.backend import Continuation, SteeringCase

CASES = [
    SteeringCase((0, 5, 6), (Continuation((7, 8, 9), 3), Continuation((20, 21, 22), 3))),
    SteeringCase((0, 5, 6, 7), (Continuation((8,), 1), Continuation((30,), 1))),
    SteeringCase((0, 5, 6), (Continuation((11, 12, 13), 1), Continuation((11, 12, 14), 1))),
]


def test_many_vectors_over_several_passes_equal_each_alone(model):
    vectors = np.random.default_rng(1).normal(size=(150, 32))
    together, alone = model.steer(CASES, 1, vectors, ""), model.steer(CASES, 1, vectors[-1:], "")
    np.testing.assert_allclose(together.log_probs[-1:], alone.log_probs, atol=1e-3)
    np.testing.assert_allclose(together.divergence[-1:], alone.divergence, atol=1e-4)
