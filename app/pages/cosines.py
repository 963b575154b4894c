"""How alike the directions are."""

from collections.abc import Sequence

import streamlit as st

from probescope.app.names import Row
from probescope.app.sections import cosines, glossary, quadrants
from probescope.app.sections.cosines import VECTORS, DirectionKey, key_name
from probescope.app.sections.section import Section, absent, refusals
from probescope.app.widgets import choices, draw, menus
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.core.probe import direction_name

_FIRST_SHOWN = ("sawmil_true", "sawmil_false", "mean_difference", "W_meta", "W_truth")


def show(run: Run) -> None:
    """Many directions at one layer, two over all layers, and each probe's heads."""
    draw.opening(
        "Do different probes find the same direction? A cosine of 1 means the same direction, 0 "
        "unrelated ones, and \N{MINUS SIGN}1 opposites. Activations vary along few directions, so "
        "even random ones can look alike: the null band shows by how much.",
        glossary.COSINES,
    )
    if compared := queries.compared_directions(run):
        _compare(run, compared)
    else:
        remedy = "Run a study with --model and --statements or --questions."
        draw.section(absent(run, "cosines", remedy))
    draw.section(cosines.heads(run))


def _compare(run: Run, compared: Sequence[Row]) -> None:
    left, right = st.columns([3, 2], gap="medium")
    vector = menus.choose(
        "Vectors compared", VECTORS, lambda v: VECTORS[v].capitalize(), at=left, parameter="vectors"
    )
    rule = None
    if any(row["rule"] for row in compared):
        obstacle = quadrants.obstacle(run, next(iter(_unfitted(run, "absolute")), None))
        rule = choices.rule(run, obstacle, "cosines", right)
        refused = refusals(_unfitted(run, rule), lambda row: f"some directions of {row['source']}")
        draw.section(Section(refusals=refused))
    layers: dict[DirectionKey, list[int]] = {
        (row["source"], row["direction"], row["rule"]): row["layers"]
        for row in compared
        if row["rule"] in (None, rule)
    }
    if layers:
        _heatmap(run, layers, vector)
    if len(layers) > 1:
        _over_layers(run, list(layers), vector)


def _unfitted(run: Run, rule: str) -> list[Row]:
    deltas = run.records("conflict_auc", rule=rule, statistic="delta_cb", layer=None)
    return [row for row in deltas if row["source"] == row["target"] and row["status"] != "ok"]


def _heatmap(run: Run, layers: dict[DirectionKey, list[int]], vector: str) -> None:
    draw.heading("At one layer")
    sources = list(dict.fromkeys(key[0] for key in layers))
    kinds = list(dict.fromkeys(key[1] for key in layers))
    few = kinds if len(layers) <= 8 else [kind for kind in kinds if kind in _FIRST_SHOWN] or kinds
    left, right = st.columns([3, 2])
    rule = next((key[2] for key in layers if key[2]), None)
    with left:
        kinds = menus.several("Directions", kinds, direction_name, default=few, scope=rule)
    with right:
        sources = menus.several("Fitted on", sources, default=sources[:5], scope=rule)
    keys = [key for key in layers if key[0] in sources and key[1] in kinds]
    if not keys:
        draw.notice("Choose a direction, and data that it was fitted on.")
        return
    offered = sorted({layer for key in keys for layer in layers[key]})
    middle = 0.6 * offered[-1]
    layer = max(offered, key=lambda n: (sum(n in layers[key] for key in keys), -abs(n - middle)))
    layer = menus.choose("Layer", offered, kind="slider", default=layer, scope="cosines")
    draw.section(cosines.at_layer(run, keys, vector, layer))


def _over_layers(run: Run, keys: list[DirectionKey], vector: str) -> None:
    draw.heading("Over the layers")
    left, right = st.columns(2)
    default = _first(keys, "sawmil_true", "W_truth")
    a = menus.choose("This direction", keys, key_name, at=left, default=default)
    others = [key for key in keys if key != a]
    default = _first(others, "W_meta", "sawmil_false")
    b = menus.choose("Against", others, key_name, at=right, default=default)
    draw.section(cosines.over_layers(run, a, b, vector))


def _first(keys: list[DirectionKey], *directions: str) -> DirectionKey | None:
    return next((key for name in directions for key in keys if key[1] == name), None)
