"""Progress bars and JSON for the terminal. Results go to stdout, and all else to stderr."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from pydantic_core import to_json
from rich import progress
from rich.console import Console

from probescope.errors import ProbescopeError
from probescope.pipelines.progress import Listener

if TYPE_CHECKING:
    from probescope.db.reader import Run

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

_CONTROLS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def open_run(path: Path) -> "Run":
    """The run file at `path`, or the only one in that folder."""
    from probescope.db.reader import Run
    from probescope.db.results import run_files

    found = run_files(path)
    if len(found) != 1:
        example = f", such as {found[0]}" if found else ", made by `probescope run`"
        raise ProbescopeError(f"{path} holds {len(found)} runs. Name one run file{example}.")
    return Run(found[0])


def printable(text: str) -> str:
    """With control characters spelt out, since a terminal would obey them. Lines are kept."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def print_json(value: object) -> None:
    print(to_json(value, indent=2, ensure_ascii=True, inf_nan_mode="null", fallback=str).decode())


@contextmanager
def progress_bar() -> Iterator[Listener]:
    """One bar for the task in hand; in a log, a line for each quarter of it."""
    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("left"),
        console=messages,
        transient=True,
        speed_estimate_period=300,
        disable=not messages.is_terminal,
    )
    task = bar.add_task("Starting", total=None)

    def listen(title: str, done: int, total: int) -> None:
        if not done:
            bar.reset(task, description=title, total=total)
        before = bar.tasks[0].completed
        bar.update(task, description=title, total=total, completed=done)
        if not messages.is_terminal and done < total and 4 * done // total > 4 * before // total:
            left = (bar.tasks[0].elapsed or 0) * (total - done) / done
            messages.print(f"  {title}: {done / total:.0%}, {left:.0f} s left")

    with bar:
        yield listen
