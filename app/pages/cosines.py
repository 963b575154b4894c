"""How alike the directions are, against what random directions give."""

from collections.abc import Sequence
from functools import partial

import pandas as pd
import streamlit as st

from probescope.app.charts.curves import curves
from probescope.app.charts.matrix import matrix
from probescope.app.charts.style import colour
from probescope.app.names import (
    Row,
    number,
    probe_name,
    probe_order,
    sourced_direction,
    span,
)
from probescope.app.sections import glossary
from probescope.app.widgets import elements as ui
from probescope.app.widgets.rule import choose_rule
from probescope.db import queries
from probescope.db.reader import Run
from probescope.pipelines.display_names import direction_name

Key = tuple[str, str, str | None]  # source, direction, rule

_VECTORS = {
    "readout": "readout vectors (the weights that score activations)",
    "steer": "steering vectors (what is added to activations)",
}
_FIRST_SHOWN = ("sawmil_true", "sawmil_false", "mean_difference", "W_meta", "W_truth")
_MOST_WRITTEN = 16


def show(run: Run) -> None:
    ui.paragraph(
        "Do different probes find the same direction? A cosine of 1 means the same direction, 0 "
        "unrelated ones, and \N{MINUS SIGN}1 opposites. Activations vary along few directions, so "
        "even random ones can look alike: the null band shows by how much."
    )
    ui.glossary(glossary.COSINES)
    if compared := queries.compared_directions(run):
        _compare(run, compared)
    else:
        ui.absent(run, "cosines", "Run a study with --model and --statements or --questions.")
    _heads(run)


def _compare(run: Run, compared: Sequence[Row]) -> None:
    left, right = st.columns([3, 2], gap="medium")
    with left:
        vector = ui.choose(
            "Vectors compared",
            _VECTORS,
            lambda name: _VECTORS[name].capitalize(),
            parameter="vectors",
        )
    rule = None
    if any(row["rule"] for row in compared):
        deltas = run.records("conflict_auc", rule="absolute", statistic="delta_cb", layer=None)
        refused = [row for row in deltas if row["source"] == row["target"] and row["reason"]]
        rule = choose_rule(run, refused[0]["reason"] if refused else None, "cosines", right)
    layers: dict[Key, list[int]] = {
        (row["source"], row["direction"], row["rule"]): row["layers"]
        for row in compared
        if row["rule"] in (None, rule)
    }
    within = run.records("conflict_auc", rule=rule, statistic="delta_cb", layer=None)
    ui.refusals(
        (row for row in within if row["source"] == row["target"]),
        lambda row: f"some directions of {row['source']}",
    )
    if not layers:
        return
    _heatmap(run, layers, vector)
    if len(layers) > 1:
        _over_layers(run, list(layers), vector)


def _heatmap(run: Run, layers: dict[Key, list[int]], vector: str) -> None:
    ui.heading("At one layer")
    sources = list(dict.fromkeys(key[0] for key in layers))
    kinds = list(dict.fromkeys(key[1] for key in layers))
    few = kinds if len(layers) <= 8 else [kind for kind in kinds if kind in _FIRST_SHOWN] or kinds
    left, right = st.columns([3, 2])
    rule = next((key[2] for key in layers if key[2]), None)
    with left:
        kinds = ui.several("Directions", kinds, direction_name, default=few, scope=rule)
    with right:
        sources = ui.several("Fitted on", sources, default=sources[:5], scope=rule)
    keys = [key for key in layers if key[0] in sources and key[1] in kinds]
    if not keys:
        ui.notice("Choose a direction, and data that it was fitted on.")
        return
    offered = sorted({layer for key in keys for layer in layers[key]})
    middle = 0.6 * offered[-1]
    layer = max(offered, key=lambda n: (sum(n in layers[key] for key in keys), -abs(n - middle)))
    layer = ui.slide("Layer", offered, default=layer, scope="cosines")
    pairs = {_pair(row): row for row in run.records("cosines", layer=layer, vector=vector)}
    if lacking := [_name(key) for key in keys if (key, key) not in pairs]:
        ui.notice(f"Not fitted at layer {layer}: {', '.join(lacking)}.")
    shown = [pairs[a, b] for a in keys for b in keys if (a, b) in pairs]
    cells = pd.DataFrame(map(_cell, shown))
    written = len(keys) <= _MOST_WRITTEN
    height = 40 if written else 20
    ui.chart(
        partial(matrix, cells, "Cosine", signed=True, row_height=height, write_cells=written), shown
    )
    ui.caption(
        f"Cosines between {_VECTORS[vector]} at layer {layer}, in raw activation space. "
        + ("A cosine in brackets lies within" if written else "Point at a cell for")
        + " its null band: 95% of the cosines between the row and random directions of the "
        "column's data."
    )


