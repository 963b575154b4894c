import pickle
import struct
import zipfile
from pathlib import Path
from types import SimpleNamespace

import gguf
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, Normalizer, StandardScaler
from sklearn.svm import SVC, LinearSVC

from probescope.errors import ProbescopeError
from probescope.pipelines.services.exchange.directions import read_direction
from probescope.pipelines.services.exchange.probe_file import text_digest
from probescope.probes import MeanDifference, SawMIL

RNG = np.random.default_rng(0)
VECTOR = RNG.normal(size=8).astype(np.float32)
CODES = np.arange(120) % 3  # false, true, neither
X = (RNG.normal(size=(120, 8)) + 6 * np.eye(8)[CODES]) * np.logspace(0, 2, 8) + 50
X = X.astype(np.float32)
BINARY, TRUE = X[CODES < 2], CODES[CODES < 2] == 1


def accuracy(direction):
    return np.mean((BINARY @ direction.readout + direction.intercept > 0) == TRUE)


def save(path, arrays, **metadata):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    else:
        safetensors.numpy.save_file(arrays, path, metadata)
    return path


@pytest.mark.parametrize(
    "names",
    [
        ("false", "true"),
        ("incorrect", "correct"),
        ("No", "Yes"),
        (0, 1),
        (0.0, 1.0),
        (-1, 1),
        (False, True),
        ("false", "true", "neither"),
        ("incorrect", "correct", "abstain"),
    ],
)
def test_true_scores_high_however_the_classes_are_spelt(names, tmp_path):
    rows = len(names) > CODES
    labels = np.array(names)[CODES[rows]]
    plain = LinearDiscriminantAnalysis().fit(X[rows], labels)
    arrays = {"coef_": plain.coef_, "intercept_": plain.intercept_, "classes_": plain.classes_}
    sources = [plain, save(tmp_path / "p.npz", arrays)]
    if len(names) == 2:
        sources.append(MeanDifference().fit(X[rows], labels))
    for source in sources:
        assert accuracy(read_direction(source, layer=1)) > 0.95


@pytest.mark.parametrize(
    "steps",
    [
        (StandardScaler(), LogisticRegression()),
        (StandardScaler(), PCA(4, whiten=True), LinearSVC()),
        (MinMaxScaler(), RidgeClassifier()),
        (StandardScaler(), SVC(kernel="linear")),
    ],
)
def test_a_pipeline_is_folded_into_raw_space(steps):
    pipeline = make_pipeline(*steps).fit(BINARY, TRUE)
    found = read_direction(pipeline, layer=2, name="mine")
    scores = X @ found.readout + found.intercept
    np.testing.assert_allclose(scores, pipeline.decision_function(X), atol=1e-4)
    assert (found.name, found.layer, found.pooling) == ("mine", 2, "last_token")
    assert np.linalg.norm(found.steer) == pytest.approx(1)


def test_a_wide_regressor_with_named_columns():
    frame = pd.DataFrame(RNG.normal(size=(20, 600))).add_prefix("unit")
    ridge = Ridge().fit(frame, np.arange(20) % 2)
    found = read_direction(ridge, layer=0)
    np.testing.assert_allclose(found.readout, ridge.coef_, atol=1e-12)
    assert found.intercept is None


def test_our_estimators_keep_their_pooling_and_steering_vector():
    labels = np.array(["false", "true", "neither"])[CODES]
    sawmil = SawMIL().fit(X, labels)
    found = read_direction(sawmil, layer=0)
    assert found.pooling == "bag"
    np.testing.assert_array_equal(found.readout, sawmil.probe_.readout[2])
    other = read_direction(sawmil, layer=0, tensor="neither")
    np.testing.assert_array_equal(other.readout, sawmil.probe_.readout[1])
    difference = BINARY[TRUE].mean(0) - BINARY[~TRUE].mean(0)
    steer = read_direction(MeanDifference().fit(BINARY, TRUE), layer=0).steer
    np.testing.assert_allclose(steer, difference / np.linalg.norm(difference), atol=1e-4)


