"""Progress bars and JSON for the terminal. Results go to stdout, and all else to stderr."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer
from pydantic_core import to_json
from rich import progress
from rich.console import Console

from probescope.stopping import if_cut_short
from probescope.wording import duration

if TYPE_CHECKING:
    from probescope.pipelines.core.progress import Listener

AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]

messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def print_json(value: object) -> None:
    print(to_json(value, indent=2, ensure_ascii=True, inf_nan_mode="null", fallback=str).decode())


@contextmanager
def progress_bar() -> Iterator["Listener"]:
    """One bar for the task in hand; in a log, a line for each quarter, or new title."""
    from probescope.pipelines.core.progress import Pace

    bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[left]}"),
        console=messages,
        transient=True,
        disable=not messages.is_terminal,
    )
    task, pace = bar.add_task("Starting", total=None, left=""), Pace()

    def listen(title: str, done: int, total: int) -> None:
        if not done:
            bar.reset(task, description=title, total=total)
        before, renamed = bar.tasks[0].completed, title != bar.tasks[0].description
        seconds = pace.seconds_left(done, total)
        left = f"{duration(seconds)} left" if seconds else ""
        bar.update(task, description=title, total=total, completed=done, left=left)
        news = renamed or 4 * done // total > 4 * before // total
        if not messages.is_terminal and 0 < done < total and news:
            messages.print(f"  {title}: {done / total:.0%}, {left}".removesuffix(", "))

    with bar, if_cut_short(bar.stop):  # which gives the cursor back
        yield listen
