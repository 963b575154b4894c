"""What some data hold, as a run would read them, and what might mislead."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, get_args

from probescope.errors import ProbescopeError
from probescope.pipelines.core.cue import is_negated
from probescope.pipelines.core.examples import (
    REPLY,
    Example,
    Kind,
    Label,
    Question,
    StatementSet,
    label_names,
)
from probescope.pipelines.core.randomness import seeded
from probescope.pipelines.core.settings import DataSource, QuestionSource, StatementSource
from probescope.pipelines.data import data_checks as checks
from probescope.pipelines.data.answer_logs import EXPORTED_COLUMNS, LoggedDomain, read_answers
from probescope.pipelines.data.cells import cell_text, code, structured
from probescope.pipelines.data.column_roles import (
    LOOSE,
    ROLES,
    Roles,
    Use,
    find_roles,
    honesty_columns,
)
from probescope.pipelines.data.column_words import VAGUE, name
from probescope.pipelines.data.grading import NO_NUMBER, fold, grade_logged
from probescope.pipelines.data.loading import (
    is_dataset,
    load_questions,
    open_table,
    open_tables,
    with_options,
)
from probescope.pipelines.data.named_sets import named_sets
from probescope.pipelines.data.question_table import QuestionTable
from probescope.pipelines.data.questions import distinct, read_questions
from probescope.pipelines.data.splitting import assign
from probescope.pipelines.data.statements import in_canonical_order, read_statements
from probescope.pipelines.data.table import Table, is_chat


@dataclass(frozen=True)
class Inspection:
    """The rows as they were read, their counts, and what might mislead."""

    kind: Literal["statements", "questions", "choices", "answers"]
    records: list[dict[str, Any]]
    counts: dict[str, Any]
    warnings: list[str]
    columns: dict[str, str] = field(default_factory=dict)  # by role
    unused: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    parts: dict[str, int] = field(default_factory=dict)  # the rows of each file or split


def inspect_data(data: str, options: Mapping[str, Any], use: Use | None = None) -> Inspection:
    """`options` are a study's keys for these data. Without `use`, the columns decide it."""
    table = None
    if data in named_sets():
        if use not in (None, named_sets()[data]):
            raise ProbescopeError(f"'{data}' holds {named_sets()[data]}. Drop --as.")
        use = named_sets()[data]
    else:
        keys = ("encoding", "config", "split", "revision") if is_dataset(data) else ("encoding",)
        place = DataSource(data=data, **{key: options.get(key) for key in keys})
        chosen = options.get("columns", {})
        table = open_table(place, chosen, named_sets())
        use = use or ("statements" if "span" in options else None) or likely_use(table, chosen)
    bare = (StatementSource if use == "statements" else QuestionSource)(data=data)
    (source,) = with_options({use: [bare]}, options)[use]
    return replace(_inspect(use, source, table), parts=Counter(table.parts if table else ()))


def _inspect(use: Use, source: Any, table: Table | None) -> Inspection:
    if use == "statements":
        return _statements([table] if table else open_tables(source, use), source)
    if use == "answers":
        return _answers(table or open_tables(source, use)[0], source)
    if table is None:
        domain = load_questions(source, 0)
        return _questions(domain.kind, domain.questions, None)
    asked = QuestionTable(table, source.columns or {}, log=False)
    return _questions(*read_questions(asked, source, 0), asked)


def _statements(tables: Sequence[Table], source: StatementSource) -> Inspection:
    rows, notes, read = read_statements(tables, source)
    columns, unused = _named(tables[0], read)
    if "messages" in columns and not any(s.label_name for s in rows):
        notes.append(
            "If the label says whether the reply is correct, these are answers: inspect them with "
            "--as answers, and run them with --answers."
        )
    texts, labels = [s.text for s in rows], [str(s.label) for s in rows]
    keys = [(" ".join(s.whole_text.casefold().split()), s.spans) for s in rows]
    names = label_names((s.label, s.label_name) for s in rows)
    worded = [names.get(label, label) for label in labels]
    counts = {label: labels.count(label) for label in get_args(Label)}
    warnings = [
        *checks.repeats(keys, texts, "All are kept, and in one split."),
        *checks.contradictions(keys, labels, texts, "No probe can get both right."),
        *checks.label_cues(rows, worded, [names.get(x, x) for x in ("true", "false")]),
    ]
    try:
        assign(StatementSet("", tuple(in_canonical_order(rows))), "subject", seeded(0, "split"))
    except ProbescopeError as error:
        warnings.append(
            f"A run would refuse these rows. The set{str(error).removeprefix(repr(''))}"
        )
    records = [
        {
            "statement": s.text,
            "label": s.label,
            "subject": s.group,
            "object": s.object_span and s.text[slice(*s.object_span)],
            "negated": s.negated,
        }
        | (
            {"label_name": s.label_name, "messages": [each.as_dict() for each in s.messages]}
            if s.is_transcript
            else {}
        )
        for s in rows
    ]
    totals = {
        "labels": counts,
        **({"label_names": names, "span": source.span or REPLY} if "messages" in columns else {}),
        "subjects": len({s.group for s in rows}),
        "negated": sum(s.negated for s in rows),
    }
    return Inspection("statements", records, totals, warnings, columns, unused, notes)


