"""Arguments and options that several commands take. Those for reading data are in `reading`."""

from pathlib import Path
from typing import Annotated

import typer

Port = Annotated[int, typer.Option(min=1, max=65535)]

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
