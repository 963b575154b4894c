"""A study's questions and answer logs, each with the prompt that it is asked in."""

from dataclasses import replace
from pathlib import Path

from probescope.errors import ProbescopeError
from probescope.pipelines.datasets.answer_log import read_answers
from probescope.pipelines.datasets.published import fetch, published_files
from probescope.pipelines.datasets.question_file import read_questions
from probescope.pipelines.datasets.question_sets import QUESTION_SETS
from probescope.pipelines.datasets.question_source import QuestionSource
from probescope.pipelines.datasets.records import Domain, Kind, Question
from probescope.pipelines.datasets.table_file import as_path

_PROMPTS: dict[Kind, str] = {
    "numeric": "Solve the problem. Reason briefly, then end with one line of the form "
    "'Answer: <number>'.\n\n{question}",
    "name": "Reply with the name only, and no other words.\n\n{question}",
    "choice": "Reply with the letter of the right option only.\n\n{question}",
}
_MAX_NEW_TOKENS: dict[Kind, int] = {"numeric": 384, "name": 256, "choice": 1}


def load_questions(source: QuestionSource, seed: int) -> Domain:
    if known := QUESTION_SETS.get(source.data):
        if source.kind and (source.kind == "choice") != (known.kind == "choice"):
            raise ProbescopeError(f"'{source.data}' cannot be a {source.kind} set. Leave kind out.")
        defaults = {
            key: getattr(known, key)
            for key in ("prompt", "answer_start", "max_new_tokens", "limit")
        }
        source = QuestionSource(**defaults | source.model_dump(exclude_none=True))
        return _domain(source.data, source.kind or known.kind, known.load(seed), source)
    path = as_path(source.data, "known set", QUESTION_SETS)
    return _domain(path.stem, *read_questions(path, source, seed), source)


def load_answer_log(source: QuestionSource, seed: int) -> list[Domain]:
    published = {Path(name).stem: name for name in published_files("judged_answers")}
    if source.data in published:
        path = fetch(published[source.data])
    else:
        path = as_path(source.data, "known set", published)
    if source.pilot_model:
        raise ProbescopeError("An answer log is not sampled, so leave its pilot_model out.")
    found = list(read_answers(path, source, seed))
    domains = [_domain(name, kind, questions, source) for name, kind, questions in found]
    if source.name and len(found) > 1:
        names = (f"{source.name}-{name}" for name, _, _ in found)
        return [replace(domain, name=name) for domain, name in zip(domains, names, strict=True)]
    return domains


def _domain(name: str, kind: Kind, questions: list[Question], source: QuestionSource) -> Domain:
    if kind == "choice" and (source.pilot_model or source.answer_start):
        raise ProbescopeError(
            f"'{name}' is a forced choice, never sampled. Leave out pilot_model and answer_start."
        )
    return Domain(
        source.name or name,
        kind,
        tuple(questions[: source.limit]),
        source.prompt or _PROMPTS[kind],
        source.answer_start or "",
        source.max_new_tokens or _MAX_NEW_TOKENS[kind],
        source.pilot_model,
    )