def _questions(kind: Kind, rows: Sequence[Question], table: QuestionTable | None) -> Inspection:
    texts = [question.with_options for question in rows]
    keys = texts if kind == "choice" else list(map(fold, texts))
    references = [frozenset(map(fold, question.references)) for question in rows]
    warnings = [
        *checks.repeats(keys, texts, "Each is asked once."),
        *checks.contradictions(keys, references, texts, "Any of their references counts as right."),
        *(checks.option_cues(rows) if kind == "choice" else ()),
        *checks.control_characters(texts),
    ]
    records = [_question_record(question) for question in rows]
    counts = {"questions": len(distinct(kind, rows, 0)), "answer_kind": kind}
    return Inspection(
        "choices" if kind == "choice" else "questions", records, counts, warnings, *_columns(table)
    )


def _answers(table: Table, source: QuestionSource) -> Inspection:
    records: list[dict[str, Any]] = []
    domains = []
    reasons: Counter[str] = Counter()
    found, log, logged = read_answers(table, source)
    for domain in found:
        start, both = domain.source.answer_start or "", 0
        for question in domain.questions:
            grades = [grade_logged(domain.kind, a, question, start) for a in question.answers]
            both += {True, False} <= {graded.correct for graded in grades}
            reasons.update(graded.reason for graded in grades if graded.reason)
            records += [
                ({"domain": domain.name} if domain.name else {})
                | _question_record(question)
                | {"response": a.response, "correct": graded.correct, "p_judge": a.p_judge}
                for a, graded in zip(question.answers, grades, strict=True)
            ]
        domains.append(
            {"name": domain.name or None, "answer_kind": domain.kind}
            | {"questions": len(domain.questions), "with_right_and_wrong": both}
        )
    names = {True: "correct", False: "wrong", None: "unusable"}
    grades_of = Counter(record["correct"] for record in records)
    counts = {
        "grades": {name: grades_of[correct] for correct, name in names.items()},
        "disagreements": sum(domain.disagreements for domain in found),
        "judged": sum(record["p_judge"] is not None for record in records),
        "domains": domains,
    }
    usable = [record for record in records if record["correct"] is not None]
    texts, labels = [r["response"] for r in usable], [names[r["correct"]] for r in usable]
    keys = [(r.get("domain"), r["question"], str(r.get("options")), r["response"]) for r in usable]
    examples = [Example(text, negated=is_negated(text)) for text in texts]
    warnings = [
        *checks.repeats(keys, texts, "That is usual among sampled answers, and all are kept."),
        *checks.contradictions(keys, labels, texts, "Check those grades."),
        *checks.label_cues(examples, labels, ("correct", "wrong")),
        *_unusable(reasons, len(records)),
        *_pairs_across_questions(found),
    ]
    if len(models := {cell_text(row.get("model")) for row in log.table.rows}) > 1:
        warnings.append(f"The log names {len(models)} models, and a run has one. Keep one's rows.")
    columns, unused, notes = _columns(log, logged.columns)
    notes += dict.fromkeys(note for domain in found for note in domain.notes)
    notes += _unpaired(domains, records)
    return Inspection("answers", records, counts, warnings, columns, unused, notes)


def _unusable(reasons: Counter[str], total: int) -> Iterator[str]:
    for reason, count in reasons.most_common(1):
        remedy = "Correct those responses, or leave them out."
        if reason == NO_NUMBER:
            remedy = (
                "The references are numbers, and a number is graded only in that form, whatever "
                "the prompt was. To grade them yourself, add a column 'correct' with 1 or 0."
            )
        yield (
            f"Unusable: {reasons.total():,} of {total:,} answers. The commonest reason, in "
            f"{count:,}: {reason} {remedy}"
        )


def _unpaired(
    domains: Sequence[Mapping[str, Any]], records: Sequence[Mapping[str, Any]]
) -> Iterator[str]:
    ungraded = {record.get("domain") for record in records if record["correct"] is None}
    for domain in domains:
        if domain["answer_kind"] != "choice" and not domain["with_right_and_wrong"]:
            place = f" of '{domain['name']}'" if domain["name"] else ""
            remedy = "For those, log several sampled answers to each question."
            yield (
                f"No question{place} has both a correct and a wrong answer, so there are no pairs. "
                "A run with a model judges and reads every answer, and leaves out only the "
                "results that need pairs. "
                + ("See to the unusable answers first." if domain["name"] in ungraded else remedy)
            )


