from itertools import islice

import numpy as np
from hooks import hooked_pass

from probescope.pipelines.model.generation import steered_steps

PROMPT = (0, 5, 6, 7)


def test_each_step_equals_a_hook_that_adds_the_vector_from_the_last_prompt_token_on(model, plain):
    vectors = np.outer([0, 1, -1], np.random.default_rng(0).normal(size=32))
    steps = list(islice(steered_steps(model.checkpoint.network, PROMPT, 1, vectors), 4))
    for row, vector in enumerate(vectors):
        ids = (*PROMPT, *(int(step[row].argmax()) for step in steps[:-1]))
        _, expected = hooked_pass(plain, ids, (1, slice(len(PROMPT) - 1, None), vector))
        found = [step[row] for step in steps]
        np.testing.assert_allclose(found, np.exp(expected[len(PROMPT) - 1 :]), atol=1e-4)
    assert np.abs(steps[0][1:] - steps[0][0]).max(axis=1).min() > 1e-4
