import json
from types import SimpleNamespace

import gguf
import numpy as np
import pytest
import safetensors.numpy
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from probescope.errors import ProbescopeError
from probescope.pipelines.services.exchange.directions import read_direction

RNG = np.random.default_rng(0)
W = RNG.normal(size=8)
CODES = np.arange(120) % 3
X = (RNG.normal(size=(120, 8)) + 3 * np.eye(8)[CODES]) * np.logspace(0, 2, 8) + 50
X[:, -1] = 4  # a constant feature


@pytest.fixture
def read(tmp_path):
    def read(arrays, stem="p", metadata=None, **options):
        if metadata:
            safetensors.numpy.save_file(arrays, path := tmp_path / f"{stem}.safetensors", metadata)
        else:
            np.savez(path := tmp_path / f"{stem}.npz", **arrays)
        return read_direction(path, n_layers=24, **options)

    return read


def everywhere(name):
    """As a tensor's name, a file's name, metadata and JSON."""
    yield {"arrays": {name: W}}
    yield {"arrays": {"w": W}, "stem": name}
    yield {"arrays": {"w": W}, "metadata": {"hook_name": name}}
    yield {"arrays": {"w": W, "metadata": json.dumps({"cfg": {"hook_point": name}})}}


@pytest.mark.parametrize(
    ("name", "layer"),
    [
        ("blocks.17.hook_resid_pre", 16),
        ("blocks.17.hook_resid_post", 17),
        ("blocks.17.hook_resid_pre.weight", 16),
        ("blocks.17.hook_in", 16),
        ("resid_pre_17", 16),
        ("17.hook_resid_pre", 16),
        ("h.17", 17),
        ("L17_residPre", 16),
        ("truth-layer-17-resid-pre", 16),
        ("hidden_states.17", 16),
        ("hidden_states[17]", 16),
        ("hidden_states[-2]", 22),
        ("model.layers.17.input", 16),
        ("input_to_block_17", 16),
        ("model.layers.17.output", 17),
        ("model.layers.17", 17),
        ("transformer.h.17", 17),
        ("llama-3.1-8b_layer17_l2_in_domain", 17),
        ("mlp_probe_blocks.17.hook_resid_post", 17),
    ],
)
def test_a_name_gives_the_layer_and_cannot_be_overruled(read, name, layer):
    for file in everywhere(name):
        assert read(**file).layer == read(**file, layer=layer).layer == layer
        for other in (layer - 1, layer + 1):
            with pytest.raises(ProbescopeError, match=f"layer {layer}, not {other}"):
                read(**file, layer=other)


@pytest.mark.parametrize(
    ("name", "layer", "message"),
    [
        ("blocks.17.hook_mlp_out", 17, "residual stream"),
        ("blocks.17.hook_attn_out", 17, "residual stream"),
        ("blocks.17.hook_resid_mid", 17, "residual stream"),
        ("blocks.17.ln1.hook_normalized", 17, "residual stream"),
        ("model.layers.17.mlp", 17, "residual stream"),
        ("model.layers.17.self_attn.o_proj.input", 16, "residual stream"),
        ("model.layers.17.post_attention_layernorm", 17, "residual stream"),
        ("layer17_resid_post_attn", 17, "residual stream"),
        ("mlp_out", 17, "residual stream"),
        ("blocks.0.hook_resid_pre", 0, "before block 0"),
        ("hidden_states.0", None, "before block 0"),
        ("hidden_states.24", None, "final norm"),
        ("hidden_states[-1]", None, "final norm"),
        ("hidden_states_layer_17", None, "16, 17"),
        ("model.layers.17.temporal", None, "16, 17"),
        ("layers_10_to_20", None, "Say which layer"),
    ],
)
def test_another_site_or_an_unclear_one_is_refused(read, name, layer, message):
    for file in everywhere(name):
        with pytest.raises(ProbescopeError, match=message):
            read(**file, layer=layer)


def test_a_layer_is_picked_among_sites_by_our_numbering(read):
    sites = {"resid_pre": 0, "mlp_out": 100}
    arrays = {
        f"blocks.{n}.hook_{site}": W + n + more for n in range(3) for site, more in sites.items()
    }
    np.testing.assert_array_equal(read(arrays, layer=1).readout, W + 2)
    with pytest.raises(ProbescopeError, match=r"layers 0, 1\."):
        read(arrays, layer=2)


