"""Estimates over layers, or over another number, with their bands."""

from collections.abc import Mapping

import altair as alt
import pandas as pd

from probescope.app.charts.style import (
    GREY,
    INK,
    Drawing,
    clickable,
    series_colour,
    series_dash,
    series_legend,
    series_shape,
    tooltips,
)

_DASHES: list[list[float]] = [
    [5, 4],
    [1.5, 3],
    [12, 3],
    [8, 3, 1.5, 3],
    [3, 8],
    [8, 2, 1.5, 2, 1.5, 2],
]


def curves(
    table: pd.DataFrame,
    colours: dict[str, str],
    title: str,
    *,
    domain: tuple[float, float] | None = None,
    references: Mapping[str, float] | None = None,
    window: tuple[int, int] | None = None,
    null_band: bool = False,
) -> Drawing:
    """`table` has `layer`, `series` and `value`, and may have `low`, `high` and `chosen`.

    A missing value is a gap in its line. With `null_band`, low and high are what chance gives.
    With `pick` and `picked`, points can be clicked. With `depth`, that is the horizontal axis.
    """
    layers = sorted(set(table["layer"].tolist()))
    x = alt.X(
        "layer:Q",
        title="Layer",
        scale=alt.Scale(domain=[layers[0] - 0.5, layers[-1] + 0.5], nice=False, zero=False),
        axis=alt.Axis(values=layers, format="d", grid=False, labelOverlap="parity"),
    )
    if "depth" in table:
        x = alt.X(
            "depth:Q",
            title="Relative depth, from the first layer to the last",
            scale=alt.Scale(domain=[0, 1], padding=8, nice=False),
            axis=alt.Axis(format="%", grid=False, tickCount=5),
        )
    scale = alt.Scale(domain=list(domain)) if domain else alt.Scale()
    y = alt.Y("value:Q", title=title, scale=scale)
    hue = series_colour(colours)
    drawn = list(table.filter(["layer", "depth", "series", "value", "low", "high", "pick"]))
    base = alt.Chart(table[drawn]).encode(x=x)
    parts = _window(window, x) if window else []
    tips = tooltips({"series:N": "Curve", "layer:O": "Layer", "value:Q": "Value"})
    if "low" in table:
        opacity = 0.3 if null_band else 0.17
        band = base.mark_area(opacity=opacity) if len(layers) > 1 else base.mark_bar(opacity=0.3)
        parts.append(
            band.encode(
                y=alt.Y("low:Q", title=title, scale=scale),
                y2=alt.Y2("high:Q"),
                detail=alt.Detail("series:N"),
                color=alt.ColorValue(GREY) if null_band else hue,
            )
        )
        kind = "Null band" if null_band else "95% interval"
        tips += tooltips({"low:Q": f"{kind} from", "high:Q": f"{kind} to"})
    parts += _references(references or {}, y)
    parts.append(base.mark_line(strokeWidth=2).encode(y=y, color=hue))
    parts.append(
        base.mark_point(filled=True, size=45, opacity=1).encode(
            y=y, color=hue, shape=series_shape(colours), tooltip=tips
        )
    )
    if "chosen" in table:
        ringed = alt.Chart(table.loc[table["chosen"], drawn])
        ring = ringed.mark_point(size=280, strokeWidth=2, opacity=1)
        parts.append(ring.encode(x=x, y=y, color=hue))
    if "picked" in table:
        if table["picked"].any():
            mark = alt.Chart(table.loc[table["picked"], drawn]).encode(x=x, y=y)
            parts.append(mark.mark_point(shape="square", size=420, color=INK, opacity=1))
        targets = base.mark_circle(opacity=0, aria=False).encode(y=y, tooltip=tips)
        parts.append(clickable(targets, nearest=True))
    return alt.layer(*parts, height=390 + 14 * (len(colours) + len(references or {})))


