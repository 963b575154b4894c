import json

import accelerate.utils.modeling
import numpy as np
import pytest
from model_checks import IDS, assert_same_model
from tiny_models import save_tiny_adapter, save_tiny_model

from probescope import ProbescopeError
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.backends.nnsight.checkpoint import Checkpoint
from probescope.pipelines.core.backend import Continuation, SteeringCase, TokenRequest
from probescope.pipelines.core.progress import Progress

pytestmark = pytest.mark.slow


def spread(embedding, head):
    """For GPT-2, whose head is tied to its embedding. The middle block lies on the disk."""
    places = dict.fromkeys(["wpe", "drop", "h.0", "h.2", "ln_f"], "cpu")
    places |= {"wte": embedding, "h.1": "disk"}
    return json.dumps({f"transformer.{k}": v for k, v in places.items()} | {"lm_head": head})


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    return str(folder), save_tiny_model(folder, "gpt2")


@pytest.mark.parametrize("device_map", ["auto", spread("cpu", "disk"), spread("disk", "cpu")])
def test_a_spread_model_reads_samples_and_steers_as_a_whole_one(gpt2, device_map):
    checkpoint = Checkpoint(gpt2[0], device_map=device_map)
    assert_same_model(checkpoint, gpt2[1])
    assert checkpoint.network.packable_length > 0
    ours, whole = (CachedModel(c, {}, Progress()) for c in (checkpoint, Checkpoint(gpt2[0])))
    assert ours.sample(["Ice", "Riga"], 3, 5, 0, "") == whole.sample(["Ice", "Riga"], 3, 5, 0, "")
    request = [SteeringCase(IDS, (Continuation((9, 10), 2),))], 1, np.eye(32)[:2], ""
    np.testing.assert_allclose(
        ours.steer(*request).log_probs, whole.steer(*request).log_probs, atol=1e-4
    )


@pytest.mark.parametrize("device_map", [spread("disk", "disk"), spread("cpu", "cpu")])
def test_a_spread_bfloat16_model_keeps_its_float32_head(gpt2, device_map):
    reading = TokenRequest(IDS, score=tuple((4, token) for token in range(300)))
    ours, whole = (
        CachedModel(Checkpoint(gpt2[0], dtype="bfloat16", device_map=places), {}, Progress())
        .read([reading], [], "")
        .log_probs[0]
        for places in (device_map, None)
    )
    assert len(set(ours)) == 300
    np.testing.assert_allclose(ours, whole, atol=1e-4)


def test_auto_offloads_an_adapted_model_that_does_not_fit(tiny_llama, tmp_path, monkeypatch):
    adapted = save_tiny_adapter(tmp_path, tiny_llama[1], tiny_llama[0])
    monkeypatch.setattr(
        accelerate.utils.modeling, "get_max_memory", lambda _=None: {"cpu": 140_000}
    )
    places, dispatch = [], accelerate.dispatch_model
    monkeypatch.setattr(
        accelerate, "dispatch_model", lambda m, to, **k: places.append(to) or dispatch(m, to, **k)
    )
    assert_same_model(Checkpoint(str(tmp_path), device_map="auto"), adapted)
    assert set(places[0].values()) == {"cpu", "disk"}


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"device_map": "everywhere"}, "not one of auto"),
        ({"device_map": '{"": "cuda:99"}'}, "is not available"),
        ({"device_map": '{"transformer": "cpu"}'}, "lm_head.weight. Map every module"),
        ({"device_map": "auto", "device": "cpu"}, "not both"),
        ({"dtype": "int8"}, "no dtype"),
    ],
)
def test_a_bad_placement_is_refused(gpt2, options, remedy):
    with pytest.raises(ProbescopeError, match=remedy):
        _ = Checkpoint(gpt2[0], **options).network
