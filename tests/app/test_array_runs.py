import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import probescope
from probescope.pipelines.run import run_study
from probescope.pipelines.study import read_study

pytestmark = pytest.mark.slow


def test_a_run_of_stored_activations_has_its_pages_and_no_live_forms(tmp_path, visit):
    rng = np.random.default_rng(0)
    truth, texts = rng.random(100) < 0.5, [f"Claim {n} holds." for n in range(100)]
    table, arrays = str(tmp_path / "rows.csv"), str(tmp_path / "acts.npy")
    pd.DataFrame({"statement": texts, "label": truth}).to_csv(table, index=False)
    np.save(arrays, rng.normal(size=(100, 2, 6)) + truth[:, None, None])
    keys = {"statements": [table], "activations": [arrays], "replicates": 100}
    path = run_study(read_study(None, keys | {"veracity": {"probes": ["logistic"]}}), tmp_path)
    for title in ("Overview", "Probe quality", "Cosine directions"):
        page = visit(path, title)
        assert "error" not in page.notices and str(tmp_path) not in page.text
    for title in ("Live probe", "Live answer", "Live steering"):
        page = visit(path, title)
        assert not page.app.main.button and "--model" in page.notices["info"][0]

    # A visitor's probe is audited on the activations, and the run is left as it was.
    np.save(probe := tmp_path / "layer_1.npy", np.ones(6))
    page, before = visit(path, "Audit"), path.read_bytes()
    page.app.file_uploader[0].upload(probe.name, probe.read_bytes())
    page.run()
    next(button for button in page.app.button if button.label == "Audit this probe").click()
    page.run()
    assert path.read_bytes() == before
    _, found = page.app.session_state["upload"].probe
    assert found.where(statistic="auc")
    assert_frame_equal(found.estimates, probescope.audit(probe, path).estimates)
    assert not visit(path, "Audit", "read-only").app.file_uploader
