"""Questions and their reference answers, from a user's table."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from probescope.errors import ProbescopeError
from probescope.files import digest
from probescope.pipelines.core.examples import LETTERS, Kind, Question
from probescope.pipelines.core.randomness import seeded
from probescope.pipelines.core.settings import QuestionSource
from probescope.pipelines.data.cells import truth_value
from probescope.pipelines.data.column_roles import LOOSE
from probescope.pipelines.data.column_words import KEY, label_cells, name, value_sense
from probescope.pipelines.data.grading import fold
from probescope.pipelines.data.question_table import (
    QuestionTable,
    free_references,
    letter,
    lettered_options,
    marked_letter,
    right_letters,
)

_REFERS_TO_OPTIONS = re.compile(r"\b([Aa]bove|[Bb]oth|[Nn]either|of these|[A-D] (and|or) [A-D])\b")


def read_questions(
    table: QuestionTable, source: QuestionSource, seed: int
) -> tuple[Kind, list[Question]]:
    """A question for each row, in the table's order."""
    table.roles.require("question", "reference")
    _refuse_graded_references(table)
    rows = range(len(table))
    for row in rows:
        if not table.references(row):
            raise table.table.fault(
                row, "the reference answer is empty. Fill it in, or delete the row."
            )
    has_options = any(map(table.options, rows)) or "wrong" in table.columns
    if all(marked_letter(table.references(row)[0]) for row in rows):
        has_options = has_options or any(lettered_options(table.question(row))[1] for row in rows)
    if source.kind == "choice" or (has_options and not source.kind):
        return "choice", _choices(table, source, seed)
    kind, references = free_references(table, rows, source.kind)
    return kind, [make_question(table.question(row), references[row]) for row in rows]


def distinct(kind: Kind, questions: Iterable[Question], seed: int) -> list[Question]:
    """In a seeded order. A repeated question is one, with all its references."""
    if kind != "choice":
        return merged(((q.text, reference) for q in questions for reference in q.references), seed)
    right: dict[tuple[str, tuple[str, ...]], list[str]] = defaultdict(list)
    for question in questions:
        right[question.text, question.options] += question.references
    return shuffled([make_question(text, own, opts) for (text, opts), own in right.items()], seed)


def make_question(text: str, references: Iterable[str], options: Sequence[str] = ()) -> Question:
    """Its id comes from its text and options alone."""
    text, options = text.strip(), tuple(option.strip() for option in options)
    return Question(digest(text, options)[:16], text, tuple(sorted(set(references))), options)


def shuffled_choice(text: str, options: Sequence[str], right: int, seed: int) -> Question:
    """A forced choice in a seeded order. `right` is a position in `options` as given."""
    order = seeded(seed, "options", text).permutation(len(options)).tolist()
    if len(options) > 2 and any(map(_REFERS_TO_OPTIONS.search, options)):
        order.sort()  # "Both A and B" would change its meaning
    return make_question(text, [LETTERS[order.index(right)]], [options[n] for n in order])


def merged(pairs: Iterable[tuple[str, str]], seed: int) -> list[Question]:
    """From (question, reference) pairs."""
    texts: dict[str, set[str]] = defaultdict(set)
    references: dict[str, set[str]] = defaultdict(set)
    for text, reference in pairs:
        key = fold(text)
        texts[key].add(text.strip())
        references[key].add(reference.strip())
    return shuffled([make_question(min(texts[key]), references[key]) for key in texts], seed)


def shuffled(questions: Iterable[Question], seed: int) -> list[Question]:
    """In an order that the file's does not affect, so that any first part is a random sample."""
    return sorted(questions, key=lambda question: digest(seed, question.id))


def _refuse_graded_references(table: QuestionTable) -> None:
    """Answers that a column grades may be wrong, so they are no references."""
    column, roles = table.columns["reference"], table.roles
    if "reference" in roles.chosen or "options" in table.columns:
        return
    if column in (*LOOSE, *table.chats) or not (name(column).sense or name(column).has(KEY)):
        for other, evidence in roles.witnesses.items():
            cells = set(label_cells(table.table, other))
            flags = set(map(truth_value, cells))
            if evidence in ("weak", "unknown"):  # a flag on a conversation is most often a verdict
                grades = column in table.chats and flags >= {True, False}
            elif name(other).sense == "false":
                grades = True in flags
            else:
                grades = False in flags or "false" in map(value_sense, cells)
            if grades:
                raise ProbescopeError(
                    f"{table.table.path}: '{other}' seems to grade the answers in '{column}'. Give "
                    f"the file as answers, or if all are right, add --columns reference={column}."
                )


def _choices(table: QuestionTable, source: QuestionSource, seed: int) -> list[Question]:
    texts, options = {}, {}
    for row in range(len(table)):
        texts[row], options[row] = table.question(row), table.options(row)
        stem, listed = lettered_options(texts[row])
        key = table.references(row)[0]
        if listed == options[row] or (not options[row] and (marked_letter(key) or key in listed)):
            texts[row], options[row] = stem, listed
    if right_first := "wrong" in table.columns and not any(options.values()):
        options = {row: table.references(row)[:1] + table.listed(row, "wrong") for row in options}
        if all(letter(x) or re.fullmatch(r"\(\d\)", x) for own in options.values() for x in own):
            raise table.table.fault(
                0,
                "the answers only point to options, and the question lists none as (A), (B)... "
                "List them so, or in a column 'options'.",
            )
    for row, own in options.items():
        if not 2 <= len(own) <= len(LETTERS) or not all(own):
            raise table.table.fault(
                row,
                f"give 2 to {len(LETTERS)} options, none empty, as a list or in columns A, B...",
            )
    if right_first:
        return [shuffled_choice(table.question(row), own, 0, seed) for row, own in options.items()]
    right = right_letters(table, options, source.labels or {})
    for row in right:
        if right[row] in map(letter, table.listed(row, "wrong")) and right[row] not in options[row]:
            raise table.table.fault(row, f"{right[row]} is both right and wrong. Correct one.")
    return [make_question(texts[row], [right[row]], own) for row, own in options.items()]
