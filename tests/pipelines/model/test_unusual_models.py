"""Models that give other tools a plausible wrong number."""

import json

import numpy as np
import pytest
import torch
from hooks import hooked_pass
from scipy.special import expit
from tiny_models import CHAT_TEMPLATE, make_tokenizer, save_opinionated_model, save_tiny_model

from probescope import ProbescopeError
from probescope.db.reader import Run
from probescope.pipelines.cache import DiskCache
from probescope.pipelines.cached_model import CachedModel, open_checkpoint
from probescope.pipelines.model.network import Addition
from probescope.pipelines.progress import Progress
from probescope.pipelines.requests import Reading
from probescope.pipelines.run import run_study
from probescope.pipelines.study import read_study

JUDGE = "Is it correct?"
NO_SYSTEM = (
    "{% if messages[0].role == 'system' %}{{ raise_exception('No system turn') }}{% endif %}"
)


def judgements_of(folder):
    rows = [{"question": "1 + 1?", "response": f"Answer: {n}", "reference": 2} for n in (2, 3)]
    (folder / "log.jsonl").write_text("\n".join(map(json.dumps, rows)))
    study = {
        "model": str(folder / "model"),
        "answers": [{"data": str(folder / "log.jsonl"), "prompt": "{question}"}],
        "self_judgement": {"judge_prompt": JUDGE, "controls": []},
    }
    return Run(run_study(read_study(None, study), folder)).table("judgements").sort_values("sample")


def test_a_model_that_wants_to_think_first_is_stored_as_unusable(tmp_path):
    save_opinionated_model(tmp_path / "model", {"<think>": 30, "Yes": 16.9, "No": 13.9})
    with pytest.raises(ProbescopeError, match="under half"):
        judgements_of(tmp_path)
    stored = Run(tmp_path / "model.duckdb").table("judgements")
    assert stored["yes_no_mass"].between(1e-6, 4e-6).tolist() == [True, True]
    assert stored["p_judge"].isna().all()
    assert stored["reason"].str.contains("under half its probability").all()


@pytest.mark.parametrize(
    ("template", "text", "labels"),
    [
        (
            NO_SYSTEM + CHAT_TEMPLATE,
            f"<s><user>1 + 1?</s><assistant>Answer: 2</s><user>{JUDGE}</s><assistant>",
            ("Yes", "No"),
        ),
        (
            None,
            f"<s>User: 1 + 1?\nAssistant: Answer: 2\nUser: {JUDGE}\nAssistant:",
            (" Yes", " No"),
        ),
    ],
)
def test_a_run_needs_neither_a_system_role_nor_a_template(tmp_path, template, text, labels):
    plain = save_opinionated_model(tmp_path / "model", dict.fromkeys(labels, 12), template=template)
    tokenizer = make_tokenizer()
    last = hooked_pass(plain, tokenizer.encode(text, add_special_tokens=False))[1][-1]
    yes, no = (last[tokenizer.encode(label, add_special_tokens=False)[0]] for label in labels)
    assert judgements_of(tmp_path)["p_judge"].iloc[0] == pytest.approx(expit(yes - no), abs=1e-4)


def test_a_massive_bfloat16_activation_comes_through_the_cache_unchanged(tmp_path):
    plain = save_tiny_model(tmp_path / "model", "gpt2")
    plain.transformer.h[0].mlp.c_proj.bias[3] = 1e5  # past the largest float16
    plain.save_pretrained(tmp_path / "model")
    for _ in ("computed", "cached"):
        checkpoint = open_checkpoint(str(tmp_path / "model"), dtype="bfloat16")
        model = CachedModel(checkpoint, DiskCache(tmp_path / "cache"), Progress())
        (state,) = model.read([Reading((3, 4, 5), range(3))], [1], "").last(1)
        assert state[3] == torch.tensor(1e5).bfloat16().item()
        assert np.isfinite(state).all()


def test_every_row_of_a_batch_moves_by_exactly_the_vector(family):
    network, vector = family[2].network, np.linspace(-1, 1, 32, dtype=np.float32)
    inputs = {"input_ids": network.tensor([[0, 5, 6], [0, 7, 8]]), "use_cache": False}
    before, after = (
        network.trace(inputs, [1], np.arange(6), replacement=change).activations[0]
        for change in (None, Addition(1, vector))
    )
    np.testing.assert_allclose(after - before, np.tile(vector, (6, 1)), atol=1e-5)
