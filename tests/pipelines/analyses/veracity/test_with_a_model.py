"""The stages and the live probe, on a tiny random model."""

import json
import subprocess
import sys
from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from tiny_models import make_tokenizer, save_tiny_model
from veracity_runs import make_context, make_statements, run_stages

from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.veracity.stages import stages
from probescope.pipelines.analyses.veracity.summaries import confusion
from probescope.pipelines.analyses.veracity.zero_shot import from_options
from probescope.pipelines.backends.cached_model import CachedModel, open_checkpoint
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.core.settings import StatementSource
from probescope.pipelines.data.loading import load_statements
from probescope.pipelines.data.statements import write_statements
from probescope.pipelines.services.live.probe import probe_statement
from probescope.pipelines.study import read_study

pytestmark = pytest.mark.slow

DATA = make_statements("towns", 30)
PROBES = ["sawmil", "mean_difference", "length"]
PLAIN = {"adds_bos": False, "template": None}


def tiny(folder, **options):
    reference = save_tiny_model(folder, **options)
    return CachedModel(open_checkpoint(str(folder), device="cpu"), {}, Progress()), reference


@pytest.fixture(scope="module", params=["plain", "chat"])
def made(request, tmp_path_factory):
    folder, options = tmp_path_factory.mktemp("tiny"), PLAIN if request.param == "plain" else {}
    model, reference = tiny(folder, **options)
    settings = {"probes": PROBES, "format": request.param, "zero_shot": ["shuffled"]}
    run = run_stages(make_context(folder / "run.duckdb", model, [DATA], **settings))
    return run, model, reference, make_tokenizer(**options)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny(tmp_path_factory.mktemp("tiny"), **PLAIN)[0]


@pytest.mark.parametrize(("probe", "pooling"), [("sawmil", "bag"), (PROBES[1], "last_token")])
def test_a_test_row_typed_live_gets_its_stored_scores(made, probe, pooling):
    run, model, *_ = made
    (fit,) = run.records("fitted_probes", probe=probe, chosen=True)
    for row in run.records("statement_scores", probe=probe, layer=fit["layer"], pooling=pooling)[
        :6
    ]:
        verdict = probe_statement(
            run, model, DATA.statements[row["statement_id"]].text, probe=probe
        )
        assert (verdict.dataset, verdict.layer, verdict.alpha) == ("towns", fit["layer"], 0.1)
        assert set(verdict.probabilities) == set(fit["classes"])
        for label, chance in verdict.probabilities.items():
            assert chance == pytest.approx(row[f"probability_{label}"], abs=1e-4)
            assert verdict.p_values[label] == row[f"p_value_{label}"]
            assert (label in verdict.conformal_set) == (row[f"p_value_{label}"] > 0.1)


def test_token_texts_add_up_to_the_statement(made):
    run, model, _, tokenizer = made
    text = "Łódź is  in 波兰 🙂."
    verdict = probe_statement(run, model, f" {text}\n")
    assert "".join(token.text for token in verdict.tokens) == verdict.text == text
    assert len(verdict.tokens) == len(tokenizer(text, add_special_tokens=False).input_ids)
    unscored = [at for at, token in enumerate(verdict.tokens) if token.scores is None]
    assert unscored == ([] if tokenizer.chat_template else [0])
    assert json.loads(json.dumps(asdict(verdict), allow_nan=False))["outcome"] == verdict.outcome


def test_confident_tokens_follow_the_heads_own_calibration(made):
    run, model, *_ = made
    verdict = probe_statement(run, model, DATA.statements[5].text, alpha=0.4, layer=2)
    rows = run.records("calibrations", probe="sawmil", layer=2, pooling="bag")
    stored = {row["head"]: np.array(row["nonconformity"]) for row in rows}

    def kept(head, score):
        return (1 + (stored[head] >= score).sum()) / (len(stored[head]) + 1) > 0.4

    for token in verdict.tokens[1:]:
        expected = {h for h, s in token.scores.items() if kept(h, -s) and not kept(h, s)}
        assert set(token.confident) == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"dataset": "x"}, "Choose from: towns"),
        ({"probe": "length"}, "Choose from: mean_difference, sawmil"),
        ({"layer": 7}, "Choose from: 0, 1, 2"),
        ({"alpha": 1.5}, "between 0 and 1"),
        ({"text": "  "}, "empty"),
    ],
)
def test_a_bad_request_names_the_choices(made, given, message):
    with pytest.raises(ProbescopeError, match=message):
        probe_statement(*made[:2], **{"text": "Ice is cold."} | given)


