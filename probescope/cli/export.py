"""`probescope export` and `probescope report`: commands that write a file from stored results."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from probescope import api
from probescope.cli import paper
from probescope.cli.options import Overwrite, Rule, Source
from probescope.cli.terminal import AsJson, messages
from probescope.errors import ProbescopeError
from probescope.wording import printable


def export(
    run_path: Annotated[
        Path,
        typer.Argument(
            metavar="RUN", help="A run file; for a table or a figure, also a results folder."
        ),
    ],
    out: Annotated[
        Path | None,
        typer.Option(
            help="The file to write: a probe as .safetensors, a direction as .gguf, a table as "
            ".csv, .parquet or .tex, a figure as .svg, .pdf or .png, or the methods as .txt, .tex "
            "or .bib."
        ),
    ] = None,
    probe: Annotated[str | None, typer.Option(help="The probe. [default: sawmil]")] = None,
    direction: Annotated[
        str | None, typer.Option(help="The direction. [default: sawmil_true]")
    ] = None,
    table: Annotated[
        str | None, typer.Option(help="A stored table or view, or a table that a page shows.")
    ] = None,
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
    figure: Annotated[
        str | None, typer.Option(help="A chart. Its caption and data are written beside it.")
    ] = None,
    view: Annotated[
        list[str] | None,
        typer.Option(metavar="CHOICE=VALUE", help="As a page's menu, such as metric=mcc."),
    ] = None,
    width: Annotated[
        Literal["column", "full"] | None,
        typer.Option(help="Of a figure: 3.3 or 6.9 inches. [default: column]"),
    ] = None,
    methods: Annotated[
        bool, typer.Option("--methods", help="A methods paragraph, with citations.")
    ] = False,
    list_names: Annotated[
        bool, typer.Option("--list", help="Name the figures and tables, and write nothing.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Write a probe, a control vector for llama.cpp, a table, a figure or a methods paragraph."""
    from probescope.db.catalogue import table_names
    from probescope.pipelines.services.exchange.output import new_file

    options = {
        "probe": probe,
        "direction": direction,
        "dataset": dataset,
        "layer": layer,
        "source": source,
        "rule": rule,
    }
    given = {name: value for name, value in options.items() if value is not None}
    asked = {"--figure": figure, "--table": table, "--methods": methods, "--list": list_names}
    if len(kinds := [flag for flag, value in asked.items() if value]) > 1:
        raise ProbescopeError(f"Give {' or '.join(kinds)}, one at a time.")
    if list_names:
        if out:
            raise ProbescopeError("--list writes no file. Leave out --out.")
        return paper.list_names(run_path, as_json=as_json)
    if out is None:
        raise ProbescopeError("Name the file with --out, or see what is on offer with --list.")
    if as_json:
        raise ProbescopeError("--json goes with --list. Leave it out.")
    suffix = out.suffix.lower()
    if figure or suffix in (".svg", ".pdf", ".png"):
        if kinds and not figure:
            raise ProbescopeError(f"A {suffix} file holds a --figure, and not {kinds[0]}.")
        chosen = paper.choices(given, view)
        return paper.figure(run_path, out, figure, chosen, width or "column", replace=replace)
    if width:
        raise ProbescopeError("--width applies to a --figure. Leave it out.")
    if methods:
        if given or view:
            raise ProbescopeError("--methods tells of the whole run. Leave out the other choices.")
        return paper.methods(run_path, out, replace=replace)
    if suffix == ".tex" or (table and suffix in _TABLES and table not in table_names()):
        return paper.table(run_path, out, table, paper.choices(given, view), replace=replace)
    if suffix not in _FORMATS:
        raise ProbescopeError(
            f"The suffix of --out picks the format. Use {', '.join(_FORMATS)} or .tex; with "
            "--figure, .svg, .pdf or .png; with --methods, .txt, .tex or .bib."
        )
    if view:
        raise ProbescopeError("--view applies to a figure or to a page's table. Leave it out.")
    write, takes = _FORMATS[suffix]
    given |= {"table": table} if table else {}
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
    return None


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
    from probescope.pipelines.services.exchange.output import csv_bytes

    results = api.open(path)
    if table is None:
        raise ProbescopeError(f"Name a table with --table: {', '.join(results.tables)}.")
    rows = results.table(table)
    draft.write_bytes(csv_bytes(rows) if suffix == ".csv" else rows.to_parquet(index=False))
    return f"{len(rows):,} rows of {table}"


_TABLES = (".csv", ".parquet")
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
