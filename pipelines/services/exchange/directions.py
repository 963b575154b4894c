"""A researcher's own direction, from a file, an array or a fitted estimator."""

import re
from abc import ABC, abstractmethod
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any, get_args

import numpy as np

from probescope.db.reader import RunInfo
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.veracity.scoring import score_bags
from probescope.pipelines.core.layer_names import Numbering, Place, place_named
from probescope.pipelines.core.probe import PROBES, Pooling, Scores
from probescope.pipelines.services.exchange.estimators import fold_estimator, true_and_false
from probescope.pipelines.services.exchange.foreign import numbers, read_foreign
from probescope.pipelines.services.exchange.probe_file import CARD_KEY, ProbeFile, parse_probe_file
from probescope.pipelines.services.exchange.stated import (
    MODEL_HINT,
    LayerChoice,
    Stated,
    listed,
    read_stated,
)
from probescope.pipelines.services.exchange.tensor_files import read_tensors
from probescope.probes.arrays import Floats
from probescope.probes.bags import Bags
from probescope.probes.linear import LinearProbe
from probescope.probes.nulls import unit

# llama.cpp's names for the architectures that it does not spell as transformers does.
_IN_LLAMA_CPP = {
    "mistral": "llama",
    "mistral3": "llama",
    "mixtral": "llama",
    "phi": "phi2",
    "cohere": "commandr",
    "olmo3": "olmo2",
    "gptbigcode": "starcoder",
}


@dataclass(frozen=True, eq=False)
class Imported(ABC):
    """What is known of where a probe comes from."""

    name: str
    layer: int
    _: KW_ONLY
    model: str | None = None
    model_hint: str | None = None  # a control vector's name for the architecture
    model_revision: str | None = None
    fitted_on: frozenset[str] = frozenset()  # by `text_digest`; empty when unknown
    records_layer: bool = True  # else the layer is the user's word
    control_vector: bool = False
    exported_from: str | None = None  # the name of a run's direction
    span: str | None = None  # of the transcripts that it was fitted on
    notes: tuple[str, ...] = ()  # what was assumed in reading it, or left unused

    def check_fits(self, run_info: RunInfo) -> None:
        """Refuse a run whose activations it cannot score."""
        if run_info.model is None or run_info.n_layers is None:
            raise ProbescopeError("This run was made without a model. Run it again with --model.")
        model = _last_part(run_info.model)
        self.check_width(int(run_info.hidden_size or 0), model)
        if self.layer >= run_info.n_layers:
            raise ProbescopeError(
                f"{model} has no layer {self.layer}. Layers are blocks 0 to "
                f"{run_info.n_layers - 1}; transformers' hidden_states[k] is layer k - 1."
            )

    @abstractmethod
    def check_width(self, width: int, model: str) -> None: ...

    def other_model(self, run_info: RunInfo, model_type: str) -> str | None:
        """How the model that its file records differs from the run's, if it does."""
        model, named = _last_part(str(run_info.model)), _last_part(self.model or "")
        of = f"'{self.name}' is of the model {named}".rstrip()
        # Equal revisions are equal weights, whatever their folders are called.
        if self.model_revision == run_info.model_revision is not None:
            return None
        if self.model_revision:
            return (
                f"{of} at revision {self.model_revision}, and the activations are of {model} at "
                f"{run_info.model_revision}."
            )
        if named and _spelling(model) != _spelling(named):
            return f"{of}, and the activations are of {model}."
        kind = _spelling(model_type).removesuffix("text")
        hint = _spelling(_last_part(self.model_hint or kind)).removesuffix("text")
        if hint not in (kind, _IN_LLAMA_CPP.get(kind), _spelling(model)):
            return f"'{self.name}' is of a {self.model_hint} model, and {model} is a {model_type}."
        return None