@pytest.mark.parametrize(
    ("file", "layer"),
    [
        ({"arrays": {"w": W, "layers": [17]}}, 17),
        ({"arrays": {"w": W, "layer_idx": 17.0}}, 17),
        ({"arrays": {"w": W, "layer": -2}}, 22),
        ({"arrays": {"w": W, "hidden_state_index": 17}}, 16),
        ({"arrays": {"w": W, "layer": 17, "site": "resid_pre"}}, 16),
        ({"arrays": {"w": W, "layer": 17}, "stem": "resid_pre"}, 16),
        ({"arrays": {"w": W, "meta": json.dumps({"layer": 17, "n_layers": 24}).encode()}}, 17),
        ({"arrays": {"w": W, "config": str({"layers": [17]})}}, 17),
        ({"arrays": {"w": W}, "metadata": {"metadata": '{"probe": {"layer": "17"}}'}}, 17),
        ({"arrays": {"w": W}, "metadata": {"hook": "blocks.17.hook_resid_pre", "layer": "17"}}, 16),
        ({"arrays": {"blocks.17.hook_resid_pre": W, "layer": 16}}, 16),
    ],
)
def test_an_entry_gives_the_layer(read, file, layer):
    assert read(**file).layer == layer
    with pytest.raises(ProbescopeError, match="not 5"):
        read(**file, layer=5)


def test_all_that_a_file_says_must_agree(read):
    for file in (
        {"arrays": {"layer_3": W, "layer": 4}},
        {"arrays": {"w": W, "layers": [4, 5]}, "stem": "layer3"},
        {"arrays": {"blocks.3.hook_resid_post": W, "site": "resid_pre"}},
    ):
        with pytest.raises(ProbescopeError, match="different"):
            read(**file)


def test_a_list_of_layers_names_the_rows(read):
    rows = np.array([W, W + 1, W + 2])
    arrays = {"coef": rows, "intercept": [1.0, 2, 3], "std": rows**2, "layers": [12, 4, 8]}
    for options in ({"layer": 4}, {"layer": 3, "numbering": "input"}):
        found = read(arrays, **options)
        np.testing.assert_allclose(found.readout, 1 / (W + 1))
        assert found.intercept == 2
    for layer in (None, 1):
        with pytest.raises(ProbescopeError, match=r"4.*8.*12"):
            read(arrays, layer=layer)


@pytest.mark.parametrize(
    "file",
    [
        {"arrays": {"w": W, "model": "org/Small"}},
        {"arrays": {"w": W, "model_name": [b"small"]}},
        {"arrays": {"w": W, "metadata": json.dumps({"model": {"name": "org/Small"}})}},
        {"arrays": {"w": W}, "metadata": {"cfg": '{"model_name_or_path": "C:\\\\x\\\\small"}'}},
        {"arrays": {"w": W}, "metadata": {"model_id": "small", "base_model": "large"}},
    ],
)
def test_the_model_that_a_file_names_is_checked(read, file):
    found = read(**file, layer=1)
    assert not found.other_model(SimpleNamespace(model="org/Small", model_revision="a"), "llama")
    assert found.other_model(SimpleNamespace(model="org/Large", model_revision="a"), "llama")


def assert_scores(found, expected):
    np.testing.assert_allclose(X @ found.readout + found.intercept, expected, atol=1e-9)


@pytest.mark.parametrize(
    "names",
    [
        "coef intercept scaler_mean scaler_scale -",
        "coef_ intercept_ mean_ scale_ var_",
        "w b mu sigma -",
        "linear.weight linear.bias feature_means feature_stds -",
        "clf__coef_ clf__intercept_ standardscaler__mean_ - standardscaler__var_",
        "layer_1_coef layer_1_bias scaler_1_mean layer_1_std -",
        "direction lr_intercept X_mean - X_variance",
    ],
)
@pytest.mark.parametrize("classes", [["false", "true"], ["true", "false", "neither"]])
def test_a_scaler_is_folded_in_as_its_pipeline_applies_it(read, names, classes):
    labels = np.array(classes)[CODES % len(classes)]
    pipeline = make_pipeline(scaler := StandardScaler(), last := LogisticRegression())
    scores = pipeline.fit(X, labels).decision_function(X)
    values = last.coef_, last.intercept_, scaler.mean_, scaler.scale_, scaler.var_
    arrays = {name: value for name, value in zip(names.split(), values, strict=True) if name != "-"}
    for tensor in (None, names.split()[0]):
        found = read(arrays | {"classes": last.classes_}, layer=1, tensor=tensor)
        assert_scores(found, scores if scores.ndim == 1 else scores[:, 2] - scores[:, 0])


@pytest.mark.parametrize("scaler", [StandardScaler(with_mean=False), RobustScaler()])
def test_all_the_attributes_of_a_scaler(read, scaler):
    pipeline = make_pipeline(scaler, last := LogisticRegression()).fit(X, CODES == 1)
    arrays = {f"scaler.{name}": value for name, value in vars(scaler).items() if np.ndim(value) < 2}
    arrays.pop("scaler.quantile_range", None)
    found = read(arrays | {"coef": last.coef_, "intercept": last.intercept_}, layer=1)
    assert_scores(found, pipeline.decision_function(X))


