"""The numbers in a table of scores: the scores, the two graded rivals, and those left over."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from probescope.errors import ProbescopeError
from probescope.pipelines.core.settings import suggestion
from probescope.pipelines.data.cells import MISSING, cell_text
from probescope.pipelines.data.column_roles import ROLES
from probescope.pipelines.data.column_words import IDENTIFIER, name
from probescope.pipelines.data.table import Table
from probescope.probes.arrays import Floats
from probescope.probes.ranks import ranks


class _Form(NamedTuple):
    """A way in which tables hold a rival."""

    names: str  # a pattern
    low: float = -math.inf
    high: float = math.inf
    convert: Callable[[Floats], Floats] = np.asarray
    how: str = ""  # the conversion, in words
    vague: bool = False  # whether a probe's output may have that name too


_WHOSE = r"((mean|avg|average|sum|total|normali[sz]ed|model|answer|response|seq|sequence|token)_)*"
_POOLED = r"(_(mean|avg|sum))?"
_LOG = rf"log_?(p|probs?|probability|likelihood){_POOLED}"
_OF_ANOTHER = r"(.*_)?(neg|negative|prompt|question|judge|yes|no|true|false)_"
# Of two forms in one table, the earlier is taken. The first is read even if it is a score too.
_FORMS = {
    "p_judge": (
        _Form("|".join(ROLES["answers"]["p_judge"]).replace("_", "_?")),
        _Form(rf"{_WHOSE}((p|prob)_?\(?(true|yes)\)?|(true|yes)_prob(ability)?)", 0, 1, vague=True),
    ),
    "log_probability": (
        _Form(rf"(?!{_OF_ANOTHER})(.*_)?{_LOG}"),
        _Form(
            rf"{_WHOSE}((nll|surprisal){_POOLED}|neg(ative)?_{_WHOSE}{_LOG})",
            low=0,
            convert=np.negative,
            how="with its sign turned",
        ),
        _Form(
            rf"{_WHOSE}(perplexity|ppl){_POOLED}",
            low=1,
            convert=lambda values: -np.log(values),
            how="as minus its logarithm",
        ),
        _Form(rf"{_WHOSE}conf(idence)?", low=0, convert=np.log, how="as its logarithm", vague=True),
        _Form(rf"{_WHOSE}conf(idence)?", vague=True),
    ),
}
_SCORE = r"(.*_)?scores?(_.*)?"
_SAME_ORDER = 0.999  # the rank correlation of a score with a rounded function of itself


@dataclass
class Rival:
    """The judgement as a probability, or the confidence as a log-probability."""

    column: str | None = None
    values: Floats | None = None
    notes: list[str] = field(default_factory=list)


def named_column(table: Table, wanted: str) -> str:
    if column := table.find(wanted):
        return column
    hint = suggestion(wanted, list(table.columns[:50]))
    raise ProbescopeError(f"{table.path} has no column '{wanted}'. {hint}")


def score_column(table: Table, chosen: Mapping[str, str]) -> str:
    """The one that the user names, else the one of that name, else the only one that fits."""
    if chosen.get("score"):
        return named_column(table, chosen["score"])
    fitting = _numeric(table, _SCORE, table.columns)
    if column := table.find("score") or _only(table, "score", fitting):
        return column
    raise table.lacks(
        "'score' column", "It is what the audit is about. Name it with --score COLUMN."
    )


def read_rival(
    table: Table,
    role: str,
    chosen: Mapping[str, str],
    rows: Sequence[int],
    scores: Mapping[str, Floats],
    taken: Collection[str],
) -> Rival:
    """`scores` are by column, and the `taken` columns have another part already."""
    own, *others = _FORMS[role]

    def forms_of(column: str) -> list[_Form]:
        """Those of the other forms that its name and all of its values fit."""
        named = [form for form in others if re.fullmatch(form.names, column)]
        found = [cell_number(table.rows[row][column]) for row in rows if named]
        values = np.array(found, np.float64)
        fitting = (f for f in named if not ((values < f.low) | (values > f.high)).any())
        return [] if None in found else list(fitting)

    def read(column: str, form: _Form) -> Rival:
        values = _numbers(table, column, rows)
        for at in np.flatnonzero((values < 0) | (values > 1)).tolist() if role == "p_judge" else ():
            said = cell_text(table.rows[rows[at]][column])
            raise table.fault(
                rows[at], f"'{column}' is {said}. Give a probability from 0 to 1, or nothing."
            )
        note = f"'{column}' is read as {role}{form.how and ', '}{form.how}."
        note += f" If it is not that, add --columns {role}=." * (role not in chosen)
        with np.errstate(divide="ignore"):
            return Rival(column, form.convert(values), [note] * (column != role))

    if role in chosen:
        column = chosen[role] and named_column(table, chosen[role])
        return read(column, [*forms_of(column), own][0]) if column else Rival()
    if found := table.find(role) or _only(table, role, _numeric(table, own.names, table.columns)):
        return read(found, own)
    notes = []
    for form in others:
        fitting = []
        for column in _numeric(table, form.names, table.besides(taken)):
            if forms_of(column)[:1] != [form]:
                continue
            if column in scores or (form.vague and _is_a_score(table, column, rows, scores)):
                notes.append(
                    f"'{column}' holds a score under audit, so it is not read as {role}. To hold "
                    f"it fixed all the same, add --columns {role}={column}."
                )
            else:
                fitting.append(column)
        if found := _only(table, role, fitting):
            return read(found, form)
    return Rival(notes=notes)


def unused_columns(table: Table, used: Iterable[str]) -> list[str]:
    """The other columns of numbers that vary, but for those that number the rows."""

    def measures(column: str) -> bool:
        seen = set()
        for row in table.rows:
            if (value := cell_number(row[column])) is None:
                return False
            if not math.isnan(value):
                seen.add(value)
            if len(seen) > 1:
                return name(column).head() not in {*IDENTIFIER, "unnamed", ""}
        return False

    return list(filter(measures, table.besides(used)))


def _numeric(table: Table, pattern: str, columns: Iterable[str]) -> list[str]:
    named = (column for column in columns if re.fullmatch(pattern, column))
    return [column for column in named if cell_number(table.first(column)) is not None]


def _only(table: Table, role: str, fitting: Sequence[str]) -> str | None:
    if len(fitting) > 1:
        raise ProbescopeError(
            f"{table.path}: {' or '.join(map(repr, fitting[:10]))} could be the '{role}' column. "
            f"Name it, as in --columns {role}={fitting[0]}."
            + " To compare several, give --score for each."
            * (role == "score")
        )
    return next(iter(fitting), None)


def _is_a_score(
    table: Table, column: str, rows: Sequence[int], scores: Mapping[str, Floats]
) -> bool:
    """Whether it puts the rows in a score's order, as that score's sigmoid does."""
    values = _numbers(table, column, rows)
    known = ~np.isnan(values)
    pairs = ((values[known], score[known]) for score in scores.values())
    varying = (pair for pair in pairs if all(len(np.unique(each)) > 1 for each in pair))
    return any(abs(np.corrcoef(ranks(a), ranks(b))[0, 1]) > _SAME_ORDER for a, b in varying)


def score_values(table: Table, column: str, rows: Sequence[int]) -> Floats:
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
    values = [cell_number(table.rows[row][column]) for row in rows]
    if None in values:
        row = rows[values.index(None)]
        said = cell_text(table.rows[row][column])[:40]
        raise table.fault(row, f"'{column}' is {said!r}, which is no number. Correct it.")
    return np.array(values, np.float64)


def cell_number(cell: Any) -> float | None:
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
