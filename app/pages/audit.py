"""What one probe reads."""

from dataclasses import replace

import streamlit as st

from probescope.app import markup
from probescope.app.sections import audit, glossary
from probescope.app.sections.section import absent
from probescope.app.widgets import draw, menus
from probescope.db.reader import Run
from probescope.pipelines.analyses.audit import wording
from probescope.pipelines.analyses.audit.record import Audit, stored_audits


def show(run: Run) -> None:
    """The verdict first, and then each question's answer."""
    draw.opening(
        "An audit asks what one probe really reads: whether an answer is correct, whether the "
        "model believes it, or a surface cue such as length. The verdict for each domain of "
        "questions comes first, and then the tests behind it.",
        glossary.AUDIT,
    )
    audits = {each.name: each for each in stored_audits(run)}
    if not audits:
        remedy = "Add one with: probescope audit PROBE RUN. PROBE is a file, or a probe of the run."
        draw.section(absent(run, "audit", remedy))
        return
    chosen = audits[menus.choose("Audit", audits, lambda name: _name(audits[name]))]
    draw.section(audit.verdict(chosen))
    for question in wording.sections(chosen):
        draw.section(replace(audit.answer(chosen, question), sentences=[]))
        _cards(question.groups)
    draw.download("All numbers of this audit", lambda: chosen.estimates, "audit")


def _name(stored: Audit) -> str:
    """A name that its maker chose is kept, since two audits may have one title."""
    about = stored.about
    parts = (about["probe"], about["source"], about["rule"], f"L{about['layer']}")
    chosen = stored.name != "-".join(filter(None, parts))
    return f"{stored.name}: " * chosen + wording.title(stored)


def _cards(groups: dict[str, list[str]]) -> None:
    named = [(name, group) for name, group in groups.items() if name]
    for start in range(0, len(named), 2):
        pair = named[start : start + 2]
        for column, (name, group) in zip(st.columns(len(pair)), pair, strict=True):
            column.container(border=True, height="stretch").html(markup.finding(name, group))
    for sentence in groups.get("", ()):
        (draw.caption if named else draw.paragraph)(sentence)