def test_each_probe_of_a_file_has_its_own_scaler(read):
    for one, other, choice in [("layer_1", "layer_2", {}), ("a", "c", {"tensor": "a_coef"})]:
        arrays = {f"{one}_coef": W, f"{one}_bias": 1.0, f"{one}_mean": W, f"{one}_std": W**2}
        arrays |= {f"{other}_{part}": W**4 for part in ("coef", "mean", "std")}
        assert_scores(read(arrays, layer=1, **choice), (X - W) / W**2 @ W + 1)


def test_names_of_classes_say_what_their_codes_mean(read):
    for file in (
        {"arrays": {"w": W, "classes": [0, 1], "class_names": ["true", "false"]}},
        {"arrays": {"w": W, "classes": [1, 0]}},
        {"arrays": {"w": W}, "metadata": {"id2label": '{"0": "true", "1": "false"}'}},
    ):
        np.testing.assert_array_equal(read(**file, layer=1).readout, -W)


@pytest.mark.parametrize(
    "more",
    [
        {"pca_components": np.eye(8)},
        {f"scaler_{name}": getattr(MinMaxScaler().fit(X), name) for name in ("min_", "scale_")},
        {"bn.running_mean": W, "bn.running_var": W**2},
        {"norm.weight": W},
        {"emb_mean": W},
        {"shift": W, "scale": W**2},
        {"coef_std": W**2},
        {"scaler_mean": W[:5]},
        {"std": -(W**2)},
        {"std": W**2, "var": W**2},
        {"mean": W, "mu": -W},
        {"metadata": json.dumps({"scaler": {"mean": W.tolist()}})},
    ],
)
def test_a_step_that_cannot_be_folded_in_is_refused_even_with_the_tensor_named(read, more):
    for tensor in (None, "coef"):
        with pytest.raises(ProbescopeError):
            read({"coef": W} | more, layer=1, tensor=tensor)


@pytest.mark.parametrize(
    "more", [{"mean_true": W}, {"auc_mean": W[:5]}, {"sign": -1}, {"domains": ["a", "b"]}]
)
def test_an_unknown_array_is_refused_or_else_named(read, more):
    (name,) = more
    with pytest.raises(ProbescopeError, match=f"{name}.*--tensor"):
        read({"coef": W} | more, layer=1)
    found = read({"coef": W} | more, layer=1, tensor="coef")
    np.testing.assert_array_equal(found.readout, W)
    assert name in " ".join(found.notes)


def test_an_array_beside_a_named_site_is_not_taken_for_another_sites(read):
    with pytest.raises(ProbescopeError, match="mlp_gain"):
        read({"layer_3": W, "mlp_gain": W})
    with pytest.raises(ProbescopeError, match="layer_3_pca"):
        read({"resid_post_3": W, "layer_3_pca": np.eye(8)}, tensor="resid_post_3")


def test_an_unknown_scalar_or_text_is_named(read):
    (note,) = read({"coef": W, "threshold": 0.3, "pooling": "mean"}, layer=1).notes
    assert "threshold, pooling" in note


def control_vector(path, hint):
    writer = gguf.GGUFWriter(path, "controlvector")
    writer.add_string("controlvector.model_hint", hint)
    writer.add_int32("controlvector.layer_count", 3)
    writer.add_array("general.tags", ["a", "b"])
    for layer in (1, 2, 3):
        writer.add_tensor(f"direction.{layer}", W.astype(np.float32) * layer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def test_the_numbering_of_a_control_vector_is_said_and_can_be_set(tmp_path):
    path = control_vector(tmp_path / "v.gguf", "llama")
    found = read_direction(path, layer=2)
    np.testing.assert_allclose(found.readout, W * 2, rtol=1e-6)
    (note,) = found.notes
    assert "--numbering" in note
    for layer in (0, 2):
        found = read_direction(path, layer=layer, numbering="input")
        np.testing.assert_allclose(found.readout, W * (layer + 1), rtol=1e-6)


def test_a_numbering_is_refused_where_it_would_change_nothing(read):
    for name in ("blocks.3.hook_resid_post", "w"):
        with pytest.raises(ProbescopeError, match="--numbering"):
            read({name: W}, layer=3, numbering="input")


@pytest.mark.parametrize(
    ("hint", "model_type", "fits"),
    [
        ("llama", "llama", True),
        ("llama", "mistral", True),
        ("gemma3", "gemma3_text", True),
        ("gptneox", "gpt_neox", True),
        ("qwen2", "llama", False),
        ("mistral", "llama", False),
        ("gemma", "gemma2", False),
    ],
)
def test_the_hint_of_a_control_vector_is_checked(tmp_path, hint, model_type, fits):
    found = read_direction(control_vector(tmp_path / "v.gguf", hint), layer=1)
    run = SimpleNamespace(model="org/Small", model_revision="a")
    assert (found.other_model(run, model_type) is None) == fits
