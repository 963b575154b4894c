"""Runs on a user's own activations. Above all, a row's vectors must stay with its row."""

import csv
import pickle
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file
from scipy.special import expit

import probescope
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.self_judgement.judging import judged_answers
from probescope.pipelines.analyses.veracity.corpus import corpus
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.run import run_study
from probescope.pipelines.study import prepare, read_study

pytestmark = pytest.mark.slow

ROWS, WIDTH = 120, 6
TRUTH = np.random.default_rng(0).random(ROWS) < 0.5
# Whole numbers below 256, which every type holds exactly.
STACK = np.random.default_rng(1).integers(256, size=(ROWS, 4, WIDTH)).astype(np.float32)
QUICK = {"replicates": 100, "veracity": {"probes": ["mean_difference", "length"]}}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    statements().to_csv("rows.csv", index=False)


def statements(prefix="Claim"):
    texts = [f"{prefix} {n} holds." for n in range(ROWS)]
    return pd.DataFrame({"statement": texts, "label": TRUTH, "subject": texts, "n": range(ROWS)})


def context_of(arrays, table="rows.csv", **keys):
    given = {"statements": [table] if "answers" not in keys else [], "activations": [arrays]}
    return prepare(read_study(None, given | keys), Path("run.duckdb"), Progress())


def in_file_order(context, layer):
    """By the table's column n, which the backend knows nothing of."""
    rows = corpus(context, "rows").rows(layer)
    numbers = [int(example.columns["n"]) for example in rows.examples]
    return rows.last[np.argsort(numbers)], sorted(numbers)


def by_layer(pattern, numbers):
    return {pattern.format(n): STACK[:, at].copy() for at, n in enumerate(numbers)}


def tensors(arrays, dtype):
    return {key: torch.tensor(array).to(dtype) for key, array in arrays.items()}