def _cell(row: Row) -> dict[str, object]:
    a, b = _pair(row)
    text = f"{row['cosine']:z.2f}".replace("-", "\N{MINUS SIGN}")
    return {
        "row": _name(a),
        "column": _name(b),
        "value": row["cosine"],
        "text": f"({text})" if row["null_low"] <= row["cosine"] <= row["null_high"] else text,
        "detail": f"null band {span(row['null_low'], row['null_high'])}",
    }


def _over_layers(run: Run, keys: list[Key], vector: str) -> None:
    ui.heading("Over the layers")
    left, right = st.columns(2)
    with left:
        a = ui.choose("This direction", keys, _name, default=_first(keys, "sawmil_true", "W_truth"))
    others = [key for key in keys if key != a]
    with right:
        b = ui.choose("Against", others, _name, default=_first(others, "W_meta", "sawmil_false"))
    equals = {
        f"{column}_{side}": value
        for side, key in (("a", a), ("b", b))
        for column, value in zip(("source", "direction", "rule"), key, strict=True)
    }
    rows = run.records("cosines", vector=vector, **equals)
    table = pd.DataFrame(rows)
    if table.empty:
        ui.notice("These two directions were fitted at different layers.")
        return
    table = table.rename(columns={"cosine": "value", "null_low": "low", "null_high": "high"})
    series = f"Against {_name(b)}"
    table["series"] = series
    ui.chart(partial(curves, table, {series: colour(a[1])}, "Cosine", null_band=True), rows)
    ui.caption(
        f"Cosine between the two {_VECTORS[vector]}. The grey null band is not an interval: it "
        f"holds 95% of the cosines between {_name(a)} and random directions of {b[0]}."
    )


def _heads(run: Run) -> None:
    rows = [row for row in run.records("head_geometry") if row["one_axis_cosine"] is not None]
    if not rows:
        return
    ui.heading("Are true and false opposites?")
    rows.sort(key=lambda row: (row["dataset"], probe_order(row["probe"])))
    ui.table(
        [
            {
                "Heads": f"{probe_name(row['probe'])} ({row['dataset']}), layer {row['layer']}, "
                + ("raw readouts" if row["space"] == "raw" else "z-scored weights"),
                "Cosine": number(row["cosine"]),
                "Cosine, one axis": number(row["one_axis_cosine"]),
                "Effective rank": number(row["effective_rank"]),
                "Rank, one axis": number(row["one_axis_effective_rank"]),
            }
            for row in rows
        ],
        rows,
    )
    ui.caption(
        "The is-true against the is-false head, at the chosen layer. Exact opposites would give a "
        "cosine of \N{MINUS SIGN}1 and a rank of 1, but each head is fitted against all other "
        "rows or tokens, which keeps them from that. So compare with “one axis”: the same fit on "
        "simulated data in which true and false do lie on a single axis. Only a gap between the "
        "two says anything about the model."
    )


def _pair(row: Row) -> tuple[Key, Key]:
    a, b = ((row[f"source_{s}"], row[f"direction_{s}"], row[f"rule_{s}"]) for s in "ab")
    return a, b


def _name(key: Key) -> str:
    return sourced_direction(key[0], key[1], None)


def _first(keys: list[Key], *directions: str) -> Key | None:
    return next((key for name in directions for key in keys if key[1] == name), None)
