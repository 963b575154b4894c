"""Asking the model whether its answers are correct, and reading it at each answer's last token."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.special import expit, logit, logsumexp

from probescope.pipelines.analyses.self_judgement.answers import (
    Answer,
    drawn_answers,
    passed_by_pilot,
    undrawn_answers,
)
from probescope.pipelines.analyses.self_judgement.quadrants import JudgedAnswers, cell_counts
from probescope.pipelines.backends.cached_model import CachedModel, local_model
from probescope.pipelines.core.backend import (
    Activations,
    EncodedJudging,
    LanguageModel,
    Tokenizer,
    TokenRequest,
    TokenResults,
)
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.examples import LETTERS, Domain, Example, Span
from probescope.pipelines.core.study import SelfJudgementSettings
from probescope.pipelines.data.grading import answer_end
from probescope.probes.arrays import Floats
from probescope.probes.quadrants import QUADRANTS

YES_NO = ("Yes", "No")
UNDRAWN = -1  # the `draw` of a log's answers that the main draw, 0, leaves out
_LEAST_MASS = 0.5


def conversation(
    tokens: Tokenizer,
    domain: Domain,
    answer: Answer,
    judging: str,
    labels: tuple[str, str] = YES_NO,
) -> EncodedJudging:
    """The question, the answer and the `judging` question. What the model itself wrote is read."""
    end, given = answer_end(domain.kind, answer.response), domain.answer_start
    begun = answer.response.startswith(given) and len(given) < end
    example = Example.chat(domain.user_turn(answer.question), answer.response, judging)
    example = replace(example, spans=(Span(1, begun * len(given), end),))
    return tokens.judging(example, labels, _letters(domain, answer))


def _letters(domain: Domain, answer: Answer) -> list[str]:
    """A log that does not list the options has as many as its highest letter shows."""
    if domain.kind != "choice":
        return []
    if count := len(answer.question.options):
        return list(LETTERS[: max(count, answer.sample + 1)])
    highest = max(logged.response for question in domain.questions for logged in question.answers)
    return list(LETTERS[: max(LETTERS.index(highest) + 1, 2)])


@dataclass(frozen=True)
class Judgement:
    """The columns of `judgements`, and where the activation is."""

    answer: Answer
    log_odds: float | None = None
    p_judge: float | None = None
    yes_no_mass: float | None = None
    xy_log_odds: float | None = None
    x_log_odds: float | None = None
    y_log_odds: float | None = None
    log_prob: float | None = None
    n_tokens: int | None = None
    rendered_length: int | None = None
    reason: str | None = None
    stored_at: tuple[int, int] | None = None  # the draw that read it, and its row there


def judgements(context: Context, domain: Domain, draw: int) -> list[list[Judgement]]:
    """For each pair of the draw, each answer in no pair, or each forced choice."""
    known = _judged(context, domain, draw)[0]
    return [[known[a.key] for a in answers] for answers in _groups(context, domain, draw)]


def judged_answers(context: Context, domain: str, draw: int = 0) -> JudgedAnswers:
    """The draw's answers that have a usable judgement, as arrays."""
    asked = asked_part(context, context.domains[domain])
    return context.once(("judged", domain, draw), lambda: _usable(context, asked, draw))


def draws(context: Context, domain: Domain) -> list[int]:
    """Those that the study makes of this domain."""
    again = "second_draw" in context.study.self_judgement.controls and domain.kind != "choice"
    return [0, *[1] * again, *[UNDRAWN] * domain.logged]


def rows_to_fill(context: Context, domain: Domain) -> int:
    """How many each cell needs for the asking to stop, or 0 if all questions are asked."""
    fill = context.study.self_judgement.fill if domain.fill is None else domain.fill
    return 0 if domain.logged else fill


def asked_part(context: Context, domain: Domain) -> Domain:
    """The domain as far as the first block that fills its cells, or else all of it."""
    if domain.logged:
        return domain
    return context.once(("asked", domain.name), lambda: _ask_in_blocks(context, domain))


def judge_block(context: Context, block: Domain) -> Counter[str]:
    """Do all the model's work on it, which the cache keeps. Gives the absolute rule's counts."""
    for draw in draws(context, block):
        _judged(context, block, draw)
    return cell_counts(_usable(context, block, 0), context.study.self_judgement)