@pytest.mark.parametrize(
    ("estimator", "names", "message"),
    [
        (RidgeClassifier(), (0, 1, 2), "which of the classes"),
        (RidgeClassifier(), (-1, 0, 1), "which of the classes"),
        (RidgeClassifier(), (1, 2), "which of the classes"),
        (RidgeClassifier(), ("honest", "other"), "which of the classes"),
        (SVC(), (0, 1), "not linear"),
        (SVC(kernel="linear", decision_function_shape="ovo"), ("false", "true", "n/a"), "pairs"),
        (make_pipeline(Normalizer(), RidgeClassifier()), (0, 1), "not linear"),
        (make_pipeline(MinMaxScaler(clip=True), RidgeClassifier()), (0, 1), "not linear"),
        (RandomForestClassifier(2), (0, 1), "not linear"),
        (LogisticRegression(), (), "not a fitted"),
    ],
)
def test_an_estimator_with_no_plain_direction_is_refused(estimator, names, message):
    if names:
        estimator.fit(X[len(names) > CODES], np.array(names)[CODES[len(names) > CODES]])
    with pytest.raises(ProbescopeError, match=message):
        read_direction(estimator, layer=0)


def test_a_torch_linear_in_bfloat16(tmp_path):
    state = {
        "0.weight": torch.tensor(VECTOR[None] * 1e5).bfloat16(),
        "0.bias": torch.tensor([-1.5]).bfloat16(),
    }
    safetensors.torch.save_file(state, tmp_path / "linear.safetensors")
    found = read_direction(tmp_path / "linear.safetensors", layer=7)
    np.testing.assert_array_equal(found.readout, state["0.weight"][0].double().numpy())
    assert (found.name, found.layer, found.intercept) == ("linear", 7, -1.5)


@pytest.mark.parametrize("suffix", [".npz", ".safetensors"])
@pytest.mark.parametrize("pattern", ["{}", "layer_{}", "model.layers.{}.weight", "direction.{}"])
def test_one_tensor_a_layer(tmp_path, suffix, pattern):
    path = save(tmp_path / f"p{suffix}", {pattern.format(n): VECTOR + n for n in (1, 2, 12)})
    np.testing.assert_array_equal(read_direction(path, layer=12).readout, VECTOR + 12)
    for layer in (None, 3):
        with pytest.raises(ProbescopeError, match="layers 1, 2, 12"):
            read_direction(path, layer=layer)


def test_a_file_that_states_its_layer_cannot_be_overruled(tmp_path):
    for path in (
        save(tmp_path / "a.npz", {"direction": VECTOR, "layer": 4}),
        save(tmp_path / "b.safetensors", {"direction": VECTOR}, layer="4"),
        save(tmp_path / "c.safetensors", {"layer4": VECTOR}),
    ):
        assert read_direction(path).layer == read_direction(path, layer=4).layer == 4
        with pytest.raises(ProbescopeError, match="layer 4, not 5"):
            read_direction(path, layer=5)


@pytest.mark.parametrize(
    ("arrays", "layer", "message"),
    [
        ({"arr_0": VECTOR}, None, "Say which layer"),
        ({"layer1.weight": VECTOR, "layer1.bias": 0.0}, None, "Say which layer"),
        ({"w": VECTOR}, -1, "Say which layer"),
        ({"w": VECTOR, "layer": -1}, None, "from the end"),
        ({"a": VECTOR, "b": VECTOR}, 0, "several vectors"),
        ({"weight": np.ones((2, 8)), "bias": np.ones(2)}, 0, r"shape \(2, 8\)"),
        ({"w": VECTOR * np.nan}, 0, "NaN"),
        ({"w": VECTOR, "bias": np.inf}, 0, "intercept"),
        ({"w": VECTOR * 0}, 0, "zero vector"),
        ({"w": np.array(["1", "2"])}, 0, "array of floats"),
        ({}, 0, "no vector"),
    ],
)
def test_an_unclear_file_is_refused(tmp_path, arrays, layer, message):
    with pytest.raises(ProbescopeError, match=message):
        read_direction(save(tmp_path / "p.npz", arrays), layer=layer)


