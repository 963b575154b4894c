"""Choosing and naming the rule that turns the model's Yes/No into self-judgement."""

from collections.abc import Sequence

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from probescope.app.names import SIDES, Row, without_rule_advice
from probescope.app.widgets.elements import absent, caption, choose, notice, switch
from probescope.db.reader import Run
from probescope.pipelines.study import stored_study

Pair = tuple[str, str]


def choose_rule(run: Run, obstacle: str | None, scope: object, place: DeltaGenerator) -> str:
    """Opens on the absolute rule, unless `obstacle` says why that is not estimable."""
    default = "relative" if obstacle else "absolute"
    with place:
        rule = switch(
            "Rule for self-judgement",
            list(SIDES),
            str.capitalize,
            default=default,
            scope=(scope, default),
            parameter="rule",
        )
    settings = stored_study(run).self_judgement
    if rule == "absolute":
        tau = settings.tau
        caption(
            f"Absolute rule: SJ = 1 when the model says Yes with probability {tau:g} or more, and "
            f"SJ = 0 at {1 - tau:g} or less."
        )
    else:
        caption(
            f"Relative rule: the {100 * settings.share:g}% of a domain's answers with the most "
            "Yes are more endorsed (SJ = 1), and as many with the least are less endorsed "
            "(SJ = 0). The model may have said Yes to both."
        )
        if obstacle:
            notice(
                "This opens on the relative rule, since the absolute rule is not estimable. "
                f"{without_rule_advice(obstacle)}"
            )
    return rule


def window_estimates(run: Run) -> list[Row]:
    """The window rows of `conflict_estimates`. Where there are none, the page says so."""
    windows = run.records("conflict_estimates", layer=None)
    if not windows:
        absent(run, "conflict estimates", "Run --questions or --answers with a --model.")
    return windows


def choose_comparison(run: Run, windows: Sequence[Row]) -> tuple[str, str, str]:
    """A source, a target and a rule, given the window rows of `conflict_estimates`."""
    deltas = [row for row in windows if (row["statistic"], row["control"]) == ("delta_cb", "none")]
    forced = forced_choice(run)
    best = min(
        deltas,
        key=lambda row: (
            row["status"] != "ok",
            row["target"] in forced,
            row["source"] == row["target"],
        ),
    )
    left, right = st.columns([3, 2], gap="medium")
    with left:
        pair = choose(
            "Directions fitted on → conflicts scored in",
            [(row["source"], row["target"]) for row in deltas],
            lambda pair: f"{pair[0]} → {pair[1]} · {experiment(pair, forced)}",
            default=(best["source"], best["target"]),
            parameter="comparison",
        )
    reasons = {r["rule"]: r["reason"] for r in deltas if (r["source"], r["target"]) == pair}
    return *pair, choose_rule(run, reasons.get("absolute"), pair, right)


def forced_choice(run: Run) -> set[str]:
    return {row["domain"] for row in run.records("questions", ["domain"], kind="choice")}


def experiment(pair: Pair, forced: set[str]) -> str:
    if pair[1] in forced:
        return "forced choice"
    return "held out" if pair[0] == pair[1] else "transfer"