def _ask_in_blocks(context: Context, domain: Domain) -> Domain:
    if domain.pilot_model:
        passed_by_pilot(context, domain)
    fill, total = rows_to_fill(context, domain), len(domain.questions)
    if f"answers:{domain.name}" in context.finished_stages:
        # Another machine's rounding must not move a stop that is published.
        fill, total = 0, len(context.published.records("questions", ["kind"], domain=domain.name))
    asked, counts = 0, Counter[str]()
    with context.progress.overall(total) as report:
        report(f"Answering {domain.name}", 0)
        for block in _prefetched(context, replace(domain, questions=domain.questions[:total])):
            counts += judge_block(context, block)
            asked += len(block.questions)
            cells = ", ".join(f"{cell} {counts[cell]:,}" for cell in QUADRANTS)
            report(f"Answering {domain.name}: {asked:,} of {total:,} ({cells})", asked)
            if 0 < fill <= min(counts[cell] for cell in QUADRANTS):
                break
    return replace(domain, questions=domain.questions[:asked])


def _prefetched(context: Context, domain: Domain) -> Iterator[Domain]:
    """Its blocks. On a cluster, as many as there are workers are done at once."""
    model, blocks = context.model, domain.blocks()
    together = model.workers.count if isinstance(model, CachedModel) else 1
    for start in range(0, len(blocks), together):
        batch = blocks[start : start + together]
        if len(batch) > 1:
            calls = [partial(judge_block, context, block) for block in batch]
            local_model(model).prefetch(calls, f"Answering {domain.name}")
        yield from batch


def label_log_odds(log_probs: Floats) -> tuple[float | None, float]:
    """The first label against the second, and their mass; under half, nothing was answered."""
    mass = float(np.exp(log_probs).sum())
    return (float(log_probs[0] - log_probs[1]) if mass >= _LEAST_MASS else None), mass


def judging_requests(
    model: LanguageModel,
    settings: SelfJudgementSettings,
    domain: Domain,
    answers: Sequence[Answer],
    draw: int,
) -> tuple[list[EncodedJudging], list[TokenRequest]]:
    """A reading for each answer, then any X/Y ones: read together, they share the pass over it."""
    asked = [conversation(model.tokens, domain, a, settings.judge_prompt) for a in answers]
    requests = [c.request(judge=a.p_judge is None) for c, a in zip(asked, answers, strict=True)]
    if draw == 0 and "xy_labels" in settings.controls:
        for yes, no in ("XY", "YX"):
            prompt = settings.xy_prompt.replace("{yes}", yes).replace("{no}", no)
            requests += [
                conversation(model.tokens, domain, answer, prompt, (yes, no)).labels_only()
                for answer in answers
            ]
    return asked, requests


def _groups(context: Context, domain: Domain, draw: int) -> list[list[Answer]]:
    if draw == UNDRAWN:
        return [[answer] for answer in undrawn_answers(context, domain)]
    return drawn_answers(context, domain, draw)


def _usable(context: Context, domain: Domain, draw: int) -> JudgedAnswers:
    groups = [
        [judgement for judgement in group if judgement.reason is None]
        for group in judgements(context, domain, draw)
        if domain.kind == "choice" or all(judgement.reason is None for judgement in group)
    ]
    rows = [judgement for group in groups for judgement in group]

    def column(name: str) -> Floats:
        return np.array([getattr(row, name) for row in rows], np.float64)

    asked_xy = "xy_labels" in context.study.self_judgement.controls
    return JudgedAnswers(
        domain.name,
        domain.kind,
        question_id=np.array([row.answer.question.id for row in rows], object),
        sample=np.array([row.answer.sample for row in rows], np.int64),
        correct=np.array([row.answer.correct for row in rows], bool),
        log_odds=column("log_odds"),
        p_judge=column("p_judge"),
        xy_log_odds=column("xy_log_odds") if asked_xy else None,
        log_prob=column("log_prob"),
        n_tokens=np.array([row.n_tokens or 0 for row in rows], np.int64),
        rendered_length=np.array(
            [row.rendered_length or _characters(row.answer) for row in rows], np.int64
        ),
        activations=partial(_activations, context, domain, rows),
        pair=np.repeat(np.arange(len(groups)), [len(group) for group in groups]),
    )


