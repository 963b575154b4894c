"""A new backend, probe or cue is one new piece and one line, as docs/architecture.md says."""

import re
import sys
from dataclasses import replace

import numpy as np
import pytest
from documented import code_blocks
from sklearn.metrics import roc_auc_score
from veracity_runs import PlantedBackend, make_context, make_statements, run_stages

from probescope import probes
from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines import study as studies
from probescope.pipelines.analyses.veracity.stages import stages
from probescope.pipelines.core import cue
from probescope.pipelines.core.examples import StatementSet
from probescope.pipelines.core.probe import PROBES, Recipe
from probescope.pipelines.data.statements import write_statements
from probescope.pipelines.run import run_study
from probescope.pipelines.services.exchange.calibrated import fit_calibrated
from probescope.pipelines.services.exchange.probe_file import probe_of_run
from probescope.pipelines.services.live.probe import stored_probes

pytestmark = pytest.mark.slow

ONE = make_statements("one", 100, neither=False)
TWO = make_statements("two", 100, neither=False, first=1000)
BAG_PROBE = """
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

class MeanQuadratic(QuadraticDiscriminantAnalysis):
    def fit(self, X, y):
        return super().fit(self._pooled(X), y)

    def predict_proba(self, X):
        return super().predict_proba(self._pooled(X))

    def _pooled(self, bags):
        return bags.tokens[bags.index[bags.flat_mask(None)]].reshape(len(bags), 2, -1).mean(axis=1)
"""


class CrossedBackend(PlantedBackend):
    """Two features agree in sign where a statement is true, so no direction reads the label."""

    hidden_size = 4

    def plant(self, tokens, example):
        sign = np.sign(tokens[-1, 2])
        tokens[:, :2] += 5 * sign * np.array([1, 1 if example.label == "true" else -1])
        tokens[-1, 2] = 0.1 * tokens[0, 3]


def documented(name):
    """The block of the manual that defines it."""
    (block,) = (b for b in code_blocks("architecture.md") if re.search(rf"(class|def) {name}\b", b))
    return block


def chosen(run, probe, dataset, target):
    key = {"dataset": dataset, "target": target, "probe": probe, "polarity": "all"}
    return run.table("probe_metrics", chosen=True, own_pooling=True, **key).set_index("metric")


def test_a_backend_of_arrays_gives_a_whole_run_and_the_same_probe_in_memory(tmp_path, monkeypatch):
    backend = PlantedBackend([ONE])
    monkeypatch.setattr(studies, "open_backend", lambda *given, **options: backend)
    write_statements(ONE.statements, tmp_path / "texts.csv")
    given = {"model": "arrays", "statements": str(tmp_path / "texts.csv"), "replicates": 100}
    study = studies.read_study(None, given | {"veracity": {"probes": ["mean_difference"]}})
    run = Run(run_study(study, tmp_path))
    assert list(run.table("stages").stage) == ["veracity:texts", "directions"]
    assert chosen(run, "mean_difference", "texts", "texts").value["auc_true_false"] > 0.97

    dataset = studies.prepare(study, run.path, None).datasets["texts"]
    probe = fit_calibrated(study, dataset, backend)
    stored = probe_of_run(run, None, "mean_difference", None)
    assert probe.file.to_bytes() == stored.to_bytes()
    found = probe.predict([example.text for example in ONE.statements])
    true = [example.label == "true" for example in ONE.statements]
    assert roc_auc_score(true, found["probability_true"]) > 0.97


@pytest.mark.parametrize("pooling", ["last_token", "bag"])
def test_a_probe_that_is_not_linear_goes_through_all_but_directions(tmp_path, monkeypatch, pooling):
    source, kind = (BAG_PROBE, "MeanQuadratic") if pooling == "bag" else (documented("MLP"), "MLP")
    (tmp_path / "added.py").write_text(source)
    monkeypatch.setattr(probes, "__path__", [*probes.__path__, str(tmp_path)])
    monkeypatch.delitem(sys.modules, "probescope.probes.added", raising=False)
    monkeypatch.setitem(PROBES, "new", Recipe("New", f"added:{kind}", pooling, linear=False))

    def context():
        backend, names = CrossedBackend([ONE, TWO]), ["new", "logistic"]
        return make_context(tmp_path / "a.duckdb", backend, [ONE, TWO], probes=names, layers=[0, 1])

    run = run_stages(context())
    for dataset, target in (("one", "one"), ("one", "two"), ("two", "one")):
        found = chosen(run, "new", dataset, target)
        assert set(found.layer) == {1}
        assert found.value["auc_true_false"] > 0.97
        assert 0.8 < found.value["coverage"] <= 1
        assert chosen(run, "logistic", dataset, target).value["auc_true_false"] < 0.7
    assert set(run.table("directions").direction) == {"logistic_true"}
    assert {name for name, _ in stored_probes(run, "one").fits} == {"logistic"}
    with pytest.raises(ProbescopeError, match="not linear"):
        probe_of_run(run, None, "new", None)

    resumed = stages(context())[-1].compute()["statement_scores"]
    again = resumed.query("probe == 'new' and dataset == 'one'").sort_values("statement_id")
    first = run.table("statement_scores", probe="new", dataset="one", target="two")
    np.testing.assert_array_equal(
        again.p_value_true, first.sort_values("statement_id").p_value_true
    )

    alone = make_context(tmp_path / "b", CrossedBackend([ONE]), [ONE], probes=["new"], layers=[1])
    probe = fit_calibrated(alone.study, ONE, alone.backend)
    assert probe.metrics.value["auc_true_false"] > 0.97
    assert len(probe.predict([ONE.statements[0].text])) == 1
    with pytest.raises(ProbescopeError, match="not linear"):
        probe.save(tmp_path / "new.safetensors")


def test_a_new_cue_is_checked_and_can_be_a_baseline(tmp_path, monkeypatch):
    exec(documented("capitals"), names := dict(vars(cue)))
    monkeypatch.setitem(cue.CUES, "capitals", cue.Cue(names["capitals"], "richer in capitals"))
    recipe = Recipe("Capitals", "text_baselines:CueBaseline", "text", cue="capitals")
    monkeypatch.setitem(PROBES, "capitals", recipe)
    rows = [replace(s, content=s.text.upper()) if s.label == "true" else s for s in ONE.statements]
    datasets = [StatementSet("loud", tuple(rows))]
    backend, baselines = PlantedBackend(datasets), ["capitals", "length"]
    run = run_stages(make_context(tmp_path / "a.duckdb", backend, datasets, probes=baselines))
    assert chosen(run, "capitals", "loud", "loud").value["auc_true_false"] == 1
    assert chosen(run, "length", "loud", "loud").value["auc_true_false"] < 0.65
    warned = [note.split()[0] for note in run.table("notes").note if "AUC" in note]
    assert warned == ["Capitals"]
