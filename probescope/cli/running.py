"""What `run` and `demo` share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from probescope.cli.terminal import messages, progress_bar

if TYPE_CHECKING:
    from probescope.pipelines.study import Study

Out = Annotated[Path, typer.Option(help="The results folder.", metavar="DIR")]
Replace = Annotated[bool, typer.Option("--replace", help="Overwrite a run of the same name.")]
Ray = Annotated[
    str | None,
    typer.Option(
        metavar="[ADDRESS]",
        help="Spread the work over the Ray cluster at ADDRESS; with none, over this machine.",
    ),
]


def run_with_progress(
    study: "Study",
    out: Path,
    replace: bool,
    *,
    trust_remote_code: bool = False,
    ray: str | None = None,
) -> Path:
    from probescope.pipelines.run import run_study

    try:
        with progress_bar() as listen:
            return run_study(
                study,
                out,
                replace=replace,
                trust_remote_code=trust_remote_code,
                ray=ray,
                on_progress=listen,
                on_published=lambda title, seconds: messages.print(
                    f"Published after {seconds:4.0f} s: {title}"
                ),
            )
    except KeyboardInterrupt:
        messages.print("Stopped. Published stages are kept; repeat the command to resume.")
        raise
