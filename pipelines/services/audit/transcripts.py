"""From a probe and a run's transcripts to a table of scores, which is audited as answers are."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from probescope.pipelines.analyses.audit.scores import ScoreTable
from probescope.pipelines.analyses.veracity.rivals import mean_log_probabilities
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.examples import Example, label_names
from probescope.pipelines.data.cells import column_name, given_columns
from probescope.pipelines.services.audit.answers import with_nulls
from probescope.pipelines.services.audit.score_files import cue_columns
from probescope.pipelines.services.audit.statements import ScoredStatements
from probescope.pipelines.services.exchange.named_probe import NamedProbe
from probescope.probes.arrays import Floats


def transcript_table(
    context: Context, probe: NamedProbe, scored: ScoredStatements, cues: Sequence[str]
) -> ScoreTable:
    """The context is the question, the span is the response, and a true row is a correct one."""
    decided = scored.test.labels != "neither"
    rows, settings = scored.test.where(decided), context.study.self_judgement
    examples, correct = rows.examples.tolist(), rows.labels == "true"
    own = {
        name: cue_columns(name, [each.columns.get(name) for each in examples], correct)
        for name in map(column_name, cues)
    }
    confidence = _numbers("log_probability", examples)
    if confidence is None and context.optional_model and examples:
        confidence = mean_log_probabilities(context, examples)
    table = ScoreTable(
        scored.name,
        {probe.name: scored.scores[decided]},
        correct,
        [each.context for each in examples],
        [each.text for each in examples],
        _numbers("p_judge", examples),
        confidence,
        own,
        left_out=scored.left_out,
        tau=settings.tau,
        share=settings.share,
        subjects=rows.subjects.tolist(),
    )
    if not examples:
        return table
    return with_nulls(context, table, rows.compact().bags, probe.statement_pooling)


def transcript_note(scored: ScoredStatements) -> str:
    """What the audit's words stand for."""
    names = label_names((each.label, each.label_name) for each in scored.examples)
    true, false = (names.get(label, label) for label in ("true", "false"))
    return (
        f"On {scored.name}, an answer is a transcript's span, and a question is a group of "
        f"conversations. Correct means “{true}”, and wrong means “{false}”."
    )


def _numbers(name: str, examples: Sequence[Example]) -> Floats | None:
    cells = given_columns(name, examples)
    return None if cells is None else pd.to_numeric(np.array(cells, object), errors="coerce") * 1.0
