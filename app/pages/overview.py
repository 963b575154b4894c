"""What a run is, what it found, and what it could not estimate."""

from dataclasses import replace

import streamlit as st

from probescope.app import markup
from probescope.app.sections import glossary, overview
from probescope.app.widgets import draw
from probescope.db.reader import Run


def show(run: Run) -> None:
    """The findings as cards, and then what the run was made of."""
    draw.opening(
        "A truth probe reads a language model's activations. probescope asks what it really reads "
        "(correctness, the model's own opinion, or a surface cue) and whether the model uses it.",
        glossary.OVERVIEW,
    )
    draw.section(overview.about(run))
    if findings := overview.findings(run):
        draw.heading("Findings")
        draw.caption(overview.HOW_TO_READ)
    for finding in findings:
        with st.container(border=True, gap="xsmall"):
            st.html(markup.finding(finding.title, []))
            draw.section(replace(finding, title=""))
    draw.section(overview.missing_results(run))
    left, right = st.columns(2, gap="medium")
    with left:
        draw.section(overview.data(run))
        draw.section(overview.model(run))
    with right:
        draw.section(overview.stages(run))
    draw.section(overview.notes(run))
