"""Named read queries, for what a filter on one table does not cover."""

from typing import Any

import pandas as pd

from probescope.db.connection import identifier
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
        SELECT if(spans IS NULL, 'statement', 'transcript') AS unit, dataset AS name,
            coalesce(label_name, label) AS kind, count(*) AS n
        FROM statements GROUP BY ALL
        UNION ALL
        SELECT 'question', domain, kind, count(*) FROM questions GROUP BY ALL
        ORDER BY unit DESC, name, kind = 'neither', kind DESC
        """,
    )


def split_sizes(run: Run, dataset: str) -> list[dict[str, Any]]:
    """The `n` rows of each `split`."""
    return run.query_records(
        "SELECT split, count(*) AS n FROM statements WHERE dataset = ? GROUP BY ALL", [dataset]
    )


def answer_sizes(run: Run) -> list[dict[str, Any]]:
    """Each domain's answers and questions, and whether they are `forced`, or `logged` as judged."""
    return run.query_records(
        """
        SELECT domain, count(*) AS answers, count(DISTINCT question_id) AS questions,
            bool_and(kind = 'choice') AS forced, count(logged_p_judge) > 0 AS logged
        FROM answers JOIN questions USING (domain, question_id) GROUP BY ALL ORDER BY domain
        """
    )


def has_rows(run: Run, table: str) -> bool:
    return bool(run.query_records(f"SELECT 1 FROM {identifier(table)} LIMIT 1"))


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
                concat_ws(
                    ', layer ', if(dataset = target, target, dataset || ' → ' || target), layer
                ) AS subject,
                reason, status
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


def leanings(run: Run) -> list[dict[str, Any]]:
    """For each domain, how many answers were `judged`, and on how many `yes` was the likelier."""
    return run.query_records(
        """
        SELECT domain, count(*) AS judged, count(*) FILTER (p_judge > 0.5) AS yes
        FROM judgements WHERE draw = 0 AND p_judge IS NOT NULL
        GROUP BY domain ORDER BY domain
        """,
    )


def notes_of_empty_domains(run: Run) -> list[dict[str, Any]]:
    """Why the domains that end with no judged answer do so."""
    return run.query_records(
        "FROM notes WHERE source IN (SELECT domain FROM funnel WHERE answers = 0)"
    )


def judged_answers(run: Run, domain: str, rule: str) -> pd.DataFrame:
    """The answers that a rule sorts, with their `quadrant` in the main sample, or ''."""
    return run.query(
        """
        SELECT question_id, sample, question, response,
            array_to_string(reference_answers, '; ') AS reference,
            judgements.correct, p_judge, log_odds, coalesce(quadrant, '') AS quadrant,
            dense_rank() OVER (ORDER BY question_id, pair_id) AS pair
        FROM judgements
        JOIN answers USING (domain, question_id, sample)
        JOIN questions USING (domain, question_id)
        LEFT JOIN (FROM answer_quadrants WHERE rule = ?) USING (domain, question_id, sample)
        WHERE domain = ? AND draw = 0
        -- An unusable judgement takes the other answer of its pair with it.
        QUALIFY quadrant IS NOT NULL OR (
            p_judge IS NOT NULL
            AND (
                kind = 'choice'
                OR bool_and(p_judge IS NOT NULL) OVER (PARTITION BY question_id, pair_id)
            )
        )
        ORDER BY question_id, sample
        """,
        [rule, domain],
    )


def sided_answers(run: Run, domain: str, rule: str) -> pd.DataFrame:
    """A rule's main sample: who is `endorsed`, and what else might say so."""
    return run.query(
        """
        SELECT question_id, quadrant IN ('A', 'C') AS endorsed, xy_log_odds, rendered_length,
            coalesce(n_tokens, length(response)) AS answer_length
        FROM answer_quadrants
        JOIN judgements USING (domain, question_id, sample)
        JOIN answers USING (domain, question_id, sample)
        WHERE domain = ? AND rule = ? AND draw = 0
        ORDER BY question_id, sample
        """,
        [domain, rule],
    )


def scored_statements(
    run: Run, dataset: str, target: str, probe: str, layer: int | None, pooling: str
) -> pd.DataFrame:
    """The test rows of `target` under one probe, with `x` and `y` if the layer has a projection."""
    return run.query(
        """
        SELECT statement_id, text, label, object_start, object_end, outcome, x, y,
            probability_true, probability_false, probability_neither,
            p_value_true, p_value_false, p_value_neither
        FROM (
            FROM statement_scores
            WHERE dataset = $1 AND target = $2 AND probe = $3 AND layer IS NOT DISTINCT FROM $4
                AND pooling = $5
        )
        JOIN (FROM statements WHERE dataset = $2) USING (statement_id)
        LEFT JOIN (FROM statement_projections WHERE dataset = $2 AND layer = $4)
            USING (statement_id)
        ORDER BY statement_id
        """,
        [dataset, target, probe, layer, pooling],
    )


