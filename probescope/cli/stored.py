"""`probescope serve` and `probescope sql`: commands that need only stored results."""

import signal
import sys
from pathlib import Path
from typing import Annotated

import typer

from probescope import api
from probescope.cli.options import Port, TrustedModel
from probescope.cli.terminal import AsJson, messages, print_json
from probescope.wording import printable

_PATH_HELP = "A run file or a results folder."


def serve(
    path: Annotated[
        Path | None,
        typer.Argument(
            help=f"{_PATH_HELP} Default: results, or with --example, the example alone."
        ),
    ] = None,
    read_only: Annotated[
        bool,
        typer.Option("--read-only", help="For sharing: stored results only, and no model."),
    ] = False,
    live: Annotated[
        bool,
        typer.Option("--live", help="When read-only, bring back the live pages, with limits."),
    ] = False,
    uploads: Annotated[
        bool,
        typer.Option("--uploads", help="When read-only, let visitors audit files of their own."),
    ] = False,
    example: Annotated[
        bool, typer.Option("--example", help="Show the example run that comes with probescope.")
    ] = False,
    host: Annotated[
        str, typer.Option(help="The address to listen on. Any but loopback implies --read-only.")
    ] = "127.0.0.1",
    port: Port = 8501,
    base_path: Annotated[
        str, typer.Option(metavar="PREFIX", help="Serve under a path, such as /probes.")
    ] = "",
    public_host: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The host name that visitors use, through a reverse proxy. Implies --read-only.",
        ),
    ] = None,
    trust_remote_code: TrustedModel = None,
) -> None:
    """Serve the dashboard."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # How a container is asked to stop.
    from probescope.app.launcher import dashboard
    from probescope.pipelines import EXAMPLE_RUN

    path = path or (EXAMPLE_RUN if example else Path("results"))
    with dashboard(
        path,
        host,
        port,
        read_only=read_only,
        live=live,
        uploads=uploads,
        example=example,
        base_path=base_path,
        public_host=public_host,
        trusted_model=trust_remote_code,
    ) as server:
        if not path.exists():
            messages.print(f"{path} does not exist yet. Runs that are made there will appear.")
        kind = "read-only dashboard" if server.serving.shared else "dashboard"
        print(f"The {kind} is at {server.url}; Ctrl-C stops it.", flush=True)
        server.wait()


def sql(
    path: Annotated[Path, typer.Argument(help=_PATH_HELP)],
    query: Annotated[str, typer.Argument(help="DuckDB SQL. Every table has a run column.")],
    as_json: AsJson = False,
) -> None:
    """Query stored results."""
    results = api.open(path)
    if as_json:
        print_json(results.records(query))
        return
    rows = results.sql(query)
    text = rows.to_string(index=False, na_rep="NULL") if len(rows) else "No rows."
    print(*map(printable, text.split("\n")), sep="\n")
