"""The model's judgement of a typed answer, and where the answer falls among the run's own."""

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from probescope.app.sections import glossary, live_answer
from probescope.app.sections.section import absent
from probescope.app.serving import for_owner
from probescope.app.widgets import draw, live_work, menus
from probescope.db.reader import Run
from probescope.pipelines.services.live.answer import (
    Axes,
    TypedAnswer,
    axes_for,
    example,
    judge_answer,
)
from probescope.pipelines.services.live.limits import SHARED, check_typed
from probescope.probes.window import distance_from_middle


def show(run: Run) -> None:
    """Judge the typed answer when the button is pressed."""
    draw.opening(
        "Type a question and an answer. The model is asked whether the answer is right, and the "
        "answer is placed among the run's own by its activations.",
        glossary.SELF_JUDGEMENT | glossary.DIRECTIONS,
    )
    domains = [row["domain"] for row in run.records("domains", ["domain"])]
    if run.info.model is None:
        draw.notice("This run was made without a model." + for_owner(" Run it again with --model."))
    elif not domains:
        draw.section(absent(run, "questions", "Run a study with --questions."))
    else:
        first, *columns = st.columns(4)
        domain = menus.choose("Domain", domains, at=first)
        axes = _choose_axes(run, domain, columns)
        if judged := _judged(run, domain):
            draw.section(live_answer.among_quadrants(run, judged, axes))
            draw.section(live_answer.judgement(run, judged))


def _choose_axes(run: Run, domain: str, columns: list[DeltaGenerator]) -> Axes | None:
    found = axes_for(run, domain)
    if not found:
        return None
    first, second, third = columns
    source = menus.choose(
        "Directions fitted on",
        (axes.source for axes in found),
        at=first,
        default=domain,
        scope=("live", domain),
        parameter="source",
    )
    found = [axes for axes in found if axes.source == source]
    rules = (axes.rule for axes in found)
    rule = menus.choose("Rule", rules, str.capitalize, at=second, scope=("live", domain, source))
    layers = sorted(axes.layer for axes in found if axes.rule == rule)
    middle = min(layers, key=lambda layer: distance_from_middle(layer, run.info.n_layers or 1))
    layer = menus.choose("Layer", layers, at=third, default=middle, scope="live answer")
    return Axes(source, rule, layer)


def _judged(run: Run, domain: str) -> TypedAnswer | None:
    defaults = dict(zip(("question", "answer"), example(run, domain), strict=True))
    typed = live_work.Typed(f"answer in {domain}", defaults)
    with st.form("answer", border=False):
        texts = {
            name: column.text_area(
                name.capitalize(), key=typed.key(name), persist_state="session", height=68
            )
            for name, column in zip(defaults, st.columns(2), strict=True)
        }
        pressed = live_work.submit(run, "Judge", typed.button)
    most = SHARED.conversation_characters
    live_work.say_which_model(run, f"A question and an answer may have {most:,} characters each.")
    status = live_work.Status()

    # The directions stage adds the layers at which an answer is read.
    published = bool(run.records("answer_axes", ["layer"], fold=None))
    memory = menus.key("judged", (domain, run.info.created_at, published))
    if pressed or typed.outdated:
        st.session_state.pop(memory, None)
    if pressed or typed.may_start(run, most):
        for name, text in texts.items():
            check_typed(name, text, live_work.limits().conversation_characters)
        typed.keep(texts)
        st.session_state[memory] = live_work.once(
            run, lambda model: judge_answer(run, model, domain, **texts), status
        )
    judged: TypedAnswer | None = st.session_state.get(memory)
    return judged
