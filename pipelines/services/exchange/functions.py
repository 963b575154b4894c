"""Any object as a probe. A function, module or estimator that is not linear has no direction."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.veracity.scoring import DirectionProbe
from probescope.pipelines.core.layer_names import Place
from probescope.pipelines.core.probe import Pooling, Probe, Scores
from probescope.pipelines.services.exchange.directions import (
    Imported,
    checked_direction,
    read_direction,
)
from probescope.pipelines.services.exchange.estimators import NotLinearError, score_function
from probescope.pipelines.services.exchange.probe_file import CARD_KEY, ProbeFile, parse_probe_file
from probescope.pipelines.services.exchange.stated import LayerChoice
from probescope.pipelines.services.exchange.tensor_files import read_tensors
from probescope.probes.arrays import Floats
from probescope.probes.bags import Bags

_BLOCK_ROWS = 4096


def read_probe(
    source: Any, choice: LayerChoice, tensor: str | None, pool: Pooling | None, whole: bool
) -> Probe:
    """From what `read_direction` takes, or any estimator, torch module or function."""
    name = getattr(source, "__name__", type(source).__name__).strip("<>")
    file = our_file(source)
    if file and not isinstance(file.probe, DirectionProbe):
        name = file.card.probe if file is source else Path(source).stem
        return _without_direction(name, file, choice, tensor)
    function: Callable[[Floats], Any]
    if hasattr(source, "named_modules"):
        from probescope.pipelines.backends.nnsight.probe_modules import as_function, linear_weights

        if (linear := linear_weights(source)) and len(linear[0]) <= 2:
            readout, intercept = map(_one_score, linear)
            found = checked_direction(name, choice.settle(f"the {name}"), readout, float(intercept))
            return replace(found, records_layer=False)
        function = as_function(source)
    elif hasattr(source, "query_"):
        function, pool = score_function(source), "attention"
    elif callable(source):
        function = source
    else:
        try:
            return read_direction(
                source,
                layer=choice.layer,
                tensor=tensor,
                numbering=choice.numbering,
                n_layers=choice.n_layers,
                whole=whole,
            )
        except NotLinearError:
            function = score_function(source)
    layer = choice.settle(f"'{name}'")
    return FunctionProbe(name, layer, pool or "last_token", function, records_layer=False)


def our_file(source: Any) -> ProbeFile | None:
    """The calibrated probe that it is, or is the path of."""
    if not isinstance(source, str | os.PathLike):
        return source if isinstance(source, ProbeFile) else None
    file = read_tensors(path := Path(source).expanduser())
    return parse_probe_file(path, file) if CARD_KEY in file.metadata else None


def _without_direction(
    name: str, file: ProbeFile, choice: LayerChoice, tensor: str | None
) -> Probe:
    card, probe = file.card, file.probe
    if tensor is not None:
        raise ProbescopeError(f"{card.probe} is scored as true against false. Leave out --tensor.")

    def log_odds(whole: Floats) -> Any:
        scores = probe.score(Bags.merge(list(whole)))[probe.pooling]
        return scores.logits[:, [scores.classes.index(label) for label in ("false", "true")]]

    return FunctionProbe(
        name,
        choice.settle(card.probe, [Place("its card", frozenset([card.layer]), "output")]),
        "attention",
        log_odds,
        model=card.model,
        model_revision=card.model_revision,
        fitted_on=file.fitted_on,
        span=card.span,
    )


@dataclass(frozen=True, eq=False)
class FunctionProbe(Imported):
    """A `Probe` of a function from (rows, hidden size) to a score for each row.

    It is given each bag's last token, its mean, or all its tokens, of which the highest score
    counts. With the pooling `attention` it gets one whole bag, (1, tokens, hidden size).
    """

    pooling: Pooling
    function: Callable[[Floats], Any]

    classes = ("false", "true")

    def check_width(self, width: int, model: str) -> None:
        self.score(Bags.singletons(np.random.default_rng(0).normal(size=(3, width))))

    def score(self, bags: Bags) -> dict[Pooling, Scores]:
        if self.pooling == "attention":
            members = np.split(bags.index, bags.offsets[1:-1])
            scores = np.concatenate([self._apply(bags.tokens[None, own]) for own in members])
        elif self.pooling == "bag":
            scores = bags.maximum(self._in_blocks(bags.tokens))
        else:
            pool = bags.mean if self.pooling == "mean" else bags.last
            scores = self._in_blocks(pool(bags.tokens))
        logits = np.column_stack([np.zeros(len(scores)), scores])
        return {self.pooling: Scores(self.classes, logits)}

    def _in_blocks(self, rows: Floats) -> Floats:
        starts = range(0, len(rows), _BLOCK_ROWS)
        return np.concatenate([self._apply(rows[at : at + _BLOCK_ROWS]) for at in starts])

    def _apply(self, given: Floats) -> Floats:
        try:
            found = self.function(np.array(given, np.float32))  # a copy, which it may write to
            found = found.detach().cpu().double() if hasattr(found, "detach") else found
            columns = np.atleast_1d(np.asarray(found, np.float64))
        except (TypeError, ValueError, RuntimeError, AttributeError, IndexError) as error:
            raise ProbescopeError(
                f"'{self.name}' fails on a float32 array of shape {given.shape} ({error}). Check "
                "that it is of this model, and takes activations of that shape."
            ) from error
        if columns.shape not in ((len(given),), (len(given), 1), (len(given), 2)):
            raise ProbescopeError(
                f"'{self.name}' gave shape {columns.shape} for activations of shape {given.shape}. "
                "Give one score for each row, or two logits: for false, then for true."
            )
        if not np.isfinite(columns).all():
            raise ProbescopeError(f"'{self.name}' gave NaN or an infinite score. Correct it.")
        return _one_score(columns.reshape(len(given), -1).T)


def _one_score(outputs: Floats) -> Floats:
    """Of one output, itself. Of two, the second less the first."""
    score: Floats = outputs[0] if len(outputs) == 1 else outputs[1] - outputs[0]
    return score
