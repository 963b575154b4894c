"""Auditing a user's table of scores, in a file or a DataFrame. No model and no torch is loaded."""

import hashlib
import json
import math
import re
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pandas as pd

from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.audit.results import AuditSetup
from probescope.pipelines.analyses.audit.scores import ScoreTable, audit_table
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.examples import Label
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.core.settings import DataSource, QuestionRole, suggestion
from probescope.pipelines.core.study import Study
from probescope.pipelines.data.answer_logs import unescaped
from probescope.pipelines.data.cells import MISSING, cell_text
from probescope.pipelines.data.column_roles import ROLES
from probescope.pipelines.data.grading import grade
from probescope.pipelines.data.in_memory import frame_table
from probescope.pipelines.data.labels import read_labels
from probescope.pipelines.data.loading import open_table
from probescope.pipelines.data.question_table import QuestionTable, free_references
from probescope.pipelines.data.table import Table
from probescope.pipelines.services.audit.storing import (
    Audit,
    checked_name,
    file_for,
    refuse_another,
    write_as_run,
)
from probescope.probes.arrays import Bools, Floats
from probescope.probes.cues import CueColumns, categorical_cue, numeric_cue
from probescope.wording import counted

_ONE_DOMAIN = "all"
# The roles that a table of scores has beyond those of an answer log, with their usual names.
_NUMBERS = {
    "score": r"(.*_)?scores?(_.*)?",
    "log_probability": r"(.*_)?log_?(p|probs?|probability|likelihood)(_(mean|avg|sum))?",
}
_WOULD_DECIDE = {
    "score": "It is what the audit is about. Name it with --score COLUMN.",
    "correct": "It says which answers are right, and so decides whether the score follows "
    "correctness. Add it with 1 or 0, add a 'reference' to grade against, or name it: --columns "
    "correct=NAME.",
    "question": "It says which rows belong together, and so decides how wide the intervals are, "
    "and whether the score only reads the question. Add it, or name it: --columns question=NAME.",
}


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
    tables, notes = _read(source, scores, cues, higher, columns or {}, labels or {}, encoding)
    name = checked_name(name, Path(source).stem if isinstance(source, str | Path) else "scores")
    first = np.concatenate([next(iter(table.scores.values())) for table in tables])
    fingerprint = hashlib.sha256(np.sort(np.abs(first)).tobytes()).hexdigest()[:32]
    path = None if out is None else file_for(out, name)
    if path and not overwrite:
        refuse_another(path, None, fingerprint)
    settings = json.dumps({"cues": list(cues)})
    named = ", ".join(tables[0].scores)
    setup = AuditSetup(name, named, fingerprint, "table", higher, settings=settings, notes=notes)
    verdicts, measures = zip(*map(audit_table, tables), strict=True)
    audit = Audit(setup, [*chain(*verdicts)], [*chain(*measures)])
    if path is None:
        return audit
    context = Context(Study.model_construct(name=path.stem), {}, {}, None, Progress())
    return write_as_run(audit, context, path, time.monotonic() - started)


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
    numbers = {text: _number(text) for text in distinct}
    words = sorted(str(text) for text, number in numbers.items() if number is None)
    if not words:
        return numeric_cue(np.array([numbers.get(text) for text in texts], np.float64))
    if len(distinct) > max(0.9 * len(texts), 30):
        raise ProbescopeError(
            f"The cue '{name}' has a category for nearly every row, since {words[0][:40]!r} is no "
            "number. Give numbers, or categories that several rows share."
        )
    return categorical_cue(texts)


