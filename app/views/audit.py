"""What one probe reads: the verdict first, and then each question's answer."""

import streamlit as st

from probescope.app import markup
from probescope.app.charts.audit import effects, effects_table
from probescope.app.charts.style import DELTA, GREY, colour
from probescope.app.views import elements as ui
from probescope.app.wording import Row, counted
from probescope.db.reader import Run
from probescope.pipelines.audit import wording
from probescope.pipelines.audit.record import Audit, stored_audits

_COLOURS = {
    "correctness": colour("W_truth"),
    "self-judgement": colour("W_meta"),
    "both": DELTA,
    "surface cue": "#D55E00",
}
_TERMS = [
    (
        "AUC",
        "The chance that a row of the first kind scores above one of the second. 0.5 is chance, "
        "and less is a reversed effect.",
    ),
    (
        "Effect",
        "An AUC between answers that differ in correctness and are judged alike, or the other way "
        "round. It is claimed when its 99% interval excludes 0.5, null directions fall short of "
        "it, and it survives taking out length.",
    ),
    ("Conflict", "A wrong answer that the model endorses, or a correct one that it rejects."),
    ("Null direction", "A random direction that varies as the activations do."),
    (
        "Relative rule",
        "The model's most and least endorsed answers stand for its Yes and its No. It serves "
        "where the model seldom says one of the two.",
    ),
]


def show(run: Run) -> None:
    audits = {audit.name: audit for audit in stored_audits(run)}
    if not audits:
        remedy = "Add one with: probescope audit PROBE RUN. PROBE is a file, or a probe of the run."
        ui.absent(run, "audit", remedy)
        return
    audit = audits[ui.choose("Audit", audits)]
    ui.tiles(*map(_tile, audit.domains))
    for sentence in wording.headline(audit):
        ui.paragraph(sentence)
    provenance, *rest = wording.caveats(audit)
    if audit.about["fitted_on"]:
        rest.insert(0, provenance)
    else:
        ui.notice(provenance, "warning")
    ui.caption(" ".join(rest))
    for section in wording.sections(audit):
        _section(audit, section)
    ui.download("All numbers of this audit", lambda: audit.estimates, "audit")
    ui.glossary(_TERMS)


def _tile(domain: Row) -> ui.Tile:
    verdict = domain["verdict"].capitalize() + ", reversed" * domain["reversed"]
    detail = f"{counted(domain['n'], 'answer')}, {domain['rule']} rule"
    return domain["domain"], verdict, detail, _COLOURS.get(domain["verdict"], GREY)


def _section(audit: Audit, section: wording.Section) -> None:
    ui.heading(section.question)
    if section.part == "reads" and (drawing := effects(audit)):
        ui.chart(drawing, effects_table(audit))
    named = [(name, group) for name, group in section.groups.items() if name]
    for start in range(0, len(named), 2):
        pair = named[start : start + 2]
        for column, (name, group) in zip(st.columns(len(pair)), pair, strict=True):
            with column.container(border=True, height="stretch"):
                st.html(markup.finding(name, group))
    for sentence in section.groups.get("", ()):
        (ui.caption if named else ui.paragraph)(sentence)
