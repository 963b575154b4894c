"""What one probe reads: the verdict first, and then each question's answer."""

import streamlit as st

from probescope.app import markup
from probescope.app.charts.audit import effects, effects_table
from probescope.app.charts.style import DELTA, GREY, colour
from probescope.app.names import Row, counted
from probescope.app.sections import glossary
from probescope.app.widgets import elements as ui
from probescope.db.reader import Run
from probescope.pipelines.audit import wording
from probescope.pipelines.audit.record import Audit, stored_audits

_COLOURS = {
    "correctness": colour("W_truth"),
    "self-judgement": colour("W_meta"),
    "both": DELTA,
    "surface cue": "#D55E00",
}


def show(run: Run) -> None:
    ui.paragraph(
        "An audit asks what one probe really reads: whether an answer is correct, whether the "
        "model believes it, or a surface cue such as length. The verdict for each domain of "
        "questions comes first, and then the tests behind it."
    )
    ui.glossary(glossary.AUDIT)
    audits = {audit.name: audit for audit in stored_audits(run)}
    if not audits:
        remedy = "Add one with: probescope audit PROBE RUN. PROBE is a file, or a probe of the run."
        ui.absent(run, "audit", remedy)
        return
    audit = audits[ui.choose("Audit", audits, lambda name: _name(audits[name]))]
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


def _name(audit: Audit) -> str:
    """A name that its maker chose is kept, since two audits may have one title."""
    about = audit.about
    parts = (about["probe"], about["source"], about["rule"], f"L{about['layer']}")
    chosen = audit.name != "-".join(filter(None, parts))
    return f"{audit.name}: " * chosen + wording.title(audit)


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
