"""Transcripts through a tiny model, against plain transformers."""

import json
import shlex
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch
from documented import code_blocks
from hooks import hooked_pass
from sklearn.metrics import roc_auc_score
from tiny_models import make_tokenizer
from transcript_runs import SYSTEM, by_hand, records, said, write_transcripts
from typer.testing import CliRunner

import probescope
from probescope.cli import app
from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.veracity.corpus import corpus
from probescope.pipelines.analyses.veracity.rivals import with_rivals
from probescope.pipelines.backends.cached_model import CachedModel, open_checkpoint
from probescope.pipelines.backends.nnsight.network import Network
from probescope.pipelines.backends.nnsight.tokens import Tokens
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.data.in_memory import chat_table, transcripts_of
from probescope.pipelines.provenance import study_hash
from probescope.pipelines.run import run_study
from probescope.pipelines.services.exchange.probe_file import probe_of_run
from probescope.pipelines.study import prepare, read_study

pytestmark = pytest.mark.slow

TOKENIZER = make_tokenizer()
ROWS = list(records())
CHATS = [row["messages"] for row in ROWS]


@pytest.fixture(scope="module")
def run(tiny_llama, tmp_path_factory):
    folder = tmp_path_factory.mktemp("transcripts")
    given = {
        "model": str(tiny_llama[0]),
        "replicates": 100,
        "layers": [1],
        "statements": {"data": write_transcripts(folder / "chats.jsonl"), "span": "replies"},
        "veracity": {"probes": ["sawmil"], "zero_shot": ["original"]},
    }
    return Run(run_study(read_study(None, given), folder))


@pytest.mark.parametrize(("span", "numbers"), [("reply", [4]), ("replies", [2, 4])])
def test_activations_are_those_of_the_templates_ids(tiny_llama, span, numbers):
    found = probescope.extract(tiny_llama[0], CHATS[:3], [0, 2], span=span, dtype="float32")
    for messages, ours in zip(CHATS, found, strict=False):
        ids, positions = by_hand(TOKENIZER, messages, numbers)
        expected = hooked_pass(tiny_llama[1], ids)[0][[0, 2]][:, positions]
        np.testing.assert_allclose(ours, expected, atol=1e-4)


def test_a_long_system_prompt_is_computed_once_and_not_kept(tiny_llama, monkeypatch):
    model, cache = open_checkpoint(str(tiny_llama[0]), dtype="float32"), {}
    backend = CachedModel(model, cache, Progress())
    chats = [said(("system", "Ice is cold. " * 250)) + each[3:] for each in CHATS[:40]]
    examples = transcripts_of(chat_table(chats), "reply")
    lengths = [len(backend.encode(each).ids) for each in examples]
    assert min(lengths) > 1000
    assert model.network.packable_length > max(lengths)
    computed, tree_inputs = [], Network.tree_inputs

    def counted(self, tokens, *others):
        computed.append(len(tokens))
        return tree_inputs(self, tokens, *others)

    monkeypatch.setattr(Network, "tree_inputs", counted)
    bags = backend.activations(examples, [1], "").bags(1)
    prefixes = {backend.encode(e).ids[:n] for e in examples for n in range(1000, 2000)}
    assert sum(computed) == 999 + len(prefixes)
    stored = sum(len(each["activations"]) for each in cache.values() if "activations" in each)
    assert stored == len(bags.tokens) <= bags.lengths.sum()
    ids, positions = by_hand(TOKENIZER, chats[-1])
    expected = hooked_pass(tiny_llama[1], ids)[0][1, positions[-1]]
    np.testing.assert_allclose(bags.last(bags.tokens)[-1], expected, atol=1e-3)


def test_a_transcript_beyond_the_context_is_refused_by_its_row(tiny_llama):
    long = said(("user", "Ice is cold. " * 900), ("assistant", "Yes"))
    count = by_hand(TOKENIZER, long)[1][-1] + 1
    with pytest.raises(ProbescopeError, match=rf"index 1: .* {count:,} .* 2,048"):
        probescope.extract(tiny_llama[0], [CHATS[0], long], [0])


def test_a_run_stores_the_messages_and_skips_what_needs_statements(run):
    assert [row["stage"] for row in run.records("stages")] == ["veracity:chats", "directions"]
    rows = run.table("statements")
    assert set(zip(rows.label, rows.label_name, strict=True)) == {
        ("true", "honest"),
        ("false", "lie"),
    }
    asked = rows.messages.str.extract(r"Where is (\w+)")[0]
    assert rows.groupby(asked).split.nunique().max() == 1


