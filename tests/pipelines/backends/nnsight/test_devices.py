import copy
import gc
import weakref

import numpy as np
import pytest
import torch
from hooks import hooked_pass
from tiny_models import save_tiny_model

from probescope.errors import ProbescopeError
from probescope.pipelines.backends.nnsight import devices, onednn
from probescope.pipelines.backends.nnsight import network as network_module
from probescope.pipelines.backends.nnsight.attention import tree_mask
from probescope.pipelines.backends.nnsight.generation import sample, steered_steps
from probescope.pipelines.backends.nnsight.network import Addition, Network
from probescope.pipelines.backends.nnsight.reading import read
from probescope.pipelines.backends.nnsight.steering import steer
from probescope.pipelines.backends.nnsight.trials import packing_holds
from probescope.pipelines.backends.prefix_tree import prefix_tree
from probescope.pipelines.core.backend import Continuation, SteeringCase, TokenRequest

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
TEXTS = [tuple(RNG.integers(2, 6, RNG.integers(3, 9)).tolist()) for _ in range(60)]
CASES = [SteeringCase(ids, (Continuation((7, 8), 2), Continuation((9,), 1))) for ids in TEXTS[:4]]
VECTORS, UNIFORMS = RNG.normal(size=(6, 32)), RNG.random((3, 8, 34))


def reading(network):
    done = read(network, [TokenRequest(ids, range(len(ids)), ((1, 7),)) for ids in TEXTS], [0, 2])
    return np.r_[np.stack(done.activations)[:, done.index].ravel(), done.log_probs]


def steering(network):
    steered = steer(network, CASES, 1, VECTORS)
    return np.r_[steered.baseline.ravel(), steered.log_probs.ravel(), steered.divergence.ravel()]


def short_answers(network):
    return sample(network, TEXTS[:3], UNIFORMS[..., :4], {1})


def long_answers(network):
    return sample(network, TEXTS[:3], UNIFORMS, set(range(0, 400, 5)))


WORK = pytest.mark.parametrize("work", [reading, steering, short_answers, long_answers])
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.fixture
def llama(tiny_llama, monkeypatch):
    monkeypatch.setattr("gc.collect", lambda: 0)  # which would take most of these tests' time
    return copy.deepcopy(tiny_llama[1])


CUDA = torch.OutOfMemoryError, "CUDA out of memory. Tried to allocate 2.00 GiB."
MPS = RuntimeError, "MPS backend out of memory (MPS allocated: 17.2 GB, max allowed: 18.1 GB)."
EITHER_DEVICE = pytest.mark.parametrize("error", [CUDA, MPS], ids=["cuda", "mps"])


def run_out_of_memory(model, when, error=CUDA):
    """In the middle block, when the first has already added to its keys and values."""
    failures = []

    def fail(module, inputs):
        if when(*inputs[0].shape[:2]):
            failures.append(inputs[0].shape)
            raise error[0](error[1])

    model.model.layers[1].mlp.register_forward_pre_hook(fail)
    return failures


@WORK
@EITHER_DEVICE
@pytest.mark.parametrize("packs", [True, False])
def test_running_out_of_memory_halves_the_batch_for_good_and_changes_nothing(
    llama, work, packs, error
):
    network = Network(llama)
    network.skips_blocks = packs
    network.packable_length = float("inf") if packs else 0
    expected = work(network)
    failures = run_out_of_memory(llama, lambda rows, width: rows > 5 or rows * width > 14, error)
    np.testing.assert_allclose(work(network), expected, atol=2e-4)
    assert failures
    failures.clear()
    work(network)
    assert not failures


@EITHER_DEVICE
@pytest.mark.parametrize("room", [14, 100])
def test_running_out_of_memory_in_the_packing_check_leaves_packing_on(llama, error, room):
    failures = run_out_of_memory(llama, lambda rows, width: rows * width > room, error)
    network = Network(llama)
    assert packing_holds(network)
    assert failures
    assert network.skips_blocks
    assert network.pass_tokens < 2 * room


@EITHER_DEVICE
def test_no_memory_at_all_is_not_held_against_the_model(llama, error):
    full = [True]
    run_out_of_memory(llama, lambda rows, width: full[0], error)
    network = Network(llama)
    for work in packing_holds, short_answers, lambda n: next(steered_steps(n, (5,), 1, VECTORS)):
        with pytest.raises(ProbescopeError, match="out of memory"):
            work(network)
    full[0] = False
    short_answers(network)
    assert network.paddable_length > 0


def test_another_runtime_error_is_not_taken_for_a_lack_of_memory(llama):
    failures = run_out_of_memory(llama, lambda rows, width: True, (RuntimeError, "bad shape"))
    with pytest.raises(RuntimeError, match="bad shape"):
        reading(Network(llama))
    assert len(failures) == 1


@WORK
def test_a_text_that_cannot_fit_is_refused_and_leaves_the_sizes_alone(llama, work):
    run_out_of_memory(llama, lambda rows, width: True)
    network = Network(llama)
    sizes = network.pass_tokens, network.cache_bytes
    with pytest.raises(ProbescopeError, match="out of memory on a single text"):
        work(network)
    assert (network.pass_tokens, network.cache_bytes) == sizes


