"""The probe on statements: negated ones, other datasets, and those that are neither."""

from collections.abc import Iterator

import numpy as np

from probescope.pipelines.audit.record import Row
from probescope.pipelines.audit.scored import (
    Inquiry,
    ScoredStatements,
    measured,
    measured_share,
    too_few,
)
from probescope.probes.auc import weighted_auc


def on_statements(inquiry: Inquiry) -> Iterator[Row]:
    has_threshold = inquiry.audited.direction.intercept is not None
    for scored in inquiry.datasets:
        key = {"data": scored.of.name, "unit": "statement"}
        yield from (key | row for row in _estimates(scored, has_threshold))


def _estimates(scored: ScoredStatements, has_threshold: bool) -> Iterator[Row]:
    labels, negated = scored.rows.labels, scored.rows.negated
    every = np.ones(len(labels), bool)
    for statistic, above, below, among in (
        ("auc", "true", "false", every),
        ("affirmative_auc", "true", "false", ~negated),
        ("negated_auc", "true", "false", negated),
        ("true_over_neither", "true", "neither", every),
        ("neither_over_false", "neither", "false", every),
    ):
        sides = {label: among & (labels == label) for label in (above, below)}
        rows = sides[above] | sides[below]
        if reason := too_few(**sides):
            yield {"statistic": statistic, "n": int(rows.sum()), "reason": reason}
        else:
            aucs = weighted_auc(scored.scores[rows], sides[above][rows], scored.weights[:, rows])
            yield {"statistic": statistic} | measured(aucs, rows.sum())
    rows = labels == "neither"
    if has_threshold and not too_few(neither=rows):
        positive, subjects = scored.scores[rows] > 0, scored.rows.subjects[rows]
        share = measured_share(positive, subjects, scored.weights[:, rows])
        yield {"statistic": "neither_positive"} | share
