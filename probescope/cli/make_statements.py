"""`probescope make-statements`."""

from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from probescope.cli.reading import Encoding
from probescope.errors import ProbescopeError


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
    encoding: Encoding = None,
    replace: Annotated[bool, typer.Option("--replace", help="Overwrite the file.")] = False,
) -> None:
    """Turn a table of facts into true, false, negated and neither statements."""
    from probescope.pipelines.data.fact_file import statements_from_facts
    from probescope.pipelines.data.statement_file import write_statements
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
