"""How often the model's opinion of its answers agrees with their correctness."""

import shlex
from functools import partial

import pandas as pd
import streamlit as st

from probescope.app import markup
from probescope.app.charts.bars import bars
from probescope.app.charts.style import DELTA, GREY, QUADRANTS
from probescope.app.names import (
    Row,
    counted,
    quadrant_name,
    shortage,
    wrapped,
)
from probescope.app.sections import evidence, glossary
from probescope.app.widgets import elements as ui
from probescope.app.widgets import rows
from probescope.app.widgets.rule import choose_rule
from probescope.db.reader import Run
from probescope.pipelines.study import stored_study
from probescope.probes.window import distance_from_middle


def show(run: Run) -> None:
    ui.paragraph(
        "The model answers questions, then says whether it believes each answer. Objective "
        "correctness (OC) is the grade, and self-judgement (SJ) is its opinion. Only the "
        "conflicts, B and C, can tell a probe of one from a probe of the other."
    )
    ui.glossary(glossary.SELF_JUDGEMENT + glossary.DIRECTIONS[:3])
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
        _corrections(run, domain)
        return
    obstacle = shortage([row for row in main if row["rule"] == "absolute"])
    rule = choose_rule(run, obstacle, domain, right)
    cells = _at_threshold(run, domain, rule)
    pick = ui.Pick("quadrant", {letter: letter for letter in QUADRANTS})
    left, right = st.columns(2, gap="medium")
    with left:
        _counts(cells, rule, pick)
    with right:
        _funnel(run, domain, cells)
    if pick.value:
        _rows(run, cells, pick.value)
    _corrections(run, domain)


def _at_threshold(run: Run, domain: str, rule: str) -> list[Row]:
    sweep = run.records("quadrant_sweep", domain=domain, rule=rule)
    main = next(row for row in sweep if row["main"])
    left, right = st.columns(2, gap="medium", vertical_alignment="center")
    with left:
        threshold = ui.slide(
            "Threshold on the probability of Yes"
            if rule == "absolute"
            else "Share kept at each end",
            sorted({row["threshold"] for row in sweep}),
            "{:g}".format,
            default=main["threshold"],
            parameter="threshold",
        )
    with right:
        pairs = main["filter"] == "pairs" and ui.toggle(
            "Keep a pair only when both answers pass", default=True, parameter="pairs"
        )
    wanted = (threshold, "pairs" if pairs else "rows")
    cells: list[Row] = [row for row in sweep if (row["threshold"], row["filter"]) == wanted]
    if not cells[0]["main"]:
        ui.notice(f"A what-if: the other pages use the main sample, at {main['threshold']:g}.")
    return cells


def _counts(cells: list[Row], rule: str, pick: ui.Pick) -> None:
    ui.heading("Correctness by self-judgement")
    counts = {row["quadrant"]: row["n"] for row in cells}
    with st.container(key="quadrants"):
        for letter in QUADRANTS:
            kind = "conflict" if letter in "BC" else "agreement"
            st.button(
                f"{letter} · {kind} **{counts[letter]:,}** {quadrant_name(letter, rule)[3:]}",
                key=f"quadrant-{letter}",
                on_click=pick.set,
                args=("" if pick.value == letter else letter,),
                type="primary" if pick.value == letter else "secondary",
                width="stretch",
                wrap=True,
            )
    st.html(markup.tones({f"quadrant-{letter}": hue for letter, hue in QUADRANTS.items()}))
    first = cells[0]
    total = sum(row["n"] for row in cells)
    text = f"{counted(total, 'answer')} to {counted(first['questions'], 'question')}, {rule} rule."
    all_paired = 2 * (counts["A"] + counts["B"]) == total >= 2 * first["questions"]
    if first["filter"] == "pairs" and all_paired:
        text += f" They make {counted(total // 2, 'pair')}."
    if first["low_cut"] is not None and first["high_cut"] is not None:
        text += (
            f" SJ = 0 up to a probability of Yes of {first['low_cut']:.3f}, "
            f"and SJ = 1 from {first['high_cut']:.3f}."
        )
    if rule == "relative":
        text += " This rule fixes the column totals, so they say nothing about the model."
    ui.caption(f"Click a quadrant to list its answers. {text}")
    if reason := shortage(cells):
        ui.notice(f"Not estimable: {reason} Add questions, or try the other rule.", "warning")


def _rows(run: Run, cells: list[Row], letter: str) -> None:
    domain, rule = cells[0]["domain"], cells[0]["rule"]
    answers, scored = evidence.in_quadrants(run, cells), ""
    layer = None
    fitted = run.records("directions", ["layer"], source=domain, rule=rule)
    if fitted and cells[0]["main"] and (depth := run.info.n_layers):
        layer = min((row["layer"] for row in fitted), key=lambda n: distance_from_middle(n, depth))
        answers = evidence.with_scores(run, answers, domain, domain, rule, layer)
        scored = f"Scores are at layer {layer}, along directions fitted on the other questions."
    about = f"in quadrant {quadrant_name(letter, rule)}."
    listed = answers["quadrant"] == letter
    place = {"source": domain, "target": domain, "rule": rule, "layer": layer}
    rows.answers(run, answers, listed, about, place, spread=["p_judge"], scored=scored)


def _corrections(run: Run, domain: str) -> None:
    if notes := run.records("notes", source=domain):
        ui.caption(" ".join(row["note"] for row in notes))
    ui.heading("Found a wrong grade?")
    ui.paragraph(
        "A wrong grade turns an agreement into a conflict. Download the answers of every domain, "
        "change the column “correct” where it is wrong, and run the file. The model reads only the "
        "answers that it has not read before."
    )
    ui.download("Download the answers", lambda: run.table("answer_log"), "answers")
    st.code(_regrading_command(run), language="bash", wrap_lines=True)
    ui.caption(
        "If this run came from a study file, name that file after “run”, to keep its seed and "
        "settings. A model from a folder needs its path in place of its name."
    )


def _regrading_command(run: Run) -> str:
    info, study = run.info, stored_study(run)
    options = {
        "--model": info.model_name,
        "--revision": study.revision,
        "--dtype": study.dtype != "auto" and study.dtype,
        "--layers": ",".join(map(str, study.layers or ())),
        "--answers": f"{run.name}-answers.csv",
        "--name": f"{run.name}-regraded",
    }
    given = (str(word) for pair in options.items() if pair[1] for word in pair)
    return shlex.join(["probescope", "run", *given])


def _funnel(run: Run, domain: str, cells: list[Row]) -> None:
    ui.heading("Where the questions went")
    stored = sorted(run.records("funnel", domain=domain), key=lambda row: row["position"])
    steps = [(row["step"], row["questions"], row["answers"], GREY) for row in stored]
    if cells:
        step = f"Pass the {cells[0]['rule']} rule at {cells[0]['threshold']:g}"
        steps.append((step, cells[0]["questions"], sum(row["n"] for row in cells), DELTA))
    table = pd.DataFrame(
        {
            "row": wrapped(step[:1].upper() + step[1:], 22),
            "value": questions,
            "text": f"{questions:,}" + ("" if answers is None else f" ({answers:,})"),
            "colour": colour,
        }
        for step, questions, answers, colour in steps
    )
    ui.chart(partial(bars, table, "Questions left"))
    ui.caption("Questions left after each step, with their answers in brackets.")
