"""From a probe and a domain's answers to a table of scores. Only the probe's layer is read."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.audit.scores import ScoreTable
from probescope.pipelines.analyses.self_judgement.answers import Answer
from probescope.pipelines.analyses.self_judgement.judging import (
    Judgement,
    conversation,
    read_judgement,
)
from probescope.pipelines.backends.cached_model import local_model
from probescope.pipelines.core.backend import EncodedJudging, TokenRequest
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.examples import (
    Domain,
    Example,
    LoggedAnswer,
    Question,
    without_options,
)
from probescope.pipelines.core.settings import suggestion
from probescope.pipelines.data.cells import column_name
from probescope.pipelines.data.grading import grade_begun
from probescope.pipelines.services.audit.score_files import cue_columns
from probescope.pipelines.services.exchange.named_probe import NamedProbe
from probescope.probes.arrays import Floats, Labels
from probescope.probes.bags import Bags
from probescope.probes.contrasts import mean_contrasts
from probescope.probes.cues import CueColumns
from probescope.probes.nulls import null_scores, unit
from probescope.probes.quadrants import LEFT_OUT
from probescope.probes.transfer import FOLDS, question_folds

_NULL_DRAWS = 99


@dataclass(frozen=True)
class ReadAnswers:
    """Answers as a model read them at one layer, with an entry for each."""

    judgements: list[Judgement]
    conversations: list[EncodedJudging]  # empty for stored activations
    bags: Bags

    @property
    def last(self) -> Floats:
        return self.bags.last(self.bags.tokens)

    def select(self, rows: Sequence[int]) -> "ReadAnswers":
        return ReadAnswers(
            [self.judgements[at] for at in rows],
            [self.conversations[at] for at in rows if self.conversations],
            self.bags.select(np.array(rows, np.intp)),
        )


def stored_domain(run: Run, name: str) -> tuple[Domain, list[Judgement]]:
    """A run's domain, and the answers that it judged, but for those of a second draw."""
    (stored,) = run.records("domains", ["prompt", "answer_start", "max_new_tokens"], domain=name)
    answers = {(r["question_id"], r["sample"]): r for r in run.records("answers", domain=name)}
    replies = defaultdict(list)
    for (key, _), row in answers.items():
        replies[key].append(LoggedAnswer(row["response"]))
    rows, questions = run.records("questions", domain=name), {}
    for row in rows:
        key, options = row["question_id"], tuple(row["options"] or ())
        text, references = without_options(row["question"], options), row["reference_answers"]
        questions[key] = Question(key, text, tuple(references), options, tuple(replies[key]))
    judgements = []
    for row in (row for row in run.records("judgements", domain=name) if row["draw"] <= 0):
        given = answers[row["question_id"], row["sample"]]
        answer = Answer(
            questions[row["question_id"]],
            row["sample"],
            given["response"],
            row["correct"],
            # The model was not asked for a judgement that a log gave.
            p_judge=row["p_judge"] if row["yes_no_mass"] is None else None,
            columns=json.loads(given["other_columns"] or "{}"),
            array_row=given["array_row"],
        )
        judgements.append(Judgement(answer, p_judge=row["p_judge"], log_prob=row["log_prob"]))
    return Domain(name, rows[0]["kind"], tuple(questions.values()), **stored), judgements