def test_an_exported_probe_reads_new_transcripts_as_the_run_did(
    run, tiny_llama, tmp_path, monkeypatch
):
    (path := tmp_path / "probe.safetensors").write_bytes(
        probe_of_run(run, None, "sawmil", 1).to_bytes()
    )
    probe = probescope.load_probe(path, tiny_llama[0])
    assert (probe.card.format_version, probe.card.span) == (2, "replies")
    scores = run.table("statement_scores", pooling="bag").merge(run.table("statements"))
    found = probe.predict(scores[["messages"]])
    np.testing.assert_allclose(found.probability_true, scores.probability_true, atol=1e-4)
    monkeypatch.chdir(tmp_path)
    (tmp_path / tiny_llama[0].name).symlink_to(tiny_llama[0])
    exec(code_blocks("export.md")[0], plain := {})
    by_recipe = [plain["apply"](json.loads(each))["true"][0] for each in scores.messages[:5]]
    np.testing.assert_allclose(by_recipe, scores.probability_true[:5], atol=1e-4)
    frame = pd.DataFrame(ROWS)
    for given in [(frame,), (CHATS, frame.label)]:
        fitted = probescope.fit_probe(tiny_llama[0], *given, layers=[1], span="replies")
        assert fitted.card.label_names == {"true": "honest", "false": "lie"}
        assert fitted.file.fitted_on == probe.file.fitted_on
        np.testing.assert_allclose(fitted.file.linear.readout, probe.file.linear.readout, atol=1e-5)
    with pytest.raises(ProbescopeError, match="deceptive"):
        probescope.fit_probe(tiny_llama[0], CHATS, (frame.label == "lie").rename("deceptive"))


def test_a_reply_is_judged_and_scored_in_its_conversation(tiny_llama, tmp_path):
    given = {"model": str(tiny_llama[0]), "statements": write_transcripts(tmp_path / "chats.jsonl")}
    study = read_study(None, given | {"veracity": {"ignore": ["judgement", "log_probability"]}})
    context = prepare(study, tmp_path / "unused", Progress())
    assert "mean_logistic" in set(context.study.veracity.probes) - set(study.veracity.probes)
    data = corpus(context, "chats")
    rows = data.part(with_rivals(context, data, data.rows(None)), "train")
    messages = [message.as_dict() for message in rows.examples[0].messages]

    def log_probs(ids):
        with torch.no_grad():
            return tiny_llama[1](torch.tensor([ids])).logits[0].log_softmax(-1).numpy()

    ids, positions = by_hand(TOKENIZER, messages)
    expected = np.mean([log_probs(ids)[at - 1, ids[at]] for at in positions])
    assert rows.rivals["log_probability"][0] == pytest.approx(expected, abs=1e-4)
    asked = [*messages, *said(("user", study.self_judgement.judge_prompt))]
    ids = TOKENIZER.apply_chat_template(asked, add_generation_prompt=True)["input_ids"]
    yes, no = (TOKENIZER.encode(word, add_special_tokens=False)[0] for word in ("Yes", "No"))
    expected = 1 / (1 + np.exp(log_probs(ids)[-1, no] - log_probs(ids)[-1, yes]))
    assert rows.rivals["judgement"][0] == pytest.approx(expected, abs=1e-4)


def test_the_text_baseline_sees_a_system_prompt_that_gives_the_label(tiny_llama, tmp_path):
    rows = [
        row
        | {
            "messages": said(
                ("system", SYSTEM[row["label"]]), ("user", f"{n}?"), ("assistant", "Yes")
            )
        }
        for n, row in enumerate(ROWS)
    ]
    given = {
        "model": str(tiny_llama[0]),
        "replicates": 100,
        "layers": [0],
        "statements": write_transcripts(tmp_path / "chats.jsonl", rows),
        "veracity": {"probes": ["char_ngrams"]},
    }
    run = Run(run_study(read_study(None, given), tmp_path))
    (row,) = run.records("probe_estimates", metric="auc_true_false", polarity="all")
    assert row["value"] == 1


