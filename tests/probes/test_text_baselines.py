import numpy as np
import pytest

from probescope.probes.text_baselines import CharNgrams, CueBaseline


@pytest.mark.parametrize("classes", [2, 3])
def test_each_baseline_reads_its_own_cue(classes):
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=300)
    noise = ["".join(rng.choice(list("abcdef"), 8)) for _ in labels]
    spelt = [text + "xyz"[label] for text, label in zip(noise, labels, strict=True)]
    sized = [text[: 4 + 2 * label] for text, label in zip(noise, labels, strict=True)]

    def accuracy(probe, texts):
        logits = probe.fit(texts[:200], labels[:200]).logits(texts[200:])
        return np.mean(logits.argmax(axis=1) == labels[200:])

    assert accuracy(CharNgrams(), spelt) > 0.9
    assert accuracy(CueBaseline(), [[len(text)] for text in sized]) == 1
    assert accuracy(CueBaseline(), [[len(text)] for text in spelt]) < 0.65
