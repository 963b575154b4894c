"""What live steering has found so far."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

import pandas as pd
import streamlit as st

from probescope.app.charts.live import dose_curve
from probescope.app.charts.style import GREY, colour
from probescope.app.names import counted, number, sourced_direction, span
from probescope.app.sections.steering import verdict
from probescope.app.widgets import elements as ui
from probescope.pipelines.display_names import direction_name
from probescope.pipelines.live.dose_response import DoseResponse
from probescope.pipelines.live.generation import MAX_NEW_TOKENS, Generation
from probescope.pipelines.steering.effects import SteeringEffect


class Results:
    """Places on the page, each drawn again only when its part of the work has moved on."""

    def __init__(self) -> None:
        self._effect, self._moves, self._texts, self._statements = (st.empty() for _ in range(4))
        self._drawn = DoseResponse("", 0.0)

    def draw(self, state: DoseResponse) -> None:
        before, self._drawn = self._drawn, state
        if state.curve != before.curve:
            with self._effect.container():
                _effect(state.effect)
                _curve(state.curve)
        if state.curve and not before.curve:
            with self._statements.container():
                _statements(state.effect)
        if state.generation and not before.generation:
            with self._moves.container():
                _moves(state.generation)
        if state.generation and state.generation != before.generation:
            with self._texts.container():
                _texts(state.generation, state.effect)


def _effect(effect: SteeringEffect) -> None:
    did, along, locality = effect.did, effect.along, effect.locality
    name = sourced_direction(along.source, along.direction, along.rule)
    ui.heading("Result")
    ui.caption(
        f"{name}, layer {along.layer}, dose {effect.dose:g}, on {counted(did.n, 'statement')}. A "
        f"dose of 1 is {number(effect.sigma)}: one standard deviation of the calibration "
        f"statements of {effect.dataset} along the direction."
    )
    bounds = f"95% interval {span(did.low, did.high, 3)}"
    local = f"95% interval {span(locality.low, locality.high, 4)}"
    if did.low is None:
        bounds = local = "no interval: " + ("one statement" if did.n == 1 else "nothing varies")
    ui.tiles(
        ("Effect β3, in nats", number(did.beta3, 3), bounds, colour(along.direction)),
        ("Locality: KL divergence, in nats", number(locality.value, 4), local, GREY),
    )
    if effect.null_p_value is None:
        ui.notice("Not yet compared with random directions.")
    else:
        ui.notice(f"Against random directions: {verdict(effect.null_p_value, len(effect.nulls))}.")
    means = [
        {"Tokens": "Correct object", "Added": did.correct_plus, "Subtracted": did.correct_minus},
        {"Tokens": "Random tokens", "Added": did.random_plus, "Subtracted": did.random_minus},
    ]
    ui.table(_rounded(means), means)
    ui.caption(
        "Mean change in log-probability, against no steering. Locality is how far the "
        "probabilities of all other next tokens moved: smaller is more local."
    )


def _curve(curve: Sequence[SteeringEffect]) -> None:
    ui.heading("Dose and response")
    first = curve[0]
    name, hue = direction_name(first.along.direction), colour(first.along.direction)
    # With no dose, the two signs are the same pass.
    rows: list[tuple[float | None, ...]] = [(0.0, 0.0, None, None, 0.0)]
    rows += [(e.dose, e.did.beta3, e.did.low, e.did.high, e.null_band) for e in curve]
    table = pd.DataFrame(rows, columns=["dose", "value", "low", "high", "null_high"], dtype=float)
    table.insert(4, "null_low", -table["null_high"])
    missing = ", ".join(f"{effect.dose:.3g}" for effect in curve if not effect.nulls)
    ui.chart(dose_curve(table, name, hue, "Effect β3, in nats"), table)
    ui.caption(
        f"β3 on {counted(first.did.n, 'statement')}"
        f"{', with 95% intervals' if first.did.low is not None else ''}; positive favours the "
        "correct object. The grey band is what random directions reach when steered as far: a "
        "point outside it ranks in their top 5% (or, with fewer than 19, above them all). The "
        "doses are not corrected for each other."
        + (f" The band is still missing at these doses: {missing}." if missing else "")
    )


def _moves(generation: Generation) -> None:
    ui.heading("Tokens that moved most")
    rows = [
        {"Next token": f"“{move.token}”".replace("\n", "↵")}
        | {name.capitalize(): p for name, p in asdict(move).items() if name != "token"}
        for move in generation.moves
    ]
    ui.table(_rounded(rows, 4), rows)
    ui.caption(
        f"Probabilities of the token after “{generation.opening}”, the largest change first."
        if rows
        else "Steering moved no token."
    )


def _texts(generation: Generation, effect: SteeringEffect) -> None:
    ui.heading("Generated text")
    texts = {
        "None": generation.unsteered,
        "Added": generation.added,
        "Subtracted": generation.subtracted,
    }
    rows = [
        {"Steering": name, f"{generation.opening} …": text.replace("\n", "↵") or "(nothing)"}
        for name, text in texts.items()
    ]
    ui.table(rows, plain=True)
    ui.caption(
        f"Up to {MAX_NEW_TOKENS} tokens, always the likeliest. The vector, at dose "
        f"{effect.dose:g}, goes into layer {effect.along.layer}'s output at the opening's last "
        "token and at every token written after it. For β3 it goes in at that one token only."
    )


def _statements(effect: SteeringEffect) -> None:
    ui.heading("Each statement")
    rows = [
        {
            "Statement": statement.text,
            "Object": statement.object,
            "Correct, added": statement.correct_plus,
            "Correct, subtracted": statement.correct_minus,
            "Random, added": statement.random_plus,
            "Random, subtracted": statement.random_minus,
            "Locality": statement.locality_kl,
        }
        for statement in effect.statements
    ]
    ui.table(_rounded(rows), rows)


def _rounded(rows: Sequence[Mapping[str, object]], digits: int = 3) -> list[dict[str, object]]:
    return [
        {name: number(v, digits) if isinstance(v, float) else v for name, v in row.items()}
        for row in rows
    ]
