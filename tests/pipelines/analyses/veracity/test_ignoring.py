"""Ignored rivals, the pooled probes and CCS, and the monitor's figures, through a whole stage."""

from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load
from scipy.special import softmax
from sklearn.metrics import brier_score_loss, roc_auc_score
from veracity_runs import PlantedBackend, make_context, make_statements, run_stages

from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.veracity import fitting
from probescope.pipelines.analyses.veracity.corpus import corpus
from probescope.pipelines.analyses.veracity.scoring import load_stored, pooled_so_far
from probescope.pipelines.analyses.veracity.stages import stages
from probescope.pipelines.core.examples import StatementSet
from probescope.pipelines.provenance import study_hash
from probescope.pipelines.services.exchange.calibrated import fit_calibrated, predictions
from probescope.pipelines.services.exchange.probe_file import probe_of_run, read_probe_file

pytestmark = pytest.mark.slow

PROBES = ["logistic", "mean_logistic", "attention", "ccs"]


def with_columns(dataset, seed=0):
    """`sure` follows the label, with noise of its own."""
    rng, rows = np.random.default_rng(seed), []
    for s in dataset.statements:
        columns = {"sure": str(rng.normal() + 2 * (s.label == "true")), "said": s.label}
        columns |= {"topic": rng.choice(["a", "b", ""]), "id": f"row {len(rows)}"}
        rows.append(replace(s, columns=columns))
    return StatementSet(dataset.name, tuple(rows))


ONE = with_columns(make_statements("one", 220, neither=False))
TWO = with_columns(make_statements("two", 30, neither=False, first=1000))


class RivalBackend(PlantedBackend):
    """Every token has the label weakly in feature 0, and the rival clearly in feature 1."""

    hidden_size = 8

    def __init__(self, datasets):
        super().__init__(datasets)
        for example in (example for dataset in datasets for example in dataset.statements):
            signal = [example.label == "true", 3 * float(example.columns["sure"])]
            self.arrays[example.text][1, :, :2] += signal

    def plant(self, tokens, example):
        pass


def context_of(path, datasets=(ONE,), **settings):
    return make_context(path / "a.duckdb", RivalBackend(datasets), datasets, layers=[1], **settings)


