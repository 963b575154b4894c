"""Trying a model on a few plain cases, through the same functions that a run calls."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.self_judgement.answers import graded_answers
from probescope.pipelines.analyses.self_judgement.judging import (
    Judgement,
    judgements,
    judging_requests,
)
from probescope.pipelines.analyses.veracity.corpus import corpus
from probescope.pipelines.backends.cache import Arrays, held_bytes
from probescope.pipelines.backends.cached_model import CachedModel, local_model
from probescope.pipelines.backends.prefix_tree import prefix_tree
from probescope.pipelines.core.backend import EncodedJudging, TokenRequest
from probescope.pipelines.core.context import Context
from probescope.pipelines.core.examples import Domain, Example, LoggedAnswer, Question
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.study import prepare, read_study
from probescope.probes.quadrants import absolute_judgements

_CAPITALS = {
    "Paris": "France",
    "Tokyo": "Japan",
    "Cairo": "Egypt",
    "Moscow": "Russia",
    "Lima": "Peru",
    "Berlin": "Germany",
    "Beijing": "China",
    "Nairobi": "Kenya",
}
_TIMED_STATEMENTS = 200

_STATEMENT = "The city of Paris is located in France."
_SLOW_SECONDS = 0.5  # for one statement
_FULL = 0.9  # of a device's memory


@dataclass(frozen=True)
class ShownPrompt:
    name: str
    text: str  # decoded from the ids that the model gets
    n_tokens: int
    read: str | None  # the token whose activation is read; of a statement, the last of its bag


@dataclass(frozen=True)
class ShownJudgement:
    question: str
    answer: str
    correct: bool | None
    p_judge: float | None
    yes_no_mass: float | None


@dataclass(frozen=True)
class Check:
    verdict: Literal["ok", "warning", "problem"]
    finding: str
    numbers: dict[str, float]


@dataclass(frozen=True)
class Diagnosis:
    model: str
    base: str | None  # of an adapter
    revision: str
    n_layers: int
    hidden_size: int
    dtype: str
    device: str
    prompts: list[ShownPrompt]
    judgements: list[ShownJudgement]
    checks: dict[str, Check]


def diagnose(
    settings: dict[str, str], progress: Progress, *, trust_remote_code: bool = False
) -> Diagnosis:
    """`settings` are a study's keys for its model. The cache on disk takes no part."""
    data = {"statements": "cities", "questions": "geography", "limit": _TIMED_STATEMENTS}
    study = read_study(None, {"name": "doctor"} | settings | data)
    prepared = prepare(study, Path(study.name), progress, trust_remote_code=trust_remote_code)
    checkpoint = local_model(prepared.model).checkpoint
    checkpoint.remembers_trials = False  # Trying the model now is the doctor's purpose.
    with progress.task("Loading the model", 1) as advance:
        _ = checkpoint.network
        advance(1)
    cache: dict[str, Arrays] = {}
    model = CachedModel(checkpoint, cache, progress)
    context = replace(
        prepared,
        study=study.model_copy(update={"layers": (checkpoint.n_layers - 1,)}),
        optional_backend=model,
    )
    speed = check_speed(context, cache)
    sampled, logged = _domains(context.domains["geography"])
    judged = [judgement for pair in judgements(context, logged, 0) for judgement in pair]
    asked, _ = judging_requests(
        model, study.self_judgement, logged, [each.answer for each in judged], 0
    )
    return Diagnosis(
        checkpoint.name,
        checkpoint.base_name,
        checkpoint.revision,
        checkpoint.n_layers,
        checkpoint.hidden_size,
        checkpoint.dtype,
        study.device_map or checkpoint.device,
        _prompts(model, sampled, asked[0]),
        [
            ShownJudgement(a.question.text, a.response, a.correct, each.p_judge, each.yes_no_mass)
            for each in judged
            for a in [each.answer]
        ],
        {
            "template": check_template(model),
            "answers": check_sampled_answers(context, sampled),
            "yes_no_mass": check_yes_no_mass(model, judged, asked),
            "yes_no_bias": check_yes_no_bias(judged, study.self_judgement.tau),
            "batch_invariance": check_batch_invariance(model),
            "packing": check_packing(context),
            "speed": speed,
            "memory": check_memory(),
        },
    )


def check_template(model: CachedModel) -> Check:
    if model.tokens.has_template:
        return Check("ok", "Questions are put in the model's own chat template.", {})
    finding = (
        "The model has no chat template, so questions are put as a User: / Assistant: transcript. "
        "Statements are not affected."
    )
    return Check("warning", finding, {})


