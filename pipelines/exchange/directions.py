"""A researcher's own direction, from a file, an array or a fitted estimator."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from probescope.db.reader import RunInfo
from probescope.errors import ProbescopeError
from probescope.pipelines.cache import Arrays
from probescope.pipelines.exchange.estimators import (
    fold_estimator,
    true_against_false,
    true_and_false,
)
from probescope.pipelines.exchange.probe_file import CARD_KEY, ProbeFile, parse_probe_file
from probescope.pipelines.exchange.tensor_files import TensorFile, read_tensors
from probescope.probes.arrays import Floats
from probescope.probes.linear import LinearProbe
from probescope.probes.nulls import unit

# Not any number: those in arr_0, fc1.weight and 0.weight say nothing of the model's layers.
_LAYER_IN_NAME = re.compile(r"(?:^|^direction\.|(?<![a-z])(?:layer|block)s?[._ -]?)(\d+)", re.I)
_BIAS_NAME = re.compile(r"(?<![a-z])(bias|intercept|b)(?![a-z])", re.I)


@dataclass(frozen=True, eq=False)
class Direction:
    """A token's score is `activation @ readout + intercept`, and larger means true."""

    name: str
    layer: int
    readout: Floats  # (hidden size,)
    steer: Floats  # of length 1
    intercept: float | None = None
    pooling: Literal["last_token", "bag"] = "last_token"  # a bag scores as its highest token
    model: str | None = None
    model_revision: str | None = None
    fitted_on: frozenset[str] = frozenset()  # by `text_digest`; empty when unknown
    records_layer: bool = True  # else the layer is the user's word
    control_vector: bool = False
    exported_from: str | None = None  # the name of a run's direction

    def check_fits(self, run_info: RunInfo) -> None:
        """Refuse a run of another model."""
        if run_info.model is None or run_info.n_layers is None:
            raise ProbescopeError("This run was made without a model. Run it again with --model.")
        model = Path(run_info.model).name
        remedy = "Give a run of the model that it was fitted on."
        if len(self.readout) != run_info.hidden_size:
            raise ProbescopeError(
                f"'{self.name}' has width {len(self.readout)}, and the activations of {model} "
                f"have width {run_info.hidden_size}. {remedy}"
            )
        if self.model_revision and self.model_revision != run_info.model_revision:
            raise ProbescopeError(
                f"'{self.name}' is of the model {self.model} at revision "
                f"{self.model_revision}, and the run is of {model} at "
                f"{run_info.model_revision}. {remedy}"
            )
        # Equal revisions are equal weights, whatever their folders are called.
        named = self.model if not self.model_revision else None
        if named and Path(named).name.casefold() != model.casefold():
            raise ProbescopeError(
                f"'{self.name}' is of the model {named}, and the run is of {model}. {remedy}"
            )
        if self.layer >= run_info.n_layers:
            raise ProbescopeError(
                f"{model} has no layer {self.layer}. Layers are blocks 0 to "
                f"{run_info.n_layers - 1}; transformers' hidden_states[k] is layer k - 1."
            )


def read_direction(
    source: Any, *, layer: int | None = None, name: str | None = None, tensor: str | None = None
) -> Direction:
    """From a path, a vector, a fitted linear estimator or pipeline, or a `ProbeFile`.

    `tensor` picks among a file's tensors, or among the heads of one of our probes, where the
    default is the is-true head. `name` is only what the result is called.
    """
    if isinstance(source, str | Path):
        found = _from_file(Path(source).expanduser(), layer, tensor)
    elif isinstance(source, ProbeFile):
        found = _from_probe_file(source.card.probe, source, layer, tensor)
    elif isinstance(source, np.ndarray):
        found = _checked("vector", _settle_layer("the vector", None, layer), source)
    else:
        found = _from_estimator(source, layer, tensor)
    if not isinstance(source, str | Path | ProbeFile):
        found = replace(found, records_layer=False)
    return replace(found, name=name or found.name)


def _from_estimator(estimator: Any, layer: int | None, head: str | None) -> Direction:
    from probescope.probes import SawMIL

    name = type(estimator).__name__
    layer = _settle_layer(f"the {name}", None, layer)
    if isinstance(getattr(estimator, "probe_", None), LinearProbe):
        found = _from_head(name, layer, estimator.probe_, head)
        return replace(found, pooling="bag" if isinstance(estimator, SawMIL) else "last_token")
    return _checked(name, layer, *fold_estimator(estimator))


def _from_probe_file(name: str, file: ProbeFile, layer: int | None, head: str | None) -> Direction:
    card = file.card
    return replace(
        _from_head(name, _settle_layer(f"'{name}'", card.layer, layer), file.linear, head),
        pooling=card.pooling,
        model=card.model,
        model_revision=card.model_revision,
        fitted_on=file.fitted_on,
    )


def _from_head(name: str, layer: int, probe: LinearProbe, head: str | None) -> Direction:
    if head is None:
        true, _ = true_and_false(probe.classes)
        # A lone head is positive for the second class.
        at, sign = (true, 1) if len(probe.heads) > 1 else (0, 1 if true else -1)
    elif head in probe.heads:
        name, at, sign = f"{name}_{head}", probe.heads.index(head), 1
    else:
        raise ProbescopeError(
            f"'{name}' has no head '{head}'. Choose from: {_listed(probe.heads)}."
        )
    found = _checked(name, layer, sign * probe.readout[at], sign * float(probe.intercept[at]))
    return replace(found, steer=unit(sign * _vector(name, probe.steer[at])))


