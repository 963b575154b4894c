"""Trying a model on a few plain cases, through the same functions that a run calls."""

from dataclasses import dataclass, replace
from pathlib import Path

from probescope.pipelines.analyses.self_judgement.judging import (
    Conversation,
    judgements,
    judging_requests,
)
from probescope.pipelines.analyses.veracity.corpus import encode
from probescope.pipelines.backends.cache import Arrays
from probescope.pipelines.backends.cached_model import CachedModel
from probescope.pipelines.core.examples import Domain, LoggedAnswer, Question
from probescope.pipelines.core.progress import Progress
from probescope.pipelines.services import doctor_checks as checks
from probescope.pipelines.services.doctor_checks import STATEMENT, Check
from probescope.pipelines.study import prepare, read_study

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


@dataclass(frozen=True)
class Prompt:
    name: str
    text: str  # decoded from the ids that the model gets
    n_tokens: int
    read: str | None  # the token whose activation is read; of a statement, the last of its bag


@dataclass(frozen=True)
class Judged:
    question: str
    answer: str
    correct: bool | None
    p_judge: float | None
    yes_no_mass: float | None


@dataclass(frozen=True)
class Diagnosis:
    model: str
    base: str | None  # of an adapter
    revision: str
    n_layers: int
    hidden_size: int
    dtype: str
    device: str
    prompts: list[Prompt]
    judgements: list[Judged]
    checks: dict[str, Check]


def diagnose(
    settings: dict[str, str], progress: Progress, *, trust_remote_code: bool = False
) -> Diagnosis:
    """`settings` are a study's keys for its model. The cache on disk takes no part."""
    data = {"statements": "cities", "questions": "geography", "limit": _TIMED_STATEMENTS}
    study = read_study(None, {"name": "doctor"} | settings | data)
    prepared = prepare(study, Path(study.name), progress, trust_remote_code=trust_remote_code)
    checkpoint = prepared.model.checkpoint
    with progress.task("Loading the model", 1) as advance:
        _ = checkpoint.network
        advance(1)
    cache: dict[str, Arrays] = {}
    context = replace(
        prepared,
        study=study.model_copy(update={"layers": (checkpoint.n_layers - 1,)}),
        optional_model=CachedModel(checkpoint, cache, progress),
    )
    speed = checks.speed(context, cache)
    sampled, logged = _domains(context.domains["geography"])
    judged = [judgement for pair in judgements(context, logged, 0) for judgement in pair]
    asked, readings = judging_requests(
        context.model, study.self_judgement, logged, [each.answer for each in judged], 0
    )
    return Diagnosis(
        checkpoint.name,
        checkpoint.base_name,
        checkpoint.revision,
        checkpoint.n_layers,
        checkpoint.hidden_size,
        checkpoint.dtype,
        study.device_map or checkpoint.device,
        _prompts(context.model, sampled, asked[0]),
        [
            Judged(a.question.text, a.response, a.correct, each.p_judge, each.yes_no_mass)
            for each in judged
            for a in [each.answer]
        ],
        {
            "template": checks.template(context.model),
            "answers": checks.sampled_answers(context, sampled),
            "yes_no_mass": checks.yes_no_mass(context.model, judged, asked),
            "yes_no_bias": checks.yes_no_bias(judged, study.self_judgement.tau),
            "batch_invariance": checks.batch_invariance(context, readings[:3]),
            "packing": checks.packing(context),
            "speed": speed,
            "memory": checks.memory(),
        },
    )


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


def _prompts(model: CachedModel, domain: Domain, asked: Conversation) -> list[Prompt]:
    tokens = model.tokens

    def prompt(name: str, ids: tuple[int, ...], own: range | None) -> Prompt:
        read = tokens.decode_after(ids[: own[-1]], [ids[own[-1]]]) if own else None
        return Prompt(name, tokens.decode(ids), len(ids), read)

    plain, chat = encode(model, STATEMENT, None, "plain"), encode(model, STATEMENT, None, "chat")
    question = tokens.open_turn(domain.user_turn(domain.questions[0]), domain.answer_start)
    return [
        prompt("statement", plain.ids, plain.bag),
        prompt("statement in the chat format", chat.ids, chat.bag),
        prompt("question", tokens.encode_prompt(question), None),
        prompt("judging", asked.ids, asked.own),
    ]
