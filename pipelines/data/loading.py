"""From an entry of a study to its rows, and the reading options that entries take."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from probescope.errors import ProbescopeError
from probescope.pipelines.core.examples import LETTERS, Domain, Kind, Label, Question, StatementSet
from probescope.pipelines.core.settings import (
    DataSource,
    QuestionSource,
    StatementSource,
    suggestion,
)
from probescope.pipelines.data.answer_logs import read_answers
from probescope.pipelines.data.column_roles import ROLES, USUAL_NAMES, Use
from probescope.pipelines.data.hf_dataset import read_dataset
from probescope.pipelines.data.named_sets import QUESTION_SETS, is_named, named_files, named_sets
from probescope.pipelines.data.question_table import QuestionTable
from probescope.pipelines.data.questions import distinct, read_questions, shuffled
from probescope.pipelines.data.statements import statement_set
from probescope.pipelines.data.table import Table
from probescope.pipelines.data.table_files import REFUSED_SUFFIXES, SUFFIXES, read_table

_PROMPTS: dict[Kind, str] = {
    "numeric": "Solve the problem. Reason briefly, then end with one line of the form "
    "'Answer: <number>'.\n\n{question}",
    "name": "Reply with the name only, and no other words.\n\n{question}",
    "choice": "Reply with the letter of the right option only.\n\n{question}",
}
_MAX_NEW_TOKENS: dict[Kind, int] = {"numeric": 384, "name": 256, "choice": 1}

_MEANINGS: dict[Use, tuple[str, ...]] = {
    "statements": get_args(Label),
    "questions": tuple(LETTERS.lower()),
    "answers": (*get_args(Label), *LETTERS.lower()),
}


Aligner = Callable[[Table], Table]  # gives a table's rows their `array_rows`


def load_statements(
    source: StatementSource, seed: int, align: Aligner | None = None, *, unlabelled: bool = False
) -> StatementSet:
    """The seed matters only to the sample that `source.limit` takes."""
    tables = open_tables(source, "statements", align)
    return statement_set(tables, source, seed, unlabelled=unlabelled)


def load_questions(source: QuestionSource, seed: int) -> Domain:
    """A named set's or a table's distinct questions, in a seeded order."""
    if known := QUESTION_SETS.get(source.data):
        _check_no_reading_options(source)
        if source.kind and (source.kind == "choice") != (known.kind == "choice"):
            raise ProbescopeError(f"'{source.data}' cannot be a {source.kind} set. Leave kind out.")
        source = QuestionSource(**known.defaults | source.model_dump(exclude_none=True))
        domain = _domain(source.set_name, source.kind or known.kind, known.load(seed), source)
        return replace(domain, notes=known.notes)
    (table,) = open_tables(source, "questions")
    asked = QuestionTable(table, source.columns or {}, log=False)
    kind, questions = read_questions(asked, source, seed)
    return _domain(source.set_name, kind, distinct(kind, questions, seed), source)


def load_answer_log(
    source: QuestionSource, seed: int, align: Aligner | None = None
) -> list[Domain]:
    """One domain for each that the log names, or else one for the whole log."""
    for key in ("pilot_model", "samples", "fill"):
        if getattr(source, key):
            raise ProbescopeError(f"An answer log is not sampled, so leave its {key} out.")
    found, *_ = read_answers(open_tables(source, "answers", align)[0], source)
    domains = []
    for own in found:
        name = own.name or source.set_name
        if source.name:
            name = f"{source.name}-{name}" if len(found) > 1 else source.name
        questions = own.questions if own.ordered else shuffled(own.questions, seed)
        domains.append(replace(_domain(name, own.kind, questions, own.source), notes=own.notes))
    return domains


def _domain(name: str, kind: Kind, questions: list[Question], source: QuestionSource) -> Domain:
    if kind == "choice" and (source.pilot_model or source.answer_start or source.samples):
        raise ProbescopeError(
            f"'{name}' is a forced choice, never sampled. "
            "Leave out pilot_model, answer_start and samples."
        )
    return Domain(
        name,
        kind,
        tuple(questions[: source.limit]),
        source.prompt or _PROMPTS[kind],
        source.answer_start or "",
        source.max_new_tokens or _MAX_NEW_TOKENS[kind],
        source.pilot_model,
        source.samples,
        source.fill,
    )


def open_tables(
    source: StatementSource | QuestionSource, use: Use, align: Aligner | None = None
) -> list[Table]:
    """The one table of a user's data, or the files of a named set of statements or answers."""
    names = [name for name, own in named_sets().items() if own == use]
    if source.data not in names:
        table = open_table(source, source.columns, names)
        return [align(table) if align else table]
    if align:
        raise ProbescopeError(
            f"'{source.data}' is a named set, whose order activations need not share. "
            "Give the file that they were made from."
        )
    _check_no_reading_options(source)
    return [read_table(path, USUAL_NAMES) for path in named_files(source.data)]


def open_table(
    source: DataSource, chosen: Mapping[Any, str] | None, named: Collection[str]
) -> Table:
    """`source.data` is none of the `named` sets, so a bare word is taken for a typo of one."""
    expected = [*USUAL_NAMES, *(chosen or {}).values()]
    if is_dataset(source.data):
        return read_dataset(source, expected).with_fields()
    path = Path(source.data).expanduser()
    if not (path.suffix or len(path.parts) > 1 or path.exists()):
        raise ProbescopeError(
            f"'{source.data}' is neither a file nor a named set. "
            f"{suggestion(source.data, list(named))}"
        )
    if source.config or source.split or source.revision:
        raise ProbescopeError(
            f"{path} is not a Hugging Face dataset. Leave out config, split and revision."
        )
    return read_table(path, expected, source.encoding).with_fields()


def is_dataset(data: str) -> bool:
    """A folder, or a name on the hub: owner/name, where no folder is called owner."""
    path = Path(data).expanduser()
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", data, re.ASCII) or path.parent.exists():
        return bool(data) and path.is_dir()
    return path.suffix.casefold() not in (*SUFFIXES, *REFUSED_SUFFIXES)


def _check_no_reading_options(source: DataSource) -> None:
    """For a named set, whose layout is known."""
    for key in ("columns", "labels", "encoding", "config", "split", "revision"):
        if getattr(source, key):
            raise ProbescopeError(f"'{source.data}' is a named set, and takes no {key}. Drop that.")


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
        "span": use == "statements",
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
        owners = {"kind": "questions and answers", "span": "transcripts given with --statements"}
        owner = owners.get(key, "Hugging Face datasets")
        raise ProbescopeError(f"{_flag(key)} is for {owner}, and none are given. Drop it.")


def _flag(key: str) -> str:
    return "--data-revision" if key == "revision" else f"--{key}"
