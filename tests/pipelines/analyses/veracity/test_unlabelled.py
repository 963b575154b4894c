"""CCS on pairs of which few have labels, against the estimator fitted by hand."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import probescope
from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.run import run_study
from probescope.pipelines.study import read_study
from probescope.probes import CCS

RNG = np.random.default_rng(0)
PAIR = np.arange(600) // 2
TRUE = np.repeat(RNG.random(300) < 0.5, 2) ^ (np.arange(600) % 2 == 1)
X = (RNG.normal(size=(300, 40))[PAIR] + RNG.normal(size=(600, 40)) + TRUE[:, None]).astype("f4")
SUBJECTS = [f"pair {n:03}" for n in PAIR]


def labels(pairs):
    return [str(true).lower() if n < pairs else None for n, true in zip(PAIR, TRUE, strict=True)]


def test_unlabelled_pairs_train_unless_their_subject_is_held_out(tmp_path):
    given = labels(60)
    given[41:120:2] = [None] * 40  # pairs of which one row is labelled
    texts = [f"Claim {n:03}" for n in range(600)]
    rows = pd.DataFrame({"statement": texts, "label": given, "subject": SUBJECTS})
    rows.to_csv(tmp_path / "rows.csv", index=False)
    np.save(tmp_path / "rows.npy", X)
    study = {"statements": str(tmp_path / "rows.csv"), "activations": [str(tmp_path / "rows.npy")]}
    study |= {"replicates": 100, "veracity": {"probes": ["ccs"]}}
    run = Run(run_study(read_study(None, study), tmp_path))

    stored = run.table("statements")
    assert sorted(stored.text) == rows.statement[rows.label.notna()].tolist()
    train = ~rows.subject.isin(stored.subject[stored.split != "train"]).to_numpy()
    assert 250 < train.sum() / 2 < 290
    by_hand = CCS().fit(X[train], TRUE[train], PAIR[train])
    (fit,) = run.records("fitted_probes", ["readout", "settings"])
    assert f'"pairs": {train.sum() // 2},' in fit["settings"]
    np.testing.assert_allclose(fit["readout"], by_hand.probe_.readout, atol=1e-3)

    with pytest.raises(ProbescopeError, match="line 43: the label is empty"):
        run_study(read_study(None, study | {"veracity": {"probes": ["ccs", "svm"]}}), tmp_path)


def test_the_labels_that_the_refusal_asks_for_are_enough():
    for few in (None, labels(0), labels(24)):
        with pytest.raises(ProbescopeError, match="25 pairs"):
            probescope.fit_probe(X, None, few, probe="ccs", subjects=SUBJECTS)
    probe = probescope.fit_probe(X, None, labels(25), probe="ccs", subjects=SUBJECTS)
    assert roc_auc_score(TRUE[50:], probe.predict(X[50:]).probability_true) > 0.95
