"""Runs as one HTML page that needs no script, server or network."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from html import escape
from importlib import metadata
from typing import Any

import vl_convert

from probescope.app import markup
from probescope.app.charts.style import GREY, INK, Drawing
from probescope.app.names import EARLIER_RELEASE, stage_name
from probescope.app.sections import glossary
from probescope.app.sections.overview import audit_finding, data_sizes, findings, missing_results
from probescope.app.sections.report_sections import SECTIONS, Block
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
a { color: #1A80C4 } nav { display: flex; flex-wrap: wrap; gap: 0 1.2rem; margin: .75rem 0 }
figure { margin: 0; overflow-x: auto; break-inside: avoid }
svg { max-width: 100%; min-width: 36rem; height: auto }
dd { overflow-wrap: anywhere } pre { white-space: pre-wrap; font-size: .8rem }
</style>"""
_CHART_WIDTH = 900
_WORDS = {"labelColor": INK, "titleColor": INK, "labelFontSize": 12, "titleFontSize": 13}
_CHART_STYLE = {
    "font": "Helvetica, Arial, sans-serif",
    "view": {"stroke": None},
    "axis": _WORDS
    | {"gridColor": GREY, "gridOpacity": 0.2, "titleFontWeight": "normal", "titlePadding": 8},
    "legend": _WORDS | {"layout": {"bottom": {"direction": "vertical"}}},
}
# vl-convert aborts the process on a label that holds one of these.
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def report(runs: Sequence[Run], on_left_out: Callable[[str], None] = lambda why: None) -> str:
    """A run that cannot be read is named and left out, unless that would leave none."""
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
    terms = dict([*glossary.PROBES, *glossary.CONFLICTS, *glossary.STEERING])
    parts = [
        OPENING + _HEAD + markup.STYLE + f"<title>probescope: {escape(title)}</title>",
        *(
            markup.notice(f"The run {name} could not be read, and is left out.", "warning")
            for name, _ in faults
        ),
        _links(names.items()) if len(names) > 1 else "",
        *bodies,
        _section("terms", "Terms", [markup.glossary(terms.items())]),
        f"<p>Written by probescope {metadata.version('probescope')}. For the rows behind each "
        "number, open the run file with <code>probescope serve</code>.</p></html>",
    ]
    return "\n".join(parts)


def _run(run: Run, anchor: str) -> str:
    def place(title: str) -> str:
        return f"{anchor}-{title.lower().replace(' ', '-')}"

    info = run.info
    model = info.model_name or "An answer log, with no model"
    missing = missing_results(run)
    sections: dict[str, list[Block]] = {
        "Findings": _findings(run),
        "What could not be estimated": [markup.table(missing)] if missing else [],
        **{title: list(blocks(run)) for title, blocks in SECTIONS.items()},
        "Provenance": list(_provenance(run)),
    }
    filled = {title: blocks for title, blocks in sections.items() if blocks}
    parts = [
        f'<h1 id="{anchor}">{escape(run.name)}</h1>',
        markup.caption(f"{model}. Begun {info.created_at:%d %B %Y, %H:%M} UTC."),
        _links((place(title), title) for title in filled),
    ]
    if run.outdated_stages:
        parts.append(markup.notice(EARLIER_RELEASE, "warning"))
    if waiting := [stage_name(row["title"]) for row in run.records("stages", seconds=None)]:
        text = f"This run is incomplete. Not computed: {'; '.join(waiting)}."
        parts.append(markup.notice(text, "warning"))
    return "\n".join([*parts, *(_section(place(title), title, filled[title]) for title in filled)])


def _findings(run: Run) -> list[Block]:
    told = list(filter(None, [audit_finding(run), *findings(run)]))
    key = [markup.caption("Square brackets hold 95% intervals, unless marked 99%.")] if told else []
    return [*key, *(markup.finding(each.question, each.answer) for each in told)]


def _provenance(run: Run) -> Iterator[Block]:
    info = run.info
    if sizes := data_sizes(run):
        yield markup.table(sizes)
    if notes := run.records("notes"):
        yield markup.table([{"Data": n["source"], "Note": n["note"]} for n in notes])
    facts = {
        "Libraries": ", ".join(f"{name} {version}" for name, version in info.libraries.items()),
        "Study hash": info.study_hash,
    }
    if info.model:
        shape = f"{info.n_layers} layers of width {info.hidden_size}, {info.dtype} on {info.device}"
        model = f"{info.model_name}: {shape}"
        facts = {"Model": model, "Revision": str(info.model_revision)} | facts
    yield markup.glossary(facts.items())
    settings = json.dumps(info.study, indent=2, ensure_ascii=False)
    yield f"<details><summary>Every setting</summary><pre>{escape(settings)}</pre></details>"


def _printable(spec: Any) -> Any:
    if isinstance(spec, dict):
        return {name: _printable(part) for name, part in spec.items()}
    if isinstance(spec, list):
        return list(map(_printable, spec))
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], spec) if type(spec) is str else spec


def _section(anchor: str, title: str, blocks: Iterable[Block]) -> str:
    body = "\n".join(block if isinstance(block, str) else _figure(block) for block in blocks)
    return f'<section><h2 id="{anchor}">{title}</h2>\n{body}</section>'


def _links(targets: Iterable[tuple[str, str]]) -> str:
    anchors = "".join(f'<a href="#{anchor}">{escape(name)}</a>' for anchor, name in targets)
    return f"<nav>{anchors}</nav>"


def _figure(drawing: Drawing) -> str:
    spec = drawing.to_dict(validate=False) | {
        "width": _CHART_WIDTH,
        "autosize": {"type": "fit-x", "contains": "padding"},
        "background": "transparent",
        "config": _CHART_STYLE,
    }
    svg = vl_convert.vegalite_to_svg(_printable(spec), allowed_base_urls=[])
    return f"<figure>{svg}</figure>"
