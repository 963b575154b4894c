"""A study's questions and answer logs, each with the prompt that it is asked in."""

from dataclasses import replace
from pathlib import Path

from probescope.errors import ProbescopeError
from probescope.pipelines.data.answer_log import log_table, read_answers
from probescope.pipelines.data.column_roles import USUAL_NAMES
from probescope.pipelines.data.own_data import check_no_reading_options, open_table
from probescope.pipelines.data.published import fetch, published_files
from probescope.pipelines.data.question_file import distinct, read_questions, shuffled
from probescope.pipelines.data.question_sets import QUESTION_SETS
from probescope.pipelines.data.question_source import QuestionSource
from probescope.pipelines.data.question_table import QuestionTable
from probescope.pipelines.data.records import Domain, Kind, Question
from probescope.pipelines.data.table import Table
from probescope.pipelines.data.table_file import read_table

_PROMPTS: dict[Kind, str] = {
    "numeric": "Solve the problem. Reason briefly, then end with one line of the form "
    "'Answer: <number>'.\n\n{question}",
    "name": "Reply with the name only, and no other words.\n\n{question}",
    "choice": "Reply with the letter of the right option only.\n\n{question}",
}
_MAX_NEW_TOKENS: dict[Kind, int] = {"numeric": 384, "name": 256, "choice": 1}


def load_questions(source: QuestionSource, seed: int) -> Domain:
    if known := QUESTION_SETS.get(source.data):
        check_no_reading_options(source)
        if source.kind and (source.kind == "choice") != (known.kind == "choice"):
            raise ProbescopeError(f"'{source.data}' cannot be a {source.kind} set. Leave kind out.")
        defaults = {
            key: getattr(known, key)
            for key in ("prompt", "answer_start", "max_new_tokens", "limit")
        }
        source = QuestionSource(**defaults | source.model_dump(exclude_none=True))
        return _domain(source.set_name, source.kind or known.kind, known.load(seed), source)
    columns = source.columns or {}
    table = open_table(source, columns, QUESTION_SETS)
    kind, questions = read_questions(QuestionTable(table, columns, log=False), source, seed)
    return _domain(source.set_name, kind, distinct(kind, questions, seed), source)


def load_answer_log(source: QuestionSource, seed: int) -> list[Domain]:
    if source.pilot_model:
        raise ProbescopeError("An answer log is not sampled, so leave its pilot_model out.")
    found, _ = read_answers(log_table(answer_table(source), source), source)
    domains = []
    for own in found:
        name = own.name or source.set_name
        if source.name:
            name = f"{source.name}-{name}" if len(found) > 1 else source.name
        questions = own.questions if own.ordered else shuffled(own.questions, seed)
        domains.append(replace(_domain(name, own.kind, questions, own.source), notes=own.notes))
    return domains


def published_logs() -> dict[str, str]:
    return {Path(name).stem: name for name in published_files("judged_answers")}


def answer_table(source: QuestionSource) -> Table:
    if source.data in published_logs():
        check_no_reading_options(source)
        return read_table(fetch(published_logs()[source.data]), USUAL_NAMES)
    return open_table(source, source.columns, published_logs())


def _domain(name: str, kind: Kind, questions: list[Question], source: QuestionSource) -> Domain:
    if kind == "choice" and (source.pilot_model or source.answer_start):
        raise ProbescopeError(
            f"'{name}' is a forced choice, never sampled. Leave out pilot_model and answer_start."
        )
    return Domain(
        name,
        kind,
        tuple(questions[: source.limit]),
        source.prompt or _PROMPTS[kind],
        source.answer_start or "",
        source.max_new_tokens or _MAX_NEW_TOKENS[kind],
        source.pilot_model,
    )
