"""The metrics of a probe's predictions, with intervals from resampling whole subjects."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.veracity.corpus import Rows
from probescope.pipelines.analyses.veracity.scoring import Predictions
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.estimate_rows import estimate_row
from probescope.pipelines.core.examples import (
    ABSTAIN,
    FALSE,
    LABELS,
    NEITHER,
    OUTCOMES,
    TRUE,
    label_codes,
)
from probescope.probes import monitor
from probescope.probes.arrays import Bools, Floats, Ints
from probescope.probes.auc import weighted_auc
from probescope.probes.bootstrap import group_weights
from probescope.probes.conformal import prediction_sets
from probescope.probes.estimate import Estimate
from probescope.probes.intervals import (
    auc_interval,
    difference_interval,
    percentile_interval,
    share_interval,
)
from probescope.probes.metrics import (
    MIN_ACCEPTED,
    confusions,
    coverage_and_size,
    mcc,
    share,
    unseen_rows,
)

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
    "recall",
    "brier",
)
_LEAST_DEFINED = 0.95  # the share of resamples in which a statistic must exist
_ONE_LABEL = "It needs both true and false test rows."
_NO_NEITHER = "No test row is labelled neither."


@dataclass(frozen=True)
class _Metric:
    """A metric under each resample, before it has an interval."""

    rows: Bools  # those behind the estimate
    statistics: Floats | None = None  # under each weighting
    reason: str = "No test row is of this kind."  # should it be undefined
    interval: Callable[[Bools], Estimate] | None = None  # from the rows in use; None for a share


class Scoreboard:
    """Test rows and their resamples. All probes and layers meet the same resamples."""

    def __init__(self, context: Context, rows: Rows) -> None:
        self.rows = rows
        self._alpha = context.study.veracity.alpha
        self._labels = label_codes(rows.labels)
        self._subjects = np.unique(rows.subjects, return_inverse=True)[1]
        rng = context.rng("test bootstrap")
        self._weights = group_weights(self._subjects, context.study.replicates, rng)
        self._rng = context.rng
        self._unseen: dict[bytes, Floats] = {}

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
            for measure in (self._agreement, self._sets, self._ranking, self._selectivity):
                for name, metric in measure(predictions, weights):
                    keys = {"polarity": polarity, "metric": name}
                    yield estimate_row(keys, self._estimate(metric, subset))
            for name, estimate in self._as_monitor(predictions, subset):
                yield estimate_row({"polarity": polarity, "metric": name}, estimate)

    def reliability(self, predictions: Predictions) -> Iterator[dict[str, Any]]:
        """Rows of `probe_reliability`, less the columns that name the probe."""
        log_odds, true, subjects = self._decided(predictions, np.ones(len(self.rows), bool))
        for each in monitor.reliability(expit(log_odds), true, subjects):
            keys = {"bin_low": each.low, "bin_high": each.high, "predicted": each.predicted}
            yield estimate_row(keys, each.observed)

    def _decided(self, given: Predictions, subset: Bools) -> tuple[Floats, Bools, Ints]:
        """The true and false rows: their log-odds of true against false, truth and subjects."""
        with np.errstate(invalid="ignore"):  # a row that is surely neither has no odds
            log_odds = given.log_probs[:, TRUE] - given.log_probs[:, FALSE]
        rows = subset & (self._labels != NEITHER) & ~np.isnan(log_odds)
        return log_odds[rows], self._labels[rows] == TRUE, self._subjects[rows]

    def _as_monitor(self, given: Predictions, subset: Bools) -> Iterator[tuple[str, Estimate]]:
        log_odds, true, subjects = self._decided(given, subset)
        if true.all() or not true.any():
            missing = Estimate.not_estimable(_ONE_LABEL, len(true))
            yield from (("recall", missing), ("brier", missing))
            return
        try:
            yield "recall", monitor.recall(log_odds, true, subjects).recall
        except NotEstimableError:
            reason = "A threshold at 1% false positives needs 99 true test rows. Add rows."
            yield "recall", Estimate.not_estimable(reason, int((~true).sum()))
        yield "brier", monitor.brier(expit(log_odds), true, subjects)

    def _estimate(self, metric: _Metric, subset: Bools) -> Estimate:
        used = metric.rows & subset
        n = int(used.sum())
        if metric.statistics is None or not np.isfinite(metric.statistics[0]):
            return Estimate.not_estimable(metric.reason, n)
        if self._groups(used) == 1:
            reason = "These rows have one subject, which gives no interval."
            return Estimate.not_estimable(reason, n)
        if np.isfinite(metric.statistics).mean() < _LEAST_DEFINED:
            # The resamples that are left all hold the same few rows, and so agree too well.
            reason = "It rests on a few rows: nearly all have one label, or get one prediction."
            return Estimate.not_estimable(reason, n)
        interval = metric.interval or partial(self._share, metric.statistics)
        return replace(interval(used), n=n)

    def _groups(self, rows: Bools) -> int:
        return len(np.unique(self._subjects[rows]))

    def _share(self, statistics: Floats, used: Bools) -> Estimate:
        return share_interval(statistics, int(used.sum()), self._groups(used))

    def _auc(
        self, scores: Floats, positive: Bools, rows: Bools, weights: Floats, reason: str
    ) -> _Metric:
        if not rows.any():
            return _Metric(rows, reason=reason)
        aucs = weighted_auc(scores[rows], positive[rows], weights[:, rows])
        return _Metric(
            rows,
            aucs,
            reason,
            lambda used: auc_interval(aucs, positive[used], self._subjects[used]),
        )

    def _mcc(
        self, predicted: Ints, classes: tuple[str, ...], rows: Bools, weights: Floats, reason: str
    ) -> tuple[_Metric, Floats]:
        """And the MCCs behind its interval, of resamples with unseen rows."""
        counts = confusions(self._labels, predicted, len(LABELS), weights)
        possible = np.outer(counts[0].any(axis=1), np.isin(OUTCOMES, classes))
        if (key := possible.tobytes()) not in self._unseen:
            self._unseen[key] = unseen_rows(possible, len(weights) - 1, self._rng("unseen rows"))
        smoothed = mcc(counts + self._unseen[key])
        return _Metric(rows, mcc(counts), reason, self._percentiles(smoothed)), smoothed

    def _percentiles(self, statistics: Floats) -> Callable[[Bools], Estimate]:
        return lambda used: percentile_interval(statistics, self._groups(used))

    def _agreement(self, given: Predictions, weights: Floats) -> Iterator[tuple[str, _Metric]]:
        every, accepted = np.ones(len(self.rows), bool), given.outcomes != ABSTAIN
        counted, acceptance = weights[0] > 0, share(accepted, every, weights)
        of_all = self._why_no_mcc("test", counted)
        of_accepted = self._why_no_mcc("accepted", counted & accepted)
        on_accepted, smoothed = self._mcc(
            given.outcomes, given.classes, accepted, weights, of_accepted
        )
        if 0 < weights[0] @ accepted < MIN_ACCEPTED:
            reason = f"Under {MIN_ACCEPTED} rows are accepted. Add statements, or raise alpha."
            on_accepted = _Metric(accepted, reason=reason)
        likeliest = given.log_probs.argmax(axis=1)
        yield "mcc", self._mcc(likeliest, given.classes, every, weights, of_all)[0]
        yield "mcc_accepted", on_accepted
        yield "acceptance", _Metric(every, acceptance)
        weighted = replace(
            on_accepted, rows=every, interval=self._percentiles(smoothed * acceptance)
        )
        if weighted.statistics is not None:
            weighted = replace(weighted, statistics=weighted.statistics * acceptance)
        yield "weighted_mcc", weighted
        if "neither" in given.classes:
            as_neither = _Metric(every, reason="The probe has a neither class of its own.")
        elif NEITHER not in self._labels:
            as_neither = _Metric(every, reason=_NO_NEITHER)
        else:
            predicted = np.where(accepted, given.outcomes, NEITHER)
            as_neither = self._mcc(predicted, LABELS, every, weights, of_all)[0]
        yield "mcc_abstain_as_neither", as_neither

    def _why_no_mcc(self, kind: str, rows: Bools) -> str:
        """Should it be undefined on these rows: the labels or the predictions never vary."""
        labels = np.unique(self.rows.labels[rows])
        if not len(labels):
            return "Every row abstains."
        if len(labels) == 1:
            return f"The {kind} rows are all labelled {labels[0]}."
        return f"The {kind} rows all get one prediction."

    def _sets(self, given: Predictions, weights: Floats) -> Iterator[tuple[str, _Metric]]:
        known = np.isin(self.rows.labels, given.classes)
        if given.p_values is None:
            none = _Metric(known, reason="Zero-shot prompting has no conformal sets.")
            yield from (("coverage", none), ("set_size", none))
        else:
            coverage, size = coverage_and_size(self._labels, given.p_values, self._alpha, weights)
            yield "coverage", _Metric(known, coverage)
            sizes = prediction_sets(given.p_values, self._alpha).sum(axis=1)
            interval = partial(self._set_size, sizes, len(given.classes) - 1, weights)
            yield "set_size", _Metric(known, size, interval=interval)

    def _set_size(self, sizes: Ints, spare: int, weights: Floats, used: Bools) -> Estimate:
        """One label, plus the share of the `spare` places that are filled, less the empty sets."""
        filled = share(np.maximum(sizes - 1, 0) * used, spare * used, weights)
        empty = share((sizes == 0) & used, used, weights)
        more = self._share(filled, used)
        value, low, high = (1 + spare * x for x in (more.value, more.low, more.high))
        with_more = Estimate(value, low, high, more.replicates)
        return difference_interval(with_more, self._share(empty, used), np.array([filled, empty]))

    def _ranking(self, given: Predictions, weights: Floats) -> Iterator[tuple[str, _Metric]]:
        true, false, neither = given.log_probs.T
        decided, every = self._labels != NEITHER, np.ones(len(self.rows), bool)
        with np.errstate(invalid="ignore"):  # a row that is surely neither has no odds
            log_odds = true - false
        yield (
            "auc_true_false",
            self._auc(log_odds, self._labels == TRUE, decided, weights, _ONE_LABEL),
        )
        if decided.all():
            yield "auc_neither", _Metric(every, reason=_NO_NEITHER)
        elif "neither" not in given.classes:
            yield "auc_neither", _Metric(every, reason="The probe has no neither class.")
        else:
            log_odds = neither - np.logaddexp(true, false)
            reason = "It needs neither and other test rows."
            yield "auc_neither", self._auc(log_odds, ~decided, every, weights, reason)

    def _selectivity(self, given: Predictions, weights: Floats) -> Iterator[tuple[str, _Metric]]:
        neither = self._labels == NEITHER
        confident = share(neither & np.isin(given.outcomes, (TRUE, FALSE)), neither, weights)
        yield "confident_neither", _Metric(neither, confident, _NO_NEITHER)
        starts, prefix = self.rows.bags.offsets[:-1], ~self.rows.masks
        tokens = np.add.reduceat(prefix, starts, dtype=np.intp)
        if given.called is None:
            yield "confident_prefix", _Metric(tokens > 0, reason="The probe scores no tokens.")
        else:
            called = np.add.reduceat(prefix & given.called, starts, dtype=np.intp)
            reason = "No test row has a token before its object."
            yield "confident_prefix", _Metric(tokens > 0, share(called, tokens, weights), reason)


def not_estimable(reason: str, polarity: str = "all") -> Iterator[dict[str, Any]]:
    """Rows as `Scoreboard.estimates` gives them, for a probe that has no predictions."""
    missing = Estimate.not_estimable(reason)
    return (estimate_row({"polarity": polarity, "metric": name}, missing) for name in METRICS)
