"""The probe file: a calibrated probe as safetensors, with all that it takes to apply it."""

import hashlib
import json
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt
from safetensors.numpy import save

from probescope.db.reader import Run, RunInfo
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.veracity.scoring import (
    Calibration,
    DirectionProbe,
    StoredProbe,
    find_fit,
    load_calibration,
    load_stored,
    stored_probe,
)
from probescope.pipelines.backends.cache import Arrays
from probescope.pipelines.core.backend import BackendInfo
from probescope.pipelines.core.examples import Example
from probescope.pipelines.core.probe import Probe, no_direction
from probescope.pipelines.core.study import ArrayLayers, Study, stored_study, transcript_facts
from probescope.pipelines.data.array_files import TensorFile
from probescope.pipelines.services.exchange.tensor_files import read_tensors
from probescope.probes.linear import LinearProbe

FORMAT_VERSION = 2  # A file that the first format can hold is written in that.
CARD_KEY = "probescope"  # the one metadata entry, which holds the card as JSON
_DIGEST_BYTES = 8


def text_digest(text: str) -> str:
    """Equal for texts that differ only in letter case, spacing or how accents are encoded."""
    words = unicodedata.normalize("NFC", text).casefold().split()
    return hashlib.sha256(" ".join(words).encode()).digest()[:_DIGEST_BYTES].hex()


class Metric(BaseModel, frozen=True):
    """A row of a run's `probe_estimates`, as a card holds it."""

    metric: str
    value: float | None
    low: float | None
    high: float | None
    n: int
    status: str
    reason: str | None


class Bin(BaseModel, frozen=True):
    """A row of a run's `probe_reliability`, as a card holds it."""

    bin_low: float
    bin_high: float
    predicted: float
    value: float | None = None
    low: float | None = None
    high: float | None = None
    n: int


class FittedArrays(BaseModel, frozen=True):
    """Of the stored activations that a probe was fitted on."""

    has_tokens: bool
    depth: int | None
    layers: ArrayLayers  # as the study named them


class Card(BaseModel, frozen=True):
    """What a probe is, the model that it reads, and how well it did."""

    format_version: int = 1
    probe: str
    dataset: str
    classes: tuple[Literal["true", "false", "neither"], ...]
    model: str  # a hub name, or the last part of a folder's path
    model_is_folder: bool
    model_revision: str
    n_layers: PositiveInt
    dtype: Literal["float32", "bfloat16", "float16"]
    layer: NonNegativeInt
    layer_convention: str = "the output of this block, counted from 0, before the final norm"
    text_format: Literal["plain", "chat", "transcript"]
    bag: str = "the text's own tokens, less any that is at position 0 of the model's input"
    pooling: Literal["last_token", "bag", "mean", "attention"]
    alpha: float = Field(gt=0, lt=1)
    metrics: tuple[Metric, ...]  # on the test rows
    reliability: tuple[Bin, ...] = ()
    arrays: FittedArrays | None = None  # where set, `model` names their files
    ignored: tuple[str, ...] = ()  # rivals whose erasure is folded into the weights
    span: str | None = None  # of transcripts: reply, replies, or the column that marks it
    label_names: dict[str, str] = {}  # the user's words for the classes

    def of_transcripts(self, span: str | None, label_names: dict[str, str]) -> "Card":
        """The card of a probe on transcripts, which the first format would read as plain text."""
        changes = {
            "format_version": FORMAT_VERSION,
            "text_format": "transcript",
            "bag": "the span's tokens in the model's chat template, without the template's markers",
            "span": span,
            "label_names": label_names,
        }
        return self.model_copy(update=changes) if span else self


@dataclass(frozen=True)
class ProbeFile:
    """A calibrated probe and its card. Only one that a run can store can be written."""

    card: Card
    probe: Probe
    calibration: Calibration
    fitted_on: frozenset[str]  # `text_digest` of each training and calibration text

    @property
    def linear(self) -> LinearProbe:
        if not isinstance(self.probe, DirectionProbe):
            raise no_direction(self.card.probe)
        return self.probe.linear

    def to_bytes(self) -> bytes:
        if not isinstance(self.probe, StoredProbe):
            raise no_direction(self.card.probe)
        arrays: Arrays = {
            name: np.ascontiguousarray(own, np.float64) for name, own in self.probe.arrays.items()
        }
        arrays |= {_calibration_name(head): own for head, own in self.calibration.items()}
        digests = bytes.fromhex("".join(sorted(self.fitted_on)))
        arrays["fitted_on"] = np.frombuffer(digests, np.uint8).reshape(-1, _DIGEST_BYTES)
        return save(arrays, {CARD_KEY: self.card.model_dump_json()})


def read_probe_file(path: Path) -> ProbeFile:
    """Refuses a file that is damaged, or not one of ours."""
    return parse_probe_file(path, read_tensors(path))