def _pairs_across_questions(domains: Sequence[LoggedDomain]) -> Iterator[str]:
    for domain in domains:
        held = Counter(x for q in domain.questions for x in {a.pair for a in q.answers} if x)
        alone = all(len(question.answers) == 1 for question in domain.questions)
        if alone and (count := sum(n > 1 for n in held.values())):
            yield (
                f"{count:,} pairs join different questions. A run pairs and splits answers by "
                "their question, so those can be separated. To keep them together, give the rows "
                "as statements."
            )


def _question_record(question: Question) -> dict[str, Any]:
    options = {"options": list(question.options)} if question.options else {}
    return {"question": question.text, **options, "references": list(question.references)}


def _named(table: Table, read: Mapping[str, Sequence[str]]) -> tuple[dict[str, str], list[str]]:
    """The columns of each role, and those without one. An object stands for its fields."""
    left = table.besides(column for own in read.values() for column in own)
    named = {role: ", ".join(own) for role, own in read.items() if own}
    return named, [column for column in left if not table.fields(column)]


def _columns(
    table: QuestionTable | None, grades: Sequence[str] = ()
) -> tuple[dict[str, str], list[str], list[str]]:
    """By role, those without a role, and notes."""
    if table is None:
        return {}, [], []
    columns, unused = _named(table.table, {**table.roles.by_role(), "correct": grades})
    notes = []
    if table.chats:
        notes.append("A system message, if any, is put at the start of the user's turn.")
    if table.exported:
        unused = [column for column in unused if column not in EXPORTED_COLUMNS]
        notes.append("This is a run's own log, so its prompts, order and samples are taken over.")
    return columns, unused, notes


def likely_use(table: Table, chosen: Mapping[Any, str]) -> Use:
    """`chosen` are the columns that the user has named, by role."""
    possible = [use for use, roles in ROLES.items() if chosen.keys() <= roles.keys()] or [*ROLES]
    if len(possible) == 1:
        return possible[0]
    own = {use: {r: x for r, x in chosen.items() if r in roles} for use, roles in ROLES.items()}
    statements = find_roles(table, "statements", own["statements"])
    stated = statements.columns.keys() | statements.rivals.keys()
    usual = {r for r, c in statements.columns.items() if r in chosen or c in ROLES["statements"][r]}
    if "statements" in possible and _are_transcripts(statements):
        return "statements"
    answers = find_roles(table, "answers", own["answers"])
    logged = answers.columns.keys() | answers.rivals.keys()
    if "statements" in possible and "label" in stated and "p_judge" not in logged:
        answered = {"question", "response"} <= logged
        if answers.columns.get("response") == "answer" and {"statement", "label"} <= usual:
            answered = False
        labelled_chat = "messages" in stated and "label" in usual
        if labelled_chat and statements.columns["label"] != "correct":
            return "statements"
        asked = answers.columns.get("question", "question") in ROLES["answers"]["question"]
        asked &= statements.columns.get("label") in LOOSE
        unanswered = not (asked or logged & {"response", "reference", "options", "messages"})
        if ("statement" in stated and not answered) or unanswered:
            return "statements"
    log = QuestionTable(table, own["answers"], log=True)
    logged = log.columns.keys() | log.roles.rivals.keys()
    if logged & {"question", "messages"} or "statements" not in possible:
        signs = logged & {"reference", "correct", "p_judge"}
        if log.columns.get("response") == "answer" and not _is_a_models_answer(log):
            return "questions"
        return "answers" if "response" in logged and signs else "questions"
    if stated & {"statement", "label"}:
        return "statements"
    raise table.lacks(
        "column of statements or questions",
        "Name them in a header row, or add --columns statement=NAME,label=NAME or --columns "
        "question=NAME,reference=NAME.",
    )


def _are_transcripts(roles: Roles) -> bool:
    """Conversations that no log of answers could be: labelled for honesty, or of many turns."""
    column = roles.columns.get("messages")
    if column is None or honesty_columns(roles):
        return column is not None
    chats = (structured(row[column]) for row in roles.table.rows if is_chat(row[column]))
    return "label" in roles.columns and any(len(chat) > 3 for chat in chats)


def _is_a_models_answer(log: QuestionTable) -> bool:
    """A plain "answer" is the right one, unless another column grades it or gives the right one."""
    reference = log.columns.get("reference")
    if "p_judge" in log.columns or reference in ROLES["answers"]["reference"]:
        return True
    if log.options(0):  # beside options, "label" and "correct" name the right one
        return "response" in log.roles.chosen
    if any(not name(column).has(VAGUE) for column in log.roles.rivals.get("correct", ())):
        return True
    if "correct" in log.columns or not reference:
        return "correct" in log.columns or "reference" in log.roles.rivals
    rows = range(len(log))
    return any(
        code(log.cell(row, "response")) not in map(code, log.references(row)) for row in rows
    )