SAVED = {
    "float16.npy": lambda p: np.save(p, STACK.astype(np.float16)),
    "by-column.npy": lambda p: np.save(p, np.asfortranarray(STACK.astype(">f8"))),
    "with-labels.npz": lambda p: np.savez(p, X=STACK, y=TRUTH),
    "packed.npz": lambda p: np.savez_compressed(p, **by_layer("layer_{}", range(4))),
    "bfloat16.safetensors": lambda p: save_file(tensors({"acts": STACK}, torch.bfloat16), p),
    "tensor.pt": lambda p: torch.save(torch.tensor(STACK, requires_grad=True), p),
    "dict.pt": lambda p: torch.save(
        {"model": "m", "acts": tensors({n: STACK[:, n] for n in (3, 1, 0, 2)}, torch.bfloat16)}, p
    ),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_format_gives_the_saved_numbers(name):
    SAVED[name](name)
    context = context_of(name)
    assert (context.layers, context.backend.n_layers) == ((0, 1, 2, 3), 4)
    for layer in context.layers:
        np.testing.assert_array_equal(in_file_order(context, layer)[0], STACK[:, layer])
    here = corpus(context, "rows").activations
    elsewhere = pickle.loads(pickle.dumps(here))
    assert len(pickle.dumps(here)) < STACK.nbytes / 2
    np.testing.assert_array_equal(elsewhere.bags(2).tokens, here.bags(2).tokens)


@pytest.mark.parametrize(
    ("arrays", "keys", "positions", "depth"),
    [
        ({"a": STACK}, {"array_layers": [9, 2, 4, 11], "depth": 12}, {2: 1, 4: 2, 9: 0, 11: 3}, 12),
        ({"a": STACK}, {"array_layers": "hidden_states"}, {0: 1, 1: 2}, 3),
        ({"a": STACK, "layers": np.array([5, 6, 7, 8])}, {}, {5: 0, 6: 1, 7: 2, 8: 3}, None),
        ({"a": STACK[:, 2]}, {"array_layers": [16]}, {16: 2}, None),
        (by_layer("{}", [10, 2]), {}, {2: 1, 10: 0}, None),
        (by_layer("blocks.{}.hook_resid_pre", range(4)), {}, {0: 1, 1: 2, 2: 3}, 4),
        (by_layer("hidden_states.{}", [3, 7]), {"depth": 7}, {2: 0}, 7),
        (
            by_layer("blocks.{}.hook_resid_post", [1, 2]) | by_layer("blocks.{}.hook_mlp_out", [2]),
            {"tensor": "resid_post"},
            {1: 0, 2: 1},
            None,
        ),
    ],
)
def test_layers_are_numbered_as_the_user_or_the_file_says(arrays, keys, positions, depth):
    np.savez("a.npz", **arrays)
    context = context_of("a.npz", **keys)
    assert context.layers == tuple(positions)
    assert context.backend.info.arrays.depth == depth
    for layer, position in positions.items():
        np.testing.assert_array_equal(in_file_order(context, layer)[0], STACK[:, position])


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
@pytest.mark.parametrize("empty_rows_have_vectors", [False, True])
def test_vectors_follow_their_rows_through_repeats_empty_rows_and_a_sample(
    suffix, empty_rows_have_vectors
):
    order = np.random.default_rng(2).permutation(ROWS)
    table = statements().astype(object).iloc[order].reset_index(drop=True)
    table.loc[10:29, ["statement", "subject"]] = table.loc[40:59, ["statement", "subject"]].values
    table.loc[5, "statement"] = "Over two\nlines."
    empty, stored = [0, 33, 34, 100], STACK[order]
    table.loc[empty], stored[empty] = None, np.nan
    np.save("a.npy", stored if empty_rows_have_vectors else np.delete(stored, empty, axis=0))
    if suffix == "jsonl":
        table.to_json("rows.jsonl", orient="records", lines=True)
    else:
        getattr(table, f"to_{suffix.replace('xlsx', 'excel')}")(f"rows.{suffix}", index=False)
    for limit, count in ((None, ROWS - len(empty)), (80, 80)):
        found, numbers = in_file_order(context_of("a.npy", f"rows.{suffix}", limit=limit), 1)
        assert len(numbers) == count
        np.testing.assert_array_equal(found, STACK[numbers, 1])


def test_tokens_are_cut_at_their_offsets():
    rng = np.random.default_rng(3)
    bags = [rng.normal(size=(n, 2, WIDTH)).astype(np.float32) for n in rng.integers(1, 6, ROWS)]
    np.savez("a.npz", tokens=np.concatenate(bags), offsets=np.cumsum([0, *map(len, bags)]))
    rows = corpus(context_of("a.npz", limit=90), "rows").rows(1)
    own = [bags[int(example.columns["n"])][:, 1] for example in rows.examples]
    np.testing.assert_array_equal(rows.bags.tokens[rows.bags.index], np.concatenate(own))
    assert rows.bags.lengths.tolist() == list(map(len, own))
    assert rows.masks.sum() == sum(min(len(bag), 2) for bag in own)


def with_nan():
    stack = STACK.copy()
    stack[57, 2, 1] = np.nan
    return stack


FLAT = STACK[:, 0]


@pytest.mark.parametrize(
    ("arrays", "keys", "said"),
    [
        ({"a": STACK[:-1]}, {}, "119 rows.*120 rows"),
        ({"a": STACK.swapaxes(0, 1)}, {}, r"\(4, 120, 6\).*120 rows.*swapaxes"),
        ({"a": np.ones((ROWS, ROWS, 2))}, {}, "swapaxes"),
        ({"a": STACK[:, None]}, {}, r"\(120, 1, 4, 6\)"),
        ({"a": STACK.astype(int)}, {}, "int64"),
        ({"a": with_nan()}, {}, "line 59: Row 57 .* layer 2"),
        ({"a": STACK.astype(float) * 1e300}, {}, "Row 0 "),
        ({"a": STACK}, {"array_layers": [1, 2]}, "4 layers.*names 2"),
        ({"a": STACK}, {"array_layers": [1, 2, 2, 3]}, "different"),
        ({"a": STACK}, {"array_layers": [1, 2, 3, 9], "depth": 9}, "below the depth, 9"),
        ({"a": STACK}, {"depth": 3}, "hidden_states"),
        ({"a": STACK}, {"depth": 32}, "4 layers.*32"),
        ({"a": STACK}, {"layers": [16]}, "no layer 16.*0, 1, 2, 3"),
        ({"a": STACK}, {"model": "gpt2"}, "--model"),
        ({"a": STACK}, {"statements": ["cities"]}, "named set"),
        ({"hidden_states": STACK}, {}, "hidden_states"),
        ({"a": FLAT, "b": FLAT}, {}, "several arrays: a, b"),
        ({"layer_1": FLAT, "layer_2": FLAT[:, 1:]}, {}, r"\(120, 6\).*\(120, 5\)"),
        (by_layer("layer_{}", [1, 2]), {"array_layers": [2, 3]}, r"\[1, 2\].*\[2, 3\]"),
        ({"blocks.1.hook_mlp_out": FLAT}, {}, "residual"),
        ({"tokens": FLAT}, {}, "offsets"),
        ({"tokens": FLAT, "offsets": np.arange(ROWS)}, {}, "0 to 119.*0 to 120"),
        ({"tokens": FLAT, "offsets": np.arange(0, ROWS + 1, 2)}, {}, "60 rows.*120 rows"),
        ({"tokens": FLAT, "offsets": np.r_[0, 1, 1, 3 : ROWS + 1]}, {}, "Row 1 .*no tokens"),
    ],
)
def test_what_does_not_fit_is_refused_with_its_numbers(arrays, keys, said):
    np.savez("a.npz", **arrays)
    with pytest.raises(ProbescopeError, match=said):
        context_of("a.npz", **keys)


def test_a_file_that_is_cut_short_is_refused(tmp_path):
    for name in ("float16.npy", "with-labels.npz", "bfloat16.safetensors", "tensor.pt"):
        SAVED[name](name)
        (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-100])
        with pytest.raises(ProbescopeError, match="damaged"):
            context_of(name)


