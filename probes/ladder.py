"""What a score tells of correctness, and of the model's judgement, as rivals are held fixed.

Each effect is the slope of the score's normal scores on a label, at up to four steps: alone, with
the other label held fixed, with surface cues too, and with the answer's log-probability too.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from scipy.special import ndtr

from probescope.errors import NotEstimableError
from probescope.probes.arrays import Bools, Floats, Ints
from probescope.probes.cues import CueColumns, confidence_columns, judgement_columns
from probescope.probes.estimate import Estimate
from probescope.probes.ranks import normal_scores, numbered
from probescope.probes.slopes import Fit, Regressions, Statistic
from probescope.probes.verdicts import (
    INTERVAL_BAR,
    LEAST_MARGIN,
    LEAST_OF_A_LABEL,
    WORDS,
    Decision,
    EffectName,
    Rungs,
    Step,
    decide,
    enough_questions,
    rough_margin,
)

_NOTHING_LEFT = "The rivals decide the label on these rows; add rows where they do not."
_NO_OVERLAP = (
    "The model's judgement all but decides which answers are right on these rows, so the two "
    "cannot be told apart; add right and wrong answers that it judges alike."
)

Steps: TypeAlias = dict[EffectName, dict[Step, Estimate]]


@dataclass(frozen=True)
class Ladder:
    """The audit of some scores on the rows of one domain. Scores are numbered by their column."""

    decisions: tuple[Decision, ...]  # one for each score
    untested: tuple[str, ...]  # of p_judge, log_probability, response and the caller's cues
    used: Bools  # (rows,): those with a value of every tested rival
    questions: int  # among the used rows
    _rungs: dict[EffectName, Rungs] = field(repr=False)

    def aucs(self, score: int = 0) -> Steps:
        """Each slope as an AUC, with its 95% interval.

        An effect or a step whose rival is untested is left out, and with too few rows all are.
        """
        return self._estimates(lambda rungs, step: rungs.probit(step, score), ndtr)

    def difference(self, first: int, second: int) -> Steps:
        """`aucs(first)` less `aucs(second)`, with intervals that count the rows they share."""
        return self._estimates(
            lambda rungs, step: _cdf(rungs.probit(step, first)) - _cdf(rungs.probit(step, second)),
            lambda ends: np.clip(ends, -1, 1),
        )

    def _estimates(
        self, statistic: Callable[[Rungs, Step], Statistic], shown: Callable[[Floats], Floats]
    ) -> Steps:
        rows = int(self.used.sum())

        def apart(rungs: Rungs) -> bool:
            return bool(np.isnan(rungs.first.slope.value).all())

        def estimate(rungs: Rungs, step: Step) -> Estimate:
            found = statistic(rungs, step)
            ends = found.value + rungs.bar(INTERVAL_BAR) * found.error * np.array([0, -1, 1])
            value, low, high = map(float, shown(ends))
            if np.isnan(ends).any():
                return Estimate.not_estimable(_NO_OVERLAP if apart(rungs) else _NOTHING_LEFT, rows)
            return Estimate(value, low, high, n=rows)

        return {
            effect: {step: estimate(rungs, step) for step in rungs.fits}
            for effect, rungs in self._rungs.items()
        }


def climb(
    scores: Floats,
    correct: Bools,
    questions: Sequence[str],
    responses: Sequence[str] | None = None,
    *,
    p_judge: Floats | None = None,
    log_probability: Floats | None = None,
    cues: Mapping[str, CueColumns] | None = None,
    subjects: Sequence[str] | None = None,
) -> Ladder:
    """Audit `scores`, which is (rows,) or (rows, scores) and higher for true.

    Rows with the same text in `questions` are one question. `cues` are held fixed beside the
    words. A row with NaN for a rival is left out, since the rival cannot be held fixed
    there. A rival that would leave too few rows, or that hardly varies, is untested instead.
    With `subjects`, rows that share one are one question, however they are worded.
    """
    scores = np.column_stack([scores]).astype(np.float64)
    correct, cues = np.asarray(correct, bool), cues or {}
    _check(scores, p_judge, [correct, questions, responses, log_probability, *cues.values()])
    _, asked = numbered(subjects or questions)
    used = np.ones(len(scores), bool)

    def usable(values: CueColumns) -> bool:
        if not isinstance(values, np.ndarray):
            return True
        known = used & ~np.isnan(np.column_stack([values])).any(axis=1)
        if known.sum() < used.sum() and not enough_questions(asked[known], correct[known]):
            return False
        used[:] = known
        return True

    graded = {"p_judge": p_judge, "log_probability": log_probability}
    tested = {n: v for n, v in graded.items() if v is not None and _varies(v, asked) and usable(v)}
    own = {name: cue for name, cue in cues.items() if usable(cue)}
    tested = {n: v for n, v in tested.items() if _varies(v[used], asked[used])}
    untested = (
        *(name for name in graded if name not in tested),
        *(["response"] if responses is None else []),
        *(name for name in cues if name not in own),
    )
    count = len(np.unique(asked[used]))
    if not enough_questions(asked[used], correct[used]):
        return Ladder((Decision("too few rows"),) * scores.shape[1], untested, used, count, {})

    rows = np.flatnonzero(used)
    columns: dict[str, CueColumns] = {"correct": correct[rows, None].astype(np.float64)}
    for name, expand in (("p_judge", judgement_columns), ("log_probability", confidence_columns)):
        if name in tested:
            columns[name] = expand(tested[name][rows])
    # A caller's cue may have any name, even that of another column, so columns are keyed apart.
    keys: dict[str, list[str]] = {WORDS: []}
    for name, cue in own.items():
        keys.setdefault(name, []).append(key := f"cue {len(columns)}")
        columns[key] = cue[rows] if cue.ndim == 2 else cue[rows, None]
    regressions = Regressions.of(
        np.column_stack([normal_scores(score) for score in scores[rows].T]),
        columns,
        _at(questions, rows),
        None if responses is None else _at(responses, rows),
        _at(subjects, rows) if subjects else None,
    )
    effects = _effects(regressions, keys)
    return Ladder(decide(effects), untested, used, count, effects)


def _effects(regressions: Regressions, cues: dict[str, list[str]]) -> dict[EffectName, Rungs]:
    """`cues` gives the keys of each cue's columns."""
    fit, surface = regressions.fit, [key for keys in cues.values() for key in keys]
    judged = ["p_judge"] if "p_judge" in regressions.places else []
    later: dict[Step, float] = {"surface_cues": LEAST_MARGIN}
    if "log_probability" in regressions.places:
        confidence = fit("log_probability", ["correct", *judged, *surface], words=True)
        later["confidence"] = rough_margin(confidence)

    def rungs(label: str, other: list[str], margins: dict[Step, float]) -> Rungs:
        held: dict[Step, list[str]] = {
            "other_label": other,
            "surface_cues": [*other, *surface],
            "confidence": [*other, *surface, "log_probability"],
        }
        fits: dict[Step, Fit] = {"alone": fit(label, [])}
        fits |= {step: fit(label, held[step], words=step in later) for step in margins}
        singly = {name: fit(label, other + keys, name == WORDS) for name, keys in cues.items()}
        return Rungs(fits, singly, margins, max(regressions.effective_questions(label) - 1, 1))

    if not judged:
        return {"correctness": rungs("correct", [], later)}
    judgement = rough_margin(fit("p_judge", ["correct"]))
    return {
        "correctness": rungs("correct", judged, {"other_label": judgement, **later}),
        "self-judgement": rungs("p_judge", ["correct"], {"other_label": LEAST_MARGIN, **later}),
    }