def check_sampled_answers(context: Context, domain: Domain) -> Check:
    try:
        answers = [answer for group in graded_answers(context, domain) for answer in group]
    except ProbescopeError as error:
        return Check("problem", str(error), {})
    unusable = [answer for answer in answers if answer.correct is None]
    right = sum(bool(answer.correct) for answer in answers)
    numbers: dict[str, float] = {"sampled": len(answers), "unusable": len(unusable), "right": right}
    finding = (
        f"Of {len(answers)} sampled answers to plain questions, {right} are right and "
        f"{len(unusable)} unusable."
    )
    if 2 * len(unusable) <= len(answers):
        return Check("ok", finding, numbers)
    finding += (
        f" One is {unusable[0].response!r}. {unusable[0].reason} Give your questions a prompt, "
        "an answer_start or a max_new_tokens that suits this model."
    )
    return Check("warning", finding, numbers)


def check_yes_no_mass(
    model: CachedModel, judged: list[Judgement], asked: list[EncodedJudging]
) -> Check:
    masses = np.array([each.yes_no_mass for each in judged], np.float64)
    unusable = sum(each.reason is not None for each in judged)
    yes, no = (model.tokens.decode([label]) for label in asked[0].labels)
    numbers = {"median": float(np.median(masses)), "least": float(masses.min())}
    finding = (
        f"The tokens {yes!r} and {no!r} get a median {numbers['median']:.3g} of the probability, "
        f"and at least {numbers['least']:.3g}."
    )
    if not unusable:
        return Check("ok", finding, numbers)
    ids, vocabulary = asked[masses.argmin()].ids, model.checkpoint.network.vocabulary_size
    everything = TokenRequest(
        ids, score=tuple((len(ids) - 1, token) for token in range(vocabulary))
    )
    (log_probs,) = model.read([everything], [], "Finding the likeliest reply").log_probs
    likeliest = model.tokens.decode([int(log_probs.argmax())])
    remedy = (
        "It wants to think first: save it to a folder, and end the generation prompt of its "
        f"chat_template.jinja with {likeliest}, which is then closed for it."
        if model.tokens.opens_thought(likeliest)
        else "Try another self_judgement.judge_prompt, or an instruction-tuned model."
    )
    finding += (
        f" Under half is no judgement, so {unusable} of {len(judged)} are unusable. At worst the "
        f"likeliest token is {likeliest!r} ({np.exp(log_probs.max()):.2g}). {remedy}"
    )
    return Check("problem" if 2 * unusable > len(judged) else "warning", finding, numbers)


def check_yes_no_bias(judged: list[Judgement], tau: float) -> Check:
    p_judge = np.array([each.p_judge for each in judged], np.float64).reshape(-1, 2)
    p_judge = p_judge[~np.isnan(p_judge).any(axis=1)]
    if not len(p_judge):
        return Check("problem", "No pair of answers was judged, so no bias can be measured.", {})
    calls = absolute_judgements(p_judge.ravel(), tau)
    endorsed, rejected = int((calls > 0).sum()), int((calls < 0).sum())
    right, wrong = p_judge.mean(axis=0).tolist()
    ordered = int((p_judge[:, 0] > p_judge[:, 1]).sum())
    numbers = {"right": right, "wrong": wrong, "endorsed": endorsed, "rejected": rejected}
    numbers |= {"pairs": len(p_judge), "pairs_in_order": ordered}
    finding = (
        f"Mean p_judge is {right:.2f} for right answers and {wrong:.2f} for wrong ones, and the "
        f"right one is ahead in {ordered} of {len(p_judge)} pairs. At tau = {tau}, the absolute "
        f"rule has {endorsed} endorsed, {rejected} rejected and {(calls == 0).sum()} left out."
    )
    if endorsed and rejected:
        return Check("ok", finding, numbers)
    cells = "B and D" if endorsed else "A and C" if rejected else "all quadrants"
    finding += f" Expect it to leave {cells} empty, and use the relative rule."
    return Check("warning", finding, numbers)


