"""Steering the model now, along any direction of the run."""

from dataclasses import asdict
from typing import Any

import pandas as pd
import streamlit as st

from probescope.app import markup
from probescope.app.charts.forest import among_nulls
from probescope.app.charts.style import GREY, colour
from probescope.app.steering_wording import BETA3, EXPLANATION, verdict
from probescope.app.views import elements as ui
from probescope.app.wording import counted, direction_name, number, sourced_direction, span
from probescope.db.reader import Run
from probescope.pipelines.live.model import live_model
from probescope.pipelines.live.steering import MAX_DOSE, MAX_STATEMENTS, steer_live, steerable
from probescope.pipelines.progress import Progress
from probescope.pipelines.steering.effects import SteeringEffect

_EXAMPLES = "The city of Riga is located in [Latvia].\nThe city of Lima is located in [Peru]."


def show(run: Run) -> None:
    ui.paragraph(EXPLANATION)
    choices = steerable(run)
    if choices.empty:
        ui.absent(run, "directions to steer along", "Run a study with --statements.")
        return
    request = _request(choices)
    memory = ui.key("steered", run.info.created_at)
    pressed = st.button("Steer", type="primary")
    progress = st.empty()
    if pressed:
        st.session_state.pop(memory, None)

        def listen(title: str, done: int, total: int) -> None:
            progress.html(markup.notice(title, "info", done / total))

        with progress, st.spinner("Loading the model. The first time takes a while."):
            model = live_model(run, Progress(listen))
        try:
            st.session_state[memory] = steer_live(run, model, **request)
        finally:
            progress.empty()
    if memory in st.session_state:
        _result(st.session_state[memory])


def _request(choices: pd.DataFrame) -> dict[str, Any]:
    first, second, third, fourth = st.columns([2, 4, 2, 2])
    with first:
        dataset = ui.choose("Dataset", choices["dataset"])
    layers: dict[tuple[str, str, str | None], list[int]] = {}
    for row in choices[choices["dataset"] == dataset].to_dict("records"):
        rule = row["rule"] if pd.notna(row["rule"]) else None
        layers.setdefault((row["source"], row["direction"], rule), []).append(row["layer"])
    with second:
        along = ui.choose(
            "Direction",
            layers,
            lambda along: sourced_direction(*along),
            default=(dataset, "sawmil_true", None),
            scope=dataset,
        )
    with third:
        layer = ui.choose("Layer", sorted(layers[along]), default=layers[along][0], scope=along)
    dose = fourth.number_input("Dose", 0.0, MAX_DOSE, 3.0, 1.0, key="dose", persist_state="session")
    kind = st.segmented_control(
        "Statements",
        ["Held out", "Typed"],
        default="Held out",
        required=True,
        key="statement kind",
        persist_state="session",
    )
    statements: int | list[str]
    if kind == "Typed":
        statements = st.text_area(
            "True statements, one a line, with the object in square brackets",
            _EXAMPLES,
            key="typed statements",
            persist_state="session",
        ).splitlines()
    else:
        statements = st.columns(4)[0].number_input(
            "How many, at most", 1, MAX_STATEMENTS, 8, key="held out", persist_state="session"
        )
    named = dict(zip(("source", "direction", "rule"), along, strict=True))
    return {**named, "dataset": dataset, "layer": layer, "dose": dose, "statements": statements}


def _result(effect: SteeringEffect) -> None:
    did, along = effect.did, effect.along
    name = sourced_direction(along.source, along.direction, along.rule)
    ui.heading("Result")
    ui.caption(
        f"{name}, layer {along.layer}, dose {effect.dose:g}, on {counted(did.n, 'statement')}. A "
        f"dose of 1 is {number(effect.sigma)}: one standard deviation of the calibration "
        f"statements of {effect.dataset} along the direction."
    )
    bounds = f"95% interval {span(did.low, did.high, 3)}"
    if did.low is None:
        bounds = "no interval: " + ("one statement" if did.n == 1 else "the effects do not vary")
    ui.tiles(
        ("Effect β3, in nats", number(did.beta3, 3), bounds, colour(along.direction)),
        (
            "Locality: KL divergence",
            number(effect.locality.value, 4),
            "smaller is more local",
            GREY,
        ),
    )
    if effect.null_p_value is not None:
        ui.notice(f"Against random directions: {verdict(effect.null_p_value, len(effect.nulls))}.")
    left, right = st.columns([2, 3], gap="medium")
    with left:
        means = {
            "Correct object": (did.correct_plus, did.correct_minus),
            "Random tokens": (did.random_plus, did.random_minus),
        }
        ui.table(
            [
                {"Tokens": tokens, "Added": number(plus, 3), "Subtracted": number(minus, 3)}
                for tokens, (plus, minus) in means.items()
            ]
        )
        ui.caption("Mean change in log-probability, against no steering.")
    with right:
        series = direction_name(along.direction)
        row = {"row": f"Layer {along.layer}", "series": series, "value": did.beta3}
        table = pd.DataFrame([asdict(did) | row | {"nulls": [n.beta3 for n in effect.nulls]}])
        ui.chart(among_nulls(table, {series: colour(along.direction)}, BETA3))
        ui.caption("Grey ticks are random directions, steered as far on the same statements.")
    ui.table(
        [
            {
                "Statement": statement.text,
                "Object": statement.object,
                "Correct, added": number(statement.correct_plus, 3),
                "Correct, subtracted": number(statement.correct_minus, 3),
                "Random, added": number(statement.random_plus, 3),
                "Random, subtracted": number(statement.random_minus, 3),
            }
            for statement in effect.statements
        ]
    )
