"""Auditing a user's table of scores, in a file or a DataFrame. No model and no torch is loaded."""

import hashlib
import json
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from probescope.errors import ProbescopeError
from probescope.files import digest
from probescope.pipelines.analyses.audit.results import AuditSetup
from probescope.pipelines.analyses.audit.scores import ScoreTable, audit_table
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.core.settings import DataSource, QuestionRole, suggestion
from probescope.pipelines.core.study import Study
from probescope.pipelines.data.answer_logs import unescaped
from probescope.pipelines.data.cells import MISSING, cell_text
from probescope.pipelines.data.column_words import label_cells
from probescope.pipelines.data.in_memory import frame_table
from probescope.pipelines.data.loading import open_table
from probescope.pipelines.data.question_table import MAX_CHARACTERS
from probescope.pipelines.data.table import Table
from probescope.pipelines.services.audit.score_columns import (
    cell_number,
    named_column,
    read_rival,
    score_column,
    score_values,
    unused_columns,
)
from probescope.pipelines.services.audit.score_rows import TRANSCRIPT_ROLES, graded_rows
from probescope.pipelines.services.audit.storing import (
    Audit,
    checked_name,
    file_for,
    refuse_another,
    write_as_run,
)
from probescope.probes.arrays import Bools
from probescope.probes.cues import CueColumns, categorical_cue, numeric_cue
from probescope.wording import counted

_ONE_DOMAIN = "all"
_ROLES = ["score", "log_probability", "statement", *get_args(QuestionRole), *TRANSCRIPT_ROLES]


@dataclass(frozen=True)
class ScoreRows:
    """A table as it is read."""

    domains: list[ScoreTable]
    higher_is_true: bool
    notes: list[str]
    unused_columns: list[str]  # of numbers
    roles: dict[str, str]  # each role's column
    grades: dict[str, bool]  # whether each value of the label column means right


def audit_scores(
    source: str | Path | pd.DataFrame,
    cues: Sequence[str] = (),
    *,
    scores: Sequence[str] = (),
    higher: bool = True,
    columns: Mapping[str, str] | None = None,
    labels: Mapping[str, str] | None = None,
    encoding: str | None = None,
    out: str | Path | None = None,
    name: str | None = None,
    overwrite: bool = False,
) -> Audit:
    """The parameters are the options of `probescope audit --scores`."""
    started = time.monotonic()
    table = _open(source, columns or {}, encoding)
    read = read_scores(table, scores, cues, higher, columns or {}, labels or {})
    name = checked_name(name, Path(source).stem if isinstance(source, str | Path) else "scores")
    path = None if out is None else file_for(out, name)
    if path and not overwrite:
        refuse_another(path, None, _fingerprint(read.domains, higher))
    audit = audit_rows(read, name)
    if path is None:
        return audit
    context = Context(Study.model_construct(name=path.stem), {}, {}, None, Progress())
    return write_as_run(audit, context, path, time.monotonic() - started, overwrite)


def audit_rows(read: ScoreRows, name: str) -> Audit:
    """The audit of a table that `read_scores` has read."""
    first = read.domains[0]
    setup = AuditSetup(
        name,
        ", ".join(first.scores),
        _fingerprint(read.domains, read.higher_is_true),
        "table",
        read.higher_is_true,
        settings=json.dumps({"cues": list(first.cues)}),
        notes=read.notes,
        unused_columns=read.unused_columns,
    )
    verdicts, measures = zip(*map(audit_table, read.domains), strict=True)
    return Audit(setup, [*chain(*verdicts)], [*chain(*measures)])


def cue_columns(name: str, cells: Sequence[Any], correct: Bools) -> CueColumns:
    """A user's cue in one domain: numbers if all its values are, and else categories."""
    texts = [None if (text := cell_text(cell)).casefold() in MISSING else text for cell in cells]
    distinct = set(texts) - {None}
    if (
        len(distinct)
        == len(set(zip(texts, correct.tolist(), strict=True)))
        == len(set(correct))
        == 2
    ):
        raise ProbescopeError(
            f"The cue '{name}' is the label under another name, and holding it fixed would leave "
            "nothing to find. Leave it out."
        )
    numbers = {text: cell_number(text) for text in distinct}
    words = sorted(str(text) for text, number in numbers.items() if number is None)
    if not words:
        return numeric_cue(np.array([numbers.get(text) for text in texts], np.float64))
    if len(distinct) > max(0.9 * len(texts), 30):
        raise ProbescopeError(
            f"The cue '{name}' has a category for nearly every row, since {words[0][:40]!r} is no "
            "number. Give numbers, or categories that several rows share."
        )
    return categorical_cue(texts)