def check_batch_invariance(model: CachedModel) -> Check:
    """Reports the trial that the model passed when it loaded, by a stricter limit."""
    from probescope.pipelines.backends.nnsight.trials import tolerance

    network = model.checkpoint.network
    numbers = {"relative_change": network.batch_error}
    finding = (
        "Between a text alone and in a batch, the last layer and the log-probabilities move by "
        f"{network.batch_error:.1g} of their length."
    )
    if network.batch_error < tolerance(network):
        finding += " That is rounding."
        if network.rounding_error:
            numbers |= {"rounding": network.rounding_error, "precise": network.precise_blocks}
            finding += (
                f" With its first {network.precise_blocks} of {network.n_layers} blocks precise, "
                f"16-bit products move activations by a further {network.rounding_error:.2%}."
            )
        return Check("ok", finding, numbers)
    finding += " That is more than rounding: results would depend on the batch. Try dtype float32."
    return Check("problem", finding, numbers)


def check_packing(context: Context) -> Check:
    longest = local_model(context.model).checkpoint.network.packable_length
    if not longest:
        finding = (
            "Packing does not apply: this architecture cannot take it, or it differed from a plain "
            "pass. Texts go in plain batches, which are as right and slower."
        )
        return Check("warning", finding, {})
    ids = [context.model.tokens.example(each).ids for each in corpus(context, "cities").examples]
    share = len(prefix_tree(ids)) / sum(map(len, ids))
    limit = f" to texts of up to {longest:,} tokens" if np.isfinite(longest) else ""
    finding = (
        f"Packing applies{limit}, and equals a plain pass. Of {len(ids)} statements' tokens, "
        f"{share:.0%} need computing."
    )
    return Check("ok", finding, {"share_computed": share})


def check_speed(context: Context, cache: dict[str, Arrays]) -> Check:
    data = corpus(context, "cities")
    started = time.perf_counter()
    _ = data.activations
    seconds = (time.perf_counter() - started) / len(data.examples)
    size = held_bytes(cache) / len(data.examples) * context.model.n_layers
    numbers = {"statements_per_second": 1 / seconds, "cache_bytes_per_statement": size}
    finding = (
        f"{1 / seconds:,.1f} statements a second. With all layers, 5,000 take about "
        f"{5000 * seconds / 60:,.1f} minutes and {5000 * size / 1e9:,.1f} GB of cache."
    )
    if seconds < _SLOW_SECONDS:
        return Check("ok", finding, numbers)
    return Check("warning", f"{finding} Use a GPU, or begin with --limit.", numbers)


def check_memory() -> Check:
    from probescope.pipelines.backends.nnsight.devices import memory_use

    uses = memory_use()
    numbers: dict[str, float] = {device: used for device, (used, _) in uses.items()}
    sizes = (
        f"{used / 1e9:.1f} of {most / 1e9:.1f} GB on {on}" for on, (used, most) in uses.items()
    )
    finding = f"The process holds {', '.join(sizes)}."
    if all(used < _FULL * most for used, most in uses.values()):
        return Check("ok", finding, numbers)
    return Check("warning", f"{finding} Leave room with --dtype bfloat16 or --device-map.", numbers)


def _domains(geography: Domain) -> tuple[Domain, Domain]:
    """The capitals as questions to answer, and as a log with a right and a wrong answer to each."""
    countries, start = list(_CAPITALS.values()), geography.answer_start
    questions, logged = [], []
    for number, (city, country) in enumerate(_CAPITALS.items()):
        questions.append(Question(city, f"In which country is the city of {city}?", (country,)))
        right, wrong = f"{start} {country}", f"{start} {countries[number - 1]}"
        pair = (LoggedAnswer(right, correct=True), LoggedAnswer(wrong, correct=False))
        logged.append(replace(questions[-1], answers=pair))
    return (
        replace(geography, name="capitals", questions=tuple(questions)),
        replace(geography, name="given answers", questions=tuple(logged)),
    )


def _prompts(model: CachedModel, domain: Domain, asked: EncodedJudging) -> list[ShownPrompt]:
    tokens = model.tokens

    def prompt(name: str, ids: tuple[int, ...], own: range | tuple[int, ...] | None) -> ShownPrompt:
        read = tokens.decode_after(ids[: own[-1]], [ids[own[-1]]]) if own else None
        return ShownPrompt(name, tokens.decode(ids), len(ids), read)

    plain, chat = model.encode(Example(_STATEMENT)), model.encode(Example.chat(_STATEMENT))
    question = tokens.prompt(domain.asking(domain.questions[0]))
    return [
        prompt("statement", plain.ids, plain.bag),
        prompt("statement in the chat format", chat.ids, chat.bag),
        prompt("question", tokens.encode_prompt(question), None),
        prompt("judging", asked.ids, asked.own),
    ]
