"""Arguments and options that several commands take."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from probescope.errors import ProbescopeError

Port = Annotated[int, typer.Option(min=1, max=65535)]
Overwrite = Annotated[bool, typer.Option("--replace", help="Overwrite the file.")]

# Loading a model that the user names.
Revision = Annotated[str | None, typer.Option(help="The model's branch, tag or commit.")]
Device = Annotated[str | None, typer.Option(help="auto, cpu, cuda, cuda:1 or mps. Default: auto.")]
DeviceMap = Annotated[
    str | None, typer.Option(help="Spread the model over several GPUs, as in: auto.")
]
Dtype = Annotated[
    str | None, typer.Option(help="auto, float32, bfloat16 or float16. Default: auto.")
]
TrustOwnCode = Annotated[
    bool, typer.Option("--trust-remote-code", help="Run the model's own Python code.")
]

# Working on a stored run.
RunPath = Annotated[
    Path, typer.Argument(metavar="RUN", help="A run file, or a folder that holds one run.")
]
Source = Annotated[
    str | None, typer.Option(help="The dataset or domain that the direction was fitted on.")
]
Rule = Annotated[str | None, typer.Option(help="absolute or relative, for the W directions.")]
TrustedModel = Annotated[
    str | None,
    typer.Option(
        "--trust-remote-code",
        metavar="MODEL",
        help="Let this one model run its own code, where a run names it.",
    ),
]

# Reading a probe's file.
Tensor = Annotated[
    str | None, typer.Option(help="Which of a file's vectors, or of a probe file's heads.")
]
Numbering = Annotated[
    Literal["output", "input"] | None,
    typer.Option(
        help="Whether a bare number N in the file is the output of block N, or its input, as "
        "in hidden_states[N] and llama.cpp's cvector-generator. Default: output."
    ),
]
AnyModel = Annotated[
    bool, typer.Option("--any-model", help="Go on although the file names another model.")
]

# Reading a user's data.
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
Span = Annotated[
    str | None,
    typer.Option(
        metavar="reply|replies|COLUMN",
        help="What is read of a transcript: its last assistant turn (the default), all of them, "
        "or the character ranges in a column.",
    ),
]
ArrayLayers = Annotated[
    str | None,
    typer.Option(help="The layers that the activations hold, such as 8,16, or hidden_states."),
]
Config = Annotated[str | None, typer.Option(help="Of a Hugging Face dataset that has several.")]
Split = Annotated[str | None, typer.Option(help="Of a Hugging Face dataset. Default: all.")]
DataRevision = Annotated[
    str | None, typer.Option(help="A Hugging Face dataset's branch, tag or commit.")
]


def reading_options(
    columns: list[str] | None,
    labels: list[str] | None,
    encoding: str | None,
    kind: str | None,
    config: str | None,
    split: str | None,
    revision: str | None,
    span: str | None = None,
) -> dict[str, Any]:
    """Those that are given, under a study's keys."""
    options = {
        "columns": {role.lower(): name for role, name in _pairs("--columns", columns)},
        "labels": {value: meaning.lower() for value, meaning in _pairs("--labels", labels)},
        "encoding": encoding,
        "kind": kind,
        "config": config,
        "split": split,
        "revision": revision,
        "span": span,
    }
    return {key: value for key, value in options.items() if value}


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


def layer_numbers(text: str, flag: str = "--layers") -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise ProbescopeError(f"{flag} takes numbers such as 8,16, not '{text}'.") from None


def array_layers(text: str | None) -> Any:
    if text is None or text == "hidden_states":
        return text
    return tuple(layer_numbers(text, "--array-layers"))