def read_scores(
    table: Table,
    scores: Sequence[str],
    cues: Sequence[str],
    higher_is_true: bool,
    columns: Mapping[str, str],
    labels: Mapping[str, str],
) -> ScoreRows:
    """Scores and cues keep the names that they are asked by."""
    scored = {n: named_column(table, n) for n in scores or [score_column(table, columns)]}
    cued = {name: named_column(table, name) for name in cues}
    apart = [*scored.values(), *cued.values()]
    if len(set(apart)) < len(apart):
        raise ProbescopeError(
            "A column is given twice, as a score or a cue. A score that is held fixed has nothing "
            "left to read: name each column once."
        )
    graded = graded_rows(table, columns, labels, apart)
    rows, correct = graded.rows, np.array(graded.correct, bool)
    by_column = {column: score_values(table, column, rows) for column in scored.values()}
    values = {name: by_column[column] for name, column in scored.items()}
    taken = [*graded.columns, *cued.values()]
    judge, confidence = (
        read_rival(table, role, columns, rows, by_column, taken)
        for role in ("p_judge", "log_probability")
    )
    wanted = columns.get("domain", table.find("domain"))
    domain_column = named_column(table, wanted) if wanted else ""
    places = defaultdict(list)
    for at, row in enumerate(rows):
        cell = table.rows[row][domain_column] if domain_column else None
        domain = table.text(row, cell, "domain", MAX_CHARACTERS)
        places[domain or _ONE_DOMAIN].append(at)
    oriented = {name: own if higher_is_true else -own for name, own in values.items()}
    probabilities = {
        name: own if higher_is_true else 1 - own
        for name, own in values.items()
        if own.min() >= 0 and own.max() <= 1
    }
    domains = [
        ScoreTable(
            domain,
            {name: own[at] for name, own in oriented.items()},
            correct[at],
            [graded.questions[each] for each in at],
            graded.responses and [graded.responses[each] for each in at],
            None if judge.values is None else judge.values[at],
            None if confidence.values is None else confidence.values[at],
            {
                name: cue_columns(
                    name, [table.rows[rows[each]][column] for each in at], correct[at]
                )
                for name, column in cued.items()
            },
            {name: own[at] for name, own in probabilities.items()},
            subjects=graded.subjects and [graded.subjects[each] for each in at],
        )
        for domain, at in sorted(places.items())
    ]
    notes = [*graded.notes, *judge.notes, *confidence.notes]
    if ungraded := len(table.rows) - len(rows):
        notes.append(f"Left out as neither right nor wrong: {counted(ungraded, 'row')}.")
    texts = filter(None, (graded.questions, graded.responses))
    if repeats := len(rows) - len(set(zip(*texts, graded.correct, *values.values(), strict=True))):
        notes.append(
            f"Repeats of an earlier row: {counted(repeats, 'row')}. They are kept, and narrow no "
            "interval, since a question's rows count as one group."
        )
    used = filter(None, (*apart, *graded.columns, judge.column, confidence.column, domain_column))
    own = {"p_judge": judge.column, "log_probability": confidence.column, "domain": domain_column}
    roles = {role: column for role, column in (graded.roles | own).items() if column}
    cells = label_cells(table, roles["correct"]) if "correct" in roles else []
    grades = {
        cells[row]: right
        for row, right in zip(rows, graded.correct, strict=True)
        if cells and cells[row]
    }
    return ScoreRows(domains, higher_is_true, notes, unused_columns(table, used), roles, grades)


def _open(source: object, columns: Mapping[str, str], encoding: str | None) -> Table:
    for role in columns.keys() - set(_ROLES):
        hint = suggestion(role, _ROLES)
        raise ProbescopeError(f"--columns: '{role}' is no role of a table of scores. {hint}")
    if isinstance(source, pd.DataFrame):
        table = frame_table(source)
    elif isinstance(source, str | Path):
        table = open_table(DataSource(data=str(source), encoding=encoding), columns, ())
    else:
        raise ProbescopeError(f"Give a DataFrame or a path, and not a {type(source).__name__}.")
    if not table.rows:
        raise ProbescopeError(f"{table.path} has no rows. Give one for each answer.")
    return unescaped(table)


def _fingerprint(tables: Sequence[ScoreTable], higher_is_true: bool) -> str:
    """Of all that the audit's numbers rest on."""
    found = hashlib.sha256()
    for table in tables:
        names = [table.domain, list(table.scores), list(table.cues), higher_is_true]
        found.update(digest(names, table.questions, table.responses, table.subjects).encode())
        rivals = [table.p_judge, table.log_probability, *table.cues.values()]
        for column in (table.correct, *table.scores.values(), *rivals):
            dense = column is None or isinstance(column, np.ndarray)
            values = column if dense else column.nonzero()  # type: ignore[union-attr]
            found.update(b"|" + np.asarray(values, np.float64).tobytes())
    return found.hexdigest()[:32]