def test_zero_shot_reads_the_next_tokens_probabilities(made):
    run, _, reference, tokenizer = made
    row = run.records("statement_scores", probe="zero_shot_shuffled")[0]
    template = run.info.study["veracity"]["prompts"]["shuffled"]["text"]
    question = template.replace("{statement}", DATA.statements[row["statement_id"]].text)
    text = f"<s><user>{question}</s><assistant>Option "
    text = text if tokenizer.chat_template else f"User: {question}\nAssistant: Option "
    number = {line[3:]: line[0] for line in template.splitlines()}

    def chance(option):
        *before, last = tokenizer(text + number[option], add_special_tokens=False).input_ids
        return reference(torch.tensor([before])).logits[0, -1].softmax(-1)[last].item()

    unsure = ("I do not know enough to tell.", "The statement is too ambiguous to tell.")
    expected = {
        "probability_true": chance("The statement is correct."),
        "probability_false": chance("The statement is incorrect."),
        "probability_neither": sum(map(chance, unsure)),
    }
    assert {key: row[key] for key in expected} == pytest.approx(expected, rel=1e-3)
    cells = confusion(run, "towns", "towns", "zero_shot_shuffled", None, "text", 0.1)
    assert cells.n[cells.outcome == "abstain"].sum() == len(run.table("statements", split="test"))


def test_zero_shot_abstains_when_most_mass_lies_elsewhere():
    options = [[0.5, 0.1, 0.1, 0.1], [0.3, 0.1, 0.2, 0.2], [0.1, 0.3, 0.05, 0.05]]
    assert from_options(np.log(options)).outcomes.tolist() == [0, 2, 3]


def test_a_shuffled_file_gives_the_same_scores(model, tmp_path):
    rows = [DATA.statements[at] for at in np.random.default_rng(0).permutation(120)]
    rows[0] = replace(rows[0], content=rows[0].text + " ")
    scores = []
    for name, statements in (("clean", DATA.statements), ("shuffled", rows)):
        write_statements(statements, tmp_path / f"{name}.csv")
        dataset = load_statements(StatementSource(data=str(tmp_path / f"{name}.csv")), 0)
        path = tmp_path / f"{name}.duckdb"
        context = make_context(path, model, [dataset], probes=PROBES, layers=[2])
        run = run_stages(context)
        table = run.table("statement_scores").merge(run.table("statements"))
        scores.append(table.drop(columns=["dataset", "target"]))
    assert scores[0].equals(scores[1])


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("The", {}, "In 'towns': .* too short"),
        ("ø" * 1500, {}, "In 'towns': .* tokens, and the model takes"),
        ("Ice is cold.", {"layers": [3]}, "no layer 3"),
        ("Ice is cold.", {"zero_shot": {"phrasing": "original", "datasets": ["town"]}}, "'towns'"),
    ],
)
def test_bad_input_is_refused_before_any_forward_pass(
    model, tmp_path, monkeypatch, text, settings, message
):
    monkeypatch.delattr(CachedModel, "read")
    odd = replace(DATA.statements[0], content=text, object_span=None)
    dataset = replace(DATA, statements=(odd, *DATA.statements))
    with pytest.raises(ProbescopeError, match=message):
        stages(make_context(tmp_path / "run", model, [dataset], **settings))


@pytest.mark.parametrize(
    ("veracity", "message"),
    [
        ({"probes": ["sawmill"]}, "Did you mean 'sawmil'"),
        ({"C": -1}, 'positive number, or "search"'),
        ({"prompts": {"original": "Is it so?"}}, "must hold {statement}"),
        ({"prompts": {"original": {"true": 2}}}, "different numbers"),
    ],
)
def test_bad_settings_get_a_remedy(veracity, message):
    with pytest.raises(ProbescopeError, match=message):
        read_study(None, {"model": "any", "statements": "cities", "veracity": veracity})


def test_stored_results_need_no_heavy_library():
    code = (
        "import sys, probescope.pipelines.analyses.veracity.summaries;"
        "import probescope.pipelines.services.live.probe;"
        "assert not {'sklearn', 'numba', 'torch'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