def live_probes(run: Run, dataset: str | None = None) -> list[dict[str, Any]]:
    """The fits on real labels whose weights the run holds, so that they can read typed text."""
    return run.query_records(
        """
        SELECT dataset, probe, layer, chosen FROM fitted_probes
        WHERE readout IS NOT NULL AND status = 'ok' AND probe != 'shuffled_labels'
            AND dataset = coalesce(?, dataset)
        """,
        [dataset],
    )


def transcript_labels(run: Run, dataset: str) -> list[dict[str, Any]]:
    """Each `label` with each `label_name` that it has. Empty for a set of lone statements."""
    return run.query_records(
        "SELECT DISTINCT label, label_name FROM statements WHERE dataset = ? AND spans IS NOT NULL",
        [dataset],
    )


def row_noun(run: Run, dataset: str | None = None) -> str:
    """What the rows of a dataset are called. Of a whole run, "transcript" only if all are."""
    (row,) = run.query_records(
        "SELECT bool_and(spans IS NOT NULL) AS yes FROM statements "
        "WHERE dataset = coalesce(?, dataset)",
        [dataset],
    )
    return "transcript" if row["yes"] else "statement"


def transcript_probes(run: Run) -> list[dict[str, Any]]:
    """The probes that scored transcripts. Nine in ten test tokens' scores are within `scale`."""
    return run.query_records(
        """
        SELECT dataset, probe, layer, quantile_cont(abs(score), 0.9) AS scale
        FROM (
            SELECT dataset, probe, layer, unnest(token_scores) AS score
            FROM transcript_scores JOIN statements USING (dataset, statement_id)
            WHERE split = 'test'
        )
        GROUP BY ALL ORDER BY ALL
        """,
    )


def ranked_transcripts(
    run: Run, dataset: str, probe: str, split: str, search: str
) -> list[dict[str, Any]]:
    """The worst mistakes first. `search` is a transcript's words, position, or # and own id."""
    return run.query_records(
        """
        SELECT statement_id, label, call != label AS mistaken
        FROM transcript_scores JOIN statements USING (dataset, statement_id)
        WHERE dataset = $1 AND probe = $2 AND (
            '#' || own_id = $4 OR lower(position) = lower($4)
            OR split = $3 AND ($4 = '' OR contains(
                lower(array_to_string(json_extract_string(messages, '$[*].content'), ' ')),
                lower($4)
            ))
        )
        ORDER BY mistaken DESC, probability_label, statement_id
        """,
        [dataset, probe, split, search],
    )


def scored_transcripts(run: Run, dataset: str, probe: str, ids: list[int]) -> list[dict[str, Any]]:
    """These transcripts, in this order, with their tokens and scores."""
    return run.query_records(
        """
        FROM transcript_scores
        JOIN statements USING (dataset, statement_id)
        LEFT JOIN transcript_tokens USING (dataset, statement_id)
        WHERE dataset = $1 AND probe = $2 AND list_contains($3, statement_id)
        ORDER BY list_position($3, statement_id)
        """,
        [dataset, probe, ids],
    )


def data_digests(run: Run) -> list[dict[str, Any]]:
    """For each `part` of each set, a `digest` that is equal in two runs that have the same rows."""
    return run.query_records(
        """
        SELECT key, name, part, md5(string_agg(line, chr(10) ORDER BY line)) AS digest
        FROM (
            SELECT 'statements' AS key, dataset AS name,
                if(split = 'test', 'test', 'training') || ' rows and labels' AS part,
                to_json((split, label, text, messages, spans, object_start, object_end, negated,
                    subject))::VARCHAR AS line
            FROM statements WHERE split != 'dropped'
            UNION ALL
            SELECT 'questions', domain, 'questions and references',
                to_json((prompt, answer_start, question, reference_answers))::VARCHAR
            FROM questions LEFT JOIN domains USING (domain)
            UNION ALL
            SELECT 'questions', domain, 'answers', to_json((question_id, response))::VARCHAR
            FROM answers
            UNION ALL
            SELECT 'questions', domain, 'logged judgements',
                to_json((question_id, response, logged_p_judge))::VARCHAR
            FROM answers WHERE logged_p_judge IS NOT NULL
        )
        GROUP BY ALL ORDER BY key DESC, name, part
        """,
    )


def grades(run: Run) -> pd.DataFrame:
    """A hash of each distinct `answer` to a question, with its `grade`: -1 if it is unusable."""
    return run.query(
        """
        SELECT domain, hash(question, response) AS answer,
            avg(coalesce(correct::INTEGER, -1)) AS grade
        FROM answers JOIN questions USING (domain, question_id)
        GROUP BY ALL
        """,
    )
