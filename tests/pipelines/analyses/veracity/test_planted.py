"""The whole routine, on activations whose answer is known."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import matthews_corrcoef, roc_auc_score
from veracity_runs import PlantedBackend, make_context, make_statements, run_stages

from probescope.errors import NotEstimableError, ProbescopeError
from probescope.pipelines.analyses.veracity.corpus import corpus
from probescope.pipelines.analyses.veracity.estimates import Scoreboard
from probescope.pipelines.analyses.veracity.fitting import simplest_within_one_error
from probescope.pipelines.analyses.veracity.scoring import Predictions
from probescope.pipelines.analyses.veracity.stages import stages
from probescope.pipelines.analyses.veracity.summaries import alpha_curve, confusion
from probescope.pipelines.core.examples import StatementSet
from probescope.pipelines.core.probe import DEFAULT_PROBES, PROBES
from probescope.probes import MulticlassSVM, hinge

pytestmark = pytest.mark.slow

THREE = make_statements("three", 240)
TWO = make_statements("two", 80, neither=False, first=1000)
LABELS = ["true", "false", "neither"]
READERS = ["sawmil", "svm", "logistic", "mean_difference", "ttpd", "supervised_pca"]


def run_on(path, datasets, enlarged=(), **settings):
    model = PlantedBackend(datasets, enlarged)
    return run_stages(make_context(path / "run.duckdb", model, datasets, **settings))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return run_on(tmp_path_factory.mktemp("planted"), [THREE, TWO])


def metrics(run, probe, dataset="three", target=None, polarity="all"):
    key = {"dataset": dataset, "target": target or dataset, "probe": probe, "polarity": polarity}
    return run.table("probe_metrics", chosen=True, own_pooling=True, **key).set_index("metric")


@pytest.mark.parametrize("probe", READERS)
def test_the_planted_layer_is_chosen_and_read_in_both_datasets(run, probe):
    for dataset, target in (("three", "three"), ("two", "two"), ("three", "two"), ("two", "three")):
        found = metrics(run, probe, dataset, target)
        assert set(found.layer) == {1}
        assert found.value["auc_true_false"] > 0.97
    assert 0.8 < metrics(run, probe).value["coverage"] < 0.98
    assert metrics(run, probe, "two").value["mcc"] > 0.9


def test_directions_are_the_planted_ones(run):
    rows = run.records("directions", source="three", layer=1)
    steer = {row["direction"]: np.array(row["steer"]) for row in rows}
    heads = {f"{probe}_{label}" for probe in READERS[:3] for label in LABELS}
    assert set(steer) == heads | set(READERS[3:])
    for name in READERS[3:]:
        assert (steer[name][0] - steer[name][1]) / np.sqrt(2) > 0.95
    for name in heads:
        assert steer[name].argmax() == LABELS.index(name.rpartition("_")[2])
    two = set(run.table("directions", source="two").direction)
    assert {name for name in two if name.startswith("logistic")} == {"logistic_true"}


@pytest.mark.parametrize("probe", ["shuffled_labels", "char_ngrams", "length"])
def test_baselines_are_at_chance(run, probe):
    assert abs(metrics(run, probe).value["mcc"]) < 0.2


@pytest.mark.parametrize("probe", ["sawmil", "ttpd", "char_ngrams"])
@pytest.mark.parametrize("polarity", ["all", "negated"])
def test_estimates_follow_from_the_stored_rows(run, probe, polarity):
    stored = metrics(run, probe, polarity=polarity)
    layer = None if probe == "char_ngrams" else 1
    key = {"dataset": "three", "target": "three", "probe": probe, "layer": layer}
    rows = run.table("statement_scores", **key, pooling=PROBES[probe].pooling)
    rows = rows.merge(run.table("statements", dataset="three"))
    assert set(rows.split) == {"test"}
    rows = rows[rows.negated] if polarity == "negated" else rows
    chances = rows[[f"probability_{label}" for label in LABELS]].set_axis(LABELS, axis=1)
    sets = rows[[f"p_value_{label}" for label in LABELS]].set_axis(LABELS, axis=1) > 0.1
    outcome = sets.idxmax(axis=1).where(sets.sum(axis=1) == 1, "abstain")
    accepted, decided = outcome != "abstain", rows.label != "neither"
    known = decided | (probe != "ttpd")
    odds = chances["true"].astype(float) / chances["false"]
    expected = {
        "mcc": matthews_corrcoef(rows.label, chances.idxmax(axis=1)),
        "acceptance": accepted.mean(),
        "coverage": np.mean([sets.loc[at, label] for at, label in rows.label[known].items()]),
        "set_size": sets[known].sum(axis=1).mean(),
        "auc_true_false": roc_auc_score(rows.label[decided] == "true", odds[decided]),
        "confident_neither": outcome[~decided].isin(["true", "false"]).mean(),
    }
    if probe == "ttpd":
        as_neither = outcome.replace("abstain", "neither")
        expected["mcc_abstain_as_neither"] = matthews_corrcoef(rows.label, as_neither)
    else:
        expected["auc_neither"] = roc_auc_score(~decided, chances["neither"])
    if layer:
        expected["mcc_accepted"] = matthews_corrcoef(rows.label[accepted], outcome[accepted])
        expected["weighted_mcc"] = expected["mcc_accepted"] * accepted.mean()
    assert stored.value[list(expected)].to_dict() == pytest.approx(expected, abs=1e-6)
    assert (stored.n["mcc"], stored.n["coverage"]) == (len(rows), known.sum())
    if polarity == "all":
        cells = confusion(run, *key.values(), PROBES[probe].pooling, 0.1)
        assert len(cells) == 12
        for label, called, n in cells.itertuples(index=False):
            assert n == ((rows.label == label) & (outcome == called)).sum()


def test_the_alpha_curve_passes_through_the_stored_estimates(run):
    curve = alpha_curve(run, "three", "three", "ttpd", 1, "last_token", [0.001, 0.1, 0.5])
    names = ["coverage", "set_size", "acceptance", "mcc_accepted"]
    assert list(curve.loc[1, names]) == pytest.approx(list(metrics(run, "ttpd").value[names]))
    assert list(curve.loc[0, names[:3]]) == [1, 2, 0]
    assert curve.coverage[2] == pytest.approx(0.5, abs=0.15)


def test_sawmil_leaves_prefix_tokens_alone_and_a_last_token_probe_does_not(run):
    assert metrics(run, "sawmil").value["confident_prefix"] < 0.02
    assert metrics(run, "supervised_pca", "two").high["confident_prefix"] > 0.02


def test_what_is_missing_has_a_reason_and_no_value(run):
    rows = run.table("probe_estimates")
    assert (rows.value.isna() == (rows.status == "not_estimable")).all()
    assert (rows.value.isna() == rows.reason.notna()).all()
    assert not rows.duplicated(list(rows.columns[:7])).any()
    for probe in DEFAULT_PROBES:
        assert "neither" in metrics(run, probe, "two").reason["auc_neither"]


def test_the_one_axis_reference_is_at_the_chosen_layer(run):
    rows = run.table("head_geometry", dataset="three")
    assert set(rows.probe) == {"svm", "sawmil"}
    assert (rows.one_axis_cosine.notna() == (rows.layer == 1)).all()
    assert np.allclose(run.table("head_geometry", dataset="two", probe="svm").cosine, -1, atol=0.01)


def test_nothing_fitted_depends_on_the_test_rows(run, tmp_path):
    tested = run.table("statements", dataset="three", split="test").text
    other = run_on(tmp_path, [THREE], enlarged=tested)
    for table in ("fitted_probes", "calibrations", "head_geometry"):
        assert other.records(table) == run.records(table, dataset="three")
    assert other.records("directions") == run.records("directions", source="three")
    changed = other.table("statement_projections").x.abs().mean()
    assert changed > 20 * run.table("statement_projections", dataset="three").x.abs().mean()


def test_transfer_leaves_out_subjects_that_the_source_used(tmp_path):
    overlapping = StatementSet("part", THREE.statements[:400])
    run = run_on(tmp_path, [THREE, overlapping], probes=["mean_difference"], layers=[1])
    source, target = (run.table("statements", dataset=name) for name in ("three", "part"))
    used, tested = source.subject[source.split != "test"], target[target.split == "test"]
    scored = set(run.table("statement_scores", dataset="three", target="part").statement_id)
    assert scored == set(tested.statement_id[~tested.subject.isin(used)])
    assert 0 < len(scored) < len(tested)
    assert run.table("notes", source="part").note.str.contains("Transfer from three").any()


def test_a_fit_that_stops_short_is_in_the_notes(run, tmp_path, monkeypatch):
    assert not run.table("notes").note.str.contains("tolerance").any()
    monkeypatch.setattr(hinge, "_ROUNDING", 1e-5)  # no proof can reach the tolerance
    with pytest.warns(ConvergenceWarning):
        short = run_on(tmp_path, [TWO], probes=["svm", "mean_difference"], layers=[1])
    notes = short.table("notes").note
    assert notes[notes.str.contains("tolerance")].str.contains("svm").tolist() == [True, True]


def test_a_value_that_the_search_could_not_fit_is_in_the_notes(tmp_path, monkeypatch):
    fit = MulticlassSVM.fit

    def failing(self, X, y):
        if self.C == 30:
            raise NotEstimableError("It did not converge.")
        return fit(self, X, y)

    monkeypatch.setattr(MulticlassSVM, "fit", failing)
    run = run_on(tmp_path, [TWO], probes=["svm"], layers=[1], C="search")
    assert json.loads(run.records("fitted_probes")[0]["settings"])["failed_C"] == [30]
    assert run.table("notes").note.str.contains("C = 30").sum() == 1


def test_a_failed_fit_is_stored_with_its_reason(tmp_path):
    rows = tuple(replace(s, negated=s.label == "false") for s in TWO.statements)
    datasets = [StatementSet("two", rows), THREE]
    run = run_on(tmp_path, datasets, probes=["ttpd", "svm"], layers=[1])
    (fit,) = run.records("fitted_probes", dataset="two", probe="ttpd")
    assert (fit["status"], fit["chosen"], fit["readout"]) == ("not_estimable", False, None)
    assert set(run.table("probe_estimates", dataset="two", probe="ttpd").reason) == {fit["reason"]}
    assert metrics(run, "svm", "two").value["mcc"] > 0.9


def test_a_search_takes_the_smallest_c_that_is_as_good(tmp_path):
    run = run_on(tmp_path, [TWO], probes=["svm"], layers=[1], C="search", folds=5)
    (fit,) = run.records("fitted_probes")
    settings = json.loads(fit["settings"])
    tried = {float(C): found for C, found in settings["validation_mcc"].items()}
    assert (min(tried), max(tried)) == (0.1, 100)
    assert settings["C"] <= max(tried, key=tried.get)
    assert fit["validation_mcc"] == tried[settings["C"]] > max(tried.values()) - 0.05
    values = np.array([[np.nan], [0.70], [0.78], [0.80]])
    assert simplest_within_one_error(values) == 3
    assert simplest_within_one_error(values + np.array([0, -0.05, 0.05])) == 2


def test_the_entity_split_drops_rows_and_shares_no_name(tmp_path):
    run = run_on(tmp_path, [THREE], probes=["sawmil"], layers=[1], split="entity")
    rows = run.table("statements")
    kept = rows[rows.split != "dropped"]
    assert len(rows) / 2 <= len(kept) < len(rows)
    for names in (kept.subject, kept.text.str.extract(r"(Land\d+)")[0]):
        assert kept.groupby(names).split.nunique().max() == 1
    assert metrics(run, "sawmil").value["mcc"] > 0.85


def test_last_tokens_follow_their_statements(tmp_path):
    data = corpus(make_context(tmp_path / "a", PlantedBackend([THREE]), [THREE]), "three")
    labels = pd.Series([s.label for s in THREE.statements])[data.split == "calibration"]
    found = np.array(LABELS)[data.part(data.rows(1), "calibration").last[:, :3].argmax(axis=1)]
    assert (found == labels).mean() > 0.95


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (TWO.statements[:12], "has 12 rows .6 true, 6 false., and needs 50"),
        ([s for s in TWO.statements if s.label == "true"], "0 false"),
        ([replace(s, group="one") for s in TWO.statements], "cannot be split"),
    ],
)
def test_a_dataset_that_cannot_be_split_is_refused(tmp_path, rows, message):
    datasets = [StatementSet("small", tuple(rows))]
    with pytest.raises(ProbescopeError, match=message):
        stages(make_context(tmp_path / "a", PlantedBackend(datasets), datasets))


def test_the_stated_number_of_rows_is_enough(tmp_path):
    run = run_on(tmp_path, [StatementSet("least", TWO.statements[:50])], layers=[1])
    assert set(run.table("fitted_probes").status) == {"ok"}


def test_an_mcc_that_hangs_on_one_row_gets_no_interval(tmp_path):
    dataset = make_statements("one", 120)
    context = make_context(tmp_path / "a.duckdb", PlantedBackend([dataset]), [dataset])
    rows = corpus(context, "one").rows(None)

    def mcc(called_false):
        outcomes = np.zeros(len(rows), np.intp)
        outcomes[np.flatnonzero(rows.labels == "false")[:called_false]] = 1
        predictions = Predictions(tuple(LABELS), np.log(np.eye(3)[outcomes] * 0.7 + 0.1), outcomes)
        estimates = Scoreboard(context, rows).estimates(predictions, by_polarity=False)
        return next(row for row in estimates if row["metric"] == "mcc")

    assert "one prediction" in mcc(0)["reason"]
    assert "rests on a few rows" in mcc(1)["reason"]
    assert mcc(40)["low"] > 0
