from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hooks import hooked_pass
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import save_tiny_model

import probescope
from probescope.pipelines.backends.cached_model import CachedModel, open_checkpoint
from probescope.pipelines.backends.nnsight import anatomy
from probescope.pipelines.backends.prefix_tree import prefix_tree
from probescope.pipelines.core.backend import TokenRequest
from probescope.pipelines.core.progress import Progress


def branching_ids(count, longest, seed=0):
    """Sequences over four tokens, so that many share a beginning and some contain others."""
    rng = np.random.default_rng(seed)
    return [tuple(rng.integers(2, 6, rng.integers(2, longest)).tolist()) for _ in range(count)]


def assert_equals_hooks(model, plain, sequences, every=1):
    readings = [
        TokenRequest(ids, range(len(ids)), ((0, 7), (len(ids) - 1, 9))) for ids in sequences
    ]
    read = model.read(readings, [0, 1, 2], "")
    layers = [read.bags(layer) for layer in range(3)]
    for number in range(0, len(sequences), every):
        states, log_probs = hooked_pass(plain, sequences[number])
        rows = layers[0].index[layers[0].members(np.array([number]))]
        ours = np.stack([bags.tokens[rows] for bags in layers])
        np.testing.assert_allclose(ours, states, atol=1e-4 * np.abs(states).max())
        np.testing.assert_allclose(read.log_probs[number], log_probs[[0, -1], [7, 9]], atol=2e-4)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=5).map(tuple), min_size=1))
def test_a_tree_has_one_node_for_each_distinct_prefix(sequences):
    tree = prefix_tree(sequences)
    assert len(tree) == len({ids[: n + 1] for ids in sequences for n in range(len(ids))})
    for ids, path in zip(sequences, tree.paths, strict=True):
        assert tuple(tree.token[path]) == ids
        assert list(np.flatnonzero(tree.sees(path[-1:], np.arange(len(tree))))) == list(path)


def test_activations_equal_a_plain_hook_across_several_passes(model, plain):
    assert_equals_hooks(model, plain, branching_ids(400, 14), every=18)


def test_the_check_catches_a_model_that_packing_would_get_wrong(tmp_path, monkeypatch):
    monkeypatch.setattr(anatomy, "packable_length", lambda model: float("inf"))
    plain = save_tiny_model(tmp_path, "gpt_neo", settings={"window_size": 256})
    checkpoint = open_checkpoint(str(tmp_path))
    assert checkpoint.network.packable_length == 0
    assert_equals_hooks(CachedModel(checkpoint, {}, Progress()), plain, branching_ids(9, 9))


def test_threads_get_what_each_would_get_alone(tmp_path):
    save_tiny_model(tmp_path)
    checkpoint = open_checkpoint(str(tmp_path))

    def read(seed):
        readings = [TokenRequest(ids, range(len(ids))) for ids in branching_ids(150, 12, seed)]
        return CachedModel(checkpoint, {}, Progress()).read(readings, [2], "").last(2)

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(read, range(12)))
    for seed, activations in enumerate(together):
        np.testing.assert_allclose(activations, read(seed), atol=1e-5)


@pytest.mark.parametrize("adds_bos", [True, False])
def test_extract_gives_each_texts_own_tokens_in_the_layer_order_asked(tmp_path, adds_bos):
    plain = save_tiny_model(tmp_path, adds_bos=adds_bos)
    texts = ["Ice is cold.", "The city of Riga is located in Latvia. " * 5, "Ice is cold."]
    tokens = open_checkpoint(str(tmp_path)).tokens
    for text, array in zip(texts, probescope.extract(tmp_path, texts, [2, 0]), strict=True):
        states, _ = hooked_pass(plain, tokens.statement(text).ids)
        assert array.dtype == np.float32
        np.testing.assert_allclose(array, states[[2, 0], adds_bos:], atol=1e-4)


def test_bfloat16_is_close_to_float32_and_still_packs(tmp_path):
    plain = save_tiny_model(tmp_path)
    checkpoint = open_checkpoint(str(tmp_path), dtype="bfloat16")
    ours = CachedModel(checkpoint, {}, Progress()).read(
        [TokenRequest((3, 4, 5), range(3))], [2], ""
    )
    expected = hooked_pass(plain, (3, 4, 5))[0][2]
    assert checkpoint.network.packable_length > 0
    assert np.linalg.norm(ours.bags(2).tokens - expected) < 0.05 * np.linalg.norm(expected)


def test_a_bfloat16_models_logits_are_not_rounded_into_ties(tmp_path):
    save_tiny_model(tmp_path, "gpt2")  # whose head shares its weights with the embedding
    model = CachedModel(open_checkpoint(str(tmp_path), dtype="bfloat16"), {}, Progress())
    reading = TokenRequest((3, 4, 5), score=tuple((2, token) for token in range(300)))
    assert len(set(model.read([reading], [], "").log_probs[0])) == 300