def planted(truth, seed):
    """Only the first feature of layer 2 follows the label."""
    stack = np.random.default_rng(seed).normal(size=(len(truth), 4, WIDTH))
    stack[:, 2, 0] += 10 * np.asarray(truth)
    return stack


def test_two_tables_transfer_and_the_order_of_their_rows_changes_nothing(tmp_path):
    def run(order, name):
        for seed, (table, sign) in enumerate([("one", 1), ("two", -1)]):
            statements(table).iloc[order].to_csv(f"{table}.csv", index=False)
            np.save(f"{table}.npy", sign * planted(TRUTH, seed)[order])
        keys = {"statements": ["one.csv", "two.csv"], "activations": ["two.npy", "one.npy"]}
        return probescope.open(run_study(read_study(None, QUICK | keys | {"name": name}), tmp_path))

    first, shuffled = run(np.arange(ROWS), "a"), run(np.arange(ROWS)[::-1], "b")
    scores = (each.table("statement_scores").drop(columns="run") for each in (first, shuffled))
    pd.testing.assert_frame_equal(*scores)
    found = first.sql(
        "SELECT dataset = target AS own, value FROM probe_estimates WHERE metric = 'mcc' "
        "AND probe = 'mean_difference' AND layer = 2 AND polarity = 'all' AND pooling = 'bag'"
    )
    assert found[found.own].value.tolist() == [1, 1]
    assert len(found) == 4 and not (found[~found.own].value > 0).any()
    directions = first.table("directions").query("layer == 2").set_index("source")
    assert directions.steer["one"][0] > 0.99 and directions.steer["two"][0] < -0.99
    assert len(first.table("cosines"))
    assert str(tmp_path) not in first.table("run_info").study[0]
    with pytest.raises(ProbescopeError, match="different study"):
        run(np.roll(np.arange(ROWS), 1), "a")


def test_tables_and_files_that_cannot_be_paired_are_refused():
    tables = ["one.csv", "two.csv"]
    for files, said in ((["x.npy"], "2 tables and 1 file"), (["two.npy", "x.npy"], "unclear")):
        with pytest.raises(ProbescopeError, match=said):
            context_of("", statements=tables, activations=files)


