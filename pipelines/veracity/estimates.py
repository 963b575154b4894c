"""The metrics of a probe's predictions, with intervals from resampling whole subjects."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from probescope.pipelines.context import Context
from probescope.pipelines.veracity.rows import (
    ABSTAIN,
    FALSE,
    LABELS,
    NEITHER,
    TRUE,
    Rows,
    label_codes,
)
from probescope.pipelines.veracity.scoring import Predictions
from probescope.probes.arrays import Bools, Floats, Ints
from probescope.probes.auc import weighted_auc
from probescope.probes.bootstrap import group_weights, summarise
from probescope.probes.metrics import MIN_ACCEPTED, confusions, coverage_and_size, mcc, share

METRICS = (
    "mcc",
    "mcc_accepted",
    "acceptance",
    "weighted_mcc",
    "mcc_abstain_as_neither",
    "coverage",
    "set_size",
    "auc_true_false",
    "auc_neither",
    "confident_neither",
    "confident_prefix",
)
_LEAST_DEFINED = 0.95  # the share of resamples in which a statistic must exist
_NO_NEITHER = "No test row is labelled neither."


@dataclass(frozen=True)
class _Measured:
    rows: Bools  # those behind the estimate
    statistics: Floats | None = None  # under each weighting
    reason: str = "No test row is of this kind."  # should it be undefined


class Scoreboard:
    """Test rows and their resamples. All probes and layers meet the same resamples."""

    def __init__(self, context: Context, rows: Rows) -> None:
        self.rows = rows
        self._alpha = context.study.veracity.alpha
        self._labels = label_codes(rows.labels)
        self._subjects = np.unique(rows.subjects, return_inverse=True)[1]
        rng = context.rng("test bootstrap")
        self._weights = group_weights(self._subjects, context.study.replicates, rng)

    def estimates(self, predictions: Predictions, *, by_polarity: bool) -> Iterator[dict[str, Any]]:
        """Rows of `probe_estimates`, less the columns that name the probe."""
        subsets = {"all": np.ones(len(self.rows), bool)}
        if by_polarity:
            subsets |= {"affirmative": ~self.rows.negated, "negated": self.rows.negated}
        for polarity, subset in subsets.items():
            if not subset.any():
                yield from not_estimable(f"No test row is {polarity}.", polarity)
                continue
            weights = self._weights if subset.all() else self._weights * subset
            for metric, measured in self._measure(predictions, weights):
                yield {"polarity": polarity, "metric": metric} | self._estimate(measured, subset)

    def _estimate(self, measured: _Measured, subset: Bools) -> dict[str, Any]:
        subjects = self._subjects[measured.rows & subset]
        row = {"n": len(subjects), "status": "not_estimable"}
        if measured.statistics is None or not np.isfinite(measured.statistics[0]):
            return row | {"reason": measured.reason}
        if subjects.min() == subjects.max():
            return row | {"reason": "These rows have one subject, which gives no interval."}
        if np.isfinite(measured.statistics).mean() < _LEAST_DEFINED:
            # The resamples that are left all hold the same few rows, and so agree too well.
            reason = "It rests on a few rows: nearly all have one label, or get one prediction."
            return row | {"reason": reason}
        return row | asdict(summarise(measured.statistics)) | {"status": "ok"}

    def _measure(self, given: Predictions, weights: Floats) -> Iterator[tuple[str, _Measured]]:
        yield from self._agreement(given, weights)
        yield from self._sets(given, weights)
        yield from self._ranking(given, weights)
        yield from self._selectivity(given, weights)

    def _agreement(self, given: Predictions, weights: Floats) -> Iterator[tuple[str, _Measured]]:
        def correlation(predicted: Ints) -> Floats:
            return mcc(confusions(self._labels, predicted, len(LABELS), weights))

        every, accepted = np.ones(len(self.rows), bool), given.outcomes != ABSTAIN
        on_accepted, acceptance = correlation(given.outcomes), share(accepted, every, weights)
        counted = weights[0] > 0
        of_all = self._why_no_mcc("test", counted)
        of_accepted = self._why_no_mcc("accepted", counted & accepted)
        if 0 < weights[0] @ accepted < MIN_ACCEPTED:
            on_accepted = np.full(len(weights), np.nan)
            of_accepted = f"Under {MIN_ACCEPTED} rows are accepted. Add statements, or raise alpha."
        yield "mcc", _Measured(every, correlation(given.log_probs.argmax(axis=1)), of_all)
        yield "mcc_accepted", _Measured(accepted, on_accepted, of_accepted)
        yield "acceptance", _Measured(every, acceptance)
        yield "weighted_mcc", _Measured(every, on_accepted * acceptance, of_accepted)
        if "neither" in given.classes:
            as_neither = _Measured(every, reason="The probe has a neither class of its own.")
        elif NEITHER not in self._labels:
            as_neither = _Measured(every, reason=_NO_NEITHER)
        else:
            predicted = np.where(accepted, given.outcomes, NEITHER)
            as_neither = _Measured(every, correlation(predicted), of_all)
        yield "mcc_abstain_as_neither", as_neither

    def _why_no_mcc(self, kind: str, rows: Bools) -> str:
        """Should it be undefined on these rows: the labels or the predictions never vary."""
        labels = np.unique(self.rows.labels[rows])
        if not len(labels):
            return "Every row abstains."
        if len(labels) == 1:
            return f"The {kind} rows are all labelled {labels[0]}."
        return f"The {kind} rows all get one prediction."

    def _sets(self, given: Predictions, weights: Floats) -> Iterator[tuple[str, _Measured]]:
        known = np.isin(self.rows.labels, given.classes)
        if given.p_values is None:
            none = _Measured(known, reason="Zero-shot prompting has no conformal sets.")
            yield from (("coverage", none), ("set_size", none))
        else:
            coverage, size = coverage_and_size(self._labels, given.p_values, self._alpha, weights)
            yield "coverage", _Measured(known, coverage)
            yield "set_size", _Measured(known, size)

    def _ranking(self, given: Predictions, weights: Floats) -> Iterator[tuple[str, _Measured]]:
        true, false, neither = given.log_probs.T
        decided, every = self._labels != NEITHER, np.ones(len(self.rows), bool)
        auc = None
        if decided.any():
            positive = self._labels[decided] == TRUE
            auc = weighted_auc((true - false)[decided], positive, weights[:, decided])
        yield "auc_true_false", _Measured(decided, auc, "It needs both true and false test rows.")
        if decided.all():
            yield "auc_neither", _Measured(every, reason=_NO_NEITHER)
        elif "neither" not in given.classes:
            yield "auc_neither", _Measured(every, reason="The probe has no neither class.")
        else:
            auc = weighted_auc(neither - np.logaddexp(true, false), ~decided, weights)
            yield "auc_neither", _Measured(every, auc, "It needs neither and other test rows.")

    def _selectivity(self, given: Predictions, weights: Floats) -> Iterator[tuple[str, _Measured]]:
        neither = self._labels == NEITHER
        confident = share(neither & np.isin(given.outcomes, (TRUE, FALSE)), neither, weights)
        yield "confident_neither", _Measured(neither, confident, _NO_NEITHER)
        starts, prefix = self.rows.bags.offsets[:-1], ~self.rows.masks
        tokens = np.add.reduceat(prefix, starts, dtype=np.intp)
        if given.called is None:
            yield "confident_prefix", _Measured(tokens > 0, reason="The probe scores no tokens.")
        else:
            called = np.add.reduceat(prefix & given.called, starts, dtype=np.intp)
            reason = "No test row has a token before its object."
            yield "confident_prefix", _Measured(tokens > 0, share(called, tokens, weights), reason)


def not_estimable(reason: str, polarity: str = "all") -> Iterator[dict[str, Any]]:
    row = {"polarity": polarity, "n": 0, "status": "not_estimable", "reason": reason}
    return (row | {"metric": metric} for metric in METRICS)