def over_alpha(table: pd.DataFrame, alpha: float, colours: dict[str, str], title: str) -> Drawing:
    """`table` has `alpha`, `series` and `value`."""
    x = alt.X(
        "alpha:Q",
        title="Allowed error rate (alpha)",
        axis=alt.Axis(grid=False, format=".1f", tickCount=5),
    )
    tips = tooltips({"alpha:Q": "Alpha", "value:Q": "Value"})
    line = alt.Chart(table[["alpha", "series", "value"]]).mark_line(strokeWidth=2)
    y = alt.Y("value:Q", title=title)
    lines = line.encode(
        x=x, y=y, color=series_colour(colours), strokeDash=series_dash(colours), tooltip=tips
    )
    current = alt.Chart(pd.DataFrame({"alpha": [alpha]})).mark_rule(color=GREY, strokeDash=[4, 4])
    return alt.layer(lines, current.encode(x=x), height=290)


def reliability(table: pd.DataFrame, colours: dict[str, str]) -> Drawing:
    """`table` has `series`, `predicted`, `value`, `low`, `high` and `n` for each bin."""
    scale = alt.Scale(domain=[0, 1], padding=12, nice=False)
    axis = alt.Axis(values=[0, 0.25, 0.5, 0.75, 1], format=".0%")
    x = alt.X("predicted:Q", title="Probability of true", scale=scale, axis=axis)
    y = alt.Y("value:Q", title="Share that are true", scale=scale, axis=axis)
    base, hue = alt.Chart().encode(x=x), series_colour(colours, legend=False)
    ends = {"x": alt.datum(0), "y": alt.datum(0), "x2": alt.datum(1), "y2": alt.datum(1)}
    ideal = alt.Chart().transform_aggregate(bins="count()").encode(**ends)
    tips = tooltips({"predicted:Q": "Mean probability", "value:Q": "Share true", "n:O": "Rows"})
    size = alt.Size("n:Q", scale=alt.Scale(range=[25, 250]), legend=None)
    drawn = alt.layer(
        ideal.mark_rule(color=GREY, strokeDash=[4, 4], strokeWidth=1.5),
        base.mark_rule(opacity=0.55, strokeWidth=2).encode(
            y=alt.Y("low:Q"), y2=alt.Y2("high:Q"), color=hue
        ),
        base.mark_circle(opacity=1).encode(y=y, size=size, color=hue, tooltip=tips),
        data=table[["series", "predicted", "value", "low", "high", "n"]],
    )
    if len(colours) == 1:
        return drawn.properties(height=340)
    header = alt.Header(labelColor=INK, labelFontSize=13)
    panels = alt.Facet("series:N", title=None, sort=list(colours), header=header)
    return drawn.properties(width=250, height=190).facet(panels, columns=3)


def _window(window: tuple[int, int], x: alt.X) -> list[alt.Chart]:
    span = alt.Chart(pd.DataFrame({"layer": [window[0] - 0.5], "end": [window[1] + 0.5]}))
    name = span.mark_text(align="left", baseline="top", dx=4, dy=4, color=GREY, text="window")
    return [
        span.mark_rect(color=GREY, opacity=0.12).encode(x=x, x2=alt.X2("end:Q")),
        name.encode(x=x, y=alt.YValue(0)),
    ]


def _references(references: Mapping[str, float], y: alt.Y) -> list[alt.Chart]:
    """Named in a legend, since a name beside its line can fall on a curve."""
    if not references:
        return []
    legend = series_legend(references)
    legend.symbolSize, legend.symbolStrokeColor, legend.symbolType = 700, GREY, "stroke"
    legend.clipHeight = 14
    dashes = alt.StrokeDash(
        "name:N", scale=alt.Scale(domain=list(references), range=_DASHES), legend=legend
    )
    lines = alt.Chart(pd.DataFrame(references.items(), columns=["name", "value"]))
    tips = tooltips({"name:N": "Line", "value:Q": "At"})
    return [
        lines.mark_rule(color=GREY, strokeWidth=1.5).encode(y=y, strokeDash=dashes, tooltip=tips)
    ]
