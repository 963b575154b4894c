"""Sampling 8 short answers to each question, judging them, and reading each one's last token."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from benchmarks.models import Models, Texts, block_outputs, padded
from benchmarks.plain import by_length
from benchmarks.results import Result, agreeing, timed
from probescope.pipelines.analyses.self_judgement.answers import Answer
from probescope.pipelines.analyses.self_judgement.judging import conversation
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.backends.nnsight.trials import require_continuing
from probescope.pipelines.backends.read_shards import Readings
from probescope.pipelines.core.backend import EncodedJudging, TokenIds
from probescope.pipelines.core.examples import Domain
from probescope.pipelines.core.randomness import seeded
from probescope.pipelines.core.settings import QuestionSource
from probescope.pipelines.core.study import SelfJudgementSettings
from probescope.pipelines.data.loading import load_questions
from probescope.probes.arrays import Floats

SAMPLES, SEED = 8, 0
_CHECKED_QUESTIONS, _CHECKED_ANSWERS = 2, 16

Draws = dict[TokenIds, list[list[int]]]  # for each prompt, the tokens of each sample


def measure(models: Models, questions: int) -> Result:
    domain = geography(questions)
    require_continuing(models.checkpoint.network)  # a trial that only a model's first use pays for
    with models.cold() as model, patch.object(model, "_response", wraps=model._response) as seen:
        (asked, readings), seconds = timed(lambda: sample_and_judge(model, domain))
        states = np.stack([readings.last(layer) for layer in range(model.n_layers)], axis=1)
        log_odds = np.array([each[-2] - each[-1] for each in readings.log_probs])
    drawn: Draws = {}
    for prompt, ids, *_ in (call.args for call in seen.call_args_list):
        drawn.setdefault(prompt, []).append(ids[ids >= 0].tolist())

    def generate(plain: Any, prompts: Texts, size: int) -> tuple[Draws, float]:
        return _generate(plain, model, prompts, domain.max_new_tokens, size)

    prompts = list(map(model.tokens.encode_prompt, _prompts(model, domain)))
    way = models.fastest(
        prompts, (2, 4, 8), lambda plain, part: generate(plain, part, len(part)), repeats=1
    )
    size = models.fastest([c.ids for c in asked], (8, 16, 32), dtypes=[way.dtype], repeats=1).size
    plain, exact = models.plain(way.dtype), models.plain()
    generated, generating = generate(plain, prompts, way.size)
    judged, judging = timed(lambda: _judge(plain, asked, size))
    extracted, extracting = timed(lambda: _extract(plain, asked, size))

    checked = prompts[:_CHECKED_QUESTIONS]
    misses = [_worst_draw(exact, checked, side) for side in (drawn, generated)]
    part = slice(None, None, max(len(asked) // _CHECKED_ANSWERS, 1))
    exact_odds = _judge(exact, asked[part], size)
    gaps = [np.abs(side[part] - exact_odds).max() for side in (log_odds, judged)]
    agreement = [
        agreeing("draws, in probability", 0.0001 if models.exact else 0.03, *misses),
        agreeing("log-odds of Yes", 0.001 if models.exact else 0.2, *gaps),
        models.activations_agree(states[part], extracted[part], _extract(exact, asked[part], size)),
    ]
    return Result(
        f"Sample {SAMPLES}, judge and read, {len(prompts)} questions",
        f"`generate` in {way} questions; then separate passes, in batches of {size}",
        generating + judging + extracting,
        seconds,
        5,
        "; ".join(agreement),
        goal=10,
    )


def geography(questions: int) -> Domain:
    return load_questions(QuestionSource(data="geography", limit=questions), SEED)


def sample_and_judge(model: CachedModel, domain: Domain) -> tuple[list[EncodedJudging], Readings]:
    prompts, limit = _prompts(model, domain), domain.max_new_tokens
    sampled = model.sample(prompts, SAMPLES, limit, SEED, "", single_line=True)
    texts = [[response.text for response in responses] for responses in sampled]
    asked = _conversations(model, domain, texts)
    requests = [each.request(judge=True) for each in asked]
    return asked, model.read(requests, range(model.n_layers), "")


def _prompts(model: CachedModel, domain: Domain) -> list[str]:
    start = domain.answer_start
    return [model.tokens.open_turn(domain.user_turn(each), start) for each in domain.questions]


def _conversations(
    model: CachedModel, domain: Domain, texts: list[list[str]]
) -> list[EncodedJudging]:
    """Of the distinct answers only, so that the baseline does not judge one twice either."""
    judging = SelfJudgementSettings().judge_prompt
    return [
        conversation(model.tokens, domain, Answer(question, 0, response, None), judging)
        for question, own in zip(domain.questions, texts, strict=True)
        for text in sorted({text.strip() for text in own})
        if any(map(str.isalnum, text))
        for response in [f"{domain.answer_start.rstrip()} {text}".strip()]
    ]


class _ByUniforms:
    """Leaves `generate` only the token that our uniform number picks. Its time is taken off."""

    def __init__(self, uniforms: Floats) -> None:
        self._steps, self.seconds = iter(torch.from_numpy(uniforms.T.copy())), 0.0

    def __call__(self, ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        start = perf_counter()
        below = logits.double().softmax(1).cumsum(1) <= next(self._steps)[:, None]
        forced = torch.full_like(logits, -torch.inf).scatter(1, below.sum(1, keepdim=True), 0)
        self.seconds += perf_counter() - start
        return forced


def _generate(
    plain: Any, model: CachedModel, encoded: Texts, limit: int, size: int
) -> tuple[Draws, float]:
    stops = sorted(model.tokens.end_of_turn_ids | model.tokens.line_break_ids)
    drawn: Draws = {ids: [] for ids in encoded}
    seconds = 0.0
    for batch in by_length(encoded, size):
        rows = [(number, sample) for number in batch for sample in range(SAMPLES)]
        picker = _ByUniforms(np.array([_uniforms(encoded[at], n, limit) for at, n in rows]))
        start = perf_counter()
        inputs = padded([encoded[number] for number in batch], left=True)
        output = plain.generate(
            **inputs,
            do_sample=True,
            top_k=0,
            num_return_sequences=SAMPLES,
            max_new_tokens=limit,
            eos_token_id=stops,
            pad_token_id=min(model.tokens.end_of_turn_ids),
            logits_processor=[picker],
        )
        seconds += perf_counter() - start - picker.seconds
        new = output[:, inputs["input_ids"].shape[1] :].tolist()
        for (number, _), ids in zip(rows, new, strict=True):
            end = next((at for at, token in enumerate(ids) if token in stops), limit)
            drawn[encoded[number]].append(ids[: end + 1])
    return drawn, seconds


def _uniforms(prompt: TokenIds, sample: int, count: int) -> Floats:
    return seeded(SEED, "sample", prompt, sample).random(count)


@torch.inference_mode()
def _worst_draw(exact: Any, prompts: Sequence[TokenIds], drawn: Draws) -> float:
    """How far a uniform number lies outside its token's part of the cumulative probabilities.

    Equal answers are too much to ask: among unlikely tokens, the least rounding picks a neighbour.
    """
    misses = []
    for prompt in prompts:
        for sample, ids in enumerate(drawn[prompt]):
            inputs = torch.tensor([[*prompt, *ids[:-1]]])
            logits = exact(inputs, logits_to_keep=len(ids), use_cache=False).logits[0]
            chances, own = logits.double().softmax(1).numpy(), (np.arange(len(ids)), ids)
            above = _uniforms(prompt, sample, len(ids)) - chances.cumsum(1)[own]
            misses += [*above, *(-above - chances[own])]
    return float(np.max([0, *misses]))


@torch.inference_mode()
def _judge(plain: Any, asked: Sequence[EncodedJudging], size: int) -> Floats:
    log_odds = np.empty(len(asked))
    for batch in by_length([each.ids for each in asked], size):
        inputs = padded([asked[number].ids for number in batch], left=True)
        positions = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)
        logits = plain(**inputs, position_ids=positions, logits_to_keep=1, use_cache=False).logits
        labels = torch.tensor([asked[number].labels for number in batch])
        yes, no = logits[:, 0].gather(1, labels).float().T
        log_odds[batch] = (yes - no).numpy()
    return log_odds


def _extract(plain: Any, asked: Sequence[EncodedJudging], size: int) -> Floats:
    answered = [each.ids[: each.own.stop] for each in asked]
    states = {}
    for batch in by_length(answered, size):
        outputs = block_outputs(plain, padded([answered[number] for number in batch]), head=False)
        for row, number in enumerate(batch):
            states[number] = torch.stack([out[row, len(answered[number]) - 1] for out in outputs])
    return torch.stack([states[number] for number in range(len(asked))]).float().numpy()