def _from_file(path: Path, layer: int | None, tensor: str | None) -> Direction:
    file = read_tensors(path)
    if CARD_KEY in file.metadata:
        return _from_probe_file(path.stem, parse_probe_file(path, file), layer, tensor)
    key = _choose_tensor(path, file.arrays, layer, tensor)
    stated = _stated_layer(path, file, key)
    layer = _settle_layer(path.name, stated, layer)
    weights, bias = _numbers(path.name, file.arrays[key]), _bias(file.arrays, key)
    classes = file.arrays.get("classes", file.arrays.get("classes_"))
    if classes is not None:
        weights = true_against_false(classes.ravel().tolist(), np.atleast_2d(weights))
        bias = None if bias is None else true_against_false(classes.ravel().tolist(), bias)
    intercept = bias.item() if bias is not None and bias.size == 1 else None
    return replace(
        _checked(path.stem, layer, weights, intercept),
        model=file.metadata.get("model") or file.metadata.get(f"{CARD_KEY}.model"),
        model_revision=file.metadata.get(f"{CARD_KEY}.model_revision"),
        fitted_on=frozenset(file.metadata.get(f"{CARD_KEY}.fitted_on", "").split()),
        records_layer=stated is not None,
        control_vector=path.suffix.casefold() == ".gguf",
        exported_from=file.metadata.get(f"{CARD_KEY}.direction"),
    )


def _choose_tensor(path: Path, arrays: Arrays, layer: int | None, tensor: str | None) -> str:
    keys = [
        key
        for key, array in arrays.items()
        if array.size > 1 and key.rstrip("_") != "classes" and not _is_bias(key, array)
    ]
    if not keys:
        raise ProbescopeError(f"{path.name} holds no vector. Save the direction in it.")
    if tensor is not None:
        if tensor not in keys:
            raise ProbescopeError(
                f"{path.name} has no vector '{tensor}'. Choose from: {_listed(keys)}."
            )
        return tensor
    layers = sorted({at for key in keys if (at := _layer_in(key)) is not None})
    if len(layers) > 1:
        if layer not in layers:
            raise ProbescopeError(
                f"{path.name} has directions for the layers {_listed(layers)}. "
                "Choose one with --layer."
            )
        keys = [key for key in keys if _layer_in(key) in (layer, None)]
    if len(keys) > 1:
        raise ProbescopeError(
            f"{path.name} holds several vectors: {_listed(keys)}. Choose one with --tensor. "
            "It must act on raw activations, so fold any scaler into it first."
        )
    return keys[0]


def _is_bias(key: str, array: Any) -> bool:
    return bool(_BIAS_NAME.search(key)) and array.size <= 3


def _bias(arrays: Arrays, key: str) -> Floats | None:
    """The one that belongs to the weights `key`, if that is plain."""
    prefix = key.rpartition(".")[0]
    found = [
        _numbers(other, array).ravel()
        for other, array in arrays.items()
        if _is_bias(other, array)
        and _layer_in(other) == _layer_in(key)
        and other.rpartition(".")[0] == prefix
    ]
    return found[0] if len(found) == 1 else None


def _layer_in(key: str) -> int | None:
    found = _LAYER_IN_NAME.search(key)
    return int(found[1]) if found and (found.start(1) or key.isdigit()) else None


def _stated_layer(path: Path, file: TensorFile, key: str) -> int | None:
    named = _layer_in(key)
    # A lone layer1.weight or layers.0.weight is as likely the probe's own first module.
    own_module = key.endswith(".weight") and {*map(_layer_in, file.arrays)} in ({0}, {1})
    if named is not None and not own_module:
        return named
    entry = file.arrays.get("layer", file.metadata.get("layer"))
    if entry is None:
        return None
    stated = str(np.squeeze(entry)).removesuffix(".0")
    if not stated.isdecimal():
        raise ProbescopeError(
            f"{path.name} gives its layer as {stated[:40]}. Save a block's number, counted from 0."
        )
    return int(stated)


def _settle_layer(what: str, stated: int | None, asked: int | None) -> int:
    layer = stated if asked is None else asked
    if layer is None or layer < 0:
        raise ProbescopeError(
            f"Say which layer {what} reads, with --layer (in Python, layer=). Layers are blocks "
            "counted from 0, so transformers' hidden_states[k] is layer k - 1."
        )
    if stated is not None and layer != stated:
        raise ProbescopeError(f"{what} is of layer {stated}, not {layer}. Leave out --layer.")
    return int(layer)


def _checked(name: str, layer: int, weights: Any, intercept: float | None = None) -> Direction:
    readout = _vector(name, weights)
    if intercept is not None and not np.isfinite(intercept):
        raise ProbescopeError(f"The intercept of '{name}' is {intercept}. Fit it again.")
    return Direction(name, layer, readout, unit(readout), intercept)


def _vector(name: str, weights: Any) -> Floats:
    vector = _numbers(name, weights).squeeze()
    if vector.ndim != 1:
        raise ProbescopeError(
            f"'{name}' has shape {np.shape(weights)}, and what its rows mean is unknown. Give one "
            "vector that points toward true: one layer's row, or the true row less the false."
        )
    if not np.isfinite(vector).all():
        raise ProbescopeError(f"'{name}' holds NaN or infinite values. Fit it again, in float32.")
    if not 0 < np.linalg.norm(vector) < np.inf:
        raise ProbescopeError(f"'{name}' is a zero vector, with no direction. Fit it again.")
    return vector


def _numbers(name: str, array: Any) -> Floats:
    if array.dtype.kind not in "fiu":
        raise ProbescopeError(f"'{name}' holds {array.dtype} values. Give an array of floats.")
    return np.asarray(array, np.float64)


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))[:300]