def _read(
    source: str | Path | pd.DataFrame,
    scores: Sequence[str],
    cues: Sequence[str],
    higher_is_true: bool,
    columns: Mapping[str, str],
    labels: Mapping[str, str],
    encoding: str | None,
) -> tuple[list[ScoreTable], list[str]]:
    """The domains, and notes on how the table was read. Scores keep the names they are asked by."""
    for role in columns.keys() - {*get_args(QuestionRole), *_NUMBERS}:
        hint = suggestion(role, [*_NUMBERS, *get_args(QuestionRole)])
        raise ProbescopeError(f"--columns: '{role}' is no role of a table of scores. {hint}")
    table = _open(source, columns, encoding)
    names = scores or [_numeric_column(table, "score", columns) or ""]
    if not all(names):
        raise table.lacks("'score' column", _WOULD_DECIDE["score"])
    score_columns = {name: _column(table, name) for name in names}
    cued = {name: _column(table, name) for name in cues}
    log = _by_role(table, columns, [*score_columns.values()], [*cued.values()])
    grades, notes = _grades(log, labels)
    rows = [row for row, correct in enumerate(grades) if correct is not None]
    if not rows:
        raise ProbescopeError(f"{table.path} has no row that is graded right or wrong. Grade some.")

    values = {name: _scores(table, column, rows) for name, column in score_columns.items()}
    judge, confidence = (
        log.columns.get("p_judge"),
        _numeric_column(table, "log_probability", columns),
    )
    p_judge = _numbers(table, judge, rows) if judge else None
    log_probability = _numbers(table, confidence, rows) if confidence else None
    for at in () if p_judge is None else np.flatnonzero((p_judge < 0) | (p_judge > 1)).tolist():
        said = cell_text(table.rows[rows[at]][str(judge)])
        raise table.fault(
            rows[at], f"'{judge}' is {said}. Give a probability from 0 to 1, or nothing."
        )

    correct = np.array([grades[row] for row in rows], bool)
    spellings: dict[str, str] = {}
    asked = (log.question(row) for row in rows)
    questions = [spellings.setdefault(" ".join(text.casefold().split()), text) for text in asked]
    responses = [log.text(row, "response") for row in rows]
    places = defaultdict(list)
    for at, row in enumerate(rows):
        places[log.text(row, "domain") or _ONE_DOMAIN].append(at)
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
            [questions[each] for each in at],
            [responses[each] for each in at] if "response" in log.columns else None,
            None if p_judge is None else p_judge[at],
            None if log_probability is None else log_probability[at],
            {
                name: cue_columns(
                    name, [table.rows[rows[each]][column] for each in at], correct[at]
                )
                for name, column in cued.items()
            },
            {name: own[at] for name, own in probabilities.items()},
        )
        for domain, at in sorted(places.items())
    ]
    if ungraded := len(grades) - len(rows):
        notes.append(f"Left out as neither right nor wrong: {counted(ungraded, 'row')}.")
    distinct = set(zip(questions, responses, correct.tolist(), *values.values(), strict=True))
    if repeats := len(rows) - len(distinct):
        notes.append(
            f"Repeats of an earlier row: {counted(repeats, 'row')}. They are kept, and narrow no "
            "interval, since a question's rows count as one group."
        )
    read = {role: log.columns.get(role) for role in ("correct", "question", "response", "p_judge")}
    read["log_probability"] = confidence
    if renamed := [
        f"'{name}' as {role}" for role, name in read.items() if name not in (None, role)
    ]:
        notes.append(f"Columns were read so: {', '.join(renamed)}.")
    return domains, notes


def _open(source: object, columns: Mapping[str, str], encoding: str | None) -> Table:
    if isinstance(source, pd.DataFrame):
        table = frame_table(source)
    elif isinstance(source, str | Path):
        table = open_table(DataSource(data=str(source), encoding=encoding), columns, ())
    else:
        raise ProbescopeError(f"Give a DataFrame or a path, and not a {type(source).__name__}.")
    if not table.rows:
        raise ProbescopeError(f"{table.path} has no rows. Give one for each answer.")
    return unescaped(table)


def _column(table: Table, name: str) -> str:
    if column := table.find(name):
        return column
    hint = suggestion(name, list(table.columns[:50]))
    raise ProbescopeError(f"{table.path} has no column '{name}'. {hint}")


