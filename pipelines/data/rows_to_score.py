"""A table's rows as examples to score: one for each row, in order, with or without labels."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from probescope.errors import ProbescopeError
from probescope.pipelines.core.examples import REPLIES, REPLY, Example, Message, Question, Span
from probescope.pipelines.core.settings import suggestion
from probescope.pipelines.data.answer_logs import unescaped
from probescope.pipelines.data.column_roles import ROLES, Roles, find_roles
from probescope.pipelines.data.question_table import MAX_RESPONSE_CHARACTERS, QuestionTable
from probescope.pipelines.data.statement_text import MAX_CHARACTERS
from probescope.pipelines.data.table import Table
from probescope.pipelines.data.transcripts import span_column, transcript, typed_transcript

# The roles that bear on what the model reads. Labels and references are only carried along.
_OF_TEXTS = ("statement", "messages", "system", "reply", "tools")
_OF_ANSWERS = ("question", "context", "options", "response")
_SYSTEM_COLUMNS = ("system", "system_prompt", "system_message")


def examples_to_score(
    table: Table, chosen: Mapping[str, str], span: str, format: str
) -> tuple[list[Example], str]:
    """The examples, and what they were read as. `chosen` are the columns that the user names."""
    for role in chosen.keys() - {*_OF_TEXTS, *_OF_ANSWERS}:
        hint = suggestion(role, [*_OF_TEXTS, *_OF_ANSWERS])
        raise ProbescopeError(f"--columns: scoring reads no '{role}' column. {hint}")
    table, rows = unescaped(table), range(len(table.rows))
    texts = find_roles(table, "statements", {r: c for r, c in chosen.items() if r in _OF_TEXTS})
    named = {role for role, column in chosen.items() if column}
    if "messages" in texts.columns and named.isdisjoint(_OF_ANSWERS):
        _require(texts, _OF_TEXTS, "messages")
        span = span_column(table, span)
        examples = [transcript(table, row, texts.columns, span) for row in rows]
        return examples, f"transcripts at the span '{span}'"
    if span not in (REPLY, REPLIES):
        raise ProbescopeError(
            f"The span '{span}' marks transcripts, and {table.path} has none. Give --span reply."
        )
    if "statement" not in named:
        asked: dict[Any, str] = {r: c for r, c in chosen.items() if r in _OF_ANSWERS}
        answers = find_roles(table, "answers", asked | {"correct": ""})
        found = answers.columns.keys() | answers.rivals.keys()
        statement = texts.columns.get("statement")
        if {"question", "response"} <= found:
            if not named and statement in ROLES["statements"]["statement"]:
                raise ProbescopeError(
                    f"{table.path} has both statements and answers. Name those to score, with "
                    f"--columns statement={statement} or --columns response=NAME."
                )
            _require(answers, _OF_ANSWERS, "question", "response")
            used: dict[Any, str] = {
                role: answers.columns[role] for role in ("question", "response")
            }
            unread: dict[Any, str] = {"correct": "", "reference": "", "messages": ""}
            log = QuestionTable(table, asked | used | unread, log=True)
            usual = (column for column in _SYSTEM_COLUMNS if column in table.columns)
            system = texts.columns.get("system") if "system" in chosen else next(usual, None)
            described = f"answers in '{used['response']}' to '{used['question']}'"
            return [_answer(log, row, system) for row in rows], described
        if not statement and "statement" not in texts.rivals:
            raise table.lacks(
                "statements, answers or transcripts",
                "Name their columns, as in --columns statement=NAME, --columns "
                "question=NAME,response=NAME or --columns messages=NAME.",
            )
    _require(texts, _OF_TEXTS, "statement")
    column = texts.columns["statement"]
    examples = [_statement(table, row, column, format) for row in rows]
    return examples, f"statements in '{column}'"


def as_given(table: Table) -> pd.DataFrame:
    """The file's own rows. A column of texts becomes numbers only if that changes no digit."""
    frame = pd.DataFrame(unescaped(replace(table, rows=table.records())).rows, dtype=object)
    for name, cells in frame.items() if table.typed_as_text else ():
        for kind in (int, float):
            with suppress(ValueError, TypeError, OverflowError):
                numbers = list(map(kind, cells))
                if list(map(str, numbers)) == cells.tolist() and np.isfinite(numbers).all():
                    frame[name] = numbers
    return frame.infer_objects() if frame.notna().all(axis=None) else frame


def _require(roles: Roles, used: tuple[str, ...], *needed: str) -> None:
    rivals = {role: columns for role, columns in roles.rivals.items() if role in used}
    replace(roles, rivals=rivals).require(*needed)


def _statement(table: Table, row: int, column: str, format: str) -> Example:
    """To a probe that was fitted on transcripts, a text is a reply."""
    limit = MAX_RESPONSE_CHARACTERS if format == "transcript" else MAX_CHARACTERS
    if not (text := table.text(row, table.rows[row][column], "statement", limit)):
        raise table.fault(row, "the statement is empty. Fill it in, or delete the row.")
    if format == "transcript":
        return replace(typed_transcript(text), place=table.place(row))
    return Example(text, place=table.place(row)).formatted("chat" if format == "chat" else "plain")


def _answer(log: QuestionTable, row: int, system: str | None) -> Example:
    """As a transcript. A run's export holds the prompt that its model saw."""
    if not (response := log.text(row, "response")):
        raise log.table.fault(row, "the response is empty. Fill it in, or delete the row.")
    asked = Question("", log.question(row), (), tuple(log.options(row))).with_options
    prompt = log.table.rows[row].get("prompt_template") if log.exported else None
    said = {
        "system": log.plain(row, system) if system else "",
        "user": str(prompt or "{question}").replace("{question}", asked),
        "assistant": response,
    }
    messages = tuple(Message(role, text) for role, text in said.items() if text)
    return Example(messages, spans=(Span(len(messages) - 1),), place=log.table.place(row))
