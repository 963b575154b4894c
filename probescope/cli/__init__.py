"""The command line. Commands import what they need when called, so that `--help` is quick."""

import atexit
import gc
import sys

import typer

from probescope.cli.audit import audit
from probescope.cli.cache import cache
from probescope.cli.data import inspect, make_statements
from probescope.cli.doctor import doctor
from probescope.cli.export import export, report
from probescope.cli.live import probe, steer
from probescope.cli.run import OptionalRayAddress, demo, run
from probescope.cli.score import score
from probescope.cli.stored import serve, sql
from probescope.collector import seldom_collecting
from probescope.errors import ProbescopeError
from probescope.stopping import prompt_stop
from probescope.wording import printable

app = typer.Typer(
    help="Find out what a truth probe of a language model reads.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo,
    run,
    serve,
    inspect,
    doctor,
    audit,
    score,
    probe,
    steer,
    export,
    report,
    sql,
    make_statements,
):
    app.command(cls=OptionalRayAddress if command is run else None)(command)
app.add_typer(cache, name="cache")


def main() -> None:
    atexit.register(gc.freeze)  # Python would otherwise search every module for cycles as it ends.
    try:
        with prompt_stop(), seldom_collecting():
            app(prog_name="probescope")
    except ProbescopeError as error:
        sys.exit(f"Error: {printable(' '.join(str(error).splitlines()))}")
    except OSError as error:
        place = f" ({error.filename})" if error.filename else ""
        sys.exit(
            f"Error: {error.strerror or error}{place}. Check the path, its permissions and the "
            "free space, then repeat the command."
        )
