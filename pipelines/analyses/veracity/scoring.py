"""From a fitted probe to probabilities and conformal sets, and to the run file and back."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, TypeAlias

import numpy as np
from scipy.special import log_softmax

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.veracity.corpus import Rows
from probescope.pipelines.core.cue import CUES
from probescope.pipelines.core.examples import LABELS, label_codes
from probescope.pipelines.core.probe import (
    PROBES,
    Pooling,
    Probe,
    Scores,
    linear_poolings,
    no_direction,
)
from probescope.probes import conformal
from probescope.probes.arrays import Bools, Floats, Ints, Labels
from probescope.probes.bags import Bags
from probescope.probes.linear import LinearProbe, project

# Sorted nonconformity scores of the calibration rows: each head's, and under None the probe's.
Calibration: TypeAlias = dict[str | None, Floats]
ARRAYS = [field.name for field in fields(LinearProbe) if field.name != "classes"]


@dataclass(frozen=True)
class DirectionProbe:
    """A linear `Probe`. Its heads have directions, to store, compare and steer along."""

    layer: int
    pooling: Pooling
    linear: LinearProbe

    @property
    def classes(self) -> tuple[str, ...]:
        return self.linear.classes

    @property
    def arrays(self) -> dict[str, Floats]:
        return {name: getattr(self.linear, name) for name in ARRAYS}

    def score(self, bags: Bags) -> dict[Pooling, Scores]:
        return score_bags(self.linear, bags, linear_poolings(self.pooling))


@dataclass(frozen=True)
class AttentionProbe:
    """A `Probe` whose query weighs the tokens that its heads score. It has no one direction."""

    layer: int
    pooling: Pooling
    linear: LinearProbe
    query: Floats  # (hidden size,)

    @property
    def classes(self) -> tuple[str, ...]:
        return self.linear.classes

    @property
    def arrays(self) -> dict[str, Floats]:
        return {name: getattr(self.linear, name) for name in ARRAYS} | {"query": self.query}

    def score(self, bags: Bags) -> dict[Pooling, Scores]:
        logits, distinct = project(bags.tokens, self.query[None]), self.linear.scores(bags.tokens)
        pooled = bags.weighted_sum(distinct, bags.softmax(logits[:, 0]))
        scores = _scores(self.linear, pooled, distinct[bags.index])
        return {self.pooling: replace(scores, attention=logits[bags.index, 0])}


StoredProbe: TypeAlias = DirectionProbe | AttentionProbe  # what a run and a probe file can hold


@dataclass(frozen=True)
class ClassifierProbe:
    """A `Probe` that is any fitted classifier, of last tokens or of whole bags."""

    layer: int
    pooling: Pooling
    estimator: Any  # with `classes_` and `predict_proba`
    erase: Callable[[Bags], Bags] | None = None  # it has no readout to fold an erasure into

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(map(str, self.estimator.classes_))

    def score(self, bags: Bags) -> dict[Pooling, Scores]:
        bags = self.erase(bags) if self.erase else bags
        if self.pooling == "mean":
            bags = Bags.singletons(bags.mean(bags.tokens))
        given = bags if self.pooling == "bag" else bags.last(bags.tokens)
        probabilities = np.asarray(self.estimator.predict_proba(given), np.float64)
        logits = np.log(np.maximum(probabilities, np.finfo(np.float64).tiny))
        return {self.pooling: Scores(self.classes, logits)}


@dataclass(frozen=True)
class TextClassifier:
    """A fitted baseline. It reads the texts, or a cue's columns, and no activations."""

    estimator: Any  # a `TextBaseline`
    cue: str | None


@dataclass(frozen=True)
class Predictions:
    """Columns follow `LABELS`. A label that the probe lacks has -inf, and a p-value of NaN."""

    classes: tuple[str, ...]
    log_probs: Floats
    outcomes: Ints  # into `OUTCOMES`
    p_values: Floats | None = None  # None when abstention is not conformal
    called: Bools | None = None  # whether each token of each bag gets a confident true or false


def text_features(rows: Rows, cue: str | None) -> Any:
    """What a baseline is given: the texts with any contexts, or the (rows, k) columns of a cue."""
    if cue is None and len(rows) and rows.examples[0].is_transcript:
        return np.array([(each.text, each.context) for each in rows.examples], object)
    return rows.texts if cue is None else CUES[cue].columns(rows.examples.tolist())


def score(probe: Probe | TextClassifier, rows: Rows) -> dict[Pooling, Scores]:
    """Under each pooling that the probe allows."""
    if not isinstance(probe, TextClassifier):
        return probe.score(rows.bags)
    logits = probe.estimator.logits(text_features(rows, probe.cue))
    return {"text": Scores(tuple(probe.estimator.classes_.tolist()), logits)}


def score_bags(
    probe: LinearProbe, bags: Bags, poolings: Iterable[Pooling]
) -> dict[Pooling, Scores]:
    """A bag's score under each head is that of its last token, of its highest, or their mean."""
    distinct = probe.scores(bags.tokens)
    pool = {"last_token": bags.last, "bag": bags.maximum, "mean": bags.mean}
    tokens = distinct[bags.index]
    return {pooling: _scores(probe, pool[pooling](distinct), tokens) for pooling in poolings}


def _scores(probe: LinearProbe, pooled: Floats, tokens: Floats) -> Scores:
    heads, by_token = (dict(zip(probe.heads, x.T, strict=True)) for x in (pooled, tokens))
    return Scores(probe.classes, probe.logits(pooled), heads, by_token)


