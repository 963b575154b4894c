"""What a run found, on one screen. Below that is the detail, and what the run was made of."""

from dataclasses import replace

import streamlit as st

from probescope.app import markup
from probescope.app.sections import glossary, overview, summary
from probescope.app.sections.section import MOST_TOLD, Section
from probescope.app.widgets import draw
from probescope.db.reader import Run

# Four cards must fit a screen that is 720 pixels high.
_STYLE = """<style>
[data-testid=stMainBlockContainer]:has(.st-key-answers) { padding-top: 1.5rem }
[data-testid=stApp]:has(.st-key-answers) [data-testid=stHeader] { background: none;
  pointer-events: none }
[data-testid=stApp]:has(.st-key-answers) [data-testid=stHeader] * { pointer-events: none }
[data-testid=stApp]:has(.st-key-answers) [data-testid=stHeader] button { pointer-events: auto }
[data-testid=stMain]:has(.st-key-answers) h1 { font-size: 1.6rem; padding: 0 }
@media (max-width: 768px) {
  [data-testid=stMainBlockContainer]:has(.st-key-answers) { padding-top: 3rem }
}
.st-key-answers [data-testid=stColumn] { padding: .55rem .85rem }
.st-key-answers [class*=st-key-under-chart] { margin: -1.5rem 0 -.35rem }
/* A chart's toolbar would cover its card's link. */
.st-key-answers [data-testid=stElementToolbar] { display: none }
.st-key-answers .ps-finding b { font-size: 1rem }
.st-key-answers [data-testid=stPageLink] a { padding: 0; margin: 0 }
.st-key-answers [data-testid=stPageLink] p { font-size: .8rem; line-height: 1.5rem }
</style>"""


def show(run: Run) -> None:
    """A user's own audits, and then a card for each question that the run can answer."""
    st.html(_STYLE)
    audits, answers = summary.own_audits(run), summary.answers(run)
    with st.container(key="answers", gap="xsmall"):
        st.html(markup.answer("", overview.opening(run), ""))
        for audit in audits[:MOST_TOLD]:
            with st.columns(1, border=True)[0]:
                _card(audit, wide=True)
        for start in range(0, len(answers), 2):
            pair = answers[start : start + 2]
            columns = st.columns(len(pair), gap="xsmall", border=True)
            for column, answer in zip(columns, pair, strict=True):
                with column:
                    _card(answer)
        draw.section(summary.unanswered(run))
    _details(run)


def _card(shown: Section, *, wide: bool = False) -> None:
    with st.container(gap="xxsmall"):
        with st.container(
            horizontal=True,
            horizontal_alignment="distribute",
            vertical_alignment="center",
            gap="xxsmall",
        ):
            st.html(markup.finding(shown.title, []), width="content")
            draw.evidence(shown.sentences[-1])
        if wide and shown.charts:
            left, right = st.columns(2, gap=None)
            with left:
                draw.chart(shown.charts[0], of=shown)
            with right:
                draw.answer(replace(shown, charts=()))
        else:
            draw.answer(shown)


def _details(run: Run) -> None:
    draw.heading("In detail")
    if findings := overview.findings(run):
        folded = draw.on_demand("Findings, one by one, with their controls", "findings")
        with folded:
            for finding in findings if folded.open else ():
                st.html(markup.finding(finding.title, []))
                draw.section(replace(finding, title=""))
            draw.caption(overview.HOW_TO_READ)
    draw.folded(overview.missing_results(run))
    draw.terms(glossary.OVERVIEW)
    draw.section(overview.about(run))
    left, right = st.columns(2, gap="medium")
    with left:
        draw.section(overview.data(run))
    with right:
        draw.section(overview.model(run))
    draw.section(overview.notes(run))
    if (stages := draw.on_demand("Stages", "stages")).open:
        with stages:
            draw.section(replace(overview.stages(run), title=""))
