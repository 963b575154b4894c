"""Every later version must read this file as the first did. Never write the fixtures again."""

import json
from pathlib import Path

import numpy as np

import probescope
from probescope.pipelines.services.exchange.calibrated import predictions
from probescope.pipelines.services.exchange.directions import read_direction
from probescope.pipelines.services.exchange.probe_file import text_digest
from probescope.probes.bags import Bags

FIXTURES = Path(__file__).parents[3] / "fixtures" / "format-1"


def test_the_probe_gives_the_recorded_results():
    # Recorded with plain NumPy, by the code in docs/export.md.
    lines = (FIXTURES / "probe-results.jsonl").read_text().splitlines()
    recorded = [json.loads(line) for line in lines]
    probe = probescope.load_probe(FIXTURES / "probe.safetensors")
    bags = Bags.merge([row.pop("bag") for row in recorded])
    found = predictions(probe.file, bags, probe.card.alpha)
    for column in recorded[0]:
        np.testing.assert_allclose(found[column], [row[column] for row in recorded], rtol=1e-9)
    assert found["outcome"].tolist() == ["abstain", "false", "neither", "false"]
    assert probe.metrics.loc["auc_true_false", "value"] == 0.94


def test_the_probe_can_be_audited():
    direction = read_direction(FIXTURES / "probe.safetensors")
    assert (direction.layer, direction.pooling, direction.model) == (1, "bag", "tiny-llama")
    assert text_digest("The city of Aaffe is not located in 12.") in direction.fitted_on