def _numeric_column(table: Table, role: str, chosen: Mapping[str, str]) -> str | None:
    """The one that the user names, else the one of that name, else the only one that fits."""
    if role in chosen:
        return _column(table, chosen[role]) if chosen[role] else None
    named = (column for column in table.columns if re.fullmatch(_NUMBERS[role], column))
    fitting = [column for column in named if _number(table.first(column)) is not None]
    if len(fitting) > 1 and not table.find(role):
        raise ProbescopeError(
            f"{table.path}: {' or '.join(map(repr, fitting[:10]))} could be the '{role}' column. "
            f"Name it, as in --columns {role}={fitting[0]}."
            + " To compare several, give --score for each."
            * (role == "score")
        )
    return table.find(role) or next(iter(fitting), None)


def _by_role(
    table: Table, chosen: Mapping[Any, str], scores: list[str], cues: list[str]
) -> QuestionTable:
    """Scores and cues take no part in finding the label. A score may be the judgement itself."""
    if len(set(scores + cues)) < len(scores + cues):
        raise ProbescopeError(
            "A column is given twice, as a score or a cue. A score that is held fixed has nothing "
            "left to read: name each column once."
        )
    chosen = {role: name for role, name in chosen.items() if role not in _NUMBERS}
    usual = (name for names in ROLES["answers"].values() for name in names)
    spoken_for = set(map(table.find, [*chosen.values(), *usual]))
    apart = table.besides(set(scores + cues) - spoken_for)
    log = QuestionTable(replace(table, columns=tuple(apart)), chosen, log=True)
    log.roles.require()
    if (label := log.columns.get("correct")) in scores + cues:
        raise ProbescopeError(
            f"{table.path}: '{label}' is the label, so it can be neither a score nor a cue. Name "
            "another column, or another label, with --columns correct=NAME."
        )
    if "question" not in log.columns:
        raise table.lacks("'question' column", _WOULD_DECIDE["question"])
    if "correct" not in log.columns and not {"reference", "response"} <= log.columns.keys():
        raise table.lacks("'correct' column", _WOULD_DECIDE["correct"])
    return log


def _grades(log: QuestionTable, labels: Mapping[str, Any]) -> tuple[list[bool | None], list[str]]:
    if not set(labels.values()) <= set(get_args(Label)):
        raise ProbescopeError("--labels: write VALUE=MEANING, with true, false or neither.")
    if "correct" in log.columns:
        found = read_labels(log.roles, "correct", labels)
        return [{"true": True, "false": False}.get(x or "") for x in found.values], found.notes
    kind, references = free_references(log, range(len(log)), None)
    grades = [
        grade(kind, log.text(row, "response"), own).correct if own else None
        for row, own in references.items()
    ]
    return grades, [f"The responses were graded against '{log.columns['reference']}'."]


def _scores(table: Table, column: str, rows: Sequence[int]) -> Floats:
    values = _numbers(table, column, rows)
    for at in np.flatnonzero(~np.isfinite(values)).tolist():
        said = cell_text(table.rows[rows[at]][column]) or "empty"
        raise table.fault(
            rows[at], f"the score '{column}' is {said}. Give a finite number, or delete the row."
        )
    if not np.ptp(values):
        raise table.fault(
            rows[0],
            f"the score '{column}' is constant: it is {values[0]:g} here and in every other row. "
            "Check how it was made, or name another with --score.",
        )
    return values


def _numbers(table: Table, column: str, rows: Sequence[int]) -> Floats:
    values = [_number(table.rows[row][column]) for row in rows]
    if None in values:
        row = rows[values.index(None)]
        said = cell_text(table.rows[row][column])[:40]
        raise table.fault(row, f"'{column}' is {said!r}, which is no number. Correct it.")
    return np.array(values, np.float64)


def _number(cell: Any) -> float | None:
    """NaN for a missing value, and None for one that is no number."""
    text = cell_text(cell).casefold()
    if text in MISSING:
        return math.nan
    try:
        return float(
            {"true": "1", "false": "0"}.get(text) or text.replace(",", ".").replace("\u2212", "-")
        )
    except ValueError:
        return None
