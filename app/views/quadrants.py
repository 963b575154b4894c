"""How often the model's opinion of its answers agrees with their correctness."""

import pandas as pd
import streamlit as st

from probescope.app import markup
from probescope.app.charts.bars import bars
from probescope.app.charts.style import DELTA, GREY
from probescope.app.views import elements as ui
from probescope.app.views.rule import choose_rule
from probescope.app.wording import SIDES, Row, counted, wrapped
from probescope.db.reader import Run
from probescope.pipelines.self_judgement.samples import MIN_ROWS


def show(run: Run) -> None:
    ui.paragraph(
        "The model answers questions, then says whether it believes each answer. Objective "
        "correctness (OC) is the grade, and self-judgement (SJ) is its opinion. Only the "
        "conflicts, B and C, can tell a probe of one from a probe of the other."
    )
    domains = [row["domain"] for row in run.records("funnel", ["domain"])]
    if not domains:
        ui.absent(run, "judged answers", "Run a study with --questions or --answers.")
        return
    left, right = st.columns(2, gap="medium")
    with left:
        domain = ui.choose("Domain", domains)
    main = run.records("quadrant_sweep", domain=domain, main=True)
    if not main:
        ui.notice("No answer of this domain was judged, so it has no quadrants.", "warning")
        _funnel(run, domain, [])
        return
    obstacle = _shortage([row for row in main if row["rule"] == "absolute"])
    rule = choose_rule(run, obstacle, domain, right)
    cells = _at_threshold(run, domain, rule)
    left, right = st.columns([2, 3], gap="medium")
    with left:
        _counts(cells, rule)
    with right:
        _funnel(run, domain, cells)
    for row in run.records("notes", source=domain):
        ui.caption(row["note"])


def _shortage(cells: list[Row]) -> str | None:
    short = [f"{row['quadrant']} has {row['n']}" for row in cells if row["n"] < MIN_ROWS]
    return f"Each quadrant needs {MIN_ROWS} answers, and {', '.join(short)}." if short else None


def _at_threshold(run: Run, domain: str, rule: str) -> list[Row]:
    sweep = run.records("quadrant_sweep", domain=domain, rule=rule)
    main = next(row for row in sweep if row["main"])
    left, right = st.columns(2, gap="medium", vertical_alignment="center")
    threshold = left.select_slider(
        "Threshold on the probability of Yes" if rule == "absolute" else "Share kept at each end",
        sorted({row["threshold"] for row in sweep}),
        main["threshold"],
        format_func="{:g}".format,
        key=ui.key("threshold", rule),
    )
    pairs = main["filter"] == "pairs" and right.toggle(
        "Keep a pair only when both answers pass", True
    )
    wanted = (threshold, "pairs" if pairs else "rows")
    cells: list[Row] = [row for row in sweep if (row["threshold"], row["filter"]) == wanted]
    if not cells[0]["main"]:
        ui.notice(f"A what-if: the other pages use the main sample, at {main['threshold']:g}.")
    return cells


def _counts(cells: list[Row], rule: str) -> None:
    ui.heading("Correctness by self-judgement")
    st.html(markup.quadrants({row["quadrant"]: row["n"] for row in cells}, *SIDES[rule]))
    first = cells[0]
    total = sum(row["n"] for row in cells)
    text = f"{counted(total, 'answer')} to {counted(first['questions'], 'question')}, {rule} rule."
    if first["filter"] == "pairs":
        text += f" They make {counted(total // 2, 'pair')}."
    if first["low_cut"] is not None and first["high_cut"] is not None:
        text += (
            f" SJ = 0 up to a probability of Yes of {first['low_cut']:.3f}, "
            f"and SJ = 1 from {first['high_cut']:.3f}."
        )
    if rule == "relative":
        text += " This rule fixes the column totals, so they say nothing about the model."
    ui.caption(text)
    if shortage := _shortage(cells):
        ui.notice(f"Not estimable: {shortage} Add questions, or try the other rule.", "warning")


def _funnel(run: Run, domain: str, cells: list[Row]) -> None:
    ui.heading("Where the questions went")
    stored = sorted(run.records("funnel", domain=domain), key=lambda row: row["position"])
    steps = [(row["step"], row["questions"], row["answers"], GREY) for row in stored]
    if cells:
        step = f"Pass the {cells[0]['rule']} rule at {cells[0]['threshold']:g}"
        steps.append((step, cells[0]["questions"], sum(row["n"] for row in cells), DELTA))
    table = pd.DataFrame(
        {
            "row": wrapped(step[:1].upper() + step[1:], 34),
            "value": questions,
            "text": f"{questions:,}" + ("" if answers is None else f" ({answers:,})"),
            "colour": colour,
        }
        for step, questions, answers, colour in steps
    )
    ui.chart(bars(table, "Questions left"))
    ui.caption("Questions left after each step, with their answers in brackets.")
