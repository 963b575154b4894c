"""A run's rows at one layer, rebuilt from the run file alone.

The model is asked exactly what the run asked it, so that a cache of that run serves the audit.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from probescope.db.reader import Run
from probescope.errors import NotEstimableError
from probescope.pipelines.analyses.self_judgement.answers import Answer
from probescope.pipelines.analyses.self_judgement.judging import judging_requests
from probescope.pipelines.analyses.self_judgement.quadrants import RULES
from probescope.pipelines.analyses.veracity.corpus import Corpus, Rows
from probescope.pipelines.core.backend import EncodedJudging, LanguageModel
from probescope.pipelines.core.examples import (
    Domain,
    Example,
    LoggedAnswer,
    Question,
    without_options,
)
from probescope.pipelines.core.study import stored_study
from probescope.probes.arrays import Bools, Floats, Labels
from probescope.probes.quadrants import LEFT_OUT


@dataclass(frozen=True)
class Statements:
    name: str
    every: tuple[Example, ...]  # by statement id
    train: Rows  # without activations
    train_activations: Floats  # at the last token
    calibration_activations: Floats
    test: Rows


@dataclass(frozen=True)
class Answers:
    """A domain's answers with a usable judgement; every array has one entry for each."""

    domain: Domain
    answers: list[Answer]
    conversations: list[EncodedJudging]
    question_id: Labels
    correct: Bools
    log_odds: Floats
    log_prob: Floats
    lengths: Floats  # (rows, 2): the tokens of the answer, and of all that the model has read
    letters: dict[str, Labels]  # each rule's quadrants
    activations: Floats


def read_statements(run: Run, model: LanguageModel, name: str, layer: int) -> Statements:
    rows = sorted(run.records("statements", dataset=name), key=lambda row: row["statement_id"])
    every = tuple(map(Example.from_row, rows))
    format = stored_study(run).veracity.format
    split = np.array([row["split"] for row in rows])
    corpus = Corpus.of(name, every, split, format, (layer,), model)
    read = corpus.rows(layer)
    _require_finite(read.bags.tokens, name, layer)
    return Statements(
        name,
        every,
        corpus.part(corpus.rows(None), "train"),
        corpus.part(read, "train").last,
        corpus.part(read, "calibration").last,
        corpus.part(read, "test").compact(),
    )


def read_answers(run: Run, model: LanguageModel, name: str, layer: int) -> Answers:
    domain = _domain(run, name)
    questions = {question.id: question for question in domain.questions}
    responses = _by_answer(run.records("answers", domain=name), "response")
    judged = run.records("judgements", domain=name, draw=0)
    answers = [
        Answer(
            questions[row["question_id"]],
            row["sample"],
            responses[row["question_id"], row["sample"]],
            row["correct"],
            # The model was not asked for a judgement that a log gave.
            p_judge=row["p_judge"] if row["yes_no_mass"] is None else None,
        )
        for row in judged
    ]
    settings = stored_study(run).self_judgement
    asked, requests = judging_requests(model, settings, domain, answers, draw=0)
    quadrants = {
        rule: _by_answer(run.records("answer_quadrants", domain=name, rule=rule), "quadrant")
        for rule in RULES
    }
    broken = {row["question_id"] for row in judged if row["reason"] and domain.kind != "choice"}
    kept = [
        at
        for at, row in enumerate(judged)
        if (row["reason"] is None and row["question_id"] not in broken)
        or any(answers[at].key in cells for cells in quadrants.values())
    ]
    activations = np.empty((0, model.hidden_size), np.float32)
    if kept:
        bags = model.read(requests, [layer], f"Reading the answers to {name}").bags(layer)
        activations = bags.tokens[bags.index[kept]]
    _require_finite(activations, name, layer)

    def column(key: str, dtype: type = float) -> Labels:
        return np.array([judged[at][key] for at in kept], dtype)

    return Answers(
        domain,
        [answers[at] for at in kept],
        [asked[at] for at in kept],
        column("question_id", object),
        column("correct", bool),
        column("log_odds"),
        column("log_prob"),
        np.column_stack([column("n_tokens"), column("rendered_length")]),
        {
            rule: np.array([cells.get(answers[at].key, LEFT_OUT) for at in kept], "U1")
            for rule, cells in quadrants.items()
        },
        activations,
    )


def _domain(run: Run, name: str) -> Domain:
    (stored,) = run.records("domains", ["prompt", "answer_start", "max_new_tokens"], domain=name)
    rows = run.records("questions", domain=name)
    given: dict[str, list[LoggedAnswer]] = {}
    for row in run.records("answers", ["question_id", "response"], domain=name):
        given.setdefault(row["question_id"], []).append(LoggedAnswer(row["response"]))
    questions = []
    for row in rows:
        options = tuple(row["options"] or ())
        text = without_options(row["question"], options)
        references, answers = tuple(row["reference_answers"]), given.get(row["question_id"], [])
        question = Question(row["question_id"], text, references, options, tuple(answers))
        questions.append(question)
    return Domain(name, rows[0]["kind"], tuple(questions), **stored)


def _by_answer(rows: list[dict[str, Any]], column: str) -> dict[tuple[str, int], Any]:
    return {(row["question_id"], row["sample"]): row[column] for row in rows}


def _require_finite(activations: Floats, name: str, layer: int) -> None:
    if not np.isfinite(activations).all():
        raise NotEstimableError(
            f"The activations of {name} at layer {layer} are not finite. Run it in float32."
        )