def _cdf(probit: Statistic) -> Statistic:
    density = np.exp(-(probit.value**2) / 2) / np.sqrt(2 * np.pi)
    return Statistic(ndtr(probit.value), probit.terms * density)


def _check(scores: Floats, p_judge: Floats | None, others: list[Any]) -> None:
    for column in (each for each in [p_judge, *others] if each is not None):
        rows = column.shape[0] if hasattr(column, "shape") else len(column)
        if rows != len(scores):
            raise NotEstimableError(
                f"A column has {rows} rows and the scores have {len(scores)}; "
                "give one value for each row."
            )
    if not np.isfinite(scores).all():
        raise NotEstimableError("A score is missing or infinite; leave its row out.")
    if p_judge is not None and ((p_judge < 0) | (p_judge > 1)).any():
        raise NotEstimableError("p_judge lies outside 0 to 1; give it as a probability.")


def _varies(values: Floats, questions: Ints) -> bool:
    """Whether enough questions depart from the commonest value. A judge may say 1 to nearly all."""
    known = ~np.isnan(values)
    _, places, counts = np.unique(values[known], return_inverse=True, return_counts=True)
    departing = questions[known][places != counts.argmax()] if known.any() else []
    return len(np.unique(departing)) >= LEAST_OF_A_LABEL


def _at(texts: Sequence[str], rows: Ints) -> list[str]:
    listed = list(texts)
    return [listed[row] for row in rows.tolist()]
