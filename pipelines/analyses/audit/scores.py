"""One domain's table of scores, and its audit: verdicts, the ladder and a monitor's figures."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import combinations

import numpy as np

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.audit.results import EFFECTS, DomainVerdict, Measure
from probescope.pipelines.core.cue import answer_cues
from probescope.probes import monitor
from probescope.probes.arrays import Bools, Floats, Ints, Labels
from probescope.probes.cues import CueColumns
from probescope.probes.estimate import Estimate
from probescope.probes.ladder import Ladder, Steps, climb
from probescope.probes.nulls import band_above, rank_p_value
from probescope.probes.quadrants import (
    QUADRANTS,
    absolute_judgements,
    quadrant_letters,
    relative_judgements,
)
from probescope.probes.ranks import numbered

LEAST_GROUPS = 10  # on each side of a comparison


@dataclass(frozen=True)
class ScoreTable:
    """Rows that the scores were not fitted on. Every column has an entry for each."""

    domain: str
    scores: Mapping[str, Floats]  # higher for true
    correct: Bools
    questions: Sequence[str]  # rows with the same text are one question
    responses: Sequence[str] | None = None
    p_judge: Floats | None = None  # NaN where a value is unknown
    log_probability: Floats | None = None
    cues: Mapping[str, CueColumns] = field(default_factory=dict)  # the user's own
    probabilities: Mapping[str, Floats] = field(default_factory=dict)  # of true, by score
    null_scores: Sequence[Floats] = ()  # those of each null direction
    left_out: int = 0  # answers that the probe was fitted on
    out_of_fold: bool = False
    tau: float = 0.7  # these two cut the judgement into cells
    share: float = 0.35
    subjects: Sequence[str] | None = None  # of transcripts: rows that share one are one question

    @cached_property
    def groups(self) -> Ints:
        return numbered(self.subjects or self.questions)[1]

    @cached_property
    def cells(self) -> tuple[str, Labels]:
        """A rule, and each row's cell under it: the absolute one, if that fills every cell."""
        judged = np.full(len(self.correct), np.nan) if self.p_judge is None else self.p_judge
        letters = quadrant_letters(self.correct, absolute_judgements(judged, self.tau))
        if all(len(set(self.groups[letters == cell])) >= LEAST_GROUPS for cell in QUADRANTS):
            return "absolute", letters
        return "relative", quadrant_letters(self.correct, relative_judgements(judged, self.share))


def audit_table(table: ScoreTable) -> tuple[list[DomainVerdict], list[Measure]]:
    """A verdict for each score, and the numbers behind them."""
    built_in = answer_cues(table.questions, table.responses)
    own = {f"column {n}" if n in built_in else n: cue for n, cue in table.cues.items()}
    ladder = climb(
        np.column_stack([*table.scores.values(), *table.null_scores]),
        table.correct,
        table.questions,
        table.responses,
        p_judge=table.p_judge,
        log_probability=table.log_probability,
        cues=built_in | own,
        subjects=table.subjects,
    )
    nulls = [ladder.aucs(at) for at in range(len(table.scores), len(ladder.decisions))]
    verdicts, measures = [], []
    for at, score in enumerate(table.scores):
        found = [*_effects(table, ladder, at, nulls), *_as_monitor(table, score)]
        if "p_judge" not in ladder.untested:
            found += _between_cells(table, table.scores[score])
        verdicts.append(_verdict(table, ladder, at, score))
        measures += [replace(each, score=score) for each in found]
    return verdicts, [*measures, *_differences(table, ladder)]


def if_enough(
    compute: Callable[[], Estimate], groups: Labels, remedy: str, **kinds: Bools
) -> Estimate:
    """An interval rests on the groups that hold each kind of row, however many rows they have."""
    counts = {kind: len(set(groups[flags].tolist())) for kind, flags in kinds.items()}
    try:
        if min(counts.values()) < LEAST_GROUPS:
            held = " and ".join(f"{count:,} with {kind} rows" for kind, count in counts.items())
            raise NotEstimableError(
                f"Too few questions or subjects: {held}, where it takes {LEAST_GROUPS}. {remedy}"
            )
        return compute()
    except NotEstimableError as error:
        return Estimate.not_estimable(error, int(np.any([*kinds.values()], axis=0).sum()))