def test_a_tensor_is_chosen_by_name(tmp_path):
    arrays = {"a.weight": VECTOR, "a.bias": 1.0, "c.weight": -VECTOR, "c.bias": 2.0}
    found = read_direction(save(tmp_path / "p.npz", arrays), layer=0, tensor="c.weight")
    assert (found.readout.tolist(), found.intercept) == ((-VECTOR).tolist(), 2.0)


def test_a_control_vector(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "v.gguf", "controlvector")
    for layer in (1, 2):
        writer.add_tensor(f"direction.{layer}", VECTOR * layer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    np.testing.assert_array_equal(read_direction(tmp_path / "v.gguf", layer=2).readout, VECTOR * 2)


class Trap:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


@pytest.mark.parametrize(
    "suffix", [".pkl", ".pt", ".joblib", ".npy", ".npz", ".safetensors", ".gguf"]
)
def test_a_pickle_is_never_loaded(tmp_path, suffix):
    trap, path = Trap(tmp_path / "loaded"), tmp_path / f"probe{suffix}"
    writers = [pickle.dump, torch.save]
    if suffix in (".npy", ".npz"):
        write = np.save if suffix == ".npy" else np.savez
        writers.append(lambda value, file: write(file, np.array([value], object)))
    for writer in writers:
        with path.open("wb") as file:
            writer(trap, file)
        with pytest.raises(ProbescopeError, match=r"never loaded.*convert it"):
            read_direction(path, layer=0)
    assert not trap.marker.exists()


def test_damaged_and_oversized_files_are_refused(tmp_path):
    for suffix in (".npy", ".npz", ".safetensors", ".gguf"):
        for content in (b"", b"not a probe at all"):
            (tmp_path / f"p{suffix}").write_bytes(content)
            with pytest.raises(ProbescopeError, match="damaged"):
                read_direction(tmp_path / f"p{suffix}", layer=0)
    endless_list = b"GGUF" + struct.pack("<IQQQcIIQ", 3, 0, 1, 1, b"k", 9, 0, 2**60)
    (tmp_path / "p.gguf").write_bytes(endless_list)
    with pytest.raises(ProbescopeError, match="damaged"):
        read_direction(tmp_path / "p.gguf", layer=0)
    with zipfile.ZipFile(tmp_path / "p.npz", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("w.npy", bytes(65 * 2**20))
    with pytest.raises(ProbescopeError, match="limit for a probe is 64 MiB"):
        read_direction(tmp_path / "p.npz", layer=0)


def test_the_wrong_width_model_or_layer_is_refused(tmp_path):
    run = {"model": "org/Small", "model_revision": "abc", "n_layers": 4, "hidden_size": 8}
    found = read_direction(save(tmp_path / "p.safetensors", {"w": VECTOR}, model="small"), layer=3)
    found.check_fits(SimpleNamespace(**run))
    assert found.other_model(SimpleNamespace(**run), "llama") is None
    assert found.other_model(SimpleNamespace(**run | {"model": "org/Small-Instruct"}), "llama")
    for change, message in [
        ({"hidden_size": 9}, "width 8"),
        ({"n_layers": 3}, "no layer 3"),
        ({"model": None}, "without a model"),
    ]:
        with pytest.raises(ProbescopeError, match=message):
            found.check_fits(SimpleNamespace(**run | change))


def test_a_digest_ignores_case_and_spacing_only():
    assert text_digest("Zürich is big.") == text_digest(" zu\u0308rich  IS big.\n")
    assert text_digest("Zürich is big.") != text_digest("Zürich is not big.")
