"""From a fitted probe to probabilities and conformal sets, for the stages and for typed text."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import numpy as np
from scipy.special import log_softmax

from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.veracity.registry import Pooling
from probescope.pipelines.analyses.veracity.rows import LABELS, Rows, label_codes
from probescope.probes import conformal
from probescope.probes.arrays import Bools, Floats, Ints, Labels
from probescope.probes.bags import Bags
from probescope.probes.linear import LinearProbe

# Sorted nonconformity scores of the calibration rows: each head's, and under None the probe's.
Calibration: TypeAlias = dict[str | None, Floats]


class TextProbe(Protocol):
    classes_: Labels

    def logits(self, X: Iterable[str]) -> Floats: ...


Probe: TypeAlias = LinearProbe | TextProbe


@dataclass(frozen=True)
class Predictions:
    """Columns follow `LABELS`. A label that the probe lacks has -inf, and a p-value of NaN."""

    classes: tuple[str, ...]
    log_probs: Floats
    outcomes: Ints  # into `OUTCOMES`
    p_values: Floats | None = None  # None when abstention is not conformal
    called: Bools | None = None  # whether each token of each bag gets a confident true or false


@dataclass(frozen=True)
class Scores:
    classes: tuple[str, ...]
    logits: Floats  # (rows, classes)
    heads: dict[str, Floats]  # each head's pooled score of each row
    tokens: dict[str, Floats]  # each head's score of each token of each bag


def score(probe: Probe, rows: Rows, poolings: Iterable[Pooling]) -> dict[Pooling, Scores]:
    if isinstance(probe, LinearProbe):
        return score_bags(probe, rows.bags, poolings)
    return {"text": Scores(tuple(probe.classes_.tolist()), probe.logits(rows.texts), {}, {})}


def score_bags(
    probe: LinearProbe, bags: Bags, poolings: Iterable[Pooling]
) -> dict[Pooling, Scores]:
    distinct = probe.scores(bags.tokens)
    tokens = dict(zip(probe.heads, distinct[bags.index].T, strict=True))
    scores = {}
    for pooling in poolings:
        pooled = bags.maximum(distinct) if pooling == "bag" else bags.last(distinct)
        heads = dict(zip(probe.heads, pooled.T, strict=True))
        scores[pooling] = Scores(probe.classes, probe.logits(pooled), heads, tokens)
    return scores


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
    if not 0 < alpha < 1:
        raise ProbescopeError(f"alpha is {alpha}. Give a number between 0 and 1, such as 0.1.")


def predict(scores: Scores, calibration: Calibration, alpha: float) -> Predictions:
    shape = (len(scores.logits), len(LABELS))
    columns = [LABELS.index(label) for label in scores.classes]
    log_probs, p_values = np.full(shape, -np.inf), np.full(shape, np.nan)
    log_probs[:, columns] = log_softmax(scores.logits, axis=1)
    p_values[:, columns] = conformal.p_values(
        calibration[None], conformal.nonconformity(scores.logits)
    )
    outcomes = conformal.outcomes(conformal.prediction_sets(p_values, alpha))
    called = None
    if scores.tokens:
        called = _called_true_or_false(token_verdicts(scores, calibration, alpha))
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


def _called_true_or_false(verdicts: dict[str, Ints]) -> Bools:
    # A lone is-true head has no other way to say false than to say no.
    false = verdicts["false"] == 1 if "false" in verdicts else verdicts["true"] == 0
    called: Bools = (verdicts["true"] == 1) | false
    return called
