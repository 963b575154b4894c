import numpy as np
import pytest

from probescope.errors import NotEstimableError
from probescope.probes import MulticlassSVM, SawMIL
from probescope.probes.bags import Bags
from probescope.probes.geometry import cosine_matrix, effective_rank, plant_one_axis

LABELS = np.tile(["false", "neither", "true"], 300)


def test_effective_rank_and_cosines_of_known_angles():
    assert effective_rank(np.array([[1.0, 0], [-5, 0]])) == pytest.approx(1)
    assert effective_rank(np.array([[1.0, 0], [0, 5]])) == pytest.approx(2)
    at_120_degrees = np.array([[2, 0], [-1, 3**0.5]])
    shares = np.array([1, 3**0.5]) / (1 + 3**0.5)
    assert effective_rank(at_120_degrees) == pytest.approx(np.prod(shares**-shares))
    np.testing.assert_allclose(cosine_matrix(at_120_degrees), [[1, -0.5], [-0.5, 1]])
    with pytest.raises(NotEstimableError, match="zero vector"):
        effective_rank(np.array([[1.0, 0], [0, 0]]))


def test_planted_bags_keep_their_shapes_and_carry_labels_in_masked_tokens_alone():
    rng = np.random.default_rng(0)
    bags = Bags.merge(
        [rng.normal(size=(3 + i % 4, 8)) + 4 * np.eye(8)[i % 3] for i in range(len(LABELS))]
    )
    planted = plant_one_axis(bags, LABELS, None, rng)
    np.testing.assert_array_equal(planted.offsets, bags.offsets)
    mask, label = bags.flat_mask(None), np.repeat(LABELS, bags.lengths)

    def truth_axis(data, where):
        tokens = data.tokens[data.index]
        return tokens[where & (label == "true")].mean(0) - tokens[where & (label == "false")].mean(
            0
        )

    np.testing.assert_allclose(truth_axis(planted, mask), truth_axis(bags, mask))
    assert np.abs(truth_axis(bags, ~mask)).max() > 3.5
    assert np.abs(truth_axis(planted, ~mask)).max() < 0.4
    assert SawMIL().fit(planted, LABELS).score(planted, LABELS) > 0.95


def test_a_neither_cluster_that_leans_to_false_is_moved_midway():
    rng = np.random.default_rng(1)
    centres = np.array([[-3.0, 0, 0], [-3, 6, 0], [3, 0, 0]])
    mixing = np.array([[1.0, 0, 0], [3, 1, 0], [0, 1, 5]])
    rows = (np.tile(centres, (300, 1)) + rng.normal(size=(900, 3))) @ mixing
    planted = plant_one_axis(Bags.singletons(rows), LABELS, None, rng).tokens
    unmixed = planted @ np.linalg.inv(mixing)
    np.testing.assert_allclose(unmixed[LABELS == "neither"].mean(axis=0), [0, 6, 0], atol=0.8)
    np.testing.assert_allclose(unmixed[LABELS == "true"].std(axis=0), 1, atol=0.15)


def test_with_no_neither_class_the_planted_heads_are_opposites():
    rng = np.random.default_rng(2)
    labels = np.tile(["false", "true"], 100)
    rows = rng.normal(size=(200, 5)) + 2 * (labels == "true")[:, None]
    planted = plant_one_axis(Bags.singletons(rows), labels, None, rng).tokens
    assert cosine_matrix(MulticlassSVM().fit(planted, labels).probe_.readout)[0, 1] < -0.99
    with pytest.raises(NotEstimableError, match="true and false"):
        plant_one_axis(Bags.singletons(rows), np.tile(["true", "neither"], 100), None, rng)
