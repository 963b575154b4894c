"""The stage that stores a domain: its questions, answers, judgements, funnel and quadrants."""

from collections import Counter
from collections.abc import Iterator

import pandas as pd

from probescope.pipelines.context import Context, Tables
from probescope.pipelines.datasets.records import Domain
from probescope.pipelines.self_judgement.answers import drawn_answers, graded_answers
from probescope.pipelines.self_judgement.judging import judged_answers, judgements
from probescope.pipelines.self_judgement.quadrants import quadrant_tables

_REMEDIES = {
    "token limit": "Raise max_new_tokens.",
    "one number": "Ask for that line in the prompt, or set answer_start.",
    "Yes and No": "Use an instruction-tuned model, or another judge_prompt.",
    "no p_judge": "Add --model.",
}


def answer_tables(context: Context, domain: Domain) -> Tables:
    answers = [answer for group in graded_answers(context, domain) for answer in group]
    tables = {
        "domains": [
            {key: getattr(domain, key) for key in ("prompt", "answer_start", "max_new_tokens")}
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
            {"question_id": answer.question.id}
            | {key: getattr(answer, key) for key in ("sample", "response", "correct", "reason")}
            | {"pair_id": answer.pair or None, "logged_p_judge": answer.p_judge}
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
    return {
        **{name: pd.DataFrame(rows).assign(domain=domain.name) for name, rows in tables.items()},
        **quadrant_tables(judged_answers(context, domain.name), context.study.self_judgement),
        "notes": pd.DataFrame({"source": domain.name, "note": list(_notes(context, domain))}),
    }


def draws(context: Context, domain: Domain) -> range:
    again = "second_draw" in context.study.self_judgement.controls and domain.kind != "choice"
    return range(1 + again)


def _funnel(context: Context, domain: Domain) -> Iterator[tuple[str, int, int | None]]:
    graded, drawn = graded_answers(context, domain), drawn_answers(context, domain, 0)
    if domain.pilot_model:
        yield "Put to the pilot model", len(domain.questions), None
    yield "Asked", len(graded), sum(map(len, graded))
    if domain.kind != "choice":
        usable = [sum(answer.correct is not None for answer in group) for group in graded]
        yield "Have a usable answer", sum(map(bool, usable)), sum(usable)
        paired = {pair[0].question.id for pair in drawn}
        yield "Give a correct and a wrong one", len(paired), sum(map(len, drawn))
    judged = judged_answers(context, domain.name).question_id
    yield "Judged Yes or No", len(set(judged)), len(judged)


def _notes(context: Context, domain: Domain) -> Iterator[str]:
    answers = [answer for group in graded_answers(context, domain) for answer in group]
    judged = [row for group in judgements(context, domain, 0) for row in group]
    for what, reasons in (
        ("answers", [answer.reason for answer in answers]),
        ("judgements", [row.reason for row in judged]),
    ):
        for reason, count in Counter(filter(None, reasons)).most_common():
            remedy = next((text for sign, text in _REMEDIES.items() if sign in reason), "")
            advice = f" {remedy}" if remedy and count > len(reasons) / 4 else ""
            yield f"{count:,} of {len(reasons):,} {what} are unusable. {reason}{advice}"
    if context.optional_model and domain.logged:
        yield (
            "These answers come from a log, and their activations from this run's model. The "
            "results mean something only if that model gave them."
        )
    if context.optional_model and all(d.kind == "choice" for d in context.domains.values()):
        yield "A forced choice is only a target. Add free-response questions to fit directions on."
    if not judged:
        right = sum(answer.correct is True for answer in answers)
        yield (
            f"No question has both a correct and a wrong answer ({right:,} of {len(answers):,} "
            "answers are correct). Use questions that the model gets right only at times."
        )
    elif len(draws(context, domain)) > 1 and len(judged) == len(answers):
        yield "The answers are already paired, so the second draw repeats the first."
