"""What `run` and `demo` share."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from probescope.cli.terminal import messages, progress_bar
from probescope.errors import ProbescopeError
from probescope.pipelines.backends.ray_cluster import LOCAL, Cluster
from probescope.stopping import if_cut_short

if TYPE_CHECKING:
    from probescope.pipelines.study import Study

_NAMED = ("auto", LOCAL)  # the addresses that are not HOST:PORT


def _folder(out: Path) -> Path:
    if out.suffix.casefold() == ".duckdb" and not out.is_dir():
        raise ProbescopeError(
            f"--out is the results folder, and not the run file. Give --out {out.parent}, and "
            "name the run with --name."
        )
    return out


Out = Annotated[Path, typer.Option(help="The results folder.", metavar="DIR", callback=_folder)]
Replace = Annotated[bool, typer.Option("--replace", help="Overwrite a run of the same name.")]
Ray = Annotated[
    str | None,
    typer.Option(
        metavar="[ADDRESS]",
        help="Spread the work over the Ray cluster at ADDRESS; with none, over this machine.",
    ),
]
RayWorkers = Annotated[
    int | None,
    typer.Option(
        min=1, metavar="N", help="With --ray. Default: one for each GPU, else for each machine."
    ),
]


class OptionalRayAddress(TyperCommand):
    """Typer has no options whose value may be left out."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        completed = [
            f"--ray={LOCAL}"
            if word == "--ray" and ":" not in after and after not in _NAMED
            else word
            for word, after in zip(args, [*args[1:], ""], strict=False)
        ]
        return super().parse_args(ctx, completed)


def run_with_progress(
    study: "Study",
    out: Path,
    replace: bool,
    *,
    trust_remote_code: bool = False,
    ray: str | None = None,
    workers: int | None = None,
) -> Path:
    from probescope.pipelines.run import run_study

    if workers and ray is None:
        raise ProbescopeError("--workers counts Ray workers. Add --ray, or leave it out.")
    if ray is not None:
        messages.print("Starting Ray workers, which can take a minute.")
    say_stopped = partial(
        messages.print, "Stopped. Published stages are kept; repeat the command to resume."
    )
    try:
        with if_cut_short(say_stopped), progress_bar() as listen:
            return run_study(
                study,
                out,
                replace=replace,
                trust_remote_code=trust_remote_code,
                cluster=None if ray is None else Cluster(ray, workers),
                on_resumed=messages.print,
                on_progress=listen,
                on_published=lambda title, seconds: messages.print(
                    f"Published after {seconds:4.0f} s: {title}"
                ),
            )
    except KeyboardInterrupt:
        say_stopped()
        raise
