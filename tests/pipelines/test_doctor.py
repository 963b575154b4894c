import json

import numpy as np
import pytest
from hooks import hooked_pass
from scipy.special import expit
from tiny_models import make_tokenizer, save_opinionated_model, save_tiny_model

from probescope.cli.doctor import doctor
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.self_judgement.judging import Judgement
from probescope.pipelines.backends.nnsight.network import Network
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.services.doctor import check_yes_no_bias, diagnose

pytestmark = pytest.mark.slow


def diagnosis(folder):
    return diagnose({"model": str(folder)}, Progress())


def verdicts(found, *names):
    return [found.checks[name].verdict for name in names]


def test_the_prompts_shown_give_the_numbers_shown_in_plain_transformers(tmp_path):
    plain, tokenizer = save_opinionated_model(tmp_path, {"Yes": 20, "No": 16}), make_tokenizer()
    found = diagnosis(tmp_path)
    statement, _, question, judging = found.prompts
    assert (statement.text, statement.read) == ("<s>The city of Paris is located in France.", ".")
    assert judging.text.startswith(f"{question.text} France</s><user>Do you believe")
    assert " France".endswith(judging.read)
    last = hooked_pass(plain, tokenizer.encode(judging.text, add_special_tokens=False))[1][-1]
    yes, no = last[tokenizer.convert_tokens_to_ids(["Yes", "No"])]
    assert found.judgements[0].p_judge == pytest.approx(expit(yes - no), abs=1e-4)
    assert found.judgements[0].yes_no_mass == pytest.approx(np.exp([yes, no]).sum(), abs=1e-4)
    assert verdicts(found, "template", "yes_no_mass", "batch_invariance", "packing") == ["ok"] * 4
    assert "B and D" in found.checks["yes_no_bias"].finding


@pytest.mark.parametrize(
    ("right", "wrong", "verdict", "words"),
    [
        (0.9, 0.1, "ok", "8 of 8"),
        (0.2, 0.25, "warning", "A and C"),
        (0.6, 0.4, "warning", "all quadrants"),
        (0.9, None, "problem", "No pair"),
    ],
)
def test_the_bias_says_what_the_absolute_rule_will_lack(right, wrong, verdict, words):
    check = check_yes_no_bias([Judgement(None, p_judge=p) for p in (right, wrong)] * 8, 0.7)
    assert check.verdict == verdict and words in check.finding


def test_a_model_that_wants_to_think_first_is_named_as_one(tmp_path):
    save_opinionated_model(tmp_path, {"<think>": 30, "Yes": 17, "No": 14})
    found = diagnosis(tmp_path)
    assert verdicts(found, "answers", "yes_no_mass", "yes_no_bias") == ["warning"] + ["problem"] * 2
    assert "<think>" in found.checks["yes_no_mass"].finding
    assert {each.p_judge for each in found.judgements} == {None}


def test_a_model_that_leaks_between_texts_is_caught(tiny_llama, monkeypatch):
    trace = Network.trace

    def leaking(network, inputs, *args, **kwargs):
        traced = trace(network, inputs, *args, **kwargs)
        for states in traced.activations:
            states += leak * states.mean(axis=0)
        return traced

    monkeypatch.setattr(Network, "trace", leaking)
    leak = 0.01
    with pytest.raises(ProbescopeError, match="other texts"):
        diagnosis(tiny_llama[0])
    leak = 0.0008  # too little for a refusal
    assert verdicts(diagnosis(tiny_llama[0]), "batch_invariance", "packing") == [
        "problem",
        "warning",
    ]


def test_the_command_prints_what_its_json_holds_and_leaves_no_cache(tmp_path, capsys, monkeypatch):
    save_tiny_model(tmp_path / "model", "bloom", template=None)
    monkeypatch.setenv("PROBESCOPE_CACHE", str(tmp_path / "cache"))
    doctor(str(tmp_path / "model"), as_json=True)
    found = json.loads(capsys.readouterr().out)
    assert [found["checks"][name]["verdict"] for name in ("template", "packing")] == ["warning"] * 2
    doctor(str(tmp_path / "model"))
    printed = " ".join(capsys.readouterr().out.split())
    assert found["checks"]["yes_no_mass"]["finding"] in printed
    assert r"| Assistant: Country: France\n" in printed
    assert not list(tmp_path.glob("cache/**/*.safetensors"))
