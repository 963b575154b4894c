"""What `probescope export` writes for a paper: figures, tables and a methods paragraph."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from probescope import api
from probescope.cli.terminal import print_json
from probescope.errors import ProbescopeError
from probescope.wording import counted, printable

if TYPE_CHECKING:
    from probescope.app.sections.contents import Entry
    from probescope.app.sections.paper import Caption, Found

_MOST_LISTED = 8


def choices(flags: Mapping[str, object], pairs: list[str] | None) -> dict[str, str]:
    """Those of flags such as --dataset, and of each --view."""
    chosen = {name: str(value) for name, value in flags.items()}
    for pair in pairs or ():
        name, equals, value = pair.partition("=")
        if not equals:
            raise ProbescopeError(f"--view takes a pair such as metric=mcc, not {pair!r}.")
        if chosen.setdefault(name, value) != value:
            raise ProbescopeError(f"{name} is chosen twice. Give one value.")
    return chosen


def list_names(path: Path, *, as_json: bool) -> None:
    from probescope.app.sections import paper
    from probescope.app.sections.section import Chart, TextTable
    from probescope.db.catalogue import table_names

    entries = _entries(path)
    kinds = {"figures": paper.parts(entries, Chart), "tables": paper.parts(entries, TextTable)}
    if as_json:
        listed = {
            kind: {name: {"view": f.view, "choices": f.choices} for name, f in named.items()}
            for kind, named in kinds.items()
        }
        print_json(listed | {"stored_tables": table_names()})
        return
    for kind, named in kinds.items():
        print(f"{kind.capitalize()}, for --{kind[:-1]}:" + " none" * (not named))
        for name, found in named.items():
            print(printable(f"  {name:<22} {found.section.title}".rstrip()))
            for key, values in found.choices.items():
                if len(values) > 1:
                    offer = list(dict.fromkeys([found.view.get(key, "(unset)"), *values]))
                    more = ", ..." * (len(offer) > _MOST_LISTED)
                    print(printable(f"      {key}: {', '.join(offer[:_MOST_LISTED])}{more}"))
        print()
    print(f"Stored tables, for --table: {', '.join(table_names())}.")
    print("Choose a view with --view CHOICE=VALUE.")


def figure(
    path: Path, out: Path, name: str | None, view: dict[str, str], width: str, *, replace: bool
) -> None:
    from probescope.app.charts.files import FORMATS
    from probescope.app.sections import paper
    from probescope.app.sections.section import Chart

    if (suffix := out.suffix.lower()) not in FORMATS:
        raise ProbescopeError(f"A figure is written as {', '.join(FORMATS)}. End --out in one.")
    entries = _entries(path)
    if not (name and (found := paper.find(entries, Chart, name, view))):
        raise _unknown("figure", name, path, paper.parts(entries, Chart))
    assert isinstance(found.part, Chart)
    caption = _caption(path, found)
    beside = {
        ".caption.txt": caption.plain(),
        ".caption.tex": caption.latex(),
        ".data.csv": paper.csv(found.part),
    }
    picture = paper.picture(found.part, suffix, width)
    _write(out, picture, _described(name, found), beside, replace=replace)


def table(path: Path, out: Path, name: str | None, view: dict[str, str], *, replace: bool) -> None:
    """A page's table in any format, or a stored one as LaTeX."""
    from probescope.app.sections import paper
    from probescope.app.sections.section import TextTable
    from probescope.db.catalogue import table_names
    from probescope.pipelines.services.exchange.output import table_writer

    if name in table_names():
        if view:
            raise ProbescopeError(
                f"{name} is a stored table, and is written whole. Leave out {', '.join(view)}."
            )
        if not len(rows := api.open(path).table(str(name))):
            raise ProbescopeError(f"The table {name} has no rows in {path}.")
        content = paper.latex_table(paper.stored_table(rows), paper.Caption(f"The table {name}."))
        _write(out, content, f"{counted(len(rows), 'row')} of {name}", {}, replace=replace)
        return
    entries = _entries(path)
    if not (name and (found := paper.find(entries, TextTable, name, view))):
        raise _unknown("table", name, path, [*paper.parts(entries, TextTable), *table_names()])
    assert isinstance(found.part, TextTable)
    if out.suffix.lower() == ".tex":
        content = paper.latex_table(found.part, _caption(path, found))
    elif out.suffix.lower() == ".csv":
        content = paper.csv(found.part)
    else:
        content = table_writer(out)(paper.numbers(found.part))
    _write(out, content, _described(name, found), {}, replace=replace)


def methods(path: Path, out: Path, *, replace: bool) -> None:
    from probescope.app.sections.methods import methods
    from probescope.db.results import only_run

    written = methods(only_run(path))
    formats = {".txt": written.plain, ".tex": written.latex, ".bib": written.bibtex}
    if (suffix := out.suffix.lower()) not in formats:
        raise ProbescopeError(f"The methods are written as {', '.join(formats)}. End --out in one.")
    beside = {".bib": written.bibtex()} if suffix == ".tex" and written.references else {}
    said = f"the methods, with {counted(len(written.references), 'reference')}"
    _write(out, formats[suffix](), said, beside, replace=replace)
    for remark in written.remarks:
        print(remark)


def _entries(path: Path) -> list["Entry"]:
    from probescope.app.sections.contents import across, contents
    from probescope.db.results import some_runs

    runs = some_runs(path)
    return [*(contents(runs[0]) if len(runs) == 1 else ()), *across(runs)]


def _caption(path: Path, found: "Found") -> "Caption":
    from probescope.app.sections import overview, paper
    from probescope.db.results import some_runs

    origin = []
    for run in some_runs(path):
        about = overview.about(run)
        origin += [about.caption, *(text for text, tone in about.notices if tone != "info")]
    return paper.caption(found.section, found.view, origin)


def _described(name: str, found: "Found") -> str:
    return ", ".join([name, *(f"{key}={value}" for key, value in found.view.items())])


def _unknown(kind: str, name: str | None, path: Path, names: Iterable[str]) -> ProbescopeError:
    from probescope.db.results import run_files
    from probescope.pipelines.core.settings import suggestion

    offer = list(names)
    remedy = suggestion(name or "", offer) if offer else f"These results have no {kind}s."
    if len(run_files(path)) > 1:
        remedy += f" For the {kind}s of one run, name its file."
    fault = f"There is no {kind} '{name}'." if name else f"Name a {kind} with --{kind}."
    return ProbescopeError(f"{fault} {remedy}")


def _write(
    out: Path, content: bytes, what: str, beside: Mapping[str, bytes], *, replace: bool
) -> None:
    """All or none. A file beside it that is already right, as for another format, is left alone."""
    from probescope.pipelines.services.exchange.output import new_file

    others = {out.with_name(out.stem + end): held for end, held in beside.items()}
    with ExitStack() as drafts:
        for path, held in ({out: content} | others).items():
            if path == out or not path.is_file() or path.read_bytes() != held:
                drafts.enter_context(new_file(path, replace=replace)).write_bytes(held)
    print(f"Wrote {out}: {printable(what)}.")
    if others:
        print(f"Beside it: {', '.join(path.name for path in others)}.")
