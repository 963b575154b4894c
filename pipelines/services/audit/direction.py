"""What only a probe with a direction has: neighbours, and an effect when it is steered along."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses import interventions
from probescope.pipelines.analyses.audit.results import Measure
from probescope.pipelines.analyses.audit.scores import ScoreTable
from probescope.pipelines.core import estimate_rows
from probescope.pipelines.core.context import Context
from probescope.pipelines.services.audit.answers import (
    ReadAnswers,
    read_answers,
    stored_cells,
    stored_domain,
)
from probescope.pipelines.services.audit.statements import ScoredStatements
from probescope.pipelines.services.exchange.named_probe import NamedProbe
from probescope.probes.arrays import Floats
from probescope.probes.did import difference_in_differences
from probescope.probes.estimate import Estimate, NullBand
from probescope.probes.nulls import null_directions, rank_p_value, unit
from probescope.probes.quadrants import LEFT_OUT

_COSINE_DRAWS = 999
_LEAST_STEERED = 5
_JUDGEMENTS = 10  # by default, where there are no statements to steer


def neighbours(
    context: Context, probe: NamedProbe, datasets: Sequence[ScoredStatements]
) -> Iterator[Measure]:
    """A cosine's band is that of null directions made from the other direction's own rows."""
    run, direction = context.published, probe.direction()
    by_origin: dict[tuple[str, str | None], list[dict[str, Any]]] = {}
    for row in run.records("directions", layer=probe.layer):
        if (row["source"], row["rule"], row["direction"]) != (probe.source, probe.rule, probe.name):
            by_origin.setdefault((row["source"], row["rule"]), []).append(row)
    if not by_origin:
        raise NotEstimableError(
            f"This run has no other direction at layer {probe.layer}. "
            f"Make a run with --layers {probe.layer}."
        )
    for (source, rule), others in by_origin.items():
        if rule is None:
            fitted = next(each.last_tokens["train"] for each in datasets if each.name == source)
        else:
            domain, known = stored_domain(run, source)
            read = read_answers(
                context, domain, [j.answer for j in known], probe.layer, known=known
            )
            fitted = read.last[stored_cells(run, source, rule, known) != LEFT_OUT]
        drawn = null_directions(fitted, _COSINE_DRAWS, context.rng("null directions", source, rule))
        measure = partial(Measure, "neighbours", source, unit="answer" if rule else "statement")
        for vector in ("readout", "steer"):
            own = unit(getattr(direction, vector))
            nulls = np.abs(drawn @ own)
            reach = float(np.percentile(nulls, 95))
            for other in others:
                cosine = float(np.clip(unit(np.array(other[vector])) @ own, -1, 1))
                band = NullBand(-reach, reach, _COSINE_DRAWS, rank_p_value(abs(cosine), nulls))
                estimate = Estimate(cosine, n=len(fitted), null=band)
                yield measure(f"{vector}_cosine", estimate, other["direction"], rule=rule)


def steering(
    context: Context,
    probe: NamedProbe,
    datasets: Sequence[ScoredStatements],
    domains: Sequence[tuple[ScoreTable, ReadAnswers]],
) -> Iterator[Measure]:
    """At the study's highest dose: on one dataset's statements, and on each domain's answers."""
    study = context.study
    if context.optional_model is None:
        raise NotEstimableError("There is no model to steer. Make a run with --model.")
    if not study.audit.steer:
        raise NotEstimableError("Steering was skipped. Audit again with --steer.")
    count, dose = study.audit.judgements, max(study.steering.doses)
    if count is None:
        count = study.steering.judgements or (0 if datasets else _JUDGEMENTS)

    def measure(data: str, statistic: str, unit: str, effect: Callable[[], Estimate]) -> Measure:
        try:
            estimate = effect()
        except NotEstimableError as error:
            estimate = Estimate.not_estimable(error)
        return Measure("steering", data, statistic, estimate, unit=unit, dose=dose)

    for scored in datasets[:1]:
        effect = partial(_on_statements, context, probe, scored, dose)
        yield measure(scored.name, "beta3", "statement", effect)
    if domains and not count:
        raise NotEstimableError("No answer was steered. To test Yes or No, add --judgements 20.")
    for table, read in domains:
        effect = partial(_on_answers, context, probe, table, read, count, dose)
        yield measure(table.domain, "judgement_shift", "answer", effect)


def _on_statements(
    context: Context, probe: NamedProbe, scored: ScoredStatements, dose: float
) -> Estimate:
    model, settings, name = context.model, context.study.steering, scored.name
    for row in _stored(
        context, probe, "steering_estimates", dose, dataset=name, representative=True
    ):
        return estimate_rows.stored_estimate(row, estimate_rows.STEERED_STATEMENTS)
    unseen = set(scored.test.ids.tolist())
    targets = interventions.held_out_targets(context.published, model, name, len(scored.examples))
    targets = [target for target in targets if target.statement_id in unseen][: settings.statements]
    if len(targets) < 2:
        raise NotEstimableError(f"It takes two true, affirmative test statements. {scored.remedy}")
    rng = context.rng("null directions", name, None)
    nulls = null_directions(scored.last_tokens["train"], settings.nulls, rng)
    vectors = _vectors(probe, scored.last_tokens["calibration"], nulls, dose)
    cells, _ = interventions.steered_cells(model, targets, probe.layer, vectors, f"Steering {name}")
    own, *others = map(difference_in_differences, cells)
    return interventions.statement_effect(own, others)


def _on_answers(
    context: Context,
    probe: NamedProbe,
    table: ScoreTable,
    read: ReadAnswers,
    count: int,
    dose: float,
) -> Estimate:
    if table.out_of_fold:
        for row in _stored(context, probe, "judgement_steering", dose):
            return estimate_rows.stored_estimate(row, estimate_rows.STEERED_JUDGEMENTS)
        raise NotEstimableError(
            "The direction was fitted on these answers. With judgements = 20 under [steering], "
            "a study refits W_meta and W_truth without the steered ones."
        )
    judged = ~np.isnan(np.asarray(table.p_judge))
    questions, rng = np.unique(table.groups[judged]), context.rng("audit steering", table.domain)
    if len(questions) < _LEAST_STEERED:
        raise NotEstimableError(f"It takes {_LEAST_STEERED} judged questions. Add questions.")
    rows = np.flatnonzero(judged & np.isin(table.groups, rng.permutation(questions)[:count]))
    nulls = null_directions(read.last, context.study.steering.nulls, rng)
    vectors = _vectors(probe, read.last, nulls, dose)
    cases = [read.conversations[at].steering_case() for at in rows]
    shifts = interventions.judgement_shifts(
        context.model, table.domain, cases, probe.layer, vectors
    )
    return interventions.judgement_effect(shifts, table.groups[rows], context.study.replicates, rng)


def _vectors(probe: NamedProbe, activations: Floats, nulls: Floats, dose: float) -> Floats:
    """The probe's, then the nulls', all as long as `dose` standard deviations along the probe."""
    steer = probe.direction().steer
    vectors: Floats = (
        dose * interventions.dose_sigma(activations, steer) * np.vstack([steer, nulls])
    )
    return vectors


def _stored(
    context: Context, probe: NamedProbe, table: str, dose: float, **equals: object
) -> list[dict[str, Any]]:
    """What the run already holds of its own direction, unless that is turned round here."""
    along = {"source": probe.source, "direction": probe.name, "rule": probe.rule, **equals}
    rows = context.published.records(table, **along, layer=probe.layer, dose=dose, status="ok")
    return rows if probe.sign > 0 else []
