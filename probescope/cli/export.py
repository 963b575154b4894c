"""`probescope export` and `probescope report`: commands that write a file from stored results."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from probescope import api
from probescope.cli.options import Overwrite, Rule, Source
from probescope.cli.terminal import messages
from probescope.errors import ProbescopeError
from probescope.wording import printable


def export(
    run_path: Annotated[
        Path, typer.Argument(metavar="RUN", help="A run file; for a table, also a results folder.")
    ],
    out: Annotated[
        Path,
        typer.Option(
            help="The file to write: a probe as .safetensors, a direction as .gguf, "
            "or a table as .csv or .parquet."
        ),
    ],
    probe: Annotated[str | None, typer.Option(help="The probe. [default: sawmil]")] = None,
    direction: Annotated[
        str | None, typer.Option(help="The direction. [default: sawmil_true]")
    ] = None,
    table: Annotated[str | None, typer.Option(help="The table or view.")] = None,
    dataset: Annotated[
        str | None,
        typer.Option(
            help="Whose probe, or whose rows set a direction's dose. [default: the first]"
        ),
    ] = None,
    layer: Annotated[int | None, typer.Option(help="[default: the best on validation]")] = None,
    source: Source = None,
    rule: Rule = None,
    replace: Overwrite = False,
) -> None:
    """Write a fitted probe, a control vector for llama.cpp, or a table."""
    from probescope.pipelines.services.exchange.output import new_file

    suffix = out.suffix.lower()
    if suffix not in _FORMATS:
        raise ProbescopeError(f"The suffix of --out picks the format. Use {', '.join(_FORMATS)}.")
    write, takes = _FORMATS[suffix]
    options = {
        "probe": probe,
        "direction": direction,
        "table": table,
        "dataset": dataset,
        "layer": layer,
        "source": source,
        "rule": rule,
    }
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        if name not in takes:
            fitting = [other for other, (_, names) in _FORMATS.items() if name in names]
            raise ProbescopeError(
                f"--{name} does not apply to a {suffix} file. Leave it out, or end --out in "
                f"{' or '.join(fitting)}."
            )
    with new_file(out, replace=replace) as draft:
        written = write(run_path, draft, **given)
    print(f"Wrote {out}: {printable(written)}.")


def _probe(
    path: Path,
    draft: Path,
    probe: str = "sawmil",
    dataset: str | None = None,
    layer: int | None = None,
) -> str:
    from probescope.db.results import only_run
    from probescope.pipelines.services.exchange.probe_file import probe_of_run

    file = probe_of_run(only_run(path), dataset, probe, layer)
    draft.write_bytes(file.to_bytes())
    return f"{probe}, fitted on {file.card.dataset} at layer {file.card.layer} of {file.card.model}"


def _control_vector(path: Path, draft: Path, **choices: Any) -> str:
    from probescope.db.results import only_run
    from probescope.pipelines.services.exchange.control_vector import write_control_vector

    return write_control_vector(only_run(path), draft, **choices)


def _table(suffix: str, path: Path, draft: Path, table: str | None = None) -> str:
    from probescope.pipelines.core.settings import suggestion
    from probescope.pipelines.services.exchange.output import csv_bytes

    results = api.open(path)
    if table is None:
        raise ProbescopeError(f"Name a table with --table: {', '.join(results.tables)}.")
    if table not in results.tables:
        raise ProbescopeError(f"There is no table '{table}'. {suggestion(table, results.tables)}")
    rows = results.table(table)
    draft.write_bytes(csv_bytes(rows) if suffix == ".csv" else rows.to_parquet(index=False))
    return f"{len(rows):,} rows of {table}"


_FORMATS: dict[str, tuple[Callable[..., str], tuple[str, ...]]] = {
    ".safetensors": (_probe, ("probe", "dataset", "layer")),
    ".gguf": (_control_vector, ("direction", "dataset", "layer", "source", "rule")),
    ".csv": (partial(_table, ".csv"), ("table",)),
    ".parquet": (partial(_table, ".parquet"), ("table",)),
}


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
