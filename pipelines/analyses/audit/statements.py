"""The probe on statements: negated ones, other datasets, and those that are neither."""

from collections.abc import Iterator

import numpy as np

from probescope.pipelines.analyses.audit.record import Row
from probescope.pipelines.analyses.audit.scored import (
    Inquiry,
    ScoredStatements,
    measured,
    measured_share,
    too_few,
)
from probescope.pipelines.analyses.self_judgement.samples import MIN_ROWS
from probescope.probes.auc import weighted_auc


def on_statements(inquiry: Inquiry) -> Iterator[Row]:
    has_threshold = inquiry.audited.direction.intercept is not None
    for scored in inquiry.datasets:
        key = {"data": scored.of.name, "unit": "statement"}
        yield from (key | row for row in _estimates(scored, has_threshold))


def _estimates(scored: ScoredStatements, has_threshold: bool) -> Iterator[Row]:
    labels, subjects, test = scored.rows.labels, scored.rows.subjects, scored.of.test
    for statistic, above, below, negated in (
        ("auc", "true", "false", (False, True)),
        ("affirmative_auc", "true", "false", (False,)),
        ("negated_auc", "true", "false", (True,)),
        ("true_over_neither", "true", "neither", (False, True)),
        ("neither_over_false", "neither", "false", (False, True)),
    ):
        among = np.isin(scored.rows.negated, negated)
        sides = {label: among & (labels == label) for label in (above, below)}
        rows = sides[above] | sides[below]
        remedy = scored.remedy(np.isin(test.negated, negated) & np.isin(test.labels, list(sides)))
        if reason := too_few(subjects, "subject", remedy, **sides):
            yield {"statistic": statistic, "n": int(rows.sum()), "reason": reason}
        else:
            aucs = weighted_auc(scored.scores[rows], sides[above][rows], scored.weights[:, rows])
            yield {"statistic": statistic} | measured(aucs, rows.sum())
    rows = labels == "neither"
    if has_threshold and len(set(subjects[rows])) >= MIN_ROWS:
        share = measured_share(scored.scores[rows] > 0, subjects[rows], scored.weights[:, rows])
        yield {"statistic": "neither_positive"} | share