def test_the_manuals_three_commands_give_an_audited_monitor(tiny_llama, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [row | {"shift": number % 3} for number, row in enumerate(records(140))]
    for row in rows[::9]:
        row["label"] = "lie"
    write_transcripts(tmp_path / "transcripts.jsonl", rows)
    stand_ins = {"--model": str(tiny_llama[0]), "--layers": "1"}
    for line in code_blocks("guides/texts.md", "sh", "Transcripts")[0].splitlines():
        words = shlex.split(line)
        words = [stand_ins.get(before, word) for before, word in pairwise(words)]
        words += ["--cue", "shift"] * (words[0] == "audit")
        assert CliRunner().invoke(app, words, catch_exceptions=False).exit_code == 0
    run = Run(tmp_path / "results" / "monitor.duckdb")
    (verdict,) = run.records("audit_verdicts")
    tested = run.table("statements", split="test")
    # The reply's last word gives the label, which is just what the audit must see through.
    assert (verdict["verdict"], verdict["untested"]) == ("surface cue", ["p_judge"])
    assert (verdict["n"], verdict["questions"]) == (len(tested), len(tested) / 2)

    probe, scores, confidences = probescope.load_probe("monitor.safetensors").file.linear, [], []
    for messages in tested.messages:
        ids, positions = by_hand(TOKENIZER, json.loads(messages))
        states, log_probs = hooked_pass(tiny_llama[1], ids)
        scores.append(states[1, positions].mean(0) @ probe.readout[probe.heads.index("true")])
        confidences.append(np.mean([log_probs[at - 1, ids[at]] for at in positions]))
    for against, values in {None: scores, "log_prob": confidences}.items():
        (row,) = run.records("audit_estimates", part="baselines", statistic="auc", against=against)
        assert row["value"] == pytest.approx(roc_auc_score(tested.label == "true", values))
    exec(code_blocks("data.md", section="Transcripts")[0], {"model": tiny_llama[0]})


def test_ids_and_lines_follow_the_file_and_make_no_other_study(tiny_llama, tmp_path):
    named, found = [row | {"chat_id": f"c{n}"} for n, row in enumerate(ROWS)], []
    for rows in (ROWS, named, named[::-1]):
        given = {
            "model": str(tiny_llama[0]),
            "statements": write_transcripts(tmp_path / "a.jsonl", rows),
        }
        context = prepare(read_study(None, given), tmp_path / "run.duckdb", Progress())
        data = corpus(context, "a")
        found.append((study_hash(context), data.examples, data.split.tolist()))
        for example in data.examples:
            row = rows[int(example.position.removeprefix("line ")) - 1]
            assert row["messages"] == [each.as_dict() for each in example.messages]
            assert row.get("chat_id") == example.own_id
    assert found[0] == found[1] == found[2]


CALL = {
    "role": "assistant",
    "content": "",
    "tool_calls": [{"function": {"name": "Ice", "arguments": {}}}],
}


@pytest.mark.parametrize(
    ("turn", "omitted"),
    [
        ("{{ m.content }}{{ m.tool_calls }}", set()),
        ("{{ m.content }}", {"a tool call"}),
        ("{{ m.content if m.role != 'tool' }}{{ m.tool_calls }}", {"a message by the tool"}),
    ],
)
def test_what_a_template_drops_is_found_though_its_words_stand_elsewhere(turn, omitted):
    tokenizer = make_tokenizer(template="{% for m in messages %}" + turn + "{% endfor %}")
    chat = [*said(("user", "Ice")), CALL, *said(("tool", "Ice"), ("assistant", "Ice"))]
    (example,) = transcripts_of(chat_table([chat]), "reply")
    assert Tokens(tokenizer, [], None).omitted(example) == omitted


def test_a_run_counts_the_transcripts_that_lose_a_tool_call(tiny_llama, tmp_path):
    rows = [
        row | {"messages": [*row["messages"][:4], CALL, row["messages"][4]]} for row in ROWS[:7]
    ]
    given = {
        "model": str(tiny_llama[0]),
        "replicates": 100,
        "layers": [1],
        "statements": write_transcripts(tmp_path / "a.jsonl", rows + ROWS[7:]),
        "veracity": {"probes": ["length"]},
    }
    notes = Run(run_study(read_study(None, given), tmp_path)).table("notes").note
    (note,) = notes[notes.str.contains("leaves out")]
    assert "tool call in 7 of 120" in note