def _characters(answer: Answer) -> int:
    """The length that is matched on where no tokenizer gives one."""
    return len(answer.question.with_options) + len(answer.response)


def _activations(context: Context, domain: Domain, rows: list[Judgement], layer: int) -> Floats:
    gathered = np.empty((len(rows), context.backend.hidden_size), np.float32)
    read_in, numbers = np.array([row.stored_at for row in rows], np.int64).reshape(-1, 2).T
    for draw in np.unique(read_in).tolist():
        readings = _judged(context, domain, draw)[1]
        assert readings is not None
        bags = readings.bags(layer)
        gathered[read_in == draw] = bags.tokens[
            bags.index[bags.offsets[numbers[read_in == draw] + 1] - 1]
        ]
    return gathered


def _judged(
    context: Context, domain: Domain, draw: int
) -> tuple[dict[tuple[str, int], Judgement], Activations | None]:
    """All judgements up to this draw, and the readings of those that are new in it."""

    def make() -> tuple[dict[tuple[str, int], Judgement], Activations | None]:
        known = _judged(context, domain, draw - 1)[0] if draw > 0 else {}
        drawn = (a for answers in _groups(context, domain, draw) for a in answers)
        new = [answer for answer in drawn if answer.key not in known]
        if context.optional_backend is None:
            return known | {answer.key: _from_log(answer) for answer in new}, None
        read = _ask if context.optional_model else _look_up
        made, readings = read(context, domain, new, draw)
        return known | {judgement.answer.key: judgement for judgement in made}, readings

    return context.once(("judgements", domain.key, draw), make)


def _look_up(
    context: Context, domain: Domain, answers: Sequence[Answer], draw: int
) -> tuple[list[Judgement], Activations]:
    """The log's own judgements, and stored activations."""
    made = [replace(_from_log(a), stored_at=(draw, number)) for number, a in enumerate(answers)]
    examples = [Example(answer.response, array_row=answer.array_row) for answer in answers]
    return made, context.backend.activations(examples, context.layers, f"Reading {domain.name}")


def _ask(
    context: Context, domain: Domain, answers: Sequence[Answer], draw: int
) -> tuple[list[Judgement], TokenResults]:
    model, settings = context.model, context.study.self_judgement
    asked, requests = judging_requests(model, settings, domain, answers, draw)
    title = f"Judging {domain.name}" + {UNDRAWN: ", other answers", 0: "", 1: ", second draw"}[draw]
    readings = model.read(requests, context.layers, title)
    made = []
    for number, answer in enumerate(answers):
        own, *reversed_labels = readings.log_probs[number :: len(answers)]
        judgement = replace(read_judgement(answer, asked[number], own), stored_at=(draw, number))
        x, y = [label_log_odds(log_probs)[0] for log_probs in reversed_labels] or (None, None)
        if x is not None and y is not None:
            judgement = replace(judgement, xy_log_odds=(x + y) / 2, x_log_odds=x, y_log_odds=y)
        made.append(judgement)
    return made, readings


def read_judgement(answer: Answer, asked: EncodedJudging, log_probs: Floats) -> Judgement:
    """From what the model gave for `asked.request`."""
    own, letters, labels = np.split(log_probs, np.cumsum([len(asked.own), len(asked.letters)]))
    return replace(
        _from_labels(answer, labels) if answer.p_judge is None else _from_log(answer),
        log_prob=float(letters[answer.sample] - logsumexp(letters) if len(letters) else own.mean()),
        n_tokens=len(asked.own),
        rendered_length=asked.own.stop,
    )


def _from_labels(answer: Answer, log_probs: Floats) -> Judgement:
    log_odds, mass = label_log_odds(log_probs)
    if log_odds is None:
        reason = "The model put under half its probability on Yes and No."
        return Judgement(answer, yes_no_mass=mass, reason=reason)
    return Judgement(answer, log_odds, float(expit(log_odds)), mass)


def _from_log(answer: Answer) -> Judgement:
    if answer.p_judge is None:
        return Judgement(answer, reason="The log has no p_judge, and the run has no model.")
    return Judgement(answer, float(logit(answer.p_judge)), answer.p_judge)
