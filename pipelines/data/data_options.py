"""Options for reading data that are given once, for whichever of several sources they fit."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

from probescope.errors import ProbescopeError
from probescope.pipelines.core.settings import suggestion
from probescope.pipelines.data.column_roles import ROLES, Use
from probescope.pipelines.data.data_source import DataSource
from probescope.pipelines.data.domains import published_logs
from probescope.pipelines.data.own_data import is_dataset
from probescope.pipelines.data.question_sets import QUESTION_SETS
from probescope.pipelines.data.records import LETTERS, Label
from probescope.pipelines.data.statement_sets import STATEMENT_SETS

_MEANINGS: dict[Use, tuple[str, ...]] = {
    "statements": get_args(Label),
    "questions": tuple(LETTERS.lower()),
    "answers": (*get_args(Label), *LETTERS.lower()),
}


def named_sets() -> dict[str, Use]:
    return {
        **dict.fromkeys(STATEMENT_SETS, "statements"),
        **dict.fromkeys(QUESTION_SETS, "questions"),
        **dict.fromkeys(published_logs(), "answers"),
    }


def is_named(data: str) -> bool:
    return data in named_sets()


def with_options(
    sources: Mapping[Use, Sequence[DataSource]], options: Mapping[str, Any]
) -> dict[Use, tuple[Any, ...]]:
    """Named sets take none. An option that fits no source is refused."""
    own = [(use, s) for use, listed in sources.items() for s in listed if not is_named(s.data)]
    fitting = {id(source): _fitting(use, source, options) for use, source in own}
    _require_used(options, list(fitting.values()), [use for use, _ in own])

    def changed(source: DataSource) -> DataSource:
        given, new = source.model_dump(exclude_none=True), fitting.get(id(source), {})
        columns = given.get("columns", {}) | new.get("columns", {})
        return source.model_validate(given | new | {"columns": columns or None})

    return {use: tuple(map(changed, listed)) for use, listed in sources.items()}


def _fitting(use: Use, source: DataSource, options: Mapping[str, Any]) -> dict[str, Any]:
    fits = {
        "labels": set(options.get("labels", {}).values()) <= set(_MEANINGS[use]),
        "kind": use != "statements",
        **dict.fromkeys(("config", "split", "revision"), is_dataset(source.data)),
    }
    columns = {role: x for role, x in options.get("columns", {}).items() if role in ROLES[use]}
    kept = {key: value for key, value in options.items() if fits.get(key, True)}
    return kept | {"columns": columns}


def _require_used(
    options: Mapping[str, Any], taken: Sequence[Mapping[str, Any]], uses: Sequence[Use]
) -> None:
    if options and not uses:
        raise ProbescopeError(f"A named set is read as it is. Drop {_flag(next(iter(options)))}.")
    for role in options.get("columns", ()):
        if not any(role in each["columns"] for each in taken):
            hint = suggestion(role, list(dict.fromkeys(r for use in uses for r in ROLES[use])))
            raise ProbescopeError(f"--columns: '{role}' is no role of these data. {hint}")
    for key in options.keys() - {key for each in taken for key in each}:
        if key == "labels":
            meanings = ", ".join(dict.fromkeys(m for use in uses for m in _MEANINGS[use]))
            raise ProbescopeError(f"--labels: write VALUE=MEANING, with meanings from {meanings}.")
        owner = "questions and answers" if key == "kind" else "Hugging Face datasets"
        raise ProbescopeError(f"{_flag(key)} is for {owner}, and none are given. Drop it.")


def _flag(key: str) -> str:
    return "--data-revision" if key == "revision" else f"--{key}"