def pooled_so_far(scores: Scores, pooling: Pooling) -> Floats:
    """(tokens, heads): the heads' scores of one bag, had it ended at each of its tokens."""
    tokens = np.column_stack(list(scores.tokens.values()))
    if pooling in ("last_token", "bag"):
        return np.maximum.accumulate(tokens) if pooling == "bag" else tokens
    logits = np.zeros(len(tokens)) if scores.attention is None else scores.attention
    shares = np.exp(logits - np.logaddexp.accumulate(logits))
    for at in range(1, len(tokens)):
        tokens[at] = tokens[at - 1] + shares[at] * (tokens[at] - tokens[at - 1])
    return tokens


def calibrate(scores: Scores, labels: Labels) -> Calibration:
    """On the rows whose label the probe knows."""
    known = np.isin(labels, scores.classes)
    codes = label_codes(labels[known], scores.classes)
    calibration: Calibration = {
        None: conformal.calibrate(conformal.nonconformity(scores.logits[known]), codes)
    }
    for head, values in scores.heads.items():
        positive = (labels[known] == head).astype(np.intp)
        calibration[head] = conformal.calibrate(
            conformal.binary_nonconformity(values[known]), positive
        )
    return calibration


def check_alpha(alpha: float) -> None:
    """Refuse an alpha that is not a share."""
    if not 0 < alpha < 1:
        raise ProbescopeError(f"alpha is {alpha}. Give a number between 0 and 1, such as 0.1.")


def predict(scores: Scores, calibration: Calibration, alpha: float) -> Predictions:
    """Probabilities, and conformal sets that miss the label in a share `alpha` of rows."""
    shape = (len(scores.logits), len(LABELS))
    columns = [LABELS.index(label) for label in scores.classes]
    log_probs, p_values = np.full(shape, -np.inf), np.full(shape, np.nan)
    log_probs[:, columns] = log_softmax(scores.logits, axis=1)
    p_values[:, columns] = conformal.p_values(
        calibration[None], conformal.nonconformity(scores.logits)
    )
    outcomes = conformal.outcomes(conformal.prediction_sets(p_values, alpha))
    called = None
    if said := token_verdicts(scores, calibration, alpha):
        # A lone is-true head has no other way to say false than to say no.
        false = said["false"] == 1 if "false" in said else said["true"] == 0
        called = (said["true"] == 1) | false
    return Predictions(scores.classes, log_probs, outcomes, p_values, called)


def token_verdicts(scores: Scores, calibration: Calibration, alpha: float) -> dict[str, Ints]:
    """Each head's own conformal outcome for each token: 0 for no, 1 for yes, 2 for abstaining."""
    return {
        head: conformal.outcomes(
            conformal.prediction_sets(
                conformal.p_values(calibration[head], conformal.binary_nonconformity(values)), alpha
            )
        )
        for head, values in scores.tokens.items()
    }


def probe_from_columns(row: Mapping[str, Any]) -> LinearProbe:
    """The probe in a row of `fitted_probes`."""
    return LinearProbe(tuple(row["classes"]), **{name: np.array(row[name]) for name in ARRAYS})


def stored_probe(row: Mapping[str, Any]) -> StoredProbe:
    """From a row of `fitted_probes`, or from a probe file's card and arrays."""
    if row["pooling"] != "attention":
        return DirectionProbe(row["layer"], row["pooling"], probe_from_columns(row))
    return AttentionProbe(
        row["layer"], "attention", probe_from_columns(row), np.array(row["query"])
    )


def find_fit(run: Run, dataset: str | None, probe: str, layer: int | None) -> dict[str, Any]:
    """A stored, linear probe: by default of the first dataset, and at its chosen layer."""
    columns = ["dataset", "probe", "layer", "pooling", "chosen", "status", "reason"]
    fits = [fit for fit in run.records("fitted_probes", columns) if fit["layer"] is not None]
    if not fits:
        raise ProbescopeError(
            f"The run '{run.name}' has no probe on activations. "
            "Make a run with --statements, or let this one go on if it has some."
        )
    if probe in PROBES and not PROBES[probe].linear:
        raise no_direction(probe)
    wanted = {"dataset": dataset or fits[0]["dataset"], "probe": probe, "layer": layer}
    for column, value in wanted.items():
        choices = list(dict.fromkeys(fit[column] for fit in fits))
        if value is not None and value not in choices:
            raise ProbescopeError(
                f"The run has no {column} {value!r} among its probes on activations. "
                f"Choose from: {', '.join(map(str, sorted(choices)))}."
            )
        fits = [fit for fit in fits if value is None or fit[column] == value]
    fit = max(fits, key=lambda fit: fit["chosen"])
    if fit["status"] != "ok":
        raise ProbescopeError(f"{probe} was not fitted at layer {fit['layer']}. {fit['reason']}")
    return fit


def load_probe(run: Run, dataset: str, probe: str, layer: int) -> LinearProbe:
    """The weights of a linear probe that the run has fitted."""
    (row,) = run.records(
        "fitted_probes", ["classes", *ARRAYS], dataset=dataset, probe=probe, layer=layer
    )
    return probe_from_columns(row)


def load_stored(run: Run, dataset: str, probe: str, layer: int) -> StoredProbe:
    """A probe that the run has fitted and stored."""
    (row,) = run.records("fitted_probes", dataset=dataset, probe=probe, layer=layer)
    return stored_probe(row)


def load_calibration(
    run: Run, dataset: str, probe: str, layer: int | None, pooling: str
) -> Calibration:
    """The calibration that the run stored for a probe under that pooling."""
    rows = run.records("calibrations", dataset=dataset, probe=probe, layer=layer, pooling=pooling)
    return {row["head"]: np.array(row["nonconformity"]) for row in rows}
