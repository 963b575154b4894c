import numpy as np

from probescope.probes.marks import marked_rows, marks


def test_the_sets_that_a_column_follows_are_found_and_noise_follows_none():
    rng = np.random.default_rng(0)
    vocabulary = [f"{a}{b}" for a in "abcdefghij" for b in "klmnopqrst"]
    said = [rng.choice(vocabulary, 8) for _ in range(800)]
    numbered = rng.random(800) < 0.3
    texts = [" ".join([*own, str(n) * int(numbered[n])]).upper() for n, own in enumerate(said)]
    hedged = np.array([bool({"ak", "bl", "cm", "dn"} & {*own}) for own in said])
    values = rng.normal(size=(800, 201))
    values[:, 0] += 6 * hedged - 3 * numbered

    first, second = marked_rows(values, marks(texts, None))
    assert (first[:, 0] == hedged).all()
    assert (second[:, 0] == numbered).all()
    assert first[:, 1:].any(axis=0).mean() < 0.1


def test_texts_with_no_mark_give_no_set():
    assert marked_rows(np.arange(8.0)[:, None], marks([""] * 8, ["same"] * 8)) == []
