"""`probescope cache list` and `probescope cache prune`."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer
from rich.filesize import decimal

from probescope.cli.terminal import AsJson, print_json
from probescope.errors import ProbescopeError

if TYPE_CHECKING:
    from probescope.pipelines.backends.cache import ModelFolder

cache = typer.Typer(help="List or prune the activation cache.", no_args_is_help=True)


@cache.command("list")
def list_cache(as_json: AsJson = False) -> None:
    """Show how much the cache holds of each model."""
    from probescope.pipelines.backends.cache import DiskCache

    disk = DiskCache()
    _print(disk.models(), f"in {disk.folder}", as_json)


@cache.command()
def prune(
    model: Annotated[
        str | None, typer.Option(help="Only this model, named as `cache list` names it.")
    ] = None,
    older_than: Annotated[
        int | None, typer.Option(min=0, metavar="DAYS", help="Only models unused for that long.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every model.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete cached model outputs. Runs stay whole, and only time is lost."""
    from probescope.pipelines.backends.cache import DiskCache
    from probescope.pipelines.core.settings import suggestion

    if everything == (model is not None or older_than is not None):
        raise ProbescopeError("Say what to delete: --model and/or --older-than, or else --all.")
    found = DiskCache().models()
    names = sorted({held.model for held in found if held.model})
    if model is not None and model not in names:
        remedy = suggestion(model, names) if names else "It is empty."
        raise ProbescopeError(f"The cache holds nothing of '{model}'. {remedy}")
    chosen = [
        held
        for held in found
        if model in (None, held.model)
        and (older_than is None or (datetime.now(UTC) - held.last_used).days >= older_than)
    ]
    for held in chosen:
        held.delete()
    _print(chosen, "deleted", as_json)


def _print(found: list["ModelFolder"], outcome: str, as_json: bool) -> None:
    if as_json:
        print_json(found)
        return
    for held in found:
        weights = f"{held.model} ({held.revision:.8}, {held.dtype})" if held.model else "unknown"
        print(f"{decimal(held.bytes):>9}  last used {held.last_used:%Y-%m-%d}  {weights}")
    print(f"{decimal(sum(held.bytes for held in found)):>9}  {outcome}")
