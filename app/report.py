"""Runs as one HTML page that needs no script, server or network."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from html import escape
from importlib import metadata
from typing import Any

import vl_convert

from probescope.app import markup
from probescope.app.charts.style import GREY, INK, Drawing
from probescope.app.names import SIDES
from probescope.app.sections import (
    audit,
    conflicts,
    generalisation,
    glossary,
    overview,
    quadrants,
    quality,
    steering,
)
from probescope.app.sections.section import Section, Sentence, grouped
from probescope.db import queries
from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.audit import wording as audit_wording
from probescope.pipelines.analyses.audit.results import stored_audits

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
    for title, choice, section in _contents(run):
        shown = section.sentences or section.charts or section.tiles or section.notices
        if shown or (section.table and section.table.rows) or title == "Audit":
            chapters.setdefault(title, []).extend(_html(section, choice))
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


def _contents(run: Run) -> Iterator[tuple[str, str, Section]]:
    """Each section under its chapter, once for every choice that a page's menus offer."""
    alone = run.records("stages", ["stage"]) == [{"stage": "audit"}]  # then its picture leads
    for section in () if alone else overview.findings(run):
        yield "Findings", "", section
    missing = overview.missing_results(run)
    yield missing.title, "", replace(missing, title="")
    for each in stored_audits(run):
        first, *others = audit.sections(each, run.path.name)
        yield "Audit", audit_wording.named(each), first
        yield from (("Audit", "", section) for section in others)
    for title, of_rule in (
        ("Quadrant counts", quadrants.every_domain),
        ("Conflict AUC", conflicts.every_comparison),
        ("Robustness", conflicts.every_control),
    ):
        for rule in SIDES:
            yield title, f"{rule} rule", of_rule(run, rule)
    for key, rows in grouped(run.records("judgement_steering"), "source", "rule").items():
        yield "Robustness", "{}, {} rule".format(*key), steering.judgements(rows)
    if notices := quality.ignored(run).notices:
        yield "Probe quality", "", Section(sentences=[Sentence(text) for text, _ in notices])
    for dataset in grouped(run.records("fitted_probes", ["dataset"]), "dataset"):
        rows = quality.held_out(run, dataset, **quality.AS_TRAINED)
        mcc, chosen = [r for r in rows if r["metric"] == "mcc"], [r for r in rows if r["chosen"]]
        noun = queries.row_noun(run, dataset)
        yield "Probe quality", dataset, quality.by_layer(mcc, quality.layered_probes(mcc), noun)
        yield "Probe quality", dataset, quality.at_chosen_layers(chosen)
        yield "Probe quality", dataset, quality.as_monitor(chosen)
        yield "Probe quality", dataset, quality.reliability_curves(run, chosen)
    yield "Generalisation", "", generalisation.every_probe(generalisation.transferred(run), "mcc")
    if steered := grouped(run.records("steering_estimates"), "dataset"):
        yield "Steering results", "", Section(sentences=[Sentence(steering.EXPLANATION)])
    for dataset, rows in steered.items():
        yield "Steering results", dataset, steering.specificity(rows)
    for section in (overview.data(run), overview.notes(run), overview.model(run)):
        yield "Provenance", "", section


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


def _printable(spec: Any) -> Any:
    if isinstance(spec, dict):
        return {name: _printable(part) for name, part in spec.items()}
    if isinstance(spec, list):
        return list(map(_printable, spec))
    return _NOT_XML.sub(lambda found: ascii(found[0])[1:-1], spec) if type(spec) is str else spec


def _chapter(anchor: str, title: str, body: Iterable[str]) -> str:
    return "\n".join([f'<section><h2 id="{anchor}">{title}</h2>', *body, "</section>"])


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
    if "facet" in spec:  # Its panels have their own sizes, and cannot be fitted.
        del spec["width"], spec["autosize"]
    svg = vl_convert.vegalite_to_svg(_printable(spec), allowed_base_urls=[])
    return f"<figure>{svg}</figure>"
