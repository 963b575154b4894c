"""`probescope report`."""

from pathlib import Path
from typing import Annotated

import typer

from probescope.cli.terminal import messages
from probescope.errors import ProbescopeError
from probescope.pipelines.core.printable import printable


def report(
    path: Annotated[Path, typer.Argument(help="A run file, or a results folder for all its runs.")],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.html",
            help="Default: NAME-report.html, here. Only an earlier report is ever overwritten.",
        ),
    ] = None,
) -> None:
    """Write the findings, charts and provenance as one HTML file that opens offline."""
    from probescope.app import report as page
    from probescope.db.results import some_runs
    from probescope.pipelines.services.exchange.output import new_file

    runs = some_runs(path)
    out = out or Path(f"{path.resolve().name if path.is_dir() else path.stem}-report.html")
    if out.suffix.casefold() != ".html":
        raise ProbescopeError(
            f"A report is written as HTML. End {out} with .html; a browser can print it as a PDF."
        )
    if out.exists() and not _begins_with(out, page.OPENING.encode()):
        raise ProbescopeError(f"{out} exists, and is not a probescope report. Give another --out.")
    with new_file(out, replace=True) as draft:
        html = page.report(runs, lambda why: messages.print(f"Left out: {printable(why)}"))
        draft.write_text(html, encoding="utf-8")
    print(f"Wrote {out}.")


def _begins_with(path: Path, opening: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(opening)) == opening
