"""`probescope demo`."""

from importlib.resources import as_file, files
from pathlib import Path
from typing import Annotated

import typer

from probescope.cli.options import Port
from probescope.cli.running import Out, Replace, run_with_progress


def demo(
    out: Out = Path("results"),
    serve: Annotated[bool, typer.Option(help="Serve the dashboard from the start.")] = True,
    port: Port = 8501,
    replace: Replace = False,
) -> None:
    """Run a small study of SmolLM2-360M-Instruct, and watch the dashboard fill in."""
    from probescope.app.launcher import dashboard
    from probescope.pipelines.study import read_study

    with as_file(files("probescope.pipelines") / "demo.toml") as study_file:
        study = read_study(study_file, {})
    if not serve:
        path = run_with_progress(study, out, replace)
        print(f"{path} is complete. See it with: probescope serve {out}")
        return
    with dashboard(out, port=port, example=True) as server:
        print(
            f"The dashboard is at {server.url}. It shows the example run now, "
            "and this one as its stages finish.",
            flush=True,
        )
        path = run_with_progress(study, out, replace)
        print(f"{path} is complete. Still serving {server.url}; Ctrl-C stops.", flush=True)
        server.wait()
