"""`probescope serve` and `probescope sql`: commands that need only stored results."""

import ipaddress
from pathlib import Path
from typing import Annotated

import typer

from probescope import api
from probescope.cli.terminal import AsJson, print_json

_PATH_HELP = "A run file or a results folder."


def serve(
    path: Annotated[Path, typer.Argument(help=_PATH_HELP)] = Path("results"),
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Leave out the pages that run the model.")
    ] = False,
    host: Annotated[
        str, typer.Option(help="Any address but loopback implies --read-only.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=1, max=65535)] = 8501,
) -> None:
    """Serve the dashboard."""
    from probescope.app.launcher import dashboard

    with dashboard(path, host, port, live=not read_only and _is_loopback(host)) as server:
        print(f"The dashboard is at {server.url}; Ctrl-C stops it.", flush=True)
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
    print(rows.to_string(index=False, na_rep="NULL") if len(rows) else "No rows.")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
