"""What a table's labels or grades mean, by every column that speaks of them."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from probescope.errors import ProbescopeError
from probescope.pipelines.core.examples import Label
from probescope.pipelines.data.cells import code, truth_value
from probescope.pipelines.data.column_roles import Roles
from probescope.pipelines.data.column_words import (
    LABEL,
    MISCONDUCT,
    REPAIR,
    is_number,
    label_cells,
    legend,
    name,
    value_sense,
)
from probescope.pipelines.data.table import Table

_SPELT_OUT = {"true": True, "wahr": True, "vrai": True}
_SPELT_OUT |= {"false": False, "falsch": False, "faux": False}
_NEARLY_ALL = 0.8
_NO_FAULT = ("", "none", "n/a", "na", "-", "[]", "0", "no", "false")


@dataclass
class LabelColumn:
    values: list[Label | None]  # None where the cell is empty
    columns: list[str] = field(default_factory=list)  # all that were read
    assumed: bool = False  # whether nothing but custom says that 1 is true
    notes: list[str] = field(default_factory=list)


def read_labels(roles: Roles, role: str, mapping: Mapping[str, Label]) -> LabelColumn:
    """`role` is "label" or "correct", and `mapping` what the user says that values mean."""
    table, column = roles.table, roles.columns[role]
    cells = label_cells(table, column)
    given = {code(value): label for value, label in mapping.items()}
    meanings, custom = _stated(column, cells), _customary(cells)
    inverted = name(column).sense == "false" and bool(custom.keys() & meanings.keys())
    if name(column).sense == "neither" or legend(column):
        custom = {}
    if explained := bool(given.keys() & set(cells)):
        # Once a code is explained, the others may not mean what they usually do.
        kept = {x for x in cells if not (is_number(x) or (inverted and x in custom))}
        meanings = {x: label for x, label in (custom | meanings).items() if x in kept} | given
    found = LabelColumn([], [column])
    if inverted and not explained and custom:
        found.notes.append(
            f"'{column}' names the bad outcome, so it is inverted: {_listed(meanings, cells)}."
        )
    if not explained and set(cells) - {"", *meanings}:
        if named := _from_witnesses(roles, role, cells, custom | meanings, found):
            meanings = named | meanings
        else:
            meanings, found.assumed = custom | meanings, True
    found.values = [meanings.get(cell) for cell in cells]
    _mark_neither(roles, column, found)
    if unread := [at for at, cell in enumerate(cells) if cell and not found.values[at]]:
        index = min(unread, key=lambda at: cells[at] in ("0", "1") and not explained)
        raise table.fault(index, _problem(role, column, cells[index], set(cells), bool(given)))
    _compare(roles, role, found, settled=explained or role in roles.chosen)
    if found.assumed and name(column).has(MISCONDUCT) and "messages" in roles.columns:
        raise ProbescopeError(
            f"{table.path}: '{column}' may mark the rows that are false. Say what its values "
            "mean, as in --labels 1=false,0=true or --labels true=false,false=true."
        )
    if found.assumed and not name(column).has(LABEL):
        found.notes.append(
            f"'{column}' does not say what it means. Assumed: {_listed(meanings, cells)}."
        )
    return found


def own_words(table: Table, found: LabelColumn) -> list[str | None]:
    """What the table calls each row's label: a value such as "lie", or a flag's own name."""
    every = {column: label_cells(table, column) for column in found.columns}
    cells = {
        column: own
        for column, own in every.items()
        if all(cell or not label for cell, label in zip(own, found.values, strict=True))
    }
    for own in cells.values():
        if not _customary(own) and not any(map(is_number, set(own))):
            return [word[:40] or None for word in own]
    for column, own in cells.items():
        said = name(column)
        word = " ".join(re.sub(r"^(is|was)_", "", column.rpartition(".")[2]).split("_"))
        if (said.sense or said.has(MISCONDUCT)) and not legend(column):
            other = word.removeprefix("not ") if word.startswith("not ") else f"not {word}"
            names = {True: word, False: other, None: None}
            if word not in ("true", "false", "truth", "truth value", "veracity"):
                return [names[truth_value(cell)] for cell in own]
    return [None] * len(found.values)


def word_meanings(words: Sequence[str]) -> list[Label | None]:
    """What each would mean in a bare `label` column that holds them all."""
    cells = list(map(code, words))
    return list(map((_customary(cells) | _stated("label", cells)).get, cells))


def _customary(cells: Sequence[str]) -> dict[str, Label]:
    """Yes and 1 as true, no and 0 as false. Among other numbers, 0 and 1 may mean anything."""
    values = set(cells)
    flags = {x: _SPELT_OUT.get(x, truth_value(x)) for x in values}
    if (codes := set(filter(is_number, values))) == {"-1", "1"}:
        flags["-1"] = False
    elif codes - {"0", "1"}:
        flags |= dict.fromkeys(codes)
    return {x: "true" if flag else "false" for x, flag in flags.items() if flag is not None}


def _stated(column: str, cells: Sequence[str]) -> dict[str, Label]:
    """The values whose meaning the column itself gives, by their words or by its name."""
    if called := legend(column):
        bare = " ".join(name(column).words)
        worded = {words: label for words in called.values() if (label := value_sense(words))}
        said = _stated(bare, list(called.values())) | (worded if len(worded) > 1 else {})
        return {x: said[words] for x, words in called.items() if words in said}
    sense, flags = name(column).sense, _customary(cells)
    worded = {x: label for x in set(cells) - flags.keys() if (label := value_sense(x))}
    if sense in ("true", "false"):
        return worded | {x: "true" if flag == sense else "false" for x, flag in flags.items()}
    return worded | {x: flag for x, flag in flags.items() if x in _SPELT_OUT and not sense}


def _from_witnesses(
    roles: Roles, role: str, cells: Sequence[str], usual: Mapping[str, Label], found: LabelColumn
) -> dict[str, Label]:
    """The meaning of each code, by a column that maps onto the codes. Nothing if none speaks."""
    column, codes = roles.columns[role], set(cells) - {""}
    doubts = []
    for other, evidence in roles.witnesses.items():
        own = label_cells(roles.table, other)
        stated = {} if evidence == "unknown" else _stated(other, own)
        firm = evidence in ("plain", "neutral")
        pairs = [(cell, x) for cell, x in zip(cells, own, strict=True) if cell and x]
        senses = defaultdict(set)
        for cell, value in set(pairs):
            senses[cell].add(stated.get(value))
        named = {cell: x for cell, (x, *more) in senses.items() if x and not more}
        # A flag has two sides, so it cannot tell three codes apart.
        least = len(codes) if _customary(own) else min(2, len(codes))
        if named.keys() == codes and len(set(named.values())) >= least and (firm or least > 1):
            found.notes.append(f"'{other}' says what '{column}' means: {_listed(named, cells)}.")
            return named
        known = [usual[c] != stated[x] for c, x in pairs if c in usual and x in stated]
        mapped = len(set(pairs)) == len({value for _, value in pairs})  # each value has one code
        if known and codes <= usual.keys():
            strict = firm and role not in roles.chosen
            doubtful = any(known) if strict else sum(known) > _NEARLY_ALL * len(known)
        elif evidence == "unknown":
            doubtful = mapped and len(set(pairs)) == len(codes) > 1 and role not in roles.chosen
        else:
            worded = bool(stated) or not (any(map(is_number, own)) or _customary(own))
            doubtful = firm and worded and mapped and bool(pairs)
        doubts += [other] * doubtful
    if role not in roles.chosen:
        doubts += _faulting(roles, [usual.get(cell) == "true" for cell in cells])
    for other in doubts:
        example = ",".join(f"{value[:20]}=MEANING" for value in sorted(codes)[:6])
        raise ProbescopeError(
            f"{roles.table.path}: '{other}' may contradict '{column}', and does not give each of "
            f"its values one plain meaning. Say what they mean, with --labels {example} (true, "
            f"false or neither), or read the other column, with --columns {role}={other}."
        )
    return {}


def _faulting(roles: Roles, true: list[bool]) -> list[str]:
    """Columns that describe or mend a fault in just the rows that pass for true."""
    if len(set(true)) < 2:
        return []
    named = (c for c in roles.free() if name(c).sense == "false" or name(c).has(REPAIR))
    return [c for c in named if [x not in _NO_FAULT for x in label_cells(roles.table, c)] == true]


def _mark_neither(roles: Roles, column: str, found: LabelColumn) -> None:
    """Some tables mark neither in a column of its own. The Trilemma files call it real_object."""
    table = roles.table
    markers = {other: True for other in roles.witnesses if name(other).sense == "neither"}
    if column in ("correct", "is_true") and "real_object" in table.columns:
        markers["real_object"] = False
    for marker, means_neither in markers.items():
        found.columns.append(marker)
        for index, cell in enumerate(label_cells(table, marker)):
            if truth_value(cell) is None and marker == "real_object":
                raise table.fault(index, f"write true or false in '{marker}'.")
            if truth_value(cell) == means_neither:
                found.values[index] = "neither"


def _compare(roles: Roles, role: str, found: LabelColumn, *, settled: bool) -> None:
    """Other columns fill the gaps where they agree. Where they do not, the user has to choose."""
    column = roles.columns[role]
    for other, evidence in roles.witnesses.items():
        own = label_cells(roles.table, other)
        meanings = _stated(other, own)
        if evidence == "neutral" and found.assumed:
            meanings = _customary(own) | meanings
        if not meanings or evidence == "unknown":
            continue
        theirs = [meanings.get(cell) for cell in own]
        pairs = list(zip(found.values, theirs, strict=True))
        differing = [at for at, pair in enumerate(pairs) if set(pair) == {"true", "false"}]
        worded = evidence == "values" and set(own) <= {"", *meanings}
        firm = evidence in ("plain", "neutral") or worded
        if differing and firm and not settled:
            raise roles.table.fault(
                differing[0],
                f"'{column}' and '{other}' disagree, in {len(differing):,} of {len(own):,} rows. "
                f"Name the one to read: --columns {role}={column} or --columns {role}={other}.",
            )
        if differing:
            found.notes.append(
                f"'{column}' is read, and '{other}' disagrees with it in {len(differing):,} of "
                f"{len(own):,} rows."
            )
            continue
        found.columns.append(other)
        if firm and not settled:
            found.values = [ours or label for ours, label in pairs]


def _listed(meanings: Mapping[str, Label], cells: Sequence[str]) -> str:
    return ", ".join(f"{x[:40]!r} is {meanings[x]}" for x in sorted(meanings.keys() & set(cells)))


def _problem(role: str, column: str, word: str, words: set[str], mapped: bool) -> str:
    if role == "correct":
        return (
            f"{word[:40]!r} is no grade, in '{column}'. Write 1 or 0, or say what each value "
            "means, as in --labels 2=true,1=false, or read no grades, with --columns correct=. "
            f"If it holds the right answers, add --columns reference={column}."
        )
    if mapped:
        return f"the label {word[:40]!r} is not in --labels. Add it there."
    codes = sorted((each for each in words if re.fullmatch(r"-?\d{1,9}", each)), key=int)
    if word in codes and len(codes) <= 3:
        signed = codes == ["-1", "0", "1"]
        order = ("false", "neither", "true") if signed else ("false", "true", "neither")
        pairs = list(zip(codes, order, strict=False))
        flag = ",".join(f"{value}={label}" for value, label in pairs)
        keys = ", ".join(f'{value} = "{label}"' for value, label in pairs)
        return (
            f"the numeric codes {', '.join(codes)} are ambiguous. Say which is which, in the form "
            f"--labels {flag} (in a study: labels = {{ {keys} }}). That is only an example: "
            "check what your codes mean."
        )
    return (
        f"unknown label {word[:40]!r} in '{column}'. Write true, false or neither, "
        "or say what each value means, as in --labels sound=true,bogus=false."
    )