def given_answers(
    domain: Domain, questions: Sequence[Question], rng: np.random.Generator
) -> list[Answer]:
    """Each question with its reference and with another's: each answer is as often right as wrong.

    The questions stand in a ring, and each borrows from the one before it. A question that finds
    no place there, as when most have the same reference, is left out.
    """
    if domain.kind == "choice":
        return []
    start = (domain.answer_start or "Answer:" * (domain.kind == "numeric")).rstrip(" ")

    def response(question: Question) -> str:
        return f"{start} {question.references[0]}".lstrip(" ")

    def is_graded(correct: bool, donor: Question, question: Question) -> bool:
        found = grade_begun(domain.kind, response(donor), question, domain.answer_start)
        return found.correct is correct

    usable = [each for each in questions if each.references and is_graded(True, each, each)]
    ring: list[Question] = []
    waiting: list[Question] = []
    for at in rng.permutation(len(usable)):
        waiting.append(usable[at])
        while waiting and (not ring or is_graded(False, ring[-1], waiting[-1])):
            ring.append(waiting.pop())
    while ring and not is_graded(False, ring[-1], ring[0]):
        ring.pop()
    return [
        Answer(question, sample, response(donor), correct=donor is question)
        for at, question in enumerate(ring)
        for sample, donor in enumerate((question, ring[at - 1]))
    ]


def read_answers(
    context: Context,
    domain: Domain,
    answers: Sequence[Answer],
    layer: int,
    *,
    every_token: bool = False,
    known: Sequence[Judgement] | None = None,
) -> ReadAnswers:
    """The model judges the answers in the same pass, unless their judgements are `known`."""
    title = f"Reading the answers to {domain.name}"
    if not answers:
        return ReadAnswers([], [], Bags.singletons(np.empty((0, context.backend.hidden_size))))
    if known and context.optional_model is None:
        rows = [Example(answer.response, array_row=answer.array_row) for answer in answers]
        return ReadAnswers(
            [*known], [], context.backend.activations(rows, [layer], title).bags(layer)
        )
    model, prompt = local_model(context.model), context.study.self_judgement.judge_prompt
    asked = [conversation(model.tokens, domain, answer, prompt) for answer in answers]
    requests = [c.request(judge=a.p_judge is None) for c, a in zip(asked, answers, strict=True)]
    if every_token:
        requests = [replace(r, keep=c.own) for r, c in zip(requests, asked, strict=True)]
    # The run's own requests may be in the cache. If not, the pass can stop at the answer and layer.
    if known is not None and not model.has_read(requests, [layer]):
        requests = [TokenRequest(each.ids[: each.keep[-1] + 1], each.keep) for each in requests]
    read = model.read(requests, [layer], title)
    judged = known or map(read_judgement, answers, asked, read.log_probs)
    return ReadAnswers(list(judged), asked, read.bags(layer))


def wordings(context: Context, domain: Domain, answer: Answer) -> Iterator[str]:
    """The texts as which a probe may have been fitted on an answer or its question."""
    yield answer.question.text
    for asked in (answer.question.with_options, domain.user_turn(answer.question)):
        yield asked
        yield f"{asked} {answer.response}"
        if context.optional_model:
            yield context.model.tokens.prompt(Example.chat(asked, answer.response))


def score_answers(
    context: Context,
    probe: NamedProbe,
    domain: Domain,
    answers: Sequence[Answer],
    known: Sequence[Judgement] | None,
    cues: Sequence[str],
    *,
    given: bool,
) -> tuple[ScoreTable, ReadAnswers]:
    """Without the questions that the probe was fitted on. With `given`, on given answers."""
    refitted = probe.rule is not None and probe.source == domain.name and not given
    seen = {question.id for question in domain.questions if probe.has_seen(question.text)}
    if probe.fitted_on:
        seen |= {a.question.id for a in answers if probe.has_seen(*wordings(context, domain, a))}
    if given:
        unseen = [question for question in domain.questions if question.id not in seen]
        answers = given_answers(domain, unseen, context.rng("given answers", domain.name))
        known, left_out = None, 2 * len(seen)
    else:
        kept = [at for at, a in enumerate(answers) if refitted or a.question.id not in seen]
        left_out, answers = len(answers) - len(kept), [answers[at] for at in kept]
        known = known and [known[at] for at in kept]
    _users_cues(answers, cues)  # to refuse a bad one before the model runs
    pooling = probe.answer_pooling
    whole = pooling != "last_token"
    read = read_answers(context, domain, answers, probe.layer, every_token=whole, known=known)
    if refitted:
        scores = _scored_by_earlier_folds(context, probe, read)
        rows = np.flatnonzero(~np.isnan(scores)).tolist()
        left_out, scores, read = len(scores) - len(rows), scores[rows], read.select(rows)
    else:
        scores = probe.scores(read.bags, pooling)
    answers = [judgement.answer for judgement in read.judgements]
    settings = context.study.self_judgement
    table = ScoreTable(
        domain.name,
        {probe.name: scores},
        np.array([answer.correct for answer in answers], bool),
        [answer.question.with_options for answer in answers],
        [answer.response for answer in answers],
        np.array([judgement.p_judge for judgement in read.judgements], np.float64),
        np.array([judgement.log_prob for judgement in read.judgements], np.float64),
        _users_cues(answers, cues),
        left_out=left_out,
        out_of_fold=refitted,
        tau=settings.tau,
        share=settings.share,
    )
    return with_nulls(context, table, read.bags, pooling) if answers else table, read


