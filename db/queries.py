"""Named read queries, for what a filter on one table does not cover."""

from typing import Any

from probescope.db.reader import Run


def compared_directions(run: Run) -> list[dict[str, Any]]:
    """Each direction that has cosines, with its `layers`. The veracity probes come first."""
    return _records(
        run,
        """
        SELECT source_a AS source, direction_a AS direction, rule_a AS rule,
            list(DISTINCT layer ORDER BY layer) AS layers
        FROM cosines
        WHERE source_a = source_b AND direction_a = direction_b
        GROUP BY ALL
        ORDER BY rule IS NOT NULL, source, direction
        """,
    )


def data_sizes(run: Run) -> list[dict[str, Any]]:
    """The rows of each dataset by label, and of each domain by kind of question."""
    return _records(
        run,
        """
        SELECT 'statement' AS unit, dataset AS name, label AS kind, count(*) AS n
        FROM statements GROUP BY ALL
        UNION ALL
        SELECT 'question', domain, kind, count(*) FROM questions GROUP BY ALL
        ORDER BY unit DESC, name, kind = 'neither', kind DESC
        """,
    )


def not_estimable(run: Run) -> list[dict[str, Any]]:
    """Each stored `reason`, by `part` of the run, with the `subjects` that it applies to."""
    return _records(
        run,
        """
        SELECT part, rule, reason, list(DISTINCT subject ORDER BY subject) AS subjects
        FROM (
            SELECT 'probes' AS part, NULL AS rule, dataset AS subject, reason, status
            FROM fitted_probes
            UNION ALL
            SELECT 'metrics', NULL, target, reason, status FROM probe_estimates
            WHERE metric = 'mcc' AND polarity = 'all' AND n > 0
            UNION ALL
            SELECT if(control = 'none', 'conflicts', 'controls'), rule, source || ' → ' || target,
                reason, status
            FROM conflict_estimates
            UNION ALL
            SELECT 'judgements', rule, source, reason, status FROM judgement_steering
            UNION ALL
            SELECT 'steering', rule, dataset, reason, status FROM steering_estimates
        )
        WHERE status != 'ok'
        GROUP BY ALL
        ORDER BY ALL
        """,
    )


def _records(run: Run, sql: str) -> list[dict[str, Any]]:
    # As one struct a row, NULL stays None instead of turning into NaN.
    rows: list[dict[str, Any]] = run.query(f"SELECT found FROM ({sql}) AS found")["found"].tolist()
    return rows
