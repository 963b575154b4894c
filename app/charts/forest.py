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

_HEADED_ROW, _LOWERED = 62, 15  # in pixels: a row with its name, and its marks below the middle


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
        parts.append(words.encode(x=alt.XValue(0), y=y))
    # A step for the whole row keeps two forests level when they stand side by side.
    return alt.layer(*parts, height={"step": row_height, "for": "position"})


def headed_forest(table: pd.DataFrame, colours: dict[str, str], title: str) -> Drawing:
    """As `forest`, with each row's name above it, so that long names leave the axis its width.

    A name has one line, or two.
    """
    return alt.layer(*_headed(table, colours, title), height=alt.Step(_HEADED_ROW))


def among_nulls(table: pd.DataFrame, colours: dict[str, str], title: str) -> Drawing:
    """As `headed_forest`, with `nulls`: each row's list of values, whose reach is from -1 to 1."""
    nulls = table[["row", "nulls"]].explode("nulls").astype({"nulls": float})
    y = _headed_rows(table)
    band = alt.Chart(table[["row"]].assign(low=-1, high=1)).mark_rule(
        color=GREY, opacity=0.2, strokeWidth=18, yOffset=_LOWERED, aria=False
    )
    ticks = alt.Chart(nulls).mark_tick(
        color=GREY, opacity=0.55, thickness=1.5, size=18, yOffset=_LOWERED, aria=False
    )
    return alt.layer(
        band.encode(x=alt.X("low:Q", title=title), x2=alt.X2("high:Q"), y=y),
        ticks.encode(x=alt.X("nulls:Q", title=title), y=y),
        *_headed(table, colours, title),
        height=alt.Step(_HEADED_ROW),
    )


def _headed(table: pd.DataFrame, colours: dict[str, str], title: str) -> list[alt.Chart]:
    table = table[["row", "series", "value", "low", "high"]]
    lines = table["row"].str.partition("\n")
    y, hue = _headed_rows(table), series_colour(colours)
    axis = alt.Axis(grid=False, tickCount=5, domain=True, ticks=True)
    x = alt.X("value:Q", title=title, scale=alt.Scale(padding=12, nice=False), axis=axis)
    base = alt.Chart(table.assign(name=lines[0], detail=lines[2])).encode(y=y)
    tips = tooltips({"row:N": "Row", "series:N": "Estimate", "value:Q": title})
    tips += tooltips({"low:Q": "From", "high:Q": "To"})

    def words(field: str, dy: int, **look: Any) -> alt.Chart:
        text = base.mark_text(align="left", dy=dy, color=INK, limit={"expr": "width"}, **look)
        placed: alt.Chart = text.encode(x=alt.XValue(0), text=alt.Text(field), tooltip=tips)
        return placed

    zero = base.mark_tick(color=INK, thickness=1, size=24, yOffset=_LOWERED, aria=False)
    point = base.mark_point(filled=True, size=110, opacity=1, yOffset=_LOWERED)
    return [
        words("name:N", -20, fontSize=12, fontWeight=600, aria=False),
        words("detail:N", -5, fontSize=12, opacity=0.75, aria=False),
        zero.encode(x=alt.XDatum(0)),
        base.mark_rule(strokeWidth=2.5, yOffset=_LOWERED, aria=False).encode(
            x=alt.X("low:Q", title=title), x2=alt.X2("high:Q"), color=hue, tooltip=tips
        ),
        point.encode(x=x, color=hue, shape=series_shape(colours), tooltip=tips),
    ]


def _headed_rows(table: pd.DataFrame) -> alt.Y:
    return alt.Y("row:N", scale=alt.Scale(type="band", domain=table["row"].tolist()), axis=None)


def _rows(order: list[str]) -> alt.Y:
    scale = alt.Scale(type="band", domain=order, paddingInner=0.4, paddingOuter=0.2)
    return alt.Y("row:N", scale=scale, axis=names_axis())
