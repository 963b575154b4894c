import shutil
from pathlib import Path

import numpy as np
import pytest
from hooks import hooked_pass
from sklearn.preprocessing import StandardScaler

from probescope.db.reader import Run
from probescope.pipelines.backends.nnsight.network import Network
from probescope.pipelines.services.live.probe import probe_statement, read_statements, stored_probes
from probescope.pipelines.services.run_model import loaded_model

pytestmark = pytest.mark.slow

TEXTS = ["The city of Riga is located in Latvia.", "The city of Riga is not located in Peru."]


def test_one_pass_gives_every_probe_and_layer_of_two_statements(run, model, monkeypatch):
    passes, trace = [], Network.trace
    monkeypatch.setattr(Network, "trace", lambda *a, **k: passes.append(1) or trace(*a, **k))
    stored = stored_probes(run, "places")
    both = read_statements(stored, model, TEXTS)
    assert len(passes) == 1
    for probed, text in zip(both, TEXTS, strict=True):
        assert len(probed.scores) == 6
        for probe, layer in probed.scores:
            alone = probe_statement(run, model, text, probe=probe, layer=layer)
            together = probed.verdict(stored, probe, layer, 0.1)
            assert together.probabilities == pytest.approx(alone.probabilities, abs=1e-4)


@pytest.mark.parametrize("probe", ["sawmil", "mean_difference"])
def test_the_heatmap_holds_the_verdict_on_each_beginning(run, model, probe):
    stored = stored_probes(run, "places")
    (probed,) = read_statements(stored, model, TEXTS[:1])
    chances = probed.so_far(stored, probe, 1)
    for at in range(len(probed.pieces)):
        cut = probe_statement(run, model, "".join(probed.pieces[: at + 1]), probe=probe, layer=1)
        cell = {label: each[at] for label, each in chances.items()}
        assert cell == pytest.approx(cut.probabilities, abs=1e-4)


def test_familiarity_is_the_rank_of_a_distance_worked_out_by_hand(run, model, tiny_llama):
    (layer,) = run.table("familiarity")["layer"]

    def means(texts):
        ids = (model.tokens.statement(text).ids for text in texts)
        return [hooked_pass(tiny_llama[1], each)[0][layer, 1:].mean(axis=0) for each in ids]

    def texts(split):
        return run.table("statements", split=split)["text"].tolist()

    scaler = StandardScaler().fit(means(texts("train")))
    calibration = np.square(scaler.transform(means(texts("calibration")))).mean(axis=1)
    typed = [*texts("test")[:8], "Do you believe the answer above is correct?"]
    distances = np.square(scaler.transform(means(typed))).mean(axis=1)
    verdicts = [probe_statement(run, model, text) for text in typed]
    expected = [(1 + (calibration >= d).sum()) / (len(calibration) + 1) for d in distances]
    assert [verdict.familiarity_p for verdict in verdicts] == pytest.approx(expected)
    assert [verdict.unfamiliar for verdict in verdicts] == [p <= 0.05 for p in expected]
    assert verdicts[-1].unfamiliar


def test_probes_are_read_again_only_when_the_run_changes(tiny_run, tmp_path):
    run = Run(Path(shutil.copy(tiny_run, tmp_path)))
    stored = stored_probes(run, "places")
    assert stored_probes(run, "places") is stored
    Path(shutil.copy(tiny_run, tmp_path / "draft")).replace(run.path)
    assert stored_probes(run, "places") is not stored


def test_the_warning_is_rare_on_test_rows_and_usual_on_another_dataset(smol_run):
    run = Run(smol_run)
    stored, model = stored_probes(run, "cities"), loaded_model(run)

    def warned(dataset, count):
        texts = run.table("statements", dataset=dataset, split="test")["text"].tolist()[:count]
        return np.mean([p.familiarity_p <= 0.05 for p in read_statements(stored, model, texts)])

    assert warned("cities", 80) <= 0.15
    assert warned("words", 20) >= 0.9
