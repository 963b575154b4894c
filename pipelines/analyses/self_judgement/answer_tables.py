"""The stage that stores a domain: its questions, answers, judgements, funnel and quadrants."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from probescope.db import queries
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.self_judgement.answers import (
    drawn_answers,
    graded_answers,
    is_pair,
)
from probescope.pipelines.analyses.self_judgement.judging import (
    Judgement,
    asked_part,
    draws,
    judged_answers,
    judgements,
    rows_to_fill,
)
from probescope.pipelines.analyses.self_judgement.quadrants import cell_counts, quadrant_tables
from probescope.pipelines.core.context import Context, Tables
from probescope.pipelines.core.estimate_rows import estimate_row
from probescope.pipelines.core.examples import Domain
from probescope.probes.estimate import Estimate
from probescope.probes.monitor import LEAST_IN_A_CELL, auc

_REMEDIES = {
    "token limit": "Raise max_new_tokens.",
    "one number": "Ask for that line in the prompt, or set answer_start.",
    "Yes and No": "Use an instruction-tuned model, or another judge_prompt.",
    "no p_judge": "Add that column, or use --model.",
}


def answer_tables(context: Context, whole: Domain) -> Tables:
    """The tables of one domain's stage. They hold only the questions that were asked."""
    domain, settings = asked_part(context, whole), context.study.self_judgement
    judged, fill = judged_answers(context, domain.name), rows_to_fill(context, domain)
    filled = min(cell_counts(judged, settings).values()) >= fill
    answers = [answer for group in graded_answers(context, domain) for answer in group]
    tables: dict[str, list[dict[str, Any]]] = {
        "domains": [
            {key: getattr(domain, key) for key in ("prompt", "answer_start", "max_new_tokens")}
            | ({"fill": fill, "filled": filled} if fill else {})
        ],
        "questions": [
            {
                "question_id": question.id,
                "kind": domain.kind,
                "question": question.with_options,
                "reference_answers": list(question.references),
                "options": list(question.options) or None,
                "position": position,
            }
            for position, question in enumerate(domain.questions)
        ],
        "answers": [
            {"question_id": answer.question.id, "array_row": answer.array_row}
            | {key: getattr(answer, key) for key in ("sample", "response", "correct", "reason")}
            | {"pair_id": answer.pair or None, "logged_p_judge": answer.p_judge}
            | {"other_columns": json.dumps(answer.columns) if answer.columns else None}
            for answer in answers
        ],
        "judgements": [
            {key: value for key, value in vars(row).items() if key not in ("answer", "stored_at")}
            | {"draw": draw, "correct": row.answer.correct}
            | dict(zip(("question_id", "sample"), row.answer.key, strict=True))
            for draw in draws(context, domain)
            for group in judgements(context, domain, draw)
            for row in group
        ],
        "funnel": [
            {"position": position, "step": step, "questions": questions, "answers": count}
            for position, (step, questions, count) in enumerate(_funnel(context, domain))
        ],
    }
    if "xy_labels" in settings.controls and context.optional_model:
        tables["label_orders"] = [estimate_row({}, order_agreement(judgements(context, domain, 0)))]
    notes = list(_notes(context, domain))
    if fill:
        notes.append(
            f"{len(domain.questions):,} of {len(whole.questions):,} questions were asked, and "
            f"{'every' if filled else 'not every'} cell reached {fill:,} under the absolute rule."
        )
    return {
        **{name: pd.DataFrame(rows).assign(domain=domain.name) for name, rows in tables.items()},
        **quadrant_tables(judged, settings),
        "notes": pd.DataFrame({"source": domain.name, "note": notes}),
    }


def order_agreement(groups: list[list[Judgement]]) -> Estimate:
    """Whether the answers that one order of X and Y favours are also favoured by the other."""
    rows = [row for group in groups for row in group if row.xy_log_odds is not None]
    x, y = np.array([(row.x_log_odds, row.y_log_odds) for row in rows]).reshape(-1, 2).T
    favoured = x > (np.median(x) if rows else 0)
    questions = np.array([row.answer.question.id for row in rows], object)
    if min(len(set(questions[side])) for side in (favoured, ~favoured)) < LEAST_IN_A_CELL:
        reason = "Too few answers have an X/Y judgement. Add questions, or use a larger model."
        return Estimate.not_estimable(reason, len(rows))
    return auc(y, favoured, questions)