def write_log(questions=100):
    """Several answers a question, shuffled, with texts that repeat. Gives the planted arrays."""
    rng = np.random.default_rng(4)
    asked = rng.permutation(np.repeat(np.arange(questions), 4))
    correct, endorsed = rng.random((2, len(asked))) < 0.5
    p_judge = np.where(endorsed, 0.9, 0.1) + np.arange(len(asked)) / 1e5
    rows = zip(asked, correct, p_judge, strict=True)
    with Path("log.csv").open("w", newline="") as file:
        lines = [(f"Who is {n}?", "Ada", int(right), p) for n, right, p in rows]
        csv.writer(file).writerows([("question", "response", "correct", "p_judge"), *lines])
    stack = planted(correct, 5)
    stack[:, 2, 1] += 10 * endorsed
    stack[:, 0, 0] = p_judge
    np.save("log.npy", stack)


def test_answers_keep_their_vectors_and_give_the_conflicts_and_controls(tmp_path):
    write_log()
    context = context_of("log.npy", answers=["log.csv"], limit=60)
    judged = judged_answers(context, "log")
    assert len(judged.p_judge) > 80
    np.testing.assert_array_equal(judged.activations(0)[:, 0], judged.p_judge.astype(np.float32))
    with pytest.raises(ProbescopeError, match="--depth"):
        context_of("log.npy", answers=["log.csv"], array_layers=[1, 3, 5, 7])

    keys = {"answers": ["log.csv"], "activations": ["log.npy"], "replicates": 100}
    run = probescope.open(run_study(read_study(None, keys), tmp_path))
    steer = run.table("directions").query("layer == 2 and rule == 'absolute'")
    steer = steer.set_index("direction").steer
    assert steer["W_truth"][0] > 0.99 and steer["W_meta"][1] > 0.99
    estimates = run.table("conflict_estimates").query("rule == 'absolute'")
    status = estimates.groupby("control").status.agg(set)
    assert status["residualised"] == {"not_estimable"}
    assert status["length_matched"] == status["shuffled_labels"] == {"ok"}


def test_an_audit_reads_the_same_vectors_and_takes_no_depth_for_granted(tmp_path):
    np.save("a.npy", planted(TRUTH, 6))
    keys = {"statements": ["rows.csv"], "activations": ["a.npy"], "array_layers": [1, 2, 3, 4]}
    known, unknown = (
        run_study(read_study(None, QUICK | keys | {"name": f"d{depth}", "depth": depth}), tmp_path)
        for depth in (5, None)
    )
    matrix = np.roll(np.eye(WIDTH), 4, axis=0)  # with the embeddings' row, layer 3 reads feature 0
    found = probescope.audit(matrix, known, layer=3).estimates
    assert found.query("part == 'statements' and statistic == 'auc'").value.tolist() == [1]
    with pytest.raises(ProbescopeError, match=r"shape \(6, 6\)"):
        probescope.audit(matrix, unknown, layer=3)
    np.save("a.npy", planted(TRUTH, 7))
    with pytest.raises(ProbescopeError, match="changed"):
        probescope.audit(matrix, known, layer=3)


