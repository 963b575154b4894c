import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from tiny_models import save_tiny_model

from probescope import ProbescopeError, files
from probescope.pipelines.backends.cache import DiskCache
from probescope.pipelines.backends.cached_model import CachedModel, open_checkpoint
from probescope.pipelines.backends.nnsight import reading
from probescope.pipelines.backends.nnsight.network import Network
from probescope.pipelines.core.backend import Continuation, SteeringCase, TokenRequest
from probescope.pipelines.core.progress import Progress

pytestmark = pytest.mark.slow


@pytest.fixture
def passes(monkeypatch):
    """Grows with every forward pass."""
    seen, trace = [], Network.trace
    monkeypatch.setattr(Network, "trace", lambda *a, **k: seen.append(1) or trace(*a, **k))
    return seen


def load(folder, name="model"):
    return CachedModel(open_checkpoint(str(folder / name)), DiskCache(folder / "cache"), Progress())


def read(model, text="Ice is cold.", layers=(1,)):
    encoded = model.tokens.statement(text)
    return model.read([TokenRequest(encoded.ids, encoded.bag)], layers, "").last(layers[0])


def test_repeated_work_loads_no_weights_even_from_another_path(tmp_path, passes):
    def work(model):
        case = SteeringCase((0, 5), (Continuation((6,), 1),))
        return (
            read(model).tolist(),
            model.sample(["Hi"], 2, 4, 0, ""),
            model.steer([case], 1, np.ones((1, 32)), "").log_probs.tolist(),
        )

    save_tiny_model(tmp_path / "model")
    first = work(load(tmp_path))
    shutil.move(tmp_path / "model", tmp_path / "moved")
    passes.clear()
    assert work(load(tmp_path, "moved")) == first
    assert not passes


def test_new_weights_or_a_new_text_miss_the_cache(tmp_path):
    save_tiny_model(tmp_path / "model")
    first = read(load(tmp_path))
    assert not np.allclose(read(load(tmp_path), "Ice is not cold."), first)
    save_tiny_model(tmp_path / "model", seed=1)
    assert not np.allclose(read(load(tmp_path)), first)


def zeroed(shard):
    """Only the numbers, so that the header still fits the file."""
    stored = shard.read_bytes()
    header = 8 + int.from_bytes(stored[:8], "little")
    return stored[:header] + bytes(len(stored) - header)


@pytest.mark.parametrize(
    "damage",
    [
        lambda shard: shard.read_bytes()[:-4],
        lambda shard: bytes(shard.stat().st_size),
        zeroed,
        lambda shard: max(set(shard.parent.glob("*-?.safetensors")) - {shard}).read_bytes(),
    ],
    ids=["cut short", "all zeros", "zeroed numbers", "another shard"],
)
def test_a_damaged_shard_is_computed_again(tmp_path, damage):
    save_tiny_model(tmp_path / "model")
    model = load(tmp_path)
    first = read(model)
    model.read([TokenRequest((5, 6, 7), range(3))], [0], "Another")
    for shard in list((tmp_path / "cache").rglob("*.safetensors")):
        shard.write_bytes(damage(shard))
        np.testing.assert_array_equal(read(model), first)


def test_rows_keep_their_order_across_shards(tmp_path):
    save_tiny_model(tmp_path / "model")
    model = load(tmp_path)
    sequences = [tuple(ids) for ids in np.random.default_rng(0).integers(2, 9, (900, 20)).tolist()]
    readings = [TokenRequest(ids, range(17, 20), ((19, ids[0]),)) for ids in sequences]
    together = model.read(readings, [2], "")
    for number in (0, 450, 899):
        alone = model.read([readings[number]], [2], "")
        np.testing.assert_allclose(together.last(2)[number], alone.last(2)[0], atol=1e-4)
        np.testing.assert_allclose(together.log_probs[number], alone.log_probs[0], atol=1e-4)


def test_a_huge_activation_passes_through_the_cache_unchanged(tmp_path):
    cache, values = DiskCache(tmp_path), np.array([1e5, -25_000.125, 1e-9], np.float32)
    cache["key"] = {"activations": values}
    np.testing.assert_array_equal(cache["key"]["activations"], values)


def test_damaged_or_incomplete_weights_are_refused(tmp_path):
    plain = save_tiny_model(tmp_path / "model")
    plain.model.save_pretrained(tmp_path / "model")
    with pytest.raises(ProbescopeError, match="lacks the weights of lm_head"):
        read(load(tmp_path))
    (tmp_path / "model" / "model.safetensors").write_bytes(b"nonsense")
    with pytest.raises(ProbescopeError, match="Cannot load the model"):
        read(load(tmp_path))


def test_readings_are_found_in_the_shards_of_other_requests(tmp_path, monkeypatch):
    save_tiny_model(tmp_path / "model")
    model, rng = load(tmp_path), np.random.default_rng(0)
    readings = [
        TokenRequest(tuple(ids), range(number % 20, 20), ((19, ids[0]),) * (number % 3))
        for number, ids in enumerate(rng.integers(2, 5, (1000, 20)).tolist())
    ]
    model.read(readings[:900], [1, 2], "")
    computed, real = [], reading.read
    monkeypatch.setattr(reading, "read", lambda n, r, *a: computed.extend(r) or real(n, r, *a))
    changed = readings[::-3] + readings[:1] * 2
    ours = model.read(changed, [2], "")
    assert set(computed) == set(changed) - set(readings[:900])

    fresh = CachedModel(model.checkpoint, {}, Progress()).read(changed, [2], "")
    bags, expected = ours.bags(2), fresh.bags(2)
    np.testing.assert_array_equal(bags.offsets, expected.offsets)
    np.testing.assert_array_equal(bags.index, expected.index)
    np.testing.assert_allclose(bags.tokens, expected.tokens, atol=1e-4)
    np.testing.assert_allclose(np.hstack(ours.log_probs), np.hstack(fresh.log_probs), atol=1e-4)

    computed.clear()
    model.read(changed, [0], "")
    assert set(computed) == set(changed)


def test_work_that_the_disk_cannot_hold_is_refused_before_any_pass(tmp_path, monkeypatch, passes):
    save_tiny_model(tmp_path / "model")
    model, rng = load(tmp_path), np.random.default_rng(0)
    readings = [
        TokenRequest(tuple(ids), range(1, 20)) for ids in rng.integers(2, 4, (900, 20)).tolist()
    ]
    size = (
        CachedModel(model.checkpoint, {}, Progress()).read(readings, [0], "").bags(0).tokens.nbytes
    )
    passes.clear()
    monkeypatch.setattr(files, "_SPARE_BYTES", 0)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=2.5 * size))
    with pytest.raises(ProbescopeError, match=r"Reading needs about .* fewer --layers"):
        model.read(readings, [0, 1, 2], "Reading")
    assert not passes
    model.read(readings, [0, 1], "Reading")


def test_a_shard_that_goes_while_in_use_is_an_error_with_a_remedy(tmp_path):
    save_tiny_model(tmp_path / "model")
    readings = load(tmp_path).read([TokenRequest((3, 4), range(2))], [1], "")
    shutil.rmtree(tmp_path / "cache")
    with pytest.raises(ProbescopeError, match="Repeat the command"):
        readings.bags(1)
