"""Sampling 8 short answers to each question, judging them, and reading each one's last token."""

from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np
import torch

from benchmarks.models import Models, block_outputs, by_length, padded
from benchmarks.results import DisagreementError, Result, timed, within
from probescope.pipelines.analyses.self_judgement.answers import Answer
from probescope.pipelines.analyses.self_judgement.judging import conversation
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.core.backend import EncodedJudging
from probescope.pipelines.core.examples import Domain
from probescope.pipelines.core.randomness import seeded
from probescope.pipelines.core.settings import QuestionSource
from probescope.pipelines.core.study import SelfJudgementSettings
from probescope.pipelines.data.loading import load_questions
from probescope.probes.arrays import Floats

SAMPLES, SEED = 8, 0
_GENERATED_ROWS = 64
# Rounding can move a uniform number to the next token, where the tokens are very unlikely.
_LEAST_SAME = 0.95


def measure(models: Models, questions: int = 24) -> Result:
    domain = load_questions(QuestionSource(data="geography", limit=questions), SEED)
    plain = models.plain
    with models.cold() as model:
        tokens, start = model.tokens, domain.answer_start
        prompts = [tokens.open_turn(domain.user_turn(each), start) for each in domain.questions]
        stops = sorted(tokens.end_of_turn_ids | tokens.line_break_ids)
        layers = range(model.n_layers)

        def ours():
            limit = domain.max_new_tokens
            sampled = model.sample(prompts, SAMPLES, limit, SEED, "", single_line=True)
            texts = [[response.text for response in responses] for responses in sampled]
            asked = _conversations(model, domain, texts)
            return texts, asked, model.read([c.request(judge=True) for c in asked], layers, "")

        (texts, asked, readings), seconds = timed(ours)
        states = np.stack([readings.last(layer) for layer in layers], axis=1)

    generated, generating = _generate(plain, model, prompts, domain.max_new_tokens, stops)
    same = np.array(texts, object) == np.array(generated, object)
    if same.mean() < _LEAST_SAME:
        raise DisagreementError(f"Only {same.sum()} of {same.size} answers are the same.")
    judged, judging = timed(lambda: _judge(plain, asked))
    extracted, extracting = timed(lambda: _extract(plain, asked))
    errors = np.linalg.norm(states - extracted, axis=-1) / np.linalg.norm(extracted, axis=-1)
    labels = np.array([log_probs[-2:] for log_probs in readings.log_probs])
    agreement = [
        f"{same.sum()} of {same.size} answers the same",
        within(1e-3, np.abs(labels - judged).max(), "Yes and No log-probabilities"),
        within(1e-3, errors.max(), "vectors"),
    ]
    return Result(
        f"Sample {SAMPLES}, judge and extract, {len(prompts)} questions",
        f"`generate` with {SAMPLES} return sequences, then separate passes",
        generating + judging + extracting,
        seconds,
        4,
        "; ".join(agreement),
    )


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
    plain: Any, model: CachedModel, prompts: list[str], limit: int, stops: list[int]
) -> tuple[list[list[str]], float]:
    encoded = [model.tokens.encode_prompt(prompt) for prompt in prompts]
    texts: list[list[str]] = [[] for _ in prompts]
    seconds = 0.0
    for batch in by_length(encoded, size=_GENERATED_ROWS // SAMPLES):
        rows = [(number, sample) for number in batch for sample in range(SAMPLES)]
        streams = (seeded(SEED, "sample", encoded[number], sample) for number, sample in rows)
        picker = _ByUniforms(np.array([stream.random(limit) for stream in streams]))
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
            own = [token for token in ids if token not in model.tokens.end_of_turn_ids]
            texts[number].append(model.tokens.decode_after(encoded[number], own).partition("\n")[0])
    return texts, seconds


@torch.inference_mode()
def _judge(plain: Any, asked: Sequence[EncodedJudging]) -> Floats:
    log_probs = np.empty((len(asked), 2))
    for batch in by_length([each.ids for each in asked]):
        inputs = padded([asked[number].ids for number in batch], left=True)
        positions = (inputs["attention_mask"].cumsum(1) - 1).clamp(min=0)
        logits = plain(**inputs, position_ids=positions, logits_to_keep=1, use_cache=False).logits
        labels = torch.tensor([asked[number].labels for number in batch])
        log_probs[batch] = logits[:, 0].log_softmax(1).gather(1, labels).numpy()
    return log_probs


def _extract(plain: Any, asked: Sequence[EncodedJudging]) -> Floats:
    answered = [each.ids[: each.own.stop] for each in asked]
    states = {}
    for batch in by_length(answered):
        outputs = block_outputs(plain, padded([answered[number] for number in batch]), head=False)
        for row, number in enumerate(batch):
            states[number] = torch.stack([out[row, len(answered[number]) - 1] for out in outputs])
    return np.stack([states[number] for number in range(len(asked))])
