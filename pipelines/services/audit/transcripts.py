"""From a probe and some transcripts to a table of scores, which is audited as answers are."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.audit.scores import ScoreTable
from probescope.pipelines.analyses.veracity.rivals import mean_log_probabilities
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.examples import Example, label_names
from probescope.pipelines.core.settings import QuestionSource
from probescope.pipelines.data.cells import column_name, given_columns
from probescope.pipelines.data.column_roles import ROLES, find_roles
from probescope.pipelines.data.loading import load_answer_log, open_table, with_options
from probescope.pipelines.data.named_sets import is_named
from probescope.pipelines.services.audit.answers import with_nulls
from probescope.pipelines.services.audit.score_files import cue_columns
from probescope.pipelines.services.audit.statements import ScoredStatements
from probescope.pipelines.services.exchange.named_probe import NamedProbe
from probescope.probes.arrays import Floats


def are_transcripts(source: QuestionSource, reading: Mapping[str, Any], wanted: bool) -> bool:
    """Conversations that also make an answer log are one, unless transcripts are `wanted`."""
    if is_named(source.data):
        return False
    chosen = reading.get("columns", {})
    if chosen.keys() - ROLES["statements"].keys():
        return False
    opened = source.model_copy(update={"encoding": reading.get("encoding")})
    if "messages" not in find_roles(open_table(opened, chosen, ()), "statements", chosen).columns:
        return False
    if wanted:
        return True
    try:
        load_answer_log(with_options({"answers": [source]}, reading)["answers"][0], 0)
    except ProbescopeError:
        return True
    return False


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
        f"On {scored.name}, an answer is a transcript's span '{scored.span}', and a question is a "
        f"group of conversations. Correct means “{true}”, and wrong means “{false}”."
    )


def _numbers(name: str, examples: Sequence[Example]) -> Floats | None:
    cells = given_columns(name, examples)
    return None if cells is None else pd.to_numeric(np.array(cells, object), errors="coerce") * 1.0
