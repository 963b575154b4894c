"""`probescope run` and `probescope demo`."""

from importlib.resources import as_file, files
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from probescope.cli.terminal import AsJson, messages, print_json, progress_bar
from probescope.errors import ProbescopeError

if TYPE_CHECKING:
    from probescope.pipelines.study import Study

Out = Annotated[Path, typer.Option(help="The results folder.", metavar="DIR")]
Replace = Annotated[bool, typer.Option("--replace", help="Overwrite a run of the same name.")]


def run(
    study_file: Annotated[
        Path | None, typer.Argument(metavar="[STUDY.toml]", help="Flags override its keys.")
    ] = None,
    model: Annotated[
        str | None, typer.Option(help="A Hugging Face causal language model, by name or folder.")
    ] = None,
    statements: Annotated[
        list[str] | None, typer.Option(help="A dataset's name, or a file. Repeatable.")
    ] = None,
    questions: Annotated[
        list[str] | None, typer.Option(help="A dataset's name, or a file. Repeatable.")
    ] = None,
    answers: Annotated[
        list[str] | None, typer.Option(help="A log of answers made elsewhere. Repeatable.")
    ] = None,
    layers: Annotated[
        str | None, typer.Option(help="Such as 8,16, counted from 0. Default: all.")
    ] = None,
    limit: Annotated[
        int | None, typer.Option(help="At most this many rows of each dataset.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(help="The run's name. Default: the study's, model's or log's.")
    ] = None,
    out: Out = Path("results"),
    replace: Replace = False,
    pilot: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Only forecast the study, from N questions a domain."
        ),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Run a study. Repeat the command to resume it."""
    from probescope.pipelines.study import read_study

    flags = {
        "model": model,
        "statements": statements or None,
        "questions": questions or None,
        "answers": answers or None,
        "layers": None if layers is None else _parse_layers(layers),
        "limit": limit,
        "name": name,
    }
    study = read_study(study_file, {key: flag for key, flag in flags.items() if flag is not None})
    if pilot is not None:
        from probescope.cli.pilot import print_forecast

        print_forecast(study, pilot, as_json)
        return
    path = _run(study, out, replace)
    gaps = _gaps(path)
    if as_json:
        print_json({"run": study.name, "path": str(path), "not_estimable": gaps})
    else:
        for gap in gaps:
            print(f"Not estimable: {gap}")
        print(f"{path} is complete. See it with: probescope serve {out}")


def demo(
    out: Out = Path("results"),
    serve: Annotated[bool, typer.Option(help="Serve the dashboard from the start.")] = True,
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8501,
    replace: Replace = False,
) -> None:
    """Run a small study of SmolLM2-360M-Instruct, and watch the dashboard fill in."""
    from probescope.app.launcher import dashboard
    from probescope.pipelines.study import read_study

    with as_file(files("probescope.pipelines") / "demo.toml") as study_file:
        study = read_study(study_file, {})
    if not serve:
        print(f"{_run(study, out, replace)} is complete. See it with: probescope serve {out}")
        return
    out.mkdir(parents=True, exist_ok=True)
    with dashboard(out, port=port) as server:
        print(f"The dashboard is at {server.url}, and fills in as stages finish.", flush=True)
        path = _run(study, out, replace)
        print(f"{path} is complete. Still serving {server.url}; Ctrl-C stops.", flush=True)
        server.wait()


def _run(study: "Study", out: Path, replace: bool) -> Path:
    from probescope.pipelines.run import run_study

    try:
        with progress_bar() as listen:
            return run_study(
                study,
                out,
                replace=replace,
                on_progress=listen,
                on_published=lambda title, seconds: messages.print(
                    f"Published after {seconds:4.0f} s: {title}"
                ),
            )
    except KeyboardInterrupt:
        messages.print("Stopped. Published stages are kept; repeat the command to resume.")
        raise


def _gaps(path: Path) -> list[str]:
    """What a finished run lacks among its main results, and why."""
    from probescope.db import queries
    from probescope.db.reader import Run

    finished = Run(path)
    empty = queries.notes_of_empty_domains(finished)
    gaps = [f"anything in {row['source']}. {row['note']}" for row in empty]
    for row in queries.not_estimable(finished):
        first, *others = row["subjects"]
        rule = f", {row['rule']} rule" if row["rule"] else ""
        where = first + (f" and {len(others)} more" if others else "")
        gaps.append(f"{row['probe'] or row['part']}{rule} ({where}). {row['reason']}")
    return gaps


def _parse_layers(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise ProbescopeError(f"--layers takes numbers such as 8,16, not '{text}'.") from None
