"""What one probe or score reads: one that the run holds, or a visitor's own."""

from collections.abc import Mapping
from dataclasses import replace

import streamlit as st

from probescope.app import markup
from probescope.app.pages import audit_upload
from probescope.app.sections import audit, glossary
from probescope.app.sections.remedies import reworded
from probescope.app.sections.section import Section, absent
from probescope.app.serving import serving
from probescope.app.widgets import draw, menus
from probescope.db.reader import Run
from probescope.pipelines.analyses.audit import wording
from probescope.pipelines.analyses.audit.results import AuditFacts, stored_audits

_SOURCES = {"stored": "This run's audits", "own": "Your own file"}


def show(run: Run | None) -> None:
    """A table of scores needs no run."""
    draw.paragraph(
        "What does a score really read: whether an answer is right, whether the model says so, "
        "how sure the model was, or just its wording?"
    )
    audits = {each.name: each for each in stored_audits(run)} if run else {}
    left, right = st.columns([2, 3], vertical_alignment="bottom")
    source = "own" if serving().uploads else "stored"
    if audits and serving().uploads:
        source = menus.choose(
            "Source", _SOURCES, _SOURCES.__getitem__, kind="buttons", at=left, quiet=True
        )
    if source == "own":
        audit_upload.show(run, _result)
    elif run and audits:
        at = right if serving().uploads else left
        chosen = audits[menus.choose("Audit", audits, lambda n: wording.named(audits[n]), at=at)]
        # A visitor can follow no advice for the owner's terminal.
        _result(chosen, {} if serving().shared else None, run_file=run.path.name)
        draw.download("All numbers of this audit", lambda: chosen.estimates, "audit")
    elif run:
        remedy = "Add one with: probescope audit PROBE RUN. PROBE is a file, or a probe of the run."
        draw.section(absent(run, "audit", remedy))
    with st.expander("Terms on this page"):
        st.html(markup.glossary(glossary.AUDIT))


def _result(
    found: AuditFacts, controls: Mapping[str, str] | None, upload: str = "", run_file: str = ""
) -> None:
    """The pictures and verdicts, and the rest folded. Remedies name the `controls`, if given."""

    def section(shown: Section) -> None:
        shown = replace(shown if controls is None else reworded(shown, controls), upload=upload)
        draw.section(shown, titled=False)

    if found.by_earlier_rule:
        section(audit.earlier_rule(found, run_file))
    domains = list(audit.pictures(found))
    abreast = 2 if len(domains) > 1 and len(found.scores) == 1 else 1
    for first in range(0, len(domains), abreast):
        columns = st.columns(abreast, gap="large")
        for sections, column in zip(domains[first:], columns, strict=False):
            with column:
                for each in sections:
                    section(each)
    section(audit.beneath(found))
    for sections in audit.details(found):
        with st.expander(sections[0].title):
            for each in sections:
                section(each)