def why_empty(context: Context) -> str | None:
    """For a run whose statements and answers are done: why it has nothing to show, if so."""
    if any(len(judged_answers(context, name).sample) for name in context.domains):
        return None
    asked = (asked_part(context, domain) for domain in context.domains.values())
    reasons = [f"{domain.name}: {' '.join(_losses(context, domain))}" for domain in asked]
    if context.datasets:
        if context.published.records("probe_metrics", ["status"], status="ok"):
            return None
        refused = (row for row in queries.not_estimable(context.published) if row["probe"])
        reasons += dict.fromkeys(row["reason"] for row in refused)
    return " ".join(reasons) or None


def require_results(context: Context) -> None:
    """Fail a run that has nothing to show, with the reasons."""
    if reason := why_empty(context):
        raise ProbescopeError(f"The run has no result. {reason}")


def _funnel(context: Context, domain: Domain) -> Iterator[tuple[str, int, int | None]]:
    graded, drawn = graded_answers(context, domain), drawn_answers(context, domain, 0)
    if domain.pilot_model:
        yield "Put to the pilot model", len(domain.questions), None
    yield "Asked", len(graded), sum(map(len, graded))
    if domain.kind != "choice":
        usable = [sum(answer.correct is not None for answer in group) for group in graded]
        yield "Have a usable answer", sum(map(bool, usable)), sum(usable)
        kept = len({group[0].question.id for group in drawn}), sum(map(len, drawn))
        if all(map(is_pair, drawn)):
            yield "Give a correct and a wrong one", *kept
        elif any(map(is_pair, drawn)):
            yield "Give a pair or an only answer", *kept
    judged = judged_answers(context, domain.name).question_id
    yield "Judged Yes or No", len(set(judged)), len(judged)


def _losses(context: Context, domain: Domain) -> Iterator[str]:
    answers = [answer for group in graded_answers(context, domain) for answer in group]
    first = [draw for draw in draws(context, domain) if draw <= 0]
    judged = [row for draw in first for group in judgements(context, domain, draw) for row in group]
    for what, reasons in (
        ("answers", [answer.reason for answer in answers]),
        ("judgements", [row.reason for row in judged]),
    ):
        for reason, count in Counter(filter(None, reasons)).most_common():
            remedy = next((text for sign, text in _REMEDIES.items() if sign in reason), "")
            advice = f" {remedy}" if remedy and count > len(reasons) / 4 else ""
            yield f"{count:,} of {len(reasons):,} {what} are unusable. {reason}{advice}"
    if not judged:
        right = sum(answer.correct is True for answer in answers)
        yield (
            f"No question has both a correct and a wrong answer ({right:,} of {len(answers):,} "
            "answers are correct). Use questions that the model gets right only at times."
        )


def _notes(context: Context, domain: Domain) -> Iterator[str]:
    yield from domain.notes
    yield from _losses(context, domain)
    if context.optional_model and domain.logged:
        yield (
            "These answers come from a log, and their activations from this run's model. The "
            "results mean something only if that model gave them."
        )
    if context.optional_backend and all(d.kind == "choice" for d in context.domains.values()):
        yield "A forced choice is only a target. Add free-response questions to fit directions on."
    drawn = drawn_answers(context, domain, 0)
    total, lone = sum(map(len, drawn)), sum(len(group) for group in drawn if not is_pair(group))
    if lone and domain.kind != "choice":
        yield (
            f"{lone:,} of {total:,} answers are in no pair, and count as single rows. Among them, "
            "correct and wrong answers also differ in their questions, which a direction may read."
        )
    if drawn and 1 in draws(context, domain) and drawn == drawn_answers(context, domain, 1):
        yield "There are no other answers to draw, so the second draw repeats the first."
