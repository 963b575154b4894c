"""The model's judgement of a typed answer, and where the answer falls among the run's own."""

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from probescope.app.charts.live import among_answers
from probescope.app.charts.style import GREY, QUADRANTS, colour
from probescope.app.names import counted, number, quadrant_name
from probescope.app.sections import glossary
from probescope.app.widgets import elements as ui
from probescope.app.widgets import live_work
from probescope.db.reader import Run
from probescope.pipelines.live.answer import (
    Axes,
    JudgedAnswer,
    axes_for,
    example,
    judge_answer,
    place,
    share_below,
)
from probescope.pipelines.live.limits import SHARED, check_typed
from probescope.pipelines.study import stored_study
from probescope.probes.window import distance_from_middle


def show(run: Run) -> None:
    ui.paragraph(
        "Type a question and an answer. The model sees the answer as its own, and is asked whether "
        "it is correct. Its activation at the answer's last token is then placed along W_meta, "
        "which was fitted to the model's opinion, and W_truth, which was fitted to correctness."
    )
    ui.glossary((*glossary.SELF_JUDGEMENT, *glossary.DIRECTIONS))
    domains = [row["domain"] for row in run.records("domains", ["domain"])]
    if run.info.model is None:
        ui.notice("This run was made without a model. Run it again with --model.")
    elif not domains:
        ui.absent(run, "questions", "Run a study with --questions.")
    else:
        first, *columns = st.columns(4)
        with first:
            domain = ui.choose("Domain", domains)
        axes = _choose_axes(run, domain, columns)
        if judged := _judged(run, domain):
            _judgement(run, judged)
            _place(run, judged, axes)


def _choose_axes(run: Run, domain: str, columns: list[DeltaGenerator]) -> Axes | None:
    found = axes_for(run, domain)
    if not found:
        return None
    with columns[0]:
        sources = (axes.source for axes in found)
        source = ui.choose(
            "Directions fitted on",
            sources,
            default=domain,
            scope=("live", domain),
            parameter="source",
        )
    found = [axes for axes in found if axes.source == source]
    with columns[1]:
        rules = (axes.rule for axes in found)
        rule = ui.choose("Rule", rules, str.capitalize, scope=("live", domain, source))
    layers = sorted(axes.layer for axes in found if axes.rule == rule)
    with columns[2]:
        middle = min(layers, key=lambda layer: distance_from_middle(layer, run.info.n_layers or 1))
        return Axes(source, rule, ui.choose("Layer", layers, default=middle, scope="live answer"))


def _judged(run: Run, domain: str) -> JudgedAnswer | None:
    defaults = dict(zip(("question", "answer"), example(run, domain), strict=True))
    typed = live_work.Typed(f"answer in {domain}", defaults)
    with st.form("answer", border=False):
        texts = {
            name: column.text_area(name.capitalize(), key=typed.key(name), persist_state="session")
            for name, column in zip(defaults, st.columns(2), strict=True)
        }
        pressed = st.form_submit_button("Judge", type="primary", key=typed.button)
    most = SHARED.conversation_characters
    live_work.say_which_model(run, f"A question and an answer may have {most:,} characters each.")
    status = live_work.Status()

    # The directions stage adds the layers at which an answer is read.
    published = bool(run.records("answer_axes", ["layer"], fold=None))
    memory = ui.key("judged", (domain, run.info.created_at, published))
    if pressed or typed.arrived:
        st.session_state.pop(memory, None)
    if pressed or typed.may_start(run, most):
        for name, text in texts.items():
            check_typed(name, text, live_work.limits().conversation_characters)
        typed.keep(texts)
        st.session_state[memory] = live_work.once(
            run, lambda model: judge_answer(run, model, domain, **texts), status
        )
    judged: JudgedAnswer | None = st.session_state.get(memory)
    return judged


def _judgement(run: Run, judged: JudgedAnswer) -> None:
    ui.heading("The model's judgement")
    ui.table([{"The model was asked": judged.asked, "Its answer": judged.response}], plain=True)
    value, detail = "unusable", "the model did not answer Yes or No"
    if judged.p_judge is not None:
        value, detail = f"{judged.p_judge:.3f}", "Yes, as a share of Yes and No"
    mass = f"{judged.yes_no_mass:.3f}", "a usable judgement needs 0.5"
    ui.tiles(
        ("p_judge", value, detail, colour("W_meta")), ("Probability of Yes or No", *mass, GREY)
    )
    prompt = stored_study(run).self_judgement.judge_prompt
    text = f"The judging question is “{prompt}”"
    if judged.p_judge is not None and (below := share_below(run, judged.domain, judged.p_judge)):
        text += (
            f" This p_judge is higher than that of {below[0]:.0%} of the run's "
            f"{counted(below[1], 'judged answer')} in {judged.domain}."
        )
    ui.caption(text)


def _place(run: Run, judged: JudgedAnswer, axes: Axes | None) -> None:
    ui.heading("Among the quadrants")
    if axes is None:
        remedy = "Conflict AUC says why they could not be fitted."
        ui.absent(run, f"W_meta and W_truth to place answers of {judged.domain} on", remedy)
        return
    placed = place(run, judged, axes)
    points = placed.points

    def tile(name: str, score: float) -> ui.Tile:
        below = placed.share_below(name)
        detail = f"in arbitrary units; above {below:.0%} of the points"
        return f"Along {name}", number(score), detail, colour(name)

    ui.tiles(tile("W_meta", placed.w_meta), tile("W_truth", placed.w_truth))
    counts = points["quadrant"].value_counts()
    names = {q: f"{quadrant_name(q, axes.rule)} ({counts.get(q, 0):,})" for q in QUADRANTS}
    table = points.assign(series=points["quadrant"].map(names)).drop(columns="quadrant")
    colours = {names[quadrant]: hue for quadrant, hue in QUADRANTS.items()}
    ui.chart(among_answers(table, colours, (placed.w_meta, placed.w_truth)), points)
    text = (
        f"The run's {counted(len(points), 'answer')} in {judged.domain} and yours, at layer "
        f"{axes.layer}, along directions fitted on {axes.source} under the {axes.rule} rule. "
        "Further right is more like an endorsed answer; further up, more like a correct one."
    )
    if axes.source == judged.domain:
        text += " Each point is scored by directions fitted without its own question. " + (
            "So is yours, which is one of the run's questions."
            if placed.held_out
            else "Yours took no part in the fit, and is scored by the directions from all rows."
        )
    ui.caption(text)
