"""What keeps two runs' numbers from meaning the same thing."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import attrgetter

from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.study import stored_study


def of_statements(runs: Sequence[Run], dataset: str, metric: str) -> Iterator[str]:
    yield from _contents(runs, "test statements", lambda r: queries.statements_digest(r, dataset))
    yield from _setting(runs, "how statements are put to the model", "veracity.format")
    yield from _setting(runs, "what the splits keep apart", "veracity.split")
    if metric == "mcc_accepted":
        yield from _setting(runs, "alpha", "veracity.alpha")


def of_conflicts(runs: Sequence[Run], source: str, target: str, rule: str) -> Iterator[str]:
    for domain in dict.fromkeys((source, target)):
        digest = partial(queries.questions_digest, domain=domain)
        yield from _contents(runs, f"questions of {domain}", digest)
    threshold = "tau" if rule == "absolute" else "share"
    yield from _setting(runs, f"the threshold of the {rule} rule", f"self_judgement.{threshold}")
    yield from _contents(
        runs, "judging prompts", lambda run: stored_study(run).self_judgement.judge_prompt
    )


def _contents(runs: Sequence[Run], what: str, read: Callable[[Run], object]) -> Iterator[str]:
    if len(groups := _groups(runs, read)) > 1:
        yield f"These runs have different {what}: {' against '.join(groups.values())}."


def _setting(runs: Sequence[Run], what: str, setting: str) -> Iterator[str]:
    if len(groups := _groups(runs, lambda run: attrgetter(setting)(stored_study(run)))) > 1:
        values = "; ".join(f"{value} in {names}" for value, names in groups.items())
        yield f"These runs differ in {what}: {values}."


def _groups(runs: Sequence[Run], read: Callable[[Run], object]) -> dict[object, str]:
    groups: dict[object, list[str]] = {}
    for run in runs:
        groups.setdefault(read(run), []).append(run.name)
    return {value: ", ".join(names) for value, names in groups.items()}
