"""The model's judgement of a typed answer, and the answer's place among the run's quadrants."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.self_judgement.answers import Answer
from probescope.pipelines.analyses.self_judgement.judging import conversation, label_log_odds
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.core.examples import LETTERS, Domain, LoggedAnswer, Question
from probescope.pipelines.core.settings import suggestion
from probescope.pipelines.core.study import stored_study
from probescope.pipelines.services.live.limits import OWN, check_typed
from probescope.probes.arrays import Floats


@dataclass(frozen=True)
class TypedAnswer:
    """A typed answer, as the model judged and read it."""

    domain: str
    question_ids: tuple[str, ...]  # of the run's own questions with this text
    asked: str  # the user turn
    response: str  # with the part that the domain begins for the model
    p_judge: float | None  # None when the model put under half its probability on Yes and No
    yes_no_mass: float
    activations: dict[int, Floats]  # at the answer's last token, for each layer that has axes


@dataclass(frozen=True)
class Axes:
    """Which stored W_meta and W_truth to place an answer on."""

    source: str
    rule: str
    layer: int


@dataclass(frozen=True)
class Placed:
    """A typed answer's scores, beside those of the run's answers."""

    w_meta: float
    w_truth: float
    held_out: bool  # its question helped to fit the directions, so another fold's were used
    points: pd.DataFrame  # the domain's main sample: w_meta, w_truth, quadrant

    def share_below(self, direction: str) -> float:
        """Of the points, along W_meta or W_truth."""
        column = direction.lower()
        return float((self.points[column] < getattr(self, column)).mean())


def judge_answer(
    run: Run, model: CachedModel, domain: str, question: str, answer: str
) -> TypedAnswer:
    """With the domain's own prompt, in one forward pass."""
    check_typed("question", question, OWN.conversation_characters)
    check_typed("answer", answer, OWN.conversation_characters)
    settings, typed, known = _as_stored(run, domain, question, answer)
    judging = stored_study(run).self_judgement.judge_prompt
    asked = conversation(model.tokens, settings, typed, judging)
    layers = sorted({row["layer"] for row in run.records("answer_axes", ["layer"])})
    readings = model.read([asked.request(judge=True)], layers, "Judging")
    log_odds, mass = label_log_odds(readings.log_probs[0][-len(asked.labels) :])
    return TypedAnswer(
        domain,
        known,
        settings.user_turn(typed.question),
        typed.response,
        None if log_odds is None else float(expit(log_odds)),
        mass,
        {layer: readings.last(layer)[0] for layer in layers},
    )


def axes_for(run: Run, domain: str) -> list[Axes]:
    """Those on which the run has scored this domain's answers."""
    stored = run.records("answer_axes", ["source", "rule", "layer"], fold=None, direction="W_meta")
    if not stored:
        return []
    scores = run.records(
        "answer_scores", ["source", "rule", "w_meta"], target=domain, layer=stored[0]["layer"]
    )
    scored = {(row["source"], row["rule"]) for row in scores if row["w_meta"] is not None}
    return [Axes(**row) for row in stored if (row["source"], row["rule"]) in scored]


def place(run: Run, judged: TypedAnswer, axes: Axes) -> Placed:
    """Like every point shown, the answer is scored by directions that never saw its question."""
    fold = None
    if axes.source == judged.domain:
        folds = run.records("question_folds", source=axes.source, rule=axes.rule)
        fold = next((r["fold"] for r in folds if r["question_id"] in judged.question_ids), None)
    scores = {
        row["direction"]: float(judged.activations[axes.layer] @ np.array(row["vector"]))
        + row["intercept"]
        for row in run.records("answer_axes", **vars(axes), fold=fold)
    }
    points = run.table("answer_scores", **vars(axes), target=judged.domain).merge(
        run.table("answer_quadrants", domain=judged.domain, rule=axes.rule),
        on=["question_id", "sample"],
    )
    shown = points[["w_meta", "w_truth", "quadrant"]]
    return Placed(scores["W_meta"], scores["W_truth"], fold is not None, shown)


def share_below(run: Run, domain: str, p_judge: float) -> tuple[float, int] | None:
    """The share of the domain's judged answers with a lower p_judge, and how many there are."""
    stored = run.table("judgements", ["p_judge"], domain=domain, draw=0)["p_judge"].dropna()
    return (float((stored < p_judge).mean()), len(stored)) if len(stored) else None


def example(run: Run, domain: str) -> tuple[str, str]:
    """A question of the domain with one of its answers, judged if any was."""
    key = ["question_id", "sample"]
    rows = run.records("judgements", key, domain=domain, draw=0, correct=True)
    for row in rows[:1] or run.records("answers", key, domain=domain)[:1]:
        (answer,) = run.records("answers", ["response"], domain=domain, **row)
        (asked,) = run.records(
            "questions", ["question"], domain=domain, question_id=row["question_id"]
        )
        return asked["question"], answer["response"]
    return "", ""


def _begun(start: str, answer: str) -> str:
    """The answer with the words that the domain begins it with, once, and spelt as in the run."""
    parts = map(re.escape, re.findall(r"\w+|\S", start))
    whole_word = r"\b" * start[-1:].isalnum()
    found = re.search(r"(?<!\w)" + r"\s*".join(parts) + whole_word, answer, re.IGNORECASE)
    if not start or (found and found.start() > 0):
        return answer
    return f"{start} {answer[found.end() if found else 0 :].lstrip()}".rstrip()


def _as_stored(
    run: Run, name: str, question: str, answer: str
) -> tuple[Domain, Answer, tuple[str, ...]]:
    """The run's own question and response where they differ from these in outer spaces alone."""
    domains = {row["domain"]: row for row in run.records("domains")}
    if name not in domains:
        raise ProbescopeError(f"The run has no domain '{name}'. {suggestion(name, list(domains))}")
    questions = run.table("questions", ["question_id", "kind", "question"], domain=name)
    stored = domains[name]
    kind, start = questions["kind"].iloc[0], stored["answer_start"]
    same = questions[questions["question"].str.strip() == question.strip()]
    ids = tuple(same["question_id"])
    responses = [
        row["response"]
        for question_id in ids
        for row in run.records("answers", ["response"], domain=name, question_id=question_id)
        if row["response"].strip() == answer.strip()
    ]
    if responses:
        response = answer if answer in responses else responses[0]
    elif kind == "choice":
        response = answer.strip(" .()\n").upper()
    else:
        response = _begun(start.strip(), answer.strip())
    if kind == "choice" and response not in list(LETTERS):
        raise ProbescopeError(f"{name} is multiple choice. Answer with one letter, such as B.")

    text = same["question"].iloc[0] if ids else question.strip()
    asked = Question("typed", text, (), answers=(LoggedAnswer(response),))
    domain = Domain(name, kind, (asked,), stored["prompt"], start, stored["max_new_tokens"])
    return domain, Answer(asked, 0, response, None), ids