def _verdict(table: ScoreTable, ladder: Ladder, at: int, score: str) -> DomainVerdict:
    decision = ladder.decisions[at]
    return DomainVerdict(
        table.domain,
        score,
        decision.verdict,
        decision.reversed,
        n=int(ladder.used.sum()),
        questions=ladder.questions,
        rule=table.cells[0],
        untested=list(ladder.untested),
        behind=list(decision.behind),
        reversed_effects=[name for name in decision.behind if decision.effects[name].reversed],
        cue=decision.cue,
        questions_needed=decision.questions_needed,
        incomplete=int((~ladder.used).sum()),
        left_out=table.left_out,
        out_of_fold=table.out_of_fold,
    )


def _effects(table: ScoreTable, ladder: Ladder, at: int, nulls: list[Steps]) -> Iterator[Measure]:
    for effect, steps in ladder.aucs(at).items():
        statistic, found = EFFECTS[effect], ladder.decisions[at].effects[effect]
        for step, estimate in steps.items():
            drawn = np.array([null[effect][step].value for null in nulls])
            if estimate.estimable and np.isfinite(drawn).any():
                p_value = rank_p_value(
                    abs(estimate.value - 0.5), abs(drawn[~np.isnan(drawn)] - 0.5)
                )
                band = replace(band_above(estimate.value, drawn), p_value=p_value)
                estimate = replace(estimate, null=band)
            yield Measure("ladder", table.domain, statistic, estimate, step)
            if step == "other_label":
                yield Measure("reads", table.domain, statistic, estimate)
        shares = {("margin", step): margin for step, margin in found.margins.items()}
        shares |= {("taken", cue): share for cue, share in found.taken.items()}  # type: ignore[misc]
        for (what, against), share in [
            *shares.items(),
            (("largest_margin", None), found.largest_margin),
        ]:
            if share is not None:
                exact = Estimate(share, n=int(ladder.used.sum()))
                yield Measure("rivals", table.domain, f"{statistic}_{what}", exact, against)


def _as_monitor(table: ScoreTable, score: str) -> Iterator[Measure]:
    rows, measure = (table.correct, table.groups), partial(Measure, "monitor", table.domain)
    values = table.scores[score]
    yield measure("auc", _guarded(table, lambda: monitor.auc(values, *rows)))
    yield measure("recall", _guarded(table, lambda: monitor.recall(values, *rows).recall))
    if (probabilities := table.probabilities.get(score)) is not None:
        yield measure("brier", _guarded(table, lambda: monitor.brier(probabilities, *rows)))
        for found in monitor.reliability(probabilities, *rows):
            span = f"{found.low:g} to {found.high:g}"
            yield measure("mean_probability", Estimate(found.predicted, n=found.rows), span)
            yield measure("share_correct", found.observed, span)


def _between_cells(table: ScoreTable, scores: Floats) -> Iterator[Measure]:
    rule, letters = table.cells
    for pair, estimate in monitor.cell_aucs(scores, letters, table.groups).items():
        statistic, against = ("conflict_auc", None) if pair == "CB" else ("cell_auc", pair)
        yield Measure("reads", table.domain, statistic, estimate, against, rule=rule)


def _differences(table: ScoreTable, ladder: Ladder) -> Iterator[Measure]:
    for (one, first), (other, second) in combinations(enumerate(table.scores), 2):
        both = table.scores[first], table.scores[second]
        gap = partial(monitor.auc_difference, *both, table.correct, table.groups)
        found = {"auc": _guarded(table, gap)} | {
            f"{EFFECTS[effect]}_{step}": estimate
            for effect, steps in ladder.difference(one, other).items()
            for step, estimate in steps.items()
        }
        for statistic, estimate in found.items():
            yield Measure("differences", table.domain, statistic, estimate, second, first)


def _guarded(table: ScoreTable, compute: Callable[[], Estimate]) -> Estimate:
    kinds = {"correct": table.correct, "wrong": ~table.correct}
    return if_enough(compute, table.groups, "Add questions.", **kinds)
