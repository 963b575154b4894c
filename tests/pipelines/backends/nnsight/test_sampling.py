import numpy as np
import pytest
from hooks import hooked_pass
from scipy.stats import chisquare
from tiny_models import save_tiny_model

from probescope.pipelines.backends.cached_model import CachedModel, open_checkpoint
from probescope.pipelines.backends.nnsight.generation import sample
from probescope.pipelines.core.progress import Progress

PROMPTS = [(0, 5, 6, 7), (0, 5, 9), (0, 5, 6, 7, 8, 9)]
STOPS = set(range(0, 400, 70))


@pytest.mark.parametrize("steps", [6, 90])
def test_every_token_is_what_a_full_pass_without_a_cache_would_draw(model, plain, steps):
    uniforms = np.random.default_rng(0).random((3, 4, steps))
    uniforms[:, 1, :2] = uniforms[:, 0, :2]  # two samples that share a row, and then part
    drawn = sample(model.checkpoint.network, PROMPTS, uniforms, STOPS)
    lengths = (drawn >= 0).sum(axis=-1)
    assert steps == 6 or lengths.min() < lengths.max()
    assert steps == 6 or lengths.max() > 70  # the in-place cache has to grow
    for prompt, number in np.ndindex(3, 4):
        new = drawn[prompt, number, : lengths[prompt, number]].tolist()
        assert not STOPS & set(new[:-1])
        assert new[-1] in STOPS or len(new) == steps
        _, log_probs = hooked_pass(plain, [*PROMPTS[prompt], *new])
        for step, token in enumerate(new):
            edges = np.r_[0, np.cumsum(np.exp(log_probs[len(PROMPTS[prompt]) - 1 + step]))]
            assert edges[token] - 2e-4 <= uniforms[prompt, number, step] <= edges[token + 1] + 2e-4


def test_samples_follow_the_plain_softmax_whatever_the_generation_config(tmp_path):
    plain = save_tiny_model(tmp_path)
    plain.generation_config.update(do_sample=True, top_k=1, repetition_penalty=5.0)
    plain.save_pretrained(tmp_path)
    uniforms = np.random.default_rng(0).random((1, 40_000, 1))
    drawn = sample(open_checkpoint(str(tmp_path)).network, PROMPTS[:1], uniforms, set())
    expected = np.exp(hooked_pass(plain, PROMPTS[0])[1][-1]) * 40_000
    assert chisquare(np.bincount(drawn.ravel(), minlength=len(expected)), expected).pvalue > 0.001


def test_a_questions_samples_depend_on_the_seed_and_not_on_the_other_questions(tmp_path):
    save_tiny_model(tmp_path)
    model = CachedModel(open_checkpoint(str(tmp_path)), {}, Progress())
    prompts = [model.tokens.open_turn(f"What is {n}?", "Answer: ") for n in range(30)]
    together = model.sample(prompts, 8, 5, 0, "")
    assert model.sample(prompts[17:18], 3, 5, 0, "") == [together[17][:3]]
    assert model.sample(prompts[17:18], 8, 5, 1, "") != [together[17]]
    assert len(set(together[17])) == 8


def test_only_a_stop_token_finishes_a_response(tmp_path):
    save_tiny_model(tmp_path)
    model = CachedModel(open_checkpoint(str(tmp_path)), {}, Progress())
    prompt = model.tokens.open_turn("Hello")
    (lines,) = model.sample([prompt], 150, 30, 0, "", single_line=True)
    (turns,) = model.sample([prompt], 150, 30, 0, "")
    assert [line.text for line in lines] == [turn.text.partition("\n")[0] for turn in turns]
    assert [line.finished for line in lines] == [t.finished or "\n" in t.text for t in turns]
    assert 0 < sum(turn.finished for turn in turns) < sum(line.finished for line in lines) < 150
    assert not any("</s>" in turn.text for turn in turns)
