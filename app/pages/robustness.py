"""The window estimate under every control, and the causal test of the two directions."""

from dataclasses import replace

import streamlit as st

from probescope.app.sections import conflict_findings, conflicts, glossary, steering
from probescope.app.sections.section import Section, absent
from probescope.app.widgets import choices, draw
from probescope.db.reader import Run

_TABLE = "Means over the window with 95% intervals. A null band holds 95% of what chance gives."


def show(run: Run) -> None:
    """The controls of one comparison, and steering along its source's directions."""
    draw.opening(
        "A direction can seem to read the model's judgement, or correctness, while it reads "
        "something else, such as length. Each control takes one such explanation away.",
        glossary.CONFLICTS,
    )
    if not (key := choices.comparison(run)):
        return
    windows = run.records("conflict_estimates", **key, layer=None)
    controls = conflicts.controls(windows)
    draw.section(replace(controls, title="", table=None))
    draw.section(replace(conflict_findings.one_comparison(run, key), tiles=()))
    if controls.table:
        with st.expander("What each control does, and its numbers"):
            draw.section(Section(table=controls.table, caption=_TABLE))
            draw.section(conflicts.every_control(run, key["rule"]))
    draw.section(conflicts.fixed_effects(windows))
    if not (steered := run.records("judgement_steering", source=key["source"])):
        remedy = "Set judgements under [steering] in the study."
        draw.section(absent(run, "judgement steering", remedy, steering.JUDGEMENTS))
        return
    own = [row for row in steered if row["rule"] == key["rule"]]
    draw.section(steering.judgements(own))
    if not own:
        draw.notice("Judgements were steered under the absolute rule alone, since it is estimable.")
