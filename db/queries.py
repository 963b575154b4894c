"""Named read queries, for what a filter on one table does not cover."""

from typing import Any

from probescope.db.reader import Run


def compared_directions(run: Run) -> list[dict[str, Any]]:
    """Each direction that has cosines, with its `layers`. The veracity probes come first."""
    return run.query_records(
        """
        SELECT source_a AS source, direction_a AS direction, rule_a AS rule,
            list(DISTINCT layer ORDER BY layer) AS layers
        FROM cosines
        WHERE source_a = source_b AND direction_a = direction_b
        GROUP BY source_a, direction_a, rule_a
        ORDER BY rule IS NOT NULL, source, direction DESC
        """,
    )


def data_sizes(run: Run) -> list[dict[str, Any]]:
    """The rows of each dataset by label, and of each domain by kind of question."""
    return run.query_records(
        """
        SELECT 'statement' AS unit, dataset AS name, label AS kind, count(*) AS n
        FROM statements GROUP BY ALL
        UNION ALL
        SELECT 'question', domain, kind, count(*) FROM questions GROUP BY ALL
        ORDER BY unit DESC, name, kind = 'neither', kind DESC
        """,
    )


def not_estimable(run: Run) -> list[dict[str, Any]]:
    """The main results that are missing, by `part`: their `subjects`, and the first's `reason`."""
    return run.query_records(
        """
        SELECT part, rule, probe,
            list(DISTINCT subject ORDER BY subject) AS subjects,
            first(reason ORDER BY subject, reason) AS reason,
            count(DISTINCT reason) AS reasons
        FROM (
            SELECT 'probes' AS part, NULL AS rule, probe,
                concat_ws(', layer ', target, layer) AS subject, reason, status
            FROM probe_metrics
            WHERE metric = 'mcc' AND polarity = 'all' AND own_pooling
            UNION ALL
            SELECT if(control = 'none', 'conflicts', 'controls'), rule, NULL,
                source || ' → ' || target, reason, status
            FROM conflict_estimates
            WHERE statistic IN ('delta_cb', 'delta_fe')
            -- Where the estimate itself is missing, that its controls are too is no news.
            QUALIFY control = 'none'
                OR bool_or(control = 'none' AND status = 'ok')
                    OVER (PARTITION BY source, target, rule)
            UNION ALL
            SELECT 'judgements', rule, NULL, source, reason, status FROM judgement_steering
            UNION ALL
            SELECT 'steering', rule, NULL, dataset, reason, status FROM steering_estimates
        )
        WHERE status != 'ok'
        GROUP BY ALL
        ORDER BY part, rule, probe
        """,
    )


def notes_of_empty_domains(run: Run) -> list[dict[str, Any]]:
    """Why the domains that end with no judged answer do so."""
    return run.query_records(
        "FROM notes WHERE source IN (SELECT domain FROM funnel WHERE answers = 0)"
    )