def parse_probe_file(path: Path, file: TensorFile) -> ProbeFile:
    """As `read_probe_file`, of tensors that are already read from `path`."""
    if CARD_KEY not in file.metadata:
        raise ProbescopeError(
            f"{path.name} is not a probescope probe. Make one with `probescope export` or "
            "`probescope.fit_probe`; `probescope audit` takes other tools' directions."
        )
    try:
        given = json.loads(file.metadata[CARD_KEY])
        if given["format_version"] > FORMAT_VERSION:
            raise ProbescopeError(
                f"{path.name} has format version {given['format_version']}, and this probescope "
                f"reads up to {FORMAT_VERSION}. Upgrade probescope."
            )
        return _assemble(Card.model_validate(given), file.arrays)
    except (KeyError, TypeError, ValueError) as error:
        raise ProbescopeError(f"The probe in {path.name} is damaged. Export it again.") from error


def _assemble(card: Card, arrays: Arrays) -> ProbeFile:
    probe = stored_probe({**arrays, **dict(card)})
    linear = probe.linear
    calibration = {head: arrays[_calibration_name(head)] for head in (None, *linear.heads)}
    (heads, width), classes = linear.readout.shape, len(card.classes)
    shapes = {
        "intercept": (heads,),
        "steer": (heads, width),
        "softmax_weights": (classes, heads),
        "softmax_bias": (classes,),
    } | ({"query": (width,)} if card.pooling == "attention" else {})
    if not (
        sorted(card.classes) in (["false", "true"], ["false", "neither", "true"])
        and (heads == classes or (heads, classes) == (1, 2))
        and all(arrays[name].shape == shape for name, shape in shapes.items())
        and all(np.isfinite(array).all() for array in arrays.values())
        and all(own.ndim == 1 and (np.diff(own) >= 0).all() for own in calibration.values())
    ):
        raise ValueError("The arrays do not make a probe.")
    fitted_on = frozenset(row.tobytes().hex() for row in arrays["fitted_on"])
    return ProbeFile(card, probe, calibration, fitted_on)


def _calibration_name(head: str | None) -> str:
    return f"calibration.{head}" if head else "calibration"


def probe_of_run(run: Run, dataset: str | None, probe: str, layer: int | None) -> ProbeFile:
    """A run's probe: by default of the first dataset, and at its chosen layer."""
    fit, info = find_fit(run, dataset, probe, layer), run.info
    key = {column: fit[column] for column in ("dataset", "probe", "layer")}
    pooled = key | {"pooling": fit["pooling"]}
    fitted = load_stored(run, **key)
    columns = list(Metric.model_fields)
    metrics = run.records(
        "probe_estimates", columns, **pooled, target=fit["dataset"], polarity="all"
    )
    card = make_card(stored_study(run), info, info.n_layers, fit["dataset"], probe, fitted, metrics)
    card = with_curve(card, run.records("probe_reliability", **pooled, target=fit["dataset"]))
    card = card.of_transcripts(*transcript_facts(run, fit["dataset"]))
    calibration = load_calibration(run, **pooled)
    return ProbeFile(card, fitted, calibration, fitted_digests(run, fit["dataset"]))


def make_card(
    study: Study,
    info: BackendInfo | RunInfo,
    n_layers: int | None,
    dataset: str,
    name: str,
    probe: Probe,
    metrics: Iterable[Mapping[str, Any]],
) -> Card:
    """Describe a probe. `metrics` are its rows of `probe_estimates`, of all polarities together."""
    model, is_folder = public_name(str(info.model))
    arrays = info.arrays and dict(info.arrays) | {"layers": study.array_layers}
    return Card.model_validate(
        {
            # The oldest that reads it rightly, so that it opens in as many releases as it can.
            "format_version": 1 if probe.pooling in ("last_token", "bag") else FORMAT_VERSION,
            "probe": name,
            "dataset": dataset,
            "classes": probe.classes,
            "model": model,
            "model_is_folder": is_folder or bool(arrays),  # so never looked for on a hub
            "model_revision": info.model_revision,
            "n_layers": n_layers,
            "arrays": arrays,
            "dtype": info.dtype,
            "layer": probe.layer,
            "text_format": study.veracity.format,
            "pooling": probe.pooling,
            "ignored": study.veracity.ignore,
            "alpha": study.veracity.alpha,
            "metrics": [dict.fromkeys(Metric.model_fields) | dict(row) for row in metrics],
        }
    )


def with_curve(card: Card, rows: Iterable[Mapping[str, Any]]) -> Card:
    """`rows` are the probe's of `probe_reliability`."""
    bins = sorted(map(Bin.model_validate, rows), key=lambda each: each.bin_low)
    return card.model_copy(update={"reliability": tuple(bins)})


def fitted_digests(run: Run, source: str) -> frozenset[str]:
    """Of a dataset's training and calibration texts, or of a domain's questions."""
    statements = run.records("statements", dataset=source)
    seen = (row for row in statements if row["split"] in ("train", "calibration"))
    texts = [Example.from_row(row).whole_text for row in seen]
    texts += [row["question"] for row in run.records("questions", ["question"], domain=source)]
    return frozenset(map(text_digest, texts))


def public_name(model: str) -> tuple[str, bool]:
    """A run's model without the path to it, and whether it is a folder."""
    for path in (PurePosixPath(model), PureWindowsPath(model)):
        if path.is_absolute():
            return path.name, True
    return model, False
