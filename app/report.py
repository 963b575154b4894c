"""Runs as one HTML page that needs no script, server or network."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from importlib import metadata
from operator import attrgetter

from probescope.app import markup
from probescope.app.charts.files import inline_svg
from probescope.app.charts.style import Drawing
from probescope.app.sections import glossary, overview
from probescope.app.sections.contents import contents
from probescope.app.sections.section import Section
from probescope.db.reader import Run
from probescope.errors import ProbescopeError

OPENING = '<!doctype html><html lang="en"><meta name="generator" content="probescope report">'
_HEAD = """<meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark }
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: auto;
  padding: 1rem 1rem 4rem; overflow-wrap: anywhere }
section { display: grid; grid-template-columns: 100%; gap: .75rem }
h1 { margin: 2rem 0 .5rem } h3 { margin: 1rem 0 0 }
h2 { margin: 2.5rem 0 0; border-bottom: 1px solid #868B9655 }
h1 ~ .ps-notice, details .ps-notice { margin: .5rem 0 }
a { color: #1A80C4 } nav { display: flex; flex-wrap: wrap; gap: 0 1.2rem; margin: .75rem 0 }
figure { margin: 0; overflow-x: auto; break-inside: avoid }
svg { max-width: 100%; min-width: 36rem; height: auto }
dd { overflow-wrap: anywhere } pre { white-space: pre-wrap; font-size: .8rem }
</style>"""
_CHART_WIDTH = 900


def report(runs: Sequence[Run], on_left_out: Callable[[str], None] = lambda why: None) -> str:
    """The whole page. A run that cannot be read is named and left out, unless that leaves none."""
    names: dict[str, str] = {}
    bodies, faults = [], []
    for number, run in enumerate(runs):
        anchor = f"run-{number}"
        try:
            bodies.append(_run(run, anchor))
            names[anchor] = run.name
        except ProbescopeError as error:
            faults.append((run.name, str(error)))
    if not bodies:
        raise ProbescopeError(" ".join(why for _, why in faults))
    for _, why in faults:
        on_left_out(why)
    title = next(iter(names.values())) if len(names) == 1 else f"{len(names)} runs"
    parts = [
        OPENING + _HEAD + markup.STYLE + f"<title>probescope: {escape(title)}</title>",
        *(
            markup.notice(f"The run {name} could not be read, and is left out.", "warning")
            for name, _ in faults
        ),
        _links(names.items()) if len(names) > 1 else "",
        *bodies,
        _chapter("terms", "Terms", [markup.glossary(glossary.DEFINED)]),
        f"<p>Written by probescope {metadata.version('probescope')}. For the rows behind each "
        "number, open the run file with <code>probescope serve</code>.</p></html>",
    ]
    return "\n".join(parts)


def _run(run: Run, anchor: str) -> str:
    def place(title: str) -> str:
        return f"{anchor}-{title.lower().replace(' ', '-')}"

    chapters: dict[str, list[str]] = {}
    for entry in filter(attrgetter("reported"), contents(run)):
        section = entry.make()
        shown = section.sentences or section.charts or section.tiles or section.notices
        if shown or (section.table and section.table.rows) or entry.chapter == "Audit":
            chapters.setdefault(entry.chapter, []).extend(_html(section, entry.label))
    if "Findings" in chapters:
        chapters["Findings"].insert(0, markup.caption(overview.HOW_TO_READ))
    chapters.setdefault("Provenance", []).extend(_settings(run))
    parts = [
        f'<h1 id="{anchor}">{escape(run.name)}</h1>',
        _links((place(title), title) for title in chapters),
        *_html(overview.about(run)),
    ]
    if waiting := overview.stages_to_come(run):
        parts.append(markup.notice(f"This run is incomplete. Not computed: {waiting}.", "warning"))
    return "\n".join([*parts, *(_chapter(place(t), t, body) for t, body in chapters.items())])


def _html(section: Section, choice: str = "") -> Iterator[str]:
    if heading := " · ".join(filter(None, (section.title, choice))):
        yield f"<h3>{escape(heading)}</h3>"
    if section.tiles:
        yield markup.tiles(section.tiles)
    yield from (markup.paragraph(sentence.text) for sentence in section.sentences)
    yield from (markup.notice(text, tone) for text, tone in section.notices)
    yield from (_figure(chart.draw(chart.table)) for chart in section.charts)
    caption = [markup.caption(section.caption)] if section.caption else []
    table = [markup.table(section.table.rows)] if section.table and section.table.rows else []
    yield from caption + table if section.charts else table + caption
    if section.refusals:
        reasons = "".join(markup.notice(text, "warning") for text in section.refusals)
        yield f"<details><summary>Why some are not estimable</summary>{reasons}</details>"


def _settings(run: Run) -> Iterator[str]:
    info = run.info
    libraries = ", ".join(f"{name} {version}" for name, version in info.libraries.items())
    yield markup.glossary({"Libraries": libraries, "Study hash": info.study_hash})
    settings = json.dumps(info.study, indent=2, ensure_ascii=False)
    yield f"<details><summary>Every setting</summary><pre>{escape(settings)}</pre></details>"


def _chapter(anchor: str, title: str, body: Iterable[str]) -> str:
    return "\n".join([f'<section><h2 id="{anchor}">{title}</h2>', *body, "</section>"])


def _links(targets: Iterable[tuple[str, str]]) -> str:
    anchors = "".join(f'<a href="#{anchor}">{escape(name)}</a>' for anchor, name in targets)
    return f"<nav>{anchors}</nav>"


def _figure(drawing: Drawing) -> str:
    return f"<figure>{inline_svg(drawing, _CHART_WIDTH)}</figure>"
