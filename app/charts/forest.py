"""Estimates as points with their intervals, one named row each."""

from typing import Any

import altair as alt
import pandas as pd

from probescope.app.charts.style import (
    GREY,
    INK,
    Drawing,
    names_axis,
    series_colour,
    series_shape,
    tooltips,
)


def forest(
    table: pd.DataFrame,
    colours: dict[str, str],
    title: str,
    *,
    reference: float = 0.0,
    domain: tuple[float, float] | None = None,
    row_height: int = 42,
) -> Drawing:
    """`table` has `row`, `series`, `value`, `low` and `high`.

    Where `null_band` is true, low and high are what chance gives, and are drawn as a grey block.
    """
    null = table["null_band"] if "null_band" in table else pd.Series(False, index=table.index)
    table = table[["row", "series", "value", "low", "high"]]
    order = list(dict.fromkeys(table["row"]))
    y = _rows(order)
    scale = alt.Scale(domain=list(domain)) if domain else alt.Scale(zero=False, padding=12)
    x = alt.X("value:Q", title=title, scale=scale, axis=alt.Axis(grid=True, tickCount=5))
    place: dict[str, Any] = {"y": y}
    lanes = int(table.groupby("row")["series"].nunique().max())
    if lanes > 1:
        place["yOffset"] = alt.YOffset("series:N", scale=alt.Scale(domain=list(colours)))
    span = {"x": alt.X("low:Q", title=title, scale=scale), "x2": "high:Q"} | place
    known = table["value"].notna()
    hue = series_colour(colours)
    line = alt.Chart(pd.DataFrame({"value": [reference]})).mark_rule(color=GREY, strokeDash=[4, 4])
    parts = [line.encode(x=x)]
    if (known & null).any():
        blocks = alt.Chart(table[known & null])
        parts.append(blocks.mark_rule(color=GREY, opacity=0.4, strokeWidth=10).encode(**span))
    if (known & ~null).any():
        whiskers = alt.Chart(table[known & ~null])
        parts.append(whiskers.mark_rule(strokeWidth=2).encode(color=hue, **span))
    if known.any():
        points = alt.Chart(table[known]).mark_point(filled=True, size=70, opacity=1)
        tips = tooltips({"row:N": "Row", "series:N": "Estimate", "value:Q": "Value"})
        tips += tooltips({"low:Q": "From", "high:Q": "To"})
        parts.append(
            points.encode(x=x, color=hue, shape=series_shape(colours), tooltip=tips, **place)
        )
    if empty := [row for row in order if row not in set(table.loc[known, "row"])]:
        words = alt.Chart(pd.DataFrame({"row": empty})).mark_text(
            text="not estimable", align="left", dx=6, color=GREY, fontStyle="italic"
        )
        parts.append(words.encode(x=alt.value(0), y=y))
    # A step for the whole row keeps two forests level when they stand side by side.
    return alt.layer(*parts, height={"step": row_height, "for": "position"})


def among_nulls(table: pd.DataFrame, colours: dict[str, str], title: str) -> Drawing:
    """`table` has `row`, `series`, `value`, `low`, `high`, and `nulls`: a list of values."""
    nulls = table[["row", "nulls"]].explode("nulls").dropna().astype({"nulls": float})
    order = list(dict.fromkeys(table["row"]))
    ticks = (
        alt.Chart(nulls)
        .mark_tick(color=INK, opacity=0.4, thickness=2, size=24)
        .encode(
            x=alt.X("nulls:Q", title=title),
            y=_rows(order),
            tooltip=tooltips({"nulls:Q": "A random direction"}),
        )
    )
    effects = forest(table, colours, title, row_height=62)
    return alt.layer(ticks, *effects.layer, height=effects.height)


def _rows(order: list[str]) -> alt.Y:
    scale = alt.Scale(type="band", domain=order, paddingInner=0.4, paddingOuter=0.2)
    return alt.Y("row:N", scale=scale, axis=names_axis())