@dataclass(frozen=True, eq=False)
class ImportedDirection(Imported):
    """A `Probe` that scores a token as `activation @ readout + intercept`. Larger means true."""

    readout: Floats  # (hidden size,)
    steer: Floats  # of length 1
    intercept: float | None = None
    pooling: Pooling = "last_token"  # a bag scores as its highest token
    whole: LinearProbe | None = None  # where set, each head is pooled before they are combined
    head: str | None = None  # which it is, of a probe that has several

    classes = ("false", "true")

    def as_whole(self, probe: LinearProbe) -> "ImportedDirection":
        """In place of one head: the probe's log-odds of true over false, as a run tests it."""
        true, false = true_and_false(probe.classes)
        weights = probe.softmax_weights[true] - probe.softmax_weights[false]
        bias = probe.softmax_bias[true] - probe.softmax_bias[false]
        readout, intercept = weights @ probe.readout, float(weights @ probe.intercept + bias)
        return replace(self, readout=readout, intercept=intercept, whole=probe, head=None)

    def score(self, bags: Bags) -> dict[Pooling, Scores]:
        if self.whole:
            true, false = true_and_false(self.whole.classes)
            pooled = score_bags(self.whole, bags, ("last_token", "bag", "mean"))
            return {
                pooling: Scores(self.classes, scores.logits[:, [false, true]])
                for pooling, scores in pooled.items()
            }
        tokens = np.einsum("th,h->t", bags.tokens, self.readout, dtype=np.float64)
        logits = np.column_stack([np.zeros(len(tokens)), tokens + (self.intercept or 0.0)])
        return {
            "last_token": Scores(self.classes, bags.last(logits)),
            "bag": Scores(self.classes, bags.maximum(logits)),
            "mean": Scores(self.classes, bags.mean(logits)),
        }

    def check_width(self, width: int, model: str) -> None:
        if len(self.readout) != width:
            raise ProbescopeError(
                f"'{self.name}' has width {len(self.readout)}, and the activations of {model} have "
                f"width {width}. Use the model that it was fitted on."
            )


def _last_part(model: str) -> str:
    return PureWindowsPath(model).name  # which splits at either kind of slash


