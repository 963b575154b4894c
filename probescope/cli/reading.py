"""The options that say how to read a user's data, the same in every command."""

import re
from typing import Annotated, Any, Literal

import typer

from probescope.errors import ProbescopeError

Columns = Annotated[
    list[str] | None,
    typer.Option(
        metavar="ROLE=NAME,...",
        help="For unusual column names, as in statement=Satz,label=Klasse. ROLE= reads none.",
    ),
]
Labels = Annotated[
    list[str] | None,
    typer.Option(
        metavar="VALUE=MEANING,...",
        help="For unusual labels, as in 0=false,1=true,2=neither, or options, as in 0=A,1=B.",
    ),
]
Encoding = Annotated[
    str | None,
    typer.Option(help="Of text files that are not UTF-8 or UTF-16, as in cp1252."),
]
AnswerKind = Annotated[
    Literal["numeric", "name", "choice"] | None,
    typer.Option("--kind", help="How answers are graded. Default: told from the references."),
]
Config = Annotated[str | None, typer.Option(help="Of a Hugging Face dataset that has several.")]
Split = Annotated[str | None, typer.Option(help="Of a Hugging Face dataset. Default: all.")]
DataRevision = Annotated[
    str | None, typer.Option(help="A Hugging Face dataset's branch, tag or commit.")
]


def reading_options(
    columns: list[str] | None, labels: list[str] | None, **others: str | None
) -> dict[str, Any]:
    """Those that are given, under a study's keys."""
    options = {
        "columns": {role.lower(): name for role, name in _pairs("--columns", columns)},
        "labels": {value: meaning.lower() for value, meaning in _pairs("--labels", labels)},
    }
    return {key: value for key, value in (options | others).items() if value}


def _pairs(flag: str, given: list[str] | None) -> list[tuple[str, str]]:
    pairs = []
    for text in given or ():
        # A comma that no "=" follows is part of a name.
        for part in re.split(r",(?=[^,=]*=)", text):
            key, equals, value = part.partition("=")
            if not equals:
                example = "statement=Satz,label=Klasse" if flag == "--columns" else "0=false,1=true"
                raise ProbescopeError(f"{flag} takes pairs such as {example}, not {text!r}.")
            pairs.append((key.strip(), value.strip()))
    return pairs
