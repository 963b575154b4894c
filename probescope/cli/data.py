"""`probescope inspect` and `probescope make-statements`: commands on data, with no model."""

import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from probescope.cli import options
from probescope.cli.terminal import AsJson, print_json
from probescope.errors import ProbescopeError
from probescope.wording import printable

if TYPE_CHECKING:
    from probescope.pipelines.data.inspection import Inspection

_SHOWN_ROWS = 3
_SHOWN_CHARACTERS = 160


def inspect(
    data: Annotated[
        str,
        typer.Argument(
            metavar="DATA", help="A file, a named set, or a Hugging Face dataset's name or folder."
        ),
    ],
    rows: Annotated[bool, typer.Option("--rows", help="Print every row, as it was read.")] = False,
    use: Annotated[
        Literal["statements", "questions", "answers"] | None,
        typer.Option("--as", help="What the data are. Default: told from the columns."),
    ] = None,
    columns: options.Columns = None,
    labels: options.Labels = None,
    span: options.Span = None,
    encoding: options.Encoding = None,
    kind: options.AnswerKind = None,
    config: options.Config = None,
    split: options.Split = None,
    data_revision: options.DataRevision = None,
    as_json: AsJson = False,
) -> None:
    """Show how data are read, and warn of what could mislead a probe. Needs no model."""
    from probescope.pipelines.data.inspection import inspect_data

    given = options.reading_options(
        columns, labels, encoding, kind, config, split, data_revision, span
    )
    found = inspect_data(data, given, use)
    if as_json:
        print_json(
            {"kind": found.kind, "rows": len(found.records), **found.counts}
            | {"columns": found.columns, "unused_columns": found.unused}
            | {"notes": found.notes, "warnings": found.warnings}
            | ({"records": found.records} if rows else {})
        )
        return
    terminal = sys.stdout.encoding or "utf-8"
    for line in _lines(found, rows):
        print(printable(line).encode(terminal, "backslashreplace").decode(terminal))


def _lines(found: "Inspection", every_row: bool) -> Iterator[str]:
    counts = dict(found.counts)
    yield f"{len(found.records):,} rows of {'transcripts' if 'span' in counts else found.kind}"
    if words := counts.pop("label_names", None):
        named = {label: f"{word} (read as {label})" for label, word in words.items()}
        counts["labels"] = {named.get(x, x): n for x, n in counts["labels"].items() if n}
    for name, count in counts.items():
        for each in count if isinstance(count, list) else [count]:
            yield f"  {name.replace('_', ' ')}: {_counted(each)}"
    yield from (f"  {count:,} from {part}" for part, count in found.parts.items())
    if found.columns:
        yield from ("", "Columns")
        yield from (f"  {role:<10} <- {name}" for role, name in found.columns.items())
    if found.unused:
        yield f"  not read: {', '.join(found.unused)}"
    yield from ("", "Rows" if every_row else "First rows")
    for number, record in enumerate(found.records[: None if every_row else _SHOWN_ROWS], 1):
        filled = [(key, value) for key, value in record.items() if value not in (None, [])]
        if record.get("subject", "") == record.get("statement"):  # it names its own group
            filled.remove(("subject", record["subject"]))
        if "messages" in record:
            filled = [(each["role"], each["content"]) for each in record["messages"]]
            filled += [
                ("read", record["statement"]),
                ("label", record["label_name"] or record["label"]),
            ]
        for at, (key, value) in enumerate(filled):
            text = " | ".join(value) if isinstance(value, list) else str(value)
            if len(text) > _SHOWN_CHARACTERS and not every_row:
                text = f"{text[:_SHOWN_CHARACTERS]}..."
            yield f"  {'' if at else number:<3} {key:<10}  {text}"
    yield ""
    yield from (f"Note: {note}" for note in found.notes)
    yield from [f"Warning: {warning}" for warning in found.warnings] or ["No warnings."]


def _counted(value: Any) -> str:
    if not isinstance(value, dict):
        return f"{value:,}" if isinstance(value, int) else str(value)
    named = {key.replace("_", " "): each for key, each in value.items() if each is not None}
    return ", ".join(
        f"{x:,} {key}" if isinstance(x, int) else f"{key} {x!r}" for key, x in named.items()
    )


def make_statements(
    facts: Annotated[
        Path, typer.Argument(help="A table with a row for each true subject-object pair.")
    ],
    template: Annotated[
        str,
        typer.Option(
            help="A sentence with {subject}, {object}, and the negating words in square brackets."
        ),
    ],
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    subject_column: Annotated[
        str, typer.Option("--subject", help="The column of subjects.")
    ] = "subject",
    object_column: Annotated[
        str, typer.Option("--object", help="The column of objects.")
    ] = "object",
    neither: Annotated[
        float, typer.Option(help="The share of rows about invented subjects, from 0 to 0.5.")
    ] = 0.25,
    seed: Annotated[int, typer.Option(help="Decides wrong objects and invented names.")] = 0,
    encoding: options.Encoding = None,
    replace: options.Overwrite = False,
) -> None:
    """Turn a table of facts into true, false, negated and neither statements."""
    from probescope.pipelines.data.statement_maker import statements_from_facts
    from probescope.pipelines.data.statements import write_statements
    from probescope.pipelines.services.exchange.output import new_file

    if out.suffix.casefold() != ".csv":
        raise ProbescopeError(f"The statements are written as CSV. End {out} with .csv.")
    if out.exists() and facts.exists() and out.samefile(facts):
        raise ProbescopeError(f"Writing {out} would replace the facts. Choose another --out.")
    with new_file(out, replace=replace) as draft:
        made = statements_from_facts(
            facts, template, subject_column, object_column, neither, seed, encoding
        )
        write_statements(made.statements, draft)
    counts = Counter(statement.label for statement in made.statements)
    print(
        f"Wrote {counts['true']:,} true, {counts['false']:,} false and "
        f"{counts['neither']:,} neither statements to {out}."
    )
    for note in made.notes:
        print(note)
