"""How alike the directions are, against what random directions give."""

from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import pandas as pd

from probescope.app.charts.curves import curves
from probescope.app.charts.matrix import matrix
from probescope.app.charts.style import colour
from probescope.app.names import Row, probe_name, probe_order, sourced_direction
from probescope.app.sections.section import Chart, Notice, Section, TextTable
from probescope.db.reader import Run
from probescope.wording import number, span

DirectionKey: TypeAlias = tuple[str, str, str | None]  # source, direction, rule

VECTORS = {
    "readout": "readout vectors (the weights that score activations)",
    "steer": "steering vectors (what is added to activations)",
}
_KEY = ("source", "direction", "rule")
_MOST_WRITTEN = 16


def key_name(key: DirectionKey) -> str:
    """Without its rule, which is the same for all that are compared."""
    return sourced_direction(key[0], key[1], None)


def at_layer(run: Run, keys: Sequence[DirectionKey], vector: str, layer: int) -> Section:
    """A heatmap of each direction against each, for one of the `VECTORS`."""
    pairs = {_pair(row): row for row in run.records("cosines", layer=layer, vector=vector)}
    lacking = ", ".join(key_name(key) for key in keys if (key, key) not in pairs)
    shown = [pairs[a, b] for a in keys for b in keys if (a, b) in pairs]
    written = len(keys) <= _MOST_WRITTEN
    height = 40 if written else 20
    draw = partial(matrix, title="Cosine", signed=True, row_height=height, write_cells=written)
    return Section(
        notices=[Notice(f"Not fitted at layer {layer}: {lacking}.")] if lacking else [],
        charts=[Chart(pd.DataFrame(map(_cell, shown)), draw, shown)],
        caption=f"Cosines between {VECTORS[vector]} at layer {layer}, in raw activation space. "
        + ("A cosine in brackets lies within" if written else "Point at a cell for")
        + " its null band: 95% of the cosines between the row and random directions of the "
        "column's data.",
    )


def over_layers(run: Run, a: DirectionKey, b: DirectionKey, vector: str) -> Section:
    """The cosine of two directions at each layer that both have."""
    columns = (f"{column}_{side}" for side in "ab" for column in _KEY)
    rows = run.records("cosines", vector=vector, **dict(zip(columns, (*a, *b), strict=True)))
    if not rows:
        return Section(notices=[Notice("These two directions were fitted at different layers.")])
    series = f"Against {key_name(b)}"
    table = pd.DataFrame(rows).assign(series=series)
    table = table.rename(columns={"cosine": "value", "null_low": "low", "null_high": "high"})
    draw = partial(curves, colours={series: colour(a[1])}, title="Cosine", null_band=True)
    return Section(
        charts=[Chart(table, draw, rows)],
        caption=f"Cosine between the two {VECTORS[vector]}. The grey null band is not an interval: "
        f"it holds 95% of the cosines between {key_name(a)} and random directions of {b[0]}.",
    )


def heads(run: Run) -> Section:
    """Each three-class probe's is-true head against its is-false head."""
    rows = [row for row in run.records("head_geometry") if row["one_axis_cosine"] is not None]
    if not rows:
        return Section()
    rows.sort(key=lambda row: (row["dataset"], probe_order(row["probe"])))
    lines = [
        {
            "Heads": f"{probe_name(row['probe'])} ({row['dataset']}), layer {row['layer']}, "
            + ("raw readouts" if row["space"] == "raw" else "z-scored weights"),
            "Cosine": number(row["cosine"]),
            "Cosine, one axis": number(row["one_axis_cosine"]),
            "Effective rank": number(row["effective_rank"]),
            "Rank, one axis": number(row["one_axis_effective_rank"]),
        }
        for row in rows
    ]
    return Section(
        "Are true and false opposites?",
        table=TextTable(lines, rows),
        caption="The is-true against the is-false head, at the chosen layer. Exact opposites would "
        "give a cosine of \N{MINUS SIGN}1 and a rank of 1, but each head is fitted against all "
        "other rows or tokens, which keeps them from that. So compare with “one axis”: the same "
        "fit on simulated data in which true and false do lie on a single axis. Only a gap between "
        "the two says anything about the model.",
    )


def _cell(row: Row) -> dict[str, object]:
    a, b = _pair(row)
    text = f"{row['cosine']:z.2f}".replace("-", "\N{MINUS SIGN}")
    return {
        "row": key_name(a),
        "column": key_name(b),
        "value": row["cosine"],
        "text": f"({text})" if row["null_low"] <= row["cosine"] <= row["null_high"] else text,
        "detail": f"null band {span(row['null_low'], row['null_high'])}",
    }


def _pair(row: Row) -> tuple[DirectionKey, DirectionKey]:
    a, b = ((row[f"source_{s}"], row[f"direction_{s}"], row[f"rule_{s}"]) for s in "ab")
    return a, b