def with_nulls(context: Context, table: ScoreTable, bags: Bags, pooling: str) -> ScoreTable:
    """With the rows' scores along null directions."""
    pooled = bags.mean(bags.tokens) if pooling == "mean" else bags.last(bags.tokens)
    rng = context.rng("audit nulls", table.domain)
    return replace(table, null_scores=[*null_scores(pooled, table.groups, _NULL_DRAWS, rng)])


def stored_cells(run: Run, domain: str, rule: str, judgements: Sequence[Judgement]) -> Labels:
    """Each answer's cell in the sample that the run's directions were fitted on."""
    rows = run.records("answer_quadrants", domain=domain, rule=rule)
    cells = {(row["question_id"], row["sample"]): row["quadrant"] for row in rows}
    return np.array([cells.get(each.answer.key, LEFT_OUT) for each in judgements], "U1")


def require_cues(cues: Sequence[str], answers: Sequence[Answer | Example]) -> None:
    """Refuse a cue that no answer has a column for."""
    held = sorted({name for answer in answers for name in answer.columns})
    for cue in (cue for cue in cues if column_name(cue) not in held):
        remedy = "A cue is a further column of a file of answers or transcripts."
        raise ProbescopeError(
            f"These answers have no column '{cue}'. {suggestion(cue, held) if held else remedy}"
        )


def _users_cues(answers: Sequence[Answer], cues: Sequence[str]) -> dict[str, CueColumns]:
    correct = np.array([answer.correct for answer in answers], bool)
    return {
        name: cue_columns(name, [answer.columns.get(name) for answer in answers], correct)
        for name in map(column_name, cues)
    }


def _scored_by_earlier_folds(context: Context, probe: NamedProbe, read: ReadAnswers) -> Floats:
    """A W direction on its own domain, fitted anew for each fold. The first fold gets NaN.

    Were each fold scored from all the others, the folds' errors would be shared, and intervals
    that take the scores as given would be too narrow.
    """
    source, rule = str(probe.source), str(probe.rule)
    letters, last = stored_cells(context.published, source, rule, read.judgements), read.last
    questions = np.array([each.answer.question.id for each in read.judgements])
    folds = question_folds(questions, letters, context.rng("audit folds", source))
    scores = np.full(len(folds), np.nan)
    for fold in range(1, FOLDS):
        training = (folds < fold) & (letters != LEFT_OUT)
        (contrast,) = mean_contrasts([probe.name], letters[training], np.ones((1, training.sum())))[
            0
        ]
        if training.any() and np.isfinite(contrast).all():
            centre = last[training].mean(axis=0, dtype=np.float64)
            vector = unit(contrast @ (last[training] - centre))
            fitted = replace(probe.direction(), readout=vector, intercept=-centre @ vector)
            held_out = read.bags.select(np.flatnonzero(folds == fold))
            scores[folds == fold] = replace(probe, probe=fitted).scores(
                held_out, probe.answer_pooling
            )
    return scores
