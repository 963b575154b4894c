"""What a run is, what it found, and what it could not estimate."""

import streamlit as st

from probescope.app import markup
from probescope.app.findings import findings
from probescope.app.views import elements as ui
from probescope.app.wording import Row, counted, duration, probe_name
from probescope.db import queries
from probescope.db.reader import Run

_PARTS = {
    "probes": "MCC",
    "conflicts": "conflict AUC",
    "controls": "some controls",
    "judgements": "judgement steering",
    "steering": "steering",
}
_MOST_NAMED = 4
_KINDS = {"numeric": "numeric answers", "name": "names as answers", "choice": "forced choice"}


def show(run: Run) -> None:
    info = run.info
    model = info.model or "an answer log, with no model"
    ui.paragraph(
        "A truth probe reads a language model's activations. probescope asks what it really reads "
        "(correctness, the model's own opinion, or a surface cue) and whether the model uses it."
    )
    ui.caption(f"Run {run.name}, on {model}. Begun {info.created_at:%d %B %Y, %H:%M} UTC.")
    if found := findings(run):
        ui.heading("Findings")
        for start in range(0, len(found), 2):
            for column, finding in zip(st.columns(2), found[start : start + 2], strict=False):
                with column.container(border=True, height="stretch"):
                    st.html(markup.finding(finding.question, finding.answer))
                    page = st.session_state["pages"][finding.page]
                    st.page_link(page, label=f"{finding.page} →")
        ui.caption("Square brackets hold 95% intervals.")
    if refused := queries.not_estimable(run):
        ui.heading("What could not be estimated")
        ui.table([_refusal(row) for row in refused])
    left, right = st.columns(2, gap="medium")
    with left:
        _data(run)
        _model(run)
    with right:
        _stages(run)
    if notes := run.records("notes"):
        ui.heading("Notes")
        ui.table([{"Data": row["source"], "Note": row["note"]} for row in notes])


def _refusal(row: Row) -> dict[str, str]:
    what, subjects = _PARTS[row["part"]], row["subjects"]
    more = len(subjects) - _MOST_NAMED
    if row["probe"]:
        what += f" ({probe_name(row['probe'])})"
    return {
        "What": what[0].upper() + what[1:] + (f", {row['rule']} rule" if row["rule"] else ""),
        "Where": "; ".join(subjects[:_MOST_NAMED]) + (f"; and {more} more" if more > 0 else ""),
        "Why": row["reason"] + (" The page gives the other reasons." if row["reasons"] > 1 else ""),
    }


def _data(run: Run) -> None:
    ui.heading("Data")
    sizes: dict[tuple[str, str], list[Row]] = {}
    for row in queries.data_sizes(run):
        sizes.setdefault((row["name"], row["unit"]), []).append(row)
    ui.table(
        [
            {
                "Name": name,
                "Size": counted(sum(row["n"] for row in rows), unit),
                "Kind": ", ".join(
                    _KINDS.get(row["kind"]) or f"{row['n']:,} {row['kind']}" for row in rows
                ),
            }
            for (name, unit), rows in sizes.items()
        ]
    )


def _model(run: Run) -> None:
    info = run.info
    if info.model is not None:
        ui.heading("Model")
        ui.paragraph(info.model)
        ui.caption(
            f"{info.n_layers} layers, counted from 0, of width {info.hidden_size}; {info.dtype} on "
            f"{info.device}. Revision {info.model_revision}."
        )


def _stages(run: Run) -> None:
    ui.heading("Stages")
    ui.table(
        [
            {
                "Stage": row["title"],
                "State": "not yet" if seconds is None else f"done in {duration(seconds)}",
            }
            for row in sorted(run.records("stages"), key=lambda row: row["position"])
            for seconds in [row["seconds"]]
        ]
    )