@pytest.mark.slow
def test_the_command_needs_no_torch_and_its_run_is_reported_and_exported(tmp_path):
    np.save("a.npy", planted(TRUTH, 6))
    script = """
import runpy, sys
for arguments in (
    "run --statements rows.csv --activations a.npy --array-layers 2,4,6,8 --depth 10 --layers 6",
    "report results",
    "export results/a.duckdb --out probe.safetensors",
):
    sys.argv[1:] = arguments.split()
    try:
        runpy.run_module("probescope", run_name="__main__")
    except SystemExit as end:
        assert not end.code, arguments
assert not {"torch", "transformers", "nnsight"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert str(tmp_path) not in (tmp_path / "results-report.html").read_text()
    probe = probescope.load_probe("probe.safetensors")
    assert (probe.layer, probe.card.n_layers, probe.metrics.value["mcc"]) == (6, 10, 1)
    fresh = planted(TRUTH, 7)
    assert ((probe.predict(fresh).probability_true > 0.5) == TRUTH).all()


def test_one_layer_is_all_that_is_read_into_memory():
    np.save("a.npy", np.ones((ROWS, 16, 1024), np.float32))
    activations = corpus(context_of("a.npy"), "rows").activations
    tracemalloc.start()
    size = activations.bags(3).tokens.nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 * size


def test_fit_probe_takes_arrays_with_no_texts_and_its_file_predicts_on_them():
    stack, fresh = planted(TRUTH, 8), planted(TRUTH, 9)
    probe = probescope.fit_probe(stack, None, TRUTH, probe="logistic", array_layers=[1, 3, 5, 7])
    probe.save("probe.safetensors")
    loaded, linear = probescope.load_probe("probe.safetensors"), probe.file.linear
    expected = expit(fresh[:, 2] @ linear.readout[0] + linear.intercept)
    assert loaded.layer == 5 and ((expected > 0.5) == TRUTH).all()
    np.save("fresh.npy", fresh)
    lone = fresh[:, 2]
    tables = (lone, torch.tensor(lone), pd.DataFrame(lone), lone.tolist(), list(lone), {5: lone})
    for given in (fresh, "fresh.npy", *tables):
        np.testing.assert_allclose(loaded.predict(given).probability_true, expected, atol=1e-6)
    for given, said in (
        (lone[:, 1:], "width 5.*6"),
        (fresh[:, :3], "3 layers.*4"),
        ({4: lone}, "no layer 5"),
        (["A text."], "give it activations"),
    ):
        with pytest.raises(ProbescopeError, match=said):
            loaded.predict(given)
    with pytest.raises(ProbescopeError, match=r"119 rows.*120 labels"):
        probescope.fit_probe(stack[1:], None, TRUTH)


def test_rows_with_equal_vectors_stay_in_one_split():
    """Noise that is wider than it is long can be learnt by heart, and only so."""
    noise = np.random.default_rng(10).normal(size=(ROWS, 300))
    probe = probescope.fit_probe(np.tile(noise, (4, 1)), None, np.tile(TRUTH, 4), probe="logistic")
    assert abs(probe.metrics.value["mcc"]) < 0.5


def test_a_models_own_activations_give_the_probe_that_the_model_gives(tiny_llama):
    texts, options = statements().statement, {"probe": "logistic", "subjects": statements().subject}
    direct = probescope.fit_probe(tiny_llama[0], texts, TRUTH, layers=[1], **options)
    bags = [array[0] for array in probescope.extract(tiny_llama[0], texts, [1])]
    last = np.array([bag[-1] for bag in bags])
    brought = probescope.fit_probe(last, texts, TRUTH, array_layers=[1], **options)
    expected = direct.predict(texts).probability_true
    for found in (brought.predict(last), direct.predict(last), direct.predict(bags)):
        np.testing.assert_allclose(found.probability_true, expected, atol=1e-3)


def save_list(name, rows):
    if name.endswith(".npz"):
        np.savez(name, *rows)
    else:
        torch.save([torch.tensor(row).bfloat16() for row in rows], name)


@pytest.mark.parametrize("name", ["list.pt", "list.npz"])
@pytest.mark.parametrize("ragged", [True, False])
def test_a_list_of_each_rows_tokens_is_read_as_rows(name, ragged):
    rows = [STACK[n, : 1 + n % 4 if ragged else 3] for n in range(ROWS)]
    save_list(name, rows)
    data = corpus(context_of(name, **({} if ragged else {"array_layers": [0]})), "rows")
    bags = pickle.loads(pickle.dumps(data.activations)).bags(0)
    expected = [rows[int(example.columns["n"])] for example in data.examples]
    np.testing.assert_array_equal(bags.tokens[bags.index], np.concatenate(expected))
    assert bags.lengths.tolist() == list(map(len, expected))


@pytest.mark.parametrize("name", ["list.pt", "list.npz"])
def test_a_list_that_may_hold_layers_or_lacks_a_row_is_refused(name):
    save_list(name, list(STACK))
    with pytest.raises(ProbescopeError, match=r"tokens.*layers"):
        context_of(name)
    save_list(f"short-{name}", [STACK[n, : 1 + n % 4] for n in range(ROWS - 1)])
    with pytest.raises(ProbescopeError, match=r"119 rows.*120 rows"):
        context_of(f"short-{name}")


def test_a_list_of_layers_is_still_read_as_layers():
    save_list("list.pt", list(STACK.swapaxes(0, 1)))
    np.testing.assert_array_equal(in_file_order(context_of("list.pt"), 2)[0], STACK[:, 2])
