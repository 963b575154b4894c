"""The choices that several pages offer: a rule, a comparison, a way of scoring, and alpha."""

from collections.abc import Iterable, Sequence

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from probescope.app.names import POOLINGS, SIDES, Row
from probescope.app.sections import abstention, conflicts, quadrants
from probescope.app.sections.section import absent, grouped
from probescope.app.widgets import draw, menus
from probescope.db.reader import Run
from probescope.pipelines.core.probe import Pooling
from probescope.pipelines.core.study import stored_study


def rule(
    run: Run, obstacle: str | None, scope: object, at: DeltaGenerator, *, explain: bool = True
) -> str:
    """Opens on the absolute rule, unless `obstacle` says why that is not estimable.

    A page that can move the threshold has to `explain` the rule itself.
    """
    default = "relative" if obstacle else "absolute"
    chosen = menus.choose(
        "Rule for self-judgement",
        SIDES,
        str.capitalize,
        kind="buttons",
        at=at,
        default=default,
        scope=(scope, default),
        parameter="rule",
    )
    if explain:
        draw.caption(quadrants.rule_meaning(run, chosen))
    if obstacle and chosen == "relative":
        draw.notice(
            f"This opens on the relative rule, since the absolute rule is not estimable. {obstacle}"
        )
    return chosen


def comparison(run: Run) -> Row | None:
    """A `source`, `target` and `rule` of the conflict estimates. If there are none, it says so."""
    deltas = run.records("conflict_auc", statistic="delta_cb", layer=None)
    if not deltas:
        remedy = "Run --questions or --answers with a --model."
        if conflicts.only_forced(run):
            remedy = "No direction is fitted on a forced choice. Add free-response questions."
        draw.section(absent(run, "conflict estimates", remedy))
        return None
    forced, pairs = conflicts.forced_choice(run), grouped(deltas, "source", "target")
    best = conflicts.comparisons(run)[0]
    left, right = st.columns([3, 2], gap="medium")
    source, target = pair = menus.choose(
        "Directions fitted on → conflicts scored in",
        pairs,
        lambda pair: f"{pair[0]} → {pair[1]} · {conflicts.experiment(pair[0], pair[1], forced)}",
        at=left,
        default=(best["source"], best["target"]),
        parameter="comparison",
    )
    absolute = next((row for row in pairs[pair] if row["rule"] == "absolute"), None)
    chosen = rule(run, quadrants.obstacle(run, absolute), pair, right)
    return {"source": source, "target": target, "rule": chosen}


def pooling(rows: Sequence[Row], probe: str, at: DeltaGenerator) -> list[Row]:
    """A probe's rows of `probe_metrics` under one way of scoring, by default its own."""
    own = sorted((row for row in rows if row["probe"] == probe), key=lambda r: -r["own_pooling"])
    ways = grouped(own, "pooling")
    return ways[scored_on(ways, at, probe)]


def scored_on(ways: Iterable[Pooling], at: DeltaGenerator, scope: object) -> Pooling:
    """Which tokens give a text its score. The first way is the default."""
    return menus.choose("Scored on", ways, lambda p: POOLINGS[p].capitalize(), at=at, scope=scope)


def alpha(run: Run, at: DeltaGenerator) -> float:
    """The share of statements on which a probe may rule out the right label."""
    return menus.choose(
        "Allowed error rate (alpha)",
        abstention.alphas(run),
        "{:g}".format,
        kind="slider",
        at=at,
        default=float(stored_study(run).veracity.alpha),
        parameter="alpha",
    )