def _spelling(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def read_direction(
    source: Any,
    *,
    layer: int | None = None,
    name: str | None = None,
    tensor: str | None = None,
    numbering: Numbering | None = None,
    n_layers: int | None = None,
    whole: bool = False,
) -> ImportedDirection:
    """From a path, a vector, a fitted linear estimator or pipeline, or a `ProbeFile`.

    `tensor` picks among a file's tensors, or among the heads of one of our probes. Without it,
    one of ours is its is-true head, unless `whole` is set or `is_audited_whole` holds. `numbering`
    says which side of a block a file's bare number stands for. `name` is only what it is called.
    """
    if numbering not in (None, *get_args(Numbering)):
        raise ProbescopeError(f"There is no numbering '{numbering}'. Choose output or input.")
    choice = LayerChoice(layer, numbering, n_layers)
    if hasattr(source, "detach"):  # a torch tensor
        source = source.detach().cpu().double().numpy()
    if isinstance(source, str | Path):
        found = _from_file(Path(source).expanduser(), choice, tensor, whole)
    elif isinstance(source, ProbeFile):
        found = _from_probe_file(source.card.probe, source, choice, tensor, whole)
    elif isinstance(source, np.ndarray) and source.squeeze().ndim == 2:
        row = read_foreign(Path("the matrix"), Stated({"matrix": source}), [], choice, None)
        found = replace(checked_direction("vector", row.layer, row.weights), notes=tuple(row.notes))
    elif isinstance(source, np.ndarray):
        found = checked_direction("vector", choice.settle("the vector"), source)
    else:
        found = _from_estimator(source, choice, tensor, whole)
    if not isinstance(source, str | Path | ProbeFile):
        found = replace(found, records_layer=False)
    return replace(found, name=name or found.name)


def is_audited_whole(pooling: Pooling, span: str | None) -> bool:
    """Of a probe on statements that reads their last or highest token, an audit takes one head."""
    return span is not None or pooling == "mean"


def _from_estimator(
    estimator: Any, choice: LayerChoice, head: str | None, whole: bool
) -> ImportedDirection:
    name = type(estimator).__name__
    layer = choice.settle(f"the {name}")
    if isinstance(getattr(estimator, "probe_", None), LinearProbe):
        fitted_as = (
            each.pooling for each in PROBES.values() if each.estimator.endswith(f":{name}")
        )
        pooling: Pooling = next(fitted_as, "last_token")
        whole = whole or is_audited_whole(pooling, None)
        return replace(_from_heads(name, layer, estimator.probe_, head, whole), pooling=pooling)
    return checked_direction(name, layer, *fold_estimator(estimator))


def _from_probe_file(
    name: str, file: ProbeFile, choice: LayerChoice, head: str | None, whole: bool
) -> ImportedDirection:
    card = file.card
    layer = choice.settle(f"'{name}'", [Place("its card", frozenset([card.layer]), "output")])
    whole = whole or is_audited_whole(card.pooling, card.span)
    return replace(
        _from_heads(name, layer, file.linear, head, whole),
        span=card.span,
        pooling=card.pooling,
        model=card.model,
        model_revision=card.model_revision,
        fitted_on=file.fitted_on,
    )


def _from_heads(
    name: str, layer: int, probe: LinearProbe, head: str | None, whole: bool
) -> ImportedDirection:
    if head is None:
        true, _ = true_and_false(probe.classes)
        # A lone head is positive for the second class.
        at, sign = (true, 1) if len(probe.heads) > 1 else (0, 1 if true else -1)
    elif head in probe.heads:
        name, at, sign = f"{name}_{head}", probe.heads.index(head), 1
    else:
        raise ProbescopeError(f"'{name}' has no head '{head}'. Choose from: {listed(probe.heads)}.")
    found = checked_direction(
        name, layer, sign * probe.readout[at], sign * float(probe.intercept[at])
    )
    found = replace(found, steer=unit(sign * _vector(name, probe.steer[at])))
    if whole and head is None:
        return found.as_whole(probe)
    return replace(found, head=probe.heads[at] if len(probe.heads) > 1 else None)


def _from_file(
    path: Path, choice: LayerChoice, tensor: str | None, whole: bool
) -> ImportedDirection:
    file = read_tensors(path)
    if CARD_KEY in file.metadata:
        return _from_probe_file(path.stem, parse_probe_file(path, file), choice, tensor, whole)
    stated, exported_from = read_stated(file), file.metadata.get(f"{CARD_KEY}.direction")
    named = place_named(path.stem, "the file's name")
    if exported_from:
        named = Place("its origin in a run", side="output")
    elif path.stem.isdigit():  # as likely a seed or a date
        named = replace(named, numbers=frozenset())
    found = read_foreign(path, stated, [*stated.places, named], choice, tensor)
    return replace(
        checked_direction(path.stem, found.layer, found.weights, found.intercept),
        model=stated.model,
        model_hint=file.metadata.get(MODEL_HINT),
        model_revision=file.metadata.get(f"{CARD_KEY}.model_revision", stated.model_revision),
        fitted_on=frozenset(file.metadata.get(f"{CARD_KEY}.fitted_on", "").split()),
        records_layer=found.records_layer,
        control_vector=path.suffix.casefold() == ".gguf",
        exported_from=exported_from,
        notes=tuple(found.notes),
    )


def checked_direction(
    name: str, layer: int, weights: Any, intercept: float | None = None
) -> ImportedDirection:
    readout = _vector(name, weights)
    if intercept is not None and not np.isfinite(intercept):
        raise ProbescopeError(f"The intercept of '{name}' is {intercept}. Fit it again.")
    return ImportedDirection(name, layer, readout, unit(readout), intercept)


def _vector(name: str, weights: Any) -> Floats:
    vector = numbers(name, weights).squeeze()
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
