"""How alike the directions are, against what random directions give."""

from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

import pandas as pd

from probescope.app.charts.curves import curves
from probescope.app.charts.matrix import matrix
from probescope.app.charts.style import colour
from probescope.app.names import Row, probe_name, probe_order, sourced_direction
from probescope.app.sections.section import Chart, Notice, Section, Sentence, TextTable
from probescope.db import queries
from probescope.db.reader import Run
from probescope.wording import counted, number, span

DirectionKey: TypeAlias = tuple[str, str, str | None]  # source, direction, rule

SCORES = "scores"
MEASURES = {
    SCORES: "Correlation of scores on held-out rows",
    "readout": "Cosine of readout vectors (the weights that score activations)",
    "steer": "Cosine of steering vectors (what is added to activations)",
}
_KEY = ("source", "direction", "rule")
_MOST_WRITTEN = 16


def measures(run: Run) -> list[str]:
    """The `MEASURES` that the run holds, the most telling first."""
    scored = queries.has_rows(run, "score_correlations")  # A run of format 1 has only cosines.
    return [name for name in MEASURES if scored or name != SCORES]


def key_name(key: DirectionKey) -> str:
    """Without its rule, which is the same for all that are compared."""
    return sourced_direction(key[0], key[1], None)


def at_layer(run: Run, keys: Sequence[DirectionKey], measure: str, layer: int) -> Section:
    """A heatmap of each direction against each, in one of the `MEASURES`."""
    pairs = {_pair(row): row for row in _rows(run, measure, layer=layer)}
    known = [key for key in keys if (key, key) in pairs]
    notices = []
    if lacking := ", ".join(key_name(key) for key in keys if key not in known):
        why = "Not fitted, or with no score that varies," if measure == SCORES else "Not fitted"
        notices.append(Notice(f"{why} at layer {layer}: {lacking}."))
    if not known:
        return Section(notices=notices)
    shown = [pairs[a, b] for a in known for b in known if (a, b) in pairs]
    table = pd.DataFrame(_cell(a, b, pairs.get((a, b))) for a in known for b in known)
    if written := len(known) <= _MOST_WRITTEN:  # Its rows then have room for two lines.
        table["row"] = table["row"].str.replace(", ", ",\n", n=1)
    draw = partial(
        matrix,
        title=_noun(measure),
        signed=True,
        row_height=30 if written else 20,
        write_cells=written,
    )
    return Section(
        sentences=_beyond_chance(shown, layer),
        notices=notices,
        charts=[Chart(table, draw, shown)],
        caption=f"{MEASURES[measure]}, at layer {layer}. "
        + (
            "Each column is scored on its own data, at the last token: a dataset's test rows, or a "
            "domain's answers with its directions refitted without them. Rows that the other "
            "direction was fitted on are left out, and a dash means that too few are left. "
            if measure == SCORES
            else "It is taken in raw activation space. "
        )
        + ("A number in brackets lies within" if written else "Point at a cell for")
        + " its null band: 95% of what the row gives with random directions of the column's data.",
    )


def over_layers(run: Run, a: DirectionKey, b: DirectionKey, measure: str) -> Section:
    """One of the `MEASURES` for two directions, at each layer that both have."""
    columns = (f"{column}_{side}" for side in "ab" for column in _KEY)
    rows = _rows(run, measure, **dict(zip(columns, (*a, *b), strict=True)))
    if not rows:
        text = "These two directions were fitted at different layers"
        return Section(notices=[Notice(text + ", or on the same rows" * (measure == SCORES) + ".")])
    series = f"Against {key_name(b)}"
    table = pd.DataFrame(rows).assign(series=series)
    table = table.rename(
        columns={_noun(measure).lower(): "value", "null_low": "low", "null_high": "high"}
    )
    draw = partial(
        curves, colours={series: colour(a[1])}, title=_noun(measure), null_band=True, domain=(-1, 1)
    )
    on = f": {counted(rows[0]['n'], 'row')} of {b[0]}" if measure == SCORES else ""
    return Section(
        charts=[Chart(table, draw, rows)],
        caption=f"{MEASURES[measure]}{on}. The grey null band is not an interval: it holds 95% of "
        f"what {key_name(a)} gives with random directions of {b[0]}.",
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


def _rows(run: Run, measure: str, **equals: object) -> list[Row]:
    if measure == SCORES:
        return run.records("score_correlations", **equals)
    return run.records("cosines", vector=measure, **equals)


def _noun(measure: str) -> str:
    return "Correlation" if measure == SCORES else "Cosine"


def _value(row: Row) -> float:
    return float(row["correlation" if "correlation" in row else "cosine"])


def _by_chance(row: Row) -> bool:
    return bool(row["null_low"] <= _value(row) <= row["null_high"])


def _beyond_chance(rows: Sequence[Row], layer: int) -> list[Sentence]:
    others = [row for row in rows if len(set(_pair(row))) == 2]
    text = (
        f"At layer {layer}, {sum(not _by_chance(row) for row in others):,} of the "
        f"{counted(len(others), 'cell')} between different directions are more alike, or more "
        "opposed, than random directions; chance alone gives 1 in 20."
    )
    return [Sentence(text)] if others else []


def _axis_name(key: DirectionKey) -> str:
    return key_name(key).replace(" direction (", " (", 1)


def _cell(a: DirectionKey, b: DirectionKey, row: Row | None) -> dict[str, object]:
    names: dict[str, object] = {"row": _axis_name(a), "column": _axis_name(b)}
    if row is None:
        return names | {"value": None, "text": "\N{EN DASH}", "detail": "too few held-out rows"}
    text = f"{_value(row):z.2f}".replace("-", "\N{MINUS SIGN}")
    on = f", on {counted(row['n'], 'row')} of {b[0]}" if "n" in row else ""
    return names | {
        "value": _value(row),
        "text": f"({text})" if _by_chance(row) else text,
        "detail": f"null band {span(row['null_low'], row['null_high'])}{on}",
    }


def _pair(row: Row) -> tuple[DirectionKey, DirectionKey]:
    a, b = ((row[f"source_{s}"], row[f"direction_{s}"], row[f"rule_{s}"]) for s in "ab")
    return a, b