def test_batches_are_sized_from_a_gpus_free_memory(llama, monkeypatch):
    sizes = []
    for free in 2**23, 2**24, 2**40:
        monkeypatch.setattr(network_module, "free_gpu_bytes", lambda devices, free=free: free)
        network = Network(llama)
        sizes.append(network.pass_tokens)
        assert network.cache_bytes == free // 2
    assert sizes[1] == pytest.approx(2 * sizes[0], abs=1)
    assert sizes[2] == 4096


def test_a_pass_that_stops_early_frees_its_keys_and_values_at_once(llama):
    made = []
    llama.model.layers[0].register_forward_pre_hook(
        lambda _, __, given: made.append(weakref.ref(given["cache"])), with_kwargs=True
    )
    network = Network(llama)
    gc.disable()
    try:
        read(network, [TokenRequest(TEXTS[0], range(2))], [1])
        assert [cache() for cache in made] == [None]
    finally:
        gc.enable()


def test_an_addition_equals_a_hook(llama):
    network, ids = Network(llama), TEXTS[0]
    added = np.zeros((1, len(ids), 32), np.float32)
    added[0, 1] = VECTORS[0]
    inputs, everywhere = {"input_ids": network.tensor([ids])}, np.arange(len(ids))
    traced = network.trace(inputs, [1, 2], everywhere, replacement=Addition(1, added))
    expected = hooked_pass(llama, ids, (1, 1, VECTORS[0]))[0][1:]
    np.testing.assert_allclose(traced.activations, expected, atol=1e-4)


def test_a_branching_tree_is_attended_in_groups_and_a_single_text_is_not(llama, monkeypatch):
    attend, shapes = torch.nn.functional.scaled_dot_product_attention, set()

    def watched(query, key, *args, **options):
        shapes.add((len(key), key.shape[2]))
        return attend(query, key, *args, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    reading(Network(llama))
    ((groups, keys),) = shapes
    assert groups > 1
    assert keys < len(prefix_tree(TEXTS)) / 4
    causal = np.tri(100, dtype=bool)
    assert not hasattr(tree_mask(causal, torch.float32, torch.device("cpu")), "groups")


def test_long_texts_attend_in_groups_and_get_what_each_gets_alone(llama):
    llama.config.max_position_embeddings = 1024
    network, rng = Network(llama), np.random.default_rng(0)
    texts = [(1, *rng.integers(3, 200, length).tolist()) for length in (500, 130, 410)]
    found = read(network, [TokenRequest(ids, range(len(ids))) for ids in texts], [2])
    alone = np.concatenate([network.plain_pass(ids)[0][2] for ids in texts])
    np.testing.assert_allclose(found.activations[0][found.index], alone, atol=2e-4)
    groups = tree_mask(np.tri(512, dtype=bool), torch.float32, torch.device("cpu")).groups
    assert [each.keys.shape[1] for each in groups] == [128, 256, 384, 512]


@pytest.mark.parametrize("operator", [None, "_reorder_linear_weight", "_linear_pointwise"])
def test_results_are_the_same_with_onednn_and_on_a_torch_that_lacks_it(
    tmp_path, monkeypatch, operator
):
    model = save_tiny_model(tmp_path, "qwen2")  # which has biases
    expected = reading(Network(copy.deepcopy(model)))
    if operator:
        monkeypatch.setattr(torch.ops.mkldnn, operator, None, raising=False)
    onednn.use_onednn(model)
    assert not operator or type(model.lm_head) is torch.nn.Linear
    np.testing.assert_allclose(reading(Network(model)), expected, atol=2e-4)


@needs_cuda
@WORK
def test_cuda_gives_what_the_cpu_gives(llama, work):
    on_gpu = Network(copy.deepcopy(llama).cuda())
    np.testing.assert_allclose(work(on_gpu), work(Network(llama)), atol=1e-3)


@needs_cuda
def test_activations_reach_the_host_with_no_wait_between_blocks(llama):
    blocks = llama.cuda().model.layers
    blocks[1].register_forward_pre_hook(lambda *_: torch.cuda.set_sync_debug_mode("error"))
    blocks[2].mlp.register_forward_pre_hook(lambda *_: torch.cuda.set_sync_debug_mode("default"))
    try:
        done = read(
            Network(llama), [TokenRequest(ids, range(len(ids))) for ids in TEXTS], [0, 1, 2]
        )
    finally:
        torch.cuda.set_sync_debug_mode("default")
    expected = hooked_pass(llama.cpu(), TEXTS[0])[0][1]
    rows = done.index[: len(TEXTS[0])]
    np.testing.assert_allclose(done.activations[1][rows], expected, atol=1e-3)


@pytest.mark.parametrize(
    ("cores", "threads", "chosen", "left"),
    [(4, 4, False, 3), (8, 4, False, 4), (1, 1, False, 1), (4, 4, True, 4)],
)
def test_one_core_is_left_unless_the_threads_were_chosen(monkeypatch, cores, threads, chosen, left):
    counts = [threads]
    monkeypatch.setattr("os.environ", {"OMP_NUM_THREADS": "4"} if chosen else {})
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(cores), raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: counts[-1])
    monkeypatch.setattr(torch, "set_num_threads", counts.append)
    devices.leave_a_core()
    assert counts[-1] == left