@pytest.fixture(scope="module")
def ignoring(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ignoring")
    context = context_of(folder, (ONE, TWO), probes=PROBES, ignore=["sure", "topic"])
    data = corpus(context, "one")
    return run_stages(context), {x: data.part(data.rows(1), x) for x in ("train", "test")}


def follows_rival(probe, rows):
    """The correlation of the score with the rival, within labels."""
    logits = probe.score(rows.bags)[probe.pooling].logits
    both = np.array(
        [logits[:, 1] - logits[:, 0], [float(s.columns["sure"]) for s in rows.examples]]
    )
    for label in ("true", "false"):
        both[:, rows.labels == label] -= both[:, rows.labels == label].mean(axis=1, keepdims=True)
    return np.corrcoef(both)[0, 1]


@pytest.mark.parametrize("name", ["logistic", "mean_logistic", "attention"])
def test_the_stored_probe_no_longer_follows_the_rival(ignoring, tmp_path, name):
    run, rows = ignoring
    plain = context_of(tmp_path, probes=[name])
    before = fit_calibrated(plain.study, ONE, plain.backend).file.probe
    after = load_stored(run, "one", name, 1)
    assert follows_rival(before, rows["test"]) > 0.5
    assert abs(follows_rival(after, rows["test"])) < 0.2
    if name.endswith("logistic"):
        assert abs(follows_rival(after, rows["train"])) < 1e-4
    assert probe_of_run(run, None, name, None).card.ignored == ("sure", "topic")


@pytest.mark.parametrize("name", [*PROBES, "sawmil"])
def test_the_probe_on_raw_activations_is_the_estimator_on_erased_ones(tmp_path, monkeypatch, name):
    calls, fitted = [], fitting._fitted
    monkeypatch.setattr(fitting, "_fitted", lambda *given: calls.append(given) or fitted(*given))
    context = context_of(tmp_path, probes=[name], ignore=["sure"])
    context = replace(context, optional_backend=PlantedBackend([ONE]))
    probe = fit_calibrated(context.study, ONE, context.backend).file.probe
    (*_, held_out, _, _), (*_, eraser, estimator, _) = calls
    assert not np.allclose(held_out.readers, eraser.readers, rtol=1e-3)
    bags = corpus(context, "one").rows(1).bags
    erased = eraser.transform_bags(bags)
    given = erased.last(erased.tokens) if probe.pooling == "last_token" else erased
    found = softmax(probe.score(bags)[probe.pooling].logits, axis=1)
    np.testing.assert_allclose(found, estimator.predict_proba(given), atol=1e-4)


@pytest.mark.parametrize("name", ["mean_logistic", "attention", "ccs"])
def test_an_exported_probe_gives_the_runs_scores_in_plain_numpy(ignoring, tmp_path, name):
    run, rows = ignoring[0], ignoring[1]["test"]
    (tmp_path / "p.safetensors").write_bytes(probe_of_run(run, None, name, None).to_bytes())
    file = read_probe_file(tmp_path / "p.safetensors")
    assert file.card.format_version == (1 if name == "ccs" else 2)
    key = {"dataset": "one", "probe": name, "pooling": file.card.pooling}
    stored = run.table("statement_scores", **key, target="one").sort_values("statement_id")
    found = predictions(file, rows.bags, 0.1)
    np.testing.assert_array_equal(found.p_value_true, stored.p_value_true)
    assert len(run.table("statement_scores", **key, target="two"))
    assert (f"{name}_true" in set(run.table("directions").direction)) == (name == "mean_logistic")

    arrays, first = load(file.to_bytes()), rows.bags.select(np.array([0]))
    bag = first.tokens[first.index]
    so_far = pooled_so_far(file.probe.score(first)[file.card.pooling], file.card.pooling)
    for end in range(1, len(bag) + 1):
        weights = softmax(bag[:end] @ arrays.get("query", np.zeros(8)))
        pooled = bag[end - 1] if name == "ccs" else weights @ bag[:end]
        score = arrays["readout"] @ pooled + arrays["intercept"]
        np.testing.assert_allclose(so_far[end - 1], score, atol=1e-5)
    assert stored.probability_true.iloc[0] == pytest.approx(1 / (1 + np.exp(-score[0])), abs=1e-5)


def test_the_monitors_figures_are_those_of_the_stored_scores(ignoring):
    run, rows = ignoring[0], ignoring[1]["test"]
    key = {"dataset": "one", "target": "one", "probe": "mean_logistic", "pooling": "mean"}
    p = run.table("statement_scores", **key).sort_values("statement_id").probability_true.to_numpy()
    true, found = rows.labels == "true", run.table("probe_estimates", **key, polarity="all")
    value = found.set_index("metric").value
    assert true.sum() == 110  # so the lowest true row is the threshold
    assert value["recall"] == pytest.approx(np.mean(p[~true] < p[true].min()))
    assert value["brier"] == pytest.approx(brier_score_loss(true, p), abs=1e-6)
    assert value["auc_true_false"] == pytest.approx(roc_auc_score(true, p))
    bins = probe_of_run(run, None, "mean_logistic", None).card.reliability
    assert sum(each.n for each in bins) == len(true)
    for each in bins:
        inside = (each.bin_low <= p) & (p < each.bin_high)
        assert (each.n, each.predicted) == pytest.approx((inside.sum(), p[inside].mean()))
        assert each.value in (None, pytest.approx(true[inside].mean()))
    (few,) = run.records(
        "probe_estimates", **key | {"target": "two"}, polarity="all", metric="recall"
    )
    assert few["status"] == "not_estimable"


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("suer", "'sure'"),
        ("said", "within a label"),
        ("id", "categories"),
        ("judgement", "p_judge"),
    ],
)
def test_a_rival_that_cannot_be_ignored_is_refused_before_any_stage(tmp_path, name, problem):
    with pytest.raises(ProbescopeError, match=problem):
        stages(context_of(tmp_path, ignore=[name]))


def test_a_column_counts_in_the_hash_only_when_it_is_ignored(tmp_path):
    def hashes(**settings):
        both = (TWO, with_columns(TWO, seed=1))
        return {study_hash(context_of(tmp_path, [dataset], **settings)) for dataset in both}

    assert (len(hashes()), len(hashes(ignore=["sure"]))) == (1, 2)
