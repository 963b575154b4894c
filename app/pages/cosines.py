"""How alike the directions are."""

from collections.abc import Sequence

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from probescope.app import markup
from probescope.app.names import Row, plain_direction
from probescope.app.sections import cosines, glossary, quadrants
from probescope.app.sections.cosines import MEASURES, SCORES, DirectionKey, key_name
from probescope.app.sections.section import Section, absent, refusals
from probescope.app.serving import for_owner
from probescope.app.widgets import choices, draw, menus
from probescope.db import queries
from probescope.db.reader import Run

_FIRST_SHOWN = ("sawmil_true", "sawmil_false", "mean_difference", "W_meta", "W_truth")


def show(run: Run) -> None:
    """Many directions at one layer, two over all layers, and each probe's heads."""
    draw.opening(
        "Do different probes find the same direction? 1 means the same, 0 unrelated, and "
        "\N{MINUS SIGN}1 opposite. Even random directions can look alike, so each number is set "
        "against theirs.",
        glossary.COSINES,
    )
    if compared := queries.compared_directions(run):
        _compare(run, compared)
    else:
        remedy = "Run a study with --model and --statements or --questions."
        draw.section(absent(run, "cosines", remedy))
    draw.folded(cosines.heads(run))


def _compare(run: Run, compared: Sequence[Row]) -> None:
    first, second, third = st.columns([4, 2, 3], gap="medium")
    measures = cosines.measures(run)
    measure = menus.choose("Measure", measures, MEASURES.__getitem__, at=first, parameter="vectors")
    picture, rule = st.container(), None
    if SCORES not in measures:
        draw.notice(
            "This run has no correlations of scores, which say more than raw cosines."
            + for_owner(" An earlier release made it: repeat its command with --replace.")
            * bool(run.outdated_stages)
        )
    if any(row["rule"] for row in compared):
        obstacle = quadrants.obstacle(run, next(iter(_unfitted(run, "absolute")), None))
        rule = choices.rule(run, obstacle, "cosines", third)
        refused = refusals(_unfitted(run, rule), lambda row: f"some directions of {row['source']}")
        draw.section(Section(refusals=refused))
    layers: dict[DirectionKey, list[int]] = {
        (row["source"], row["direction"], row["rule"]): row["layers"]
        for row in compared
        if row["rule"] in (None, rule)
    }
    if layers:
        with picture:
            _heatmap(run, layers, measure, second)
    if len(layers) > 1:
        cosine = "readout" if measure == SCORES else measure
        _over_layers(run, list(layers), [name for name in measures if name in (SCORES, cosine)])


def _unfitted(run: Run, rule: str) -> list[Row]:
    deltas = run.records("conflict_auc", rule=rule, statistic="delta_cb", layer=None)
    return [row for row in deltas if row["source"] == row["target"] and row["status"] != "ok"]


def _heatmap(
    run: Run, layers: dict[DirectionKey, list[int]], measure: str, slider: DeltaGenerator
) -> None:
    picture = st.container()
    sources = list(dict.fromkeys(key[0] for key in layers))
    kinds = list(dict.fromkeys(key[1] for key in layers))
    few = kinds if len(layers) <= 8 else [kind for kind in kinds if kind in _FIRST_SHOWN] or kinds
    left, right = st.expander("Choose the directions").columns([3, 2])
    rule = next((key[2] for key in layers if key[2]), None)
    with left:
        kinds = menus.several("Directions", kinds, plain_direction, default=few, scope=rule)
    with right:
        sources = menus.several("Fitted on", sources, default=sources[:5], scope=rule)
    keys = [key for key in layers if key[0] in sources and key[1] in kinds]
    if not keys:
        picture.html(markup.notice("Choose a direction, and data that it was fitted on.", "info"))
        return
    offered = sorted({layer for key in keys for layer in layers[key]})
    middle = 0.6 * offered[-1]
    layer = max(offered, key=lambda n: (sum(n in layers[key] for key in keys), -abs(n - middle)))
    layer = menus.choose("Layer", offered, kind="slider", at=slider, default=layer, scope="cosines")
    with picture:
        draw.section(cosines.at_layer(run, keys, measure, layer))


def _over_layers(run: Run, keys: list[DirectionKey], measures: list[str]) -> None:
    draw.heading("Over the layers")
    left, right = st.columns(2)
    default = _first(keys, "sawmil_true", "W_truth")
    a = menus.choose("This direction", keys, key_name, at=left, default=default)
    others = [key for key in keys if key != a]
    default = _first(others, "W_meta", "sawmil_false")
    b = menus.choose("Against", others, key_name, at=right, default=default)
    for column, measure in zip(st.columns(len(measures), gap="medium"), measures, strict=True):
        with column:
            draw.section(cosines.over_layers(run, a, b, measure))


def _first(keys: list[DirectionKey], *directions: str) -> DirectionKey | None:
    return next((key for name in directions for key in keys if key[1] == name), None)
