"""What a run is, what it found, and what it could not estimate."""

import streamlit as st

from probescope.app import markup
from probescope.app.names import EARLIER_RELEASE, duration, stage_name
from probescope.app.sections import glossary
from probescope.app.sections.overview import (
    Finding,
    audit_finding,
    data_sizes,
    findings,
    missing_results,
)
from probescope.app.widgets import elements as ui
from probescope.db.reader import Run
from probescope.pipelines.example_run import EXAMPLE_RUN


def show(run: Run) -> None:
    info = run.info
    model = info.model_name or "an answer log, with no model"
    ui.paragraph(
        "A truth probe reads a language model's activations. probescope asks what it really reads "
        "(correctness, the model's own opinion, or a surface cue) and whether the model uses it."
    )
    ui.caption(f"Run {run.name}, on {model}. Begun {info.created_at:%d %B %Y, %H:%M} UTC.")
    if run.path == EXAMPLE_RUN:
        ui.notice(
            "This is the example run that comes with probescope: real results on the built-in "
            "data, made by “make example” from the study pipelines/example/example.toml. "
            "Make your own with “probescope run”."
        )
    if run.outdated_stages:
        ui.notice(EARLIER_RELEASE, "warning")
    ui.glossary(glossary.OVERVIEW)
    if found := list(filter(None, [audit_finding(run), *findings(run)])):
        ui.heading("Findings")
        ui.caption(
            "Square brackets hold 95% intervals. An AUC of 0.5 is chance, as is an MCC of 0."
        )
        for finding in found:
            _finding(finding)
    if missing := missing_results(run):
        ui.heading("What could not be estimated")
        ui.table(missing)
    left, right = st.columns(2, gap="medium")
    with left:
        ui.heading("Data")
        ui.table(data_sizes(run), plain=True)
        _model(run)
    with right:
        _stages(run)
    if notes := run.records("notes"):
        ui.heading("Notes")
        told: dict[str, list[str]] = {}
        for row in notes:
            told.setdefault(row["source"], []).append(row["note"])
        rows = [{"Data": source, "Notes": " ".join(own)} for source, own in told.items()]
        ui.table(rows, plain=True)


def _finding(finding: Finding) -> None:
    with st.container(border=True, gap="xsmall"):
        st.html(markup.finding(finding.question, []))
        for sentence in finding.sentences:
            left, right = st.columns([5, 1], gap="xsmall", vertical_alignment="center")
            with left:
                ui.paragraph(sentence.text)
            with right, st.container(horizontal=True, gap="xsmall"):
                for page, selection in sentence.evidence.items():
                    ui.link(page, selection)


def _model(run: Run) -> None:
    info = run.info
    if info.model_name is not None:
        ui.heading("Model")
        ui.paragraph(info.model_name)
        ui.caption(
            f"{info.n_layers} layers, counted from 0, of width {info.hidden_size}; {info.dtype} on "
            f"{info.device}. Revision {info.model_revision}."
        )


def _stages(run: Run) -> None:
    ui.heading("Stages")
    ui.table(
        [
            {
                "Stage": stage_name(row["title"]),
                "State": "not yet" if seconds is None else f"done in {duration(seconds)}",
            }
            for row in sorted(run.records("stages"), key=lambda row: row["position"])
            for seconds in [row["seconds"]]
        ],
        plain=True,
    )
    ui.caption("Time on the clock. Work that was already in the cache took none.")
