"""Does steering along the probe do more than steering along null directions?"""

from collections.abc import Iterator, Sequence

import numpy as np

from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.audit.record import Row
from probescope.pipelines.analyses.audit.scored import (
    Inquiry,
    ScoredAnswers,
    ScoredStatements,
    measured,
)
from probescope.pipelines.analyses.interventions import (
    dose_sigma,
    held_out_targets,
    judgement_shifts,
    steered_cells,
)
from probescope.pipelines.core.study import SteeringSettings, stored_study
from probescope.probes.arrays import Floats
from probescope.probes.did import difference_in_differences
from probescope.probes.nulls import null_directions, rank_p_value

_LEAST_GROUPS = 5
_JUDGEMENTS = 10  # by default, in a run that has no statements to steer


def steering(inquiry: Inquiry) -> Iterator[Row]:
    """At the study's highest dose: on one dataset's statements, and on each domain's answers."""
    if not inquiry.settings.steer:
        yield {"reason": "Steering was skipped. Audit again with --steer."}
        return
    settings = stored_study(inquiry.run).steering
    count = inquiry.settings.judgements
    if count is None:
        count = settings.judgements or (0 if inquiry.datasets else _JUDGEMENTS)
    dose = max(settings.doses)
    for statements in inquiry.datasets[:1]:
        key = {"data": statements.of.name, "unit": "statement", "statistic": "beta3", "dose": dose}
        try:
            yield key | _on_statements(inquiry, statements, settings, dose)
        except NotEstimableError as error:
            yield key | {"reason": str(error)}
    if inquiry.domains and not count:
        yield {
            "reason": "No answer was steered. To test the model's Yes or No, add --judgements 20."
        }
    for answers in inquiry.domains if count else ():
        key = {"data": answers.name, "unit": "answer", "statistic": "judgement_shift", "dose": dose}
        try:
            yield key | _on_answers(inquiry, answers, count, settings.nulls, dose)
        except NotEstimableError as error:
            yield key | {"reason": str(error)}


def _on_statements(
    inquiry: Inquiry, scored: ScoredStatements, settings: SteeringSettings, dose: float
) -> Row:
    run, model, dataset = inquiry.run, inquiry.model, scored.of.name
    for row in _stored(inquiry, "steering_estimates", dose, dataset=dataset, representative=True):
        return _stored_effect(row, "beta3", "null_beta3")
    unseen = set(scored.rows.ids.tolist())
    targets = held_out_targets(run, model, dataset, len(scored.of.every))
    targets = [target for target in targets if target.statement_id in unseen][: settings.statements]
    if len(targets) < 2:
        test = scored.of.test
        raise NotEstimableError(
            "Too few rows to tell: it takes two true, affirmative test statements that the probe "
            f"was not fitted on. {scored.remedy((test.labels == 'true') & ~test.negated)}"
        )
    rng = inquiry.rng("null directions", dataset, None)
    nulls = null_directions(scored.of.train_activations, settings.nulls, rng)
    vectors = _vectors(inquiry, scored.of.calibration_activations, nulls, dose)
    cells, _ = steered_cells(model, targets, inquiry.layer, vectors, f"Steering {dataset}")
    own, *others = map(difference_in_differences, cells)
    if own.standard_error is None:
        raise NotEstimableError("Steering changed nothing that the objects depend on.")
    estimate = {"value": own.beta3, "low": own.low, "high": own.high, "level": 0.95, "n": own.n}
    return estimate | _ranked(own.beta3, [null.beta3 for null in others])


def _on_answers(
    inquiry: Inquiry, scored: ScoredAnswers, count: int, draws: int, dose: float
) -> Row:
    answers = scored.of
    if scored.out_of_fold:
        for row in _stored(inquiry, "judgement_steering", dose):
            return _stored_effect(row, "effect", "null_effects")
        raise NotEstimableError(
            "The direction was fitted on these answers. With judgements = 20 under [steering], "
            "a study refits W_meta and W_truth without the steered ones."
        )
    if inquiry.layer == inquiry.model.n_layers - 1:
        raise NotEstimableError("The last layer cannot reach later tokens. Use a middle layer.")
    questions = np.unique(answers.question_id[scored.rows])
    if len(questions) < _LEAST_GROUPS:
        raise NotEstimableError(
            f"Too few rows to tell: it takes {_LEAST_GROUPS} judged questions. {scored.remedy}"
        )
    chosen = inquiry.rng("audit steered", scored.name).permutation(questions)[:count]
    rows = np.flatnonzero(np.isin(answers.question_id, chosen))
    rng = inquiry.rng("audit steering nulls", scored.name)
    nulls = null_directions(answers.activations, draws, rng)
    vectors = _vectors(inquiry, answers.activations, nulls, dose)
    cases = [answers.conversations[at].steering_case() for at in rows]
    shifts = judgement_shifts(inquiry.model, scored.name, cases, inquiry.layer, vectors)
    weights = inquiry.weights(answers.question_id[rows], scored.name)
    effect = measured(weights @ shifts[0] / weights.sum(axis=1), len(rows))
    return effect | _ranked(shifts[0].mean(), shifts[1:].mean(axis=1).tolist())


def _vectors(inquiry: Inquiry, activations: Floats, nulls: Floats, dose: float) -> Floats:
    """The probe's, then the nulls', all as long as `dose` standard deviations along the probe."""
    steer = inquiry.audited.direction.steer
    vectors: Floats = dose * dose_sigma(activations, steer) * np.vstack([steer, nulls])
    return vectors


def _stored(inquiry: Inquiry, table: str, dose: float, **equals: object) -> list[Row]:
    audited = inquiry.audited
    along = {"source": audited.source, "direction": audited.direction.name, "rule": audited.rule}
    return inquiry.run.records(
        table, **along, layer=inquiry.layer, dose=dose, status="ok", **equals
    )


def _stored_effect(row: Row, value: str, nulls: str) -> Row:
    estimate = {key: row[key] for key in ("low", "high", "n")}
    return estimate | {"value": row[value], "level": 0.95} | _ranked(row[value], row[nulls])


def _ranked(effect: float, nulls: Sequence[float]) -> Row:
    return {
        "null_low": min(nulls),
        "null_high": max(nulls),
        "null_draws": len(nulls),
        "null_p_value": rank_p_value(abs(effect), np.abs(nulls)),
    }
