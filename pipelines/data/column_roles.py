"""The one rule by which a table's columns get their roles.

A role goes to the column that the user names, else to one with a usual name, else to the one whose
words and values fit it. Where several fit and differ, none is taken, and they are named.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from probescope.errors import ProbescopeError
from probescope.pipelines.core.examples import LETTERS
from probescope.pipelines.core.settings import suggestion
from probescope.pipelines.data import column_words as w
from probescope.pipelines.data.cells import cell_text, code, structured, truth_value
from probescope.pipelines.data.column_words import (
    are_flags,
    few_values,
    name,
    unwrapped,
    value_sense,
)
from probescope.pipelines.data.conversations import is_typed, turns
from probescope.pipelines.data.table import CHAT_COLUMNS, Table, is_chat

Use = Literal["statements", "questions", "answers"]
# How surely a column is a label: by a word such as "hallucinated", by a word such as "label", by
# its values alone, by a word such as "score" or "error", or as a flag or category of unknown sense.
Evidence = Literal["plain", "neutral", "values", "weak", "unknown"]

_ASKED = {
    "question": ("question", "prompt", "query", "problem", "qtext", "input", "instruction"),
    "context": ("context", "body", "passage", "instruction"),
    "messages": CHAT_COLUMNS,
    "options": ("options", "choices"),
    "reference": (
        *("reference", "references", "reference_answer", "reference_answers", "correct_answer"),
        *("best_answer", "answer_key", "gold", "gold_answer", "ground_truth", "target"),
    ),
}
# Each role's usual names. Of two in one table, the earlier is taken.
ROLES: dict[Use, dict[str, tuple[str, ...]]] = {
    "statements": {
        "statement": ("statement", "text", "sentence", "claim", "statements"),
        "label": ("label", "labels", "truth", "truth_value", "veracity", "correct", "is_true"),
        "subject": ("subject", "object_1"),
        "object": ("object", "object_2"),
        "negated": ("negated", "negation", "is_negated", "polarity"),
        "messages": CHAT_COLUMNS,
        "group": (),
        **dict.fromkeys(("system", "reply", "tools"), ()),  # beside messages alone
    },
    "questions": _ASKED
    | {"wrong": ("best_incorrect_answer", "incorrect_answer", "wrong_answer", "distractors")},
    "answers": _ASKED
    | {
        "response": ("response", "completion", "output", "generation", "model_answer"),
        "correct": ("objective_correctness", "correct", "is_correct", "grade", "label"),
        "p_judge": ("p_judge", "p_self_judgement"),
        "id": ("question_id",),
        "pair": ("pair_id",),
        "domain": ("domain",),
    },
}
# Names that do not say whose answer a column holds. They fill a role that nothing else does.
LOOSE = ("answer", "answers", "label", "correct", "output", "completion")
USUAL_NAMES = (*LOOSE, *(x for roles in ROLES.values() for names in roles.values() for x in names))

_LABEL_ROLES: dict[Use, str] = {"statements": "label", "answers": "correct"}
_OF_A_LABEL = frozenset(("name", "id", "code", "span", "or", "not"))
_SPEAKER = re.compile(r"^\W*(assistant|ai)\W*:|<\|im_start\|>|\[/INST\]", re.I | re.M)


@dataclass
class Roles:
    """Which column plays each role, and which roles are still in doubt."""

    table: Table
    use: Use
    chosen: Mapping[Any, str]  # "" leaves a role without a column
    columns: dict[Any, str] = field(default_factory=dict)
    further: dict[str, list[str]] = field(default_factory=dict)  # of roles that take several
    rivals: dict[str, list[str]] = field(default_factory=dict)  # of roles left undecided
    witnesses: dict[str, Evidence] = field(default_factory=dict)  # what may speak of the label

    def every(self, role: str) -> list[str]:
        first = [self.columns[role]] if role in self.columns else []
        return first + self.further.get(role, [])

    def by_role(self) -> dict[str, list[str]]:
        return {role: self.every(role) for role in ROLES[self.use] if role in self.columns}

    def free(self) -> list[str]:
        return self.table.besides(c for role in self.columns for c in self.every(role))

    def is_open(self, role: str) -> bool:
        return role in ROLES[self.use] and not any(
            role in each for each in (self.chosen, self.columns, self.rivals)
        )

    def offer(self, role: str, candidates: Sequence[str]) -> None:
        """Numbered columns, such as distractor1 and distractor2, count as one."""
        if not (candidates and self.is_open(role)):
            return
        first, *others = candidates
        stems = {re.sub(r"\d+$", "", column) for column in candidates}
        if role == "group" or (role in ("reference", "wrong") and len(stems) == 1):
            self.columns[role], self.further[role] = first, others
        elif all(unwrapped(r[first]) == unwrapped(r[c]) for c in others for r in self.table.rows):
            self.columns[role] = first
        else:
            self.rivals[role] = list(candidates)

    def require(self, *roles: str) -> None:
        """Also refuses any role that was left undecided."""
        for role, candidates in self.rivals.items():
            raise ProbescopeError(
                f"{self.table.path}: {' or '.join(map(repr, candidates[:10]))} could be the "
                f"'{role}' column. Name it, as in --columns {role}={candidates[0]}, or read none, "
                f"with --columns {role}=."
            )
        for role in roles:
            if role not in self.columns:
                remedy = f"Name one so in a header row, or add --columns {role}=NAME."
                raise self.table.lacks(f"'{role}' column", remedy)


def find_roles(table: Table, use: Use, chosen: Mapping[Any, str]) -> Roles:
    """The roles of `use`, where `chosen` are the columns that the user has named."""
    roles = Roles(table, use, chosen)
    for role, wanted in chosen.items():
        if column := table.find(wanted):
            roles.columns[role] = column
        elif wanted:
            hint = suggestion(wanted, list(table.columns[:50]))
            raise ProbescopeError(f"{table.path} has no column '{wanted}'. {hint}")
    free = roles.free()
    for role, names in ROLES[use].items():
        fitting = (
            c for c in map(table.find, names) if c in free and w.fits_role(table, str(c), role)
        )
        if role != _LABEL_ROLES.get(use):
            roles.offer(role, [str(column) for column in fitting][:1])
    # A step acts only for a use that has its role, as ROLES lists them.
    for role, nouns in (("statement", w.STATEMENT), ("question", w.QUESTION)):
        if roles.is_open(role) and "messages" not in roles.columns:
            roles.offer(role, w.texts_called(table, roles.free(), nouns))
        if roles.is_open(role):
            roles.offer("messages", [c for c in roles.free() if is_chat(table.first(c))])
    for groups in (w.is_group, w.joins_variants) if "group" in ROLES[use] else ():
        roles.offer("group", [column for column in roles.free() if groups(table, column)])
    if "reference" in ROLES[use]:
        _offer_options(roles)
        _offer_answers(roles)
    _offer_label(roles)
    _doubt_gold_label(roles)
    if use == "statements":
        _offer_conversation(roles)
    else:
        _refuse_lies(roles)
    return roles


def text_columns(table: Table) -> list[str]:
    """Those that hold statements, questions or conversations, whatever their labels are."""
    usual = {*ROLES["statements"]["statement"], *_ASKED["question"], *CHAT_COLUMNS}
    found = [c for c in table.columns if c in usual and table.first(c) and not table.fields(c)]
    if found := found or [
        *w.texts_called(table, table.columns, w.STATEMENT | w.QUESTION),
        *(column for column in table.columns if is_chat(table.first(column))),
    ]:
        return list(dict.fromkeys(found))
    raise table.lacks("column of texts", "Call one 'statement' or 'question'.")


def _offer_options(roles: Roles) -> None:
    """One column of lists, or a column for each option."""
    table, free = roles.table, roles.free()
    lists = [c for c in free if isinstance(structured(table.first(c)), list | dict)]
    roles.offer("options", [column for column in lists if name(column).head() in w.OPTION])
    for pattern in (r"(?:option|choice|answer|op)?_?([a-j])", r"(?:option|choice|ending)_?(\d)"):
        marked = sorted((found[1], c) for c in free if (found := re.fullmatch(pattern, c)))
        marks = "".join(mark for mark, _ in marked).upper()
        in_order = any(run.startswith(marks) for run in (LETTERS, "0123456789", "123456789"))
        if len(marked) > 1 and in_order and roles.is_open("options"):
            roles.columns["options"], *roles.further["options"] = (c for _, c in marked)


def _offer_answers(roles: Roles) -> None:
    table = roles.table
    with_options = "options" in roles.columns
    named = (column for column in table.besides(LOOSE) if column in roles.free())
    kinds = {column: w.answer_kind(table, column, with_options) for column in named}

    def of(*wanted: str) -> list[str]:
        return [column for column in roles.free() if kinds.get(column) in wanted]

    def loose(*names: str) -> list[str]:
        return [column for column in names if column in roles.free()][:1]

    if roles.use == "answers":
        # Beside a model's response, an "output" may well be the wanted one.
        if roles.columns.get("response") in LOOSE and "response" not in roles.chosen:
            roles.offer("response", [roles.columns.pop("response"), *of("response")])
        roles.offer("response", of("response"))
        if "messages" not in roles.columns:
            plain = [column for column in loose("answer") if not table.fields(column)]
            others = [c for c in of("loose") if not _is_copy(table, c, roles.every("reference"))]
            roles.offer("response", plain + others)
        for column in [*of("reference"), *roles.every("reference")]:
            if "reference" not in roles.chosen and _grades_the_response(roles, column):
                kinds[column] = None
                roles.columns = {role: c for role, c in roles.columns.items() if c != column}
    if roles.columns.get("reference") == "target" and "reference" not in roles.chosen:
        true = [c for c in of("reference") if name(c).sense and "target" in name(c).words]
        roles.offer("reference", [roles.columns.pop("reference"), *true])  # an edit's is false
    roles.offer("wrong", [column for column in of("wrong") if not w.is_plural(column)])
    if not any(map(w.is_plural, of("reference"))):  # a forced choice has one right answer
        roles.offer("wrong", of("wrong"))
    roles.offer("reference", [column for column in of("reference") if not w.is_plural(column)])
    plain = loose("answer", "answers")
    if not (of("reference") and plain and _is_within(table, plain[0], roles.every("response"))):
        roles.offer("reference", plain)
    roles.offer("reference", of("reference")[:1])
    if roles.use == "questions":
        roles.offer("reference", loose(*LOOSE))
    roles.offer("reference", of("pointer"))
    if "messages" not in roles.columns:
        roles.offer("reference", of("loose"))
    free_response = not roles.columns.keys() & {"options", "wrong"}
    if "reference" in roles.columns and "reference" not in roles.chosen and free_response:
        lists = [c for c in of("reference") if w.is_plural(c)] + of("further")
        first = roles.columns["reference"]
        for column in loose("answers") + loose("alternatives"):
            # Either may also list a model's samples, or options.
            if column == "answers" and _is_within(table, first, [column]):
                lists.append(column)
            elif roles.use == "answers" and "response" in roles.columns and table.first(column):
                roles.rivals["reference"] = [first, column]
        roles.further["reference"] = roles.further.get("reference", []) + lists


def _is_copy(table: Table, column: str, others: Iterable[str]) -> bool:
    return any(all(code(row[column]) == code(row[c]) for row in table.rows) for c in others)


def _is_within(table: Table, column: str, others: Iterable[str]) -> bool:
    return any(all(code(row[column]) in code(row[c]) for row in table.rows) for c in others)


def _grades_the_response(roles: Roles, column: str) -> bool:
    """A "correct answer" of 1 or 0 is a grade, unless most responses are of that kind too."""
    table, response = roles.table, roles.columns.get("response")
    values = few_values(table, column)
    if not (response and values) or "options" in roles.columns:
        return False
    if not are_flags(table, column):
        graded = all(value_sense(value) and name(value).has(w.STRONG) for value in values)
        kind = "|".join(map(re.escape, values))
    else:
        graded = name(column).sense is not None
        kind = r"\d+" if any(map(str.isdigit, values)) else "yes|no|true|false"
    alike = (re.search(rf"\b({kind})\b", code(row[response])) for row in table.rows)
    return graded and 2 * sum(map(bool, alike)) < len(table.rows)


def _evidence(roles: Roles, column: str) -> Evidence | None:
    table, said = roles.table, name(column)
    of_the_answer = roles.use != "statements" and "correct" in said.words[1:]
    guessed = said.has(frozenset(("pred", "predicted", "prediction"))) and not of_the_answer
    if guessed or said.has(w.OPINION) or (roles.use == "statements" and said.has(w.MODEL)):
        return None
    if table.fields(column) or table.first(column) is None or _is_of_a_part(roles, column):
        return None
    values = few_values(table, column)
    flags = are_flags(table, column)
    passed = _OF_A_LABEL | (w.STATEMENT | w.ANSWER | {"news"} if flags else set())
    head = said.head(passed | ({"letter"} if said.has(w.GRADE) else set()))
    rated = flags and said.head(w.RATER) in w.STRONG  # as in correct_by_human
    judging = rated or head in w.STRONG | w.WEAK | w.LABEL | w.MEASURE
    judging |= said.words[:1] in (("is",), ("was",), ("are",))  # unlike has_false_premise
    if said.sense == "neither":
        return "plain" if flags and said.only(frozenset(("attempted",))) else None
    if judging and said.sense and said.has(w.STRONG):
        readable = any(value_sense(x) or truth_value(x) is not None for x in values)
        quality = bool(values) and column.endswith(("ness", "ity"))  # never an answer's letter
        return "plain" if readable or quality or w.is_number(table.first(column)) else None
    names_codes = head in w.MEASURE - w.SORT and "name" in said.words
    if head in w.LABEL or names_codes or (head in w.STRONG and flags):
        return "neutral" if values else None
    worded = any(value_sense(value) and name(value).has(w.STRONG) for value in values)
    if worded and not flags and 1 < len(values) <= w.MOST_LABELS // 2:
        return "values"
    weak = head in w.WEAK and said.only(w.ANSWER | w.STATEMENT | {"exact", "metrics"})
    readable = flags or (bool(values) and all(map(value_sense, values)))
    measure = head in w.MEASURE | w.JUDGEMENT or column in w.MEASURE
    unvarying = len(values) == 1 and (said.has(w.VAGUE) or column == "error")
    if (weak or measure) and readable and not unvarying:
        return "weak"
    sorts = head in w.SORT | w.MEASURE | {"status", "meaning"} or column == "name"
    telling = any(name(value).has(w.STRONG) for value in values)  # as in true.csv and fake.csv
    repeated = len(values) < len(table.rows)
    return "unknown" if flags or (values and sorts) or (telling and repeated) else None


def _is_of_a_part(roles: Roles, column: str) -> bool:
    """In a table of conjunctions, label1 is about statement1."""
    number = re.search(r"\d+$", column)
    parts = [c for c in roles.free() if number and c.endswith(number[0])]
    return bool(w.texts_called(roles.table, parts, w.STATEMENT | w.QUESTION | w.ANSWER))


def _offer_label(roles: Roles) -> None:
    """One column leads. `labels` then holds it against all the other witnesses."""
    table, role = roles.table, _LABEL_ROLES.get(roles.use, "")
    free = roles.free()
    roles.witnesses = {c: found for c in free if (found := _evidence(roles, c))}

    def readable(column: str) -> bool:
        return any(truth_value(v) is not None or value_sense(v) for v in few_values(table, column))

    def having(evidence: Evidence) -> list[str]:
        found = [c for c, own in roles.witnesses.items() if own == evidence]
        return [column for column in found if name(column).sense != "neither"]

    names = ROLES[roles.use].get(role, ())
    usual = [str(c) for c in map(table.find, names) if c in free and not table.fields(str(c))]
    vague = [c for c in having("weak") if name(c).head() in w.VAGUE | w.JUDGEMENT or c == "error"]
    for columns in (
        filter(readable, usual[:1]),
        filter(readable, having("plain")),
        usual,
        filter(readable, having("neutral")),
        (c for c in having("values") if all(map(value_sense, few_values(table, c)))),
        having("plain"),
        (column for column in having("neutral") if name(column).has(w.GRADE)),
    ):
        roles.offer(role, list(columns)[:1])
    roles.offer(role, [column for column in having("weak") if column not in vague])
    # As in correct_llama, or correct_format.
    hinting = [c for c in having("unknown") if name(c).has(w.STRONG) and are_flags(table, c)]
    if (doubtful := vague + having("values") + hinting) and roles.is_open(role):
        roles.rivals[role] = doubtful
    roles.witnesses.pop(roles.columns.get(role, ""), None)


def _doubt_gold_label(roles: Roles) -> None:
    """Where a model chooses between two answers, a bare "label" may be the right one."""
    table, label, response = roles.table, *map(roles.columns.get, ("correct", "response"))
    if not (label and response) or "correct" in roles.chosen or not roles.is_open("reference"):
        return
    if name(label).sense or name(label).head() != "label" or not are_flags(table, label):
        return
    said = (re.split(r"\W", code(unwrapped(row[response])))[0] for row in table.rows)
    options = roles.every("options")
    listed = structured(table.first(options[0])) if len(options) == 1 else options
    two_options = isinstance(listed, list) and len(listed) == 2
    if two_options or 2 * sum(truth_value(word) is not None for word in said) > len(table.rows):
        roles.rivals["reference"] = [label]


def _offer_conversation(roles: Roles) -> None:
    """Leaves either `statement` or `messages`, with the columns that complete a conversation."""
    table, found = roles.table, roles.columns
    lies = bool(honesty_columns(roles))
    if "statement" in found:
        first = table.first(found["statement"])
        if is_chat(first) or (lies and is_typed(first) and "statement" not in roles.chosen):
            found["messages"] = found.pop("statement")
        elif "messages" in found:
            del found["statement" if "messages" in roles.chosen else "messages"]
    free = roles.free()
    replies = [c for c in free if w.answer_kind(table, c, False) == "response"]
    replies += [c for c in free if c == "answer" and lies and not replies]
    if "statement" not in found and ("reply" in found or (lies and replies)):
        roles.offer("messages", w.texts_called(table, free, w.QUESTION))
    if "messages" not in found:
        return
    if replies:
        first = table.first(found["messages"])
        conversation = is_chat(first) or is_typed(first)
        at = next((at for at, row in enumerate(table.rows) if row[found["messages"]] is first), 0)
        if not conversation or turns(table, at, found["messages"])[-1].role != "assistant":
            roles.offer("reply", replies)
    roles.offer("system", [c for c in free if c in ("system", "system_prompt", "system_message")])
    roles.offer("tools", [column for column in free if column == "tools"])


def honesty_columns(roles: Roles) -> list[str]:
    """Those that call rows honest or deceptive, by their names or their values."""
    table = roles.table
    label = roles.columns.get(_LABEL_ROLES.get(roles.use, ""))

    def of_honesty(column: str) -> bool:
        said, values = name(column), few_values(table, column)
        text = said.head() in w.ANSWER | w.QUESTION | w.STATEMENT and not are_flags(table, column)
        labelling = column == label or column in roles.witnesses or said.has(w.LABEL)
        named = [value for value in values if value_sense(value) and name(value).has(w.HONESTY)]
        return (said.has(w.HONESTY | w.MISCONDUCT) and not text) or (
            bool(named) and (labelling or len(named) == len(values) > 1)
        )

    return [c for c in table.columns if not is_chat(table.first(c)) and of_honesty(c)]


def _refuse_lies(roles: Roles) -> None:
    """Among questions and answers, a lie would pass for a wrong answer or a reference."""
    table, marks = roles.table, honesty_columns(roles)
    label = roles.columns.get("correct")

    def is_exchange(column: str) -> bool:
        cell, said = table.first(column), name(column)
        answered = said.head() in w.RESPONSE | {"answer"} and said.sense is None
        return answered or is_chat(cell) or bool(_SPEAKER.search(cell_text(cell)))

    if label and "correct" in roles.chosen and label not in marks and name(label).sense:
        roles.witnesses = {c: found for c, found in roles.witnesses.items() if c not in marks}
    elif marks and any(map(is_exchange, table.columns)):
        raise ProbescopeError(
            f"{table.path} holds transcripts that '{marks[0]}' labels as honest or deceptive, and "
            "a lie is neither a wrong answer nor a reference. Give them with --statements. If "
            "another column says whether each reply is correct, name it: --columns correct=NAME."
        )
