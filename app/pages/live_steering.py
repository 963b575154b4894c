"""Steering the model now, along any direction of the run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import pandas as pd
import streamlit as st

from probescope.app.names import sourced_direction
from probescope.app.sections import glossary, live_steering
from probescope.app.sections.section import absent
from probescope.app.sections.steering import EXPLANATION
from probescope.app.widgets import draw, live_work, menus
from probescope.db.reader import Run
from probescope.errors import ProbescopeError
from probescope.pipelines.analyses.steering.effects import StoredDirection, steerable
from probescope.pipelines.core.study import stored_study
from probescope.pipelines.services.live.limits import MAX_DOSE, SHARED
from probescope.pipelines.services.live.steering import DoseResponse, check_request, dose_response
from probescope.wording import counted

_Request: TypeAlias = tuple[str, StoredDirection, float, int | Sequence[str]]

_NOTHING = DoseResponse("", 0.0)
_EXAMPLES = "The city of Riga is located in [Latvia].\nThe city of Lima is located in [Peru]."
_DOSES = (0.0, 0.5, 1.0, 2.0, 3.0, 5.0, 10.0, 20.0, 50.0, MAX_DOSE)
_COUNTS = (1, 2, 4, 8, 24, 100, 500)
_SHARED_LIMITS = (
    f"A request may have {SHARED.statements} statements of {SHARED.characters} characters, with "
    f"objects of {SHARED.object_tokens} tokens, and uses up to {SHARED.nulls} random directions."
)


def show(run: Run) -> None:
    """Steer when the button is pressed, and show the results as they come."""
    draw.opening(EXPLANATION, glossary.STEERING)
    choices = steerable(run)
    if choices.empty:
        draw.section(absent(run, "directions to steer along", "Run a study with --statements."))
        return
    dataset, along, dose = _menus(run, choices)
    typed = live_work.Typed("steering", {"text": _EXAMPLES})
    statements, pressed = _statements(run, typed)
    live_work.say_which_model(run, _SHARED_LIMITS)

    memory = menus.key("steered", run.info.created_at)
    request = dataset, along, dose, statements
    left, right = st.columns([6, 1], vertical_alignment="center")
    with left:
        status = live_work.Status()
    cancel, results = right.empty(), _Results()
    if not pressed:
        if earlier := st.session_state.get(memory):
            if news := earlier.news(request):
                status.warn(news)
            results.update(earlier.state)
        return

    st.session_state.pop(memory, None)
    limits = live_work.limits()
    check_request(dose, statements, limits)
    typed.keep({} if isinstance(statements, int) else {"text": "\n".join(statements)})
    work = st.session_state[memory] = _Work(request)
    # Any click ends the script, and the work with it.
    cancel.button("Cancel", on_click=work.cancel, width="stretch")
    try:
        with live_work.steps(
            run,
            lambda model: dose_response(run, model, dataset, along, dose, statements, limits),
            status,
            long=True,
        ) as steps:
            for state in steps:
                work.state = state
                status.say(state.doing, state.fraction)
                results.update(state)
    except ProbescopeError:
        del st.session_state[memory]
        raise
    finally:
        cancel.empty()


@dataclass
class _Work:
    """The visitor's latest request, and how far it came."""

    request: _Request
    state: DoseResponse = _NOTHING
    cancelled: bool = False

    def cancel(self) -> None:
        self.cancelled = True

    def news(self, menus_now: _Request) -> str:
        """Why what is below is not the whole answer to the menus, or nothing if it is."""
        said, shown = [], bool(self.state.curve)
        if self.state.fraction < 1:
            when = f"at {self.state.fraction:.0%}" if shown else "before any result had arrived"
            said.append(
                f"Cancelled {when}."
                if self.cancelled
                else f"Interrupted {when}, by another click or a lost connection."
            )
            said += ["What had arrived is below."] * shown
        if shown and menus_now != self.request:
            dataset, along, dose, statements = self.request
            kind = "held-out" if isinstance(statements, int) else "typed"
            said.append(
                "The choices above have changed. The result below is still for "
                f"{sourced_direction(along.source, along.direction, along.rule)} at layer "
                f"{along.layer} and dose {dose:g} of {dataset}, on "
                f"{counted(self.state.effect.did.n, f'{kind} statement')}. Press Steer again."
            )
        return " ".join(said)


class _Results:
    """Places on the page, each drawn again only when its part of the work has moved on."""

    def __init__(self) -> None:
        self._effect, self._texts, self._moves, self._statements = (st.empty() for _ in range(4))
        self._drawn = _NOTHING

    def update(self, state: DoseResponse) -> None:
        before, self._drawn = self._drawn, state
        if state.curve != before.curve:
            with self._effect.container():
                draw.section(live_steering.by_dose(state.curve, state.effect))
                draw.section(live_steering.result(state.effect))
        if state.curve and not before.curve:
            with self._statements.expander("The changes behind the effect"):
                draw.section(live_steering.mean_changes(state.effect))
                draw.section(live_steering.each_statement(state.effect))
        if state.generation and not before.generation:
            with self._moves.expander("The tokens that moved most"):
                draw.section(live_steering.moves(state.generation))
        if state.generation and state.generation != before.generation:
            with self._texts.container():
                draw.section(live_steering.generated(state.generation, state.effect))


def _menus(run: Run, choices: pd.DataFrame) -> tuple[str, StoredDirection, float]:
    first, second, third, fourth = st.columns([2, 6, 1.5, 1.5])
    dataset = menus.choose("Dataset", choices["dataset"], at=first)
    layers: dict[tuple[str, str, str | None], list[int]] = {}
    for row in choices[choices["dataset"] == dataset].to_dict("records"):
        rule = row["rule"] if pd.notna(row["rule"]) else None
        layers.setdefault((row["source"], row["direction"], rule), []).append(row["layer"])
    along = menus.choose(
        "Direction",
        layers,
        lambda along: sourced_direction(*along),
        at=second,
        default=(dataset, "sawmil_true", None),
        scope=dataset,
    )
    layer = menus.choose(
        "Layer", sorted(layers[along]), at=third, default=layers[along][0], scope=along
    )
    doses = sorted({*_DOSES, *map(float, stored_study(run).steering.doses)})
    dose = menus.choose("Dose", doses, "{:g}".format, at=fourth, default=3.0, scope="live")
    why = "nearest 60% of the model's depth" if along[2] else "where this probe reads best"
    draw.caption(
        f"The default layer, {layers[along][0]}, is {why}. Steering results may use another."
    )
    return dataset, StoredDirection(*along, layer), dose


def _statements(run: Run, typed: live_work.Typed) -> tuple[int | Sequence[str], bool]:
    first, second, _ = st.columns([3, 3, 5])
    kinds, default = {"held-out": "Held out", "typed": "Typed"}, "typed" if typed.arrived else None
    kind = menus.choose(
        "Statements", kinds, kinds.__getitem__, kind="buttons", at=first, default=default
    )
    statements: int | list[str]
    if kind == "held-out":
        typed.keep({})
        counts = [count for count in _COUNTS if count <= live_work.limits().statements]
        statements = menus.choose(
            "How many, at most", counts, at=second, default=8, parameter="count"
        )
    with st.form("steering", border=False):
        if kind == "typed":
            statements = st.text_area(
                "True statements, one a line, with the object in square brackets",
                key=typed.key("text"),
                persist_state="session",
            ).splitlines()
        return statements, live_work.submit(run, "Steer", typed.button)
