"""Charts of about 400 by 110 pixels, which name their own marks and need no caption."""

import altair as alt
import pandas as pd

from probescope.app.charts.style import GREY, INK, QUADRANTS, Drawing, series_colour, tooltips

_HEIGHT = 122
_NAME_WIDTH = 120  # A longer name is cut short, and is whole in its tooltip.
_SHAPES = ["circle", "diamond", "square", "triangle-up"]
_SMALL = {"labelFontSize": 11, "titleFontSize": 11, "titlePadding": 3, "labelPadding": 3}


def quadrant_grid(table: pd.DataFrame) -> Drawing:
    """`table` has `quadrant`, `name` and `n`. A larger count is a stronger colour."""
    table = table.assign(
        row=table["quadrant"].isin(["C", "D"]),
        column=table["quadrant"].isin(["B", "D"]),
        colour=table["quadrant"].map(QUADRANTS),
    )
    gaps = alt.Scale(paddingInner=0.02), alt.Scale(paddingInner=0.08)
    base = alt.Chart(table).encode(
        x=alt.X("column:N", axis=None, scale=gaps[0]),
        y=alt.Y("row:N", axis=None, scale=gaps[1]),
        tooltip=tooltips({"name:N": "Quadrant", "n:Q": "Answers"}, ","),
    )
    strength = alt.Scale(domain=[0, int(table["n"].max())], range=[0.07, 0.5])
    size = alt.ExprRef("clamp(width / 30, 9, 12)")
    return alt.layer(
        base.mark_rect(cornerRadius=5).encode(
            color=alt.Color("colour:N", scale=None),
            opacity=alt.Opacity("n:Q", scale=strength, legend=None),
        ),
        base.mark_text(color=INK, dy=-8, fontSize=19, fontWeight=600).encode(
            text=alt.Text("n:Q", format=",")
        ),
        base.mark_text(color=INK, dy=11, fontSize=size).encode(text=alt.Text("name:N")),
        height=_HEIGHT,
    )


def either_side(
    table: pd.DataFrame, colours: dict[str, str], above: str, below: str, window: tuple[int, int]
) -> Drawing:
    """Curves of an AUC, with what each side of 0.5 means.

    `table` has `layer`, `series`, `value`, `low` and `high`.
    """
    first, last = int(table["layer"].min()), int(table["layer"].max())
    x = alt.X(
        "layer:Q",
        scale=alt.Scale(domain=[first - 0.5, last + 0.5], nice=False, zero=False),
        axis=alt.Axis(
            title=None,
            values=sorted({first, last, *window}),
            labelExpr="'layer ' + datum.value",
            labelOverlap=True,
            grid=False,
            **_SMALL,  # type: ignore[arg-type]
        ),
    )
    scale = alt.Scale(domain=[0, 1])
    axis = alt.Axis(title=None, values=[0, 0.5, 1], format="%", grid=False, labelFontSize=11)
    axis.labelOverlap, axis.labelPadding = False, 3
    y, hue = alt.Y("value:Q", scale=scale, axis=axis), _hue(colours)
    base = alt.Chart(table[["layer", "series", "value", "low", "high"]]).encode(x=x, color=hue)
    band = base.mark_area(opacity=0.18) if last > first else base.mark_bar(opacity=0.3)
    tips = tooltips({"series:N": "Questions", "layer:O": "Layer"})
    tips += tooltips({"value:Q": "Value", "low:Q": "From", "high:Q": "To"}, ".0%")
    frame = alt.Chart(pd.DataFrame({"layer": [window[0] - 0.5], "end": [window[1] + 0.5]}))

    def side(text: str, at: float, baseline: str) -> alt.Chart:
        words = alt.MarkDef("text", text=text, align="left", dx=4, color=INK, fontSize=11)
        words.baseline = baseline
        return frame.properties(mark=words).encode(x=alt.XValue(0), y=alt.YDatum(at))

    return alt.layer(
        frame.mark_rect(color=GREY, opacity=0.1).encode(x=x, x2=alt.X2("end:Q")),
        band.encode(y=alt.Y("low:Q", scale=scale, axis=axis), y2=alt.Y2("high:Q")),
        frame.mark_rule(color=GREY, strokeDash=[4, 4]).encode(y=alt.YDatum(0.5)),
        base.mark_line(strokeWidth=2).encode(y=y),
        base.mark_point(filled=True, size=22, opacity=1).encode(
            y=y, shape=_shape(colours), tooltip=tips
        ),
        side(f"↑ {above}", 0.99, "top"),
        side(f"↓ {below}", 0.01, "bottom"),
        height=_HEIGHT,
    )


def dots(
    table: pd.DataFrame, colours: dict[str, str], title: str, *, upto: float | None = None
) -> Drawing:
    """`table` has `row`, `series` and `value`, and `low` and `high` where there is an interval.

    The first of the `colours` is the result, and the others are what it is set against.
    """
    table = table[["row", "series", "value", "low", "high"]]
    lowest = min(0.0, table["value"].min(), table["low"].min())
    scale = alt.Scale(domain=[lowest, upto], nice=False) if upto else alt.Scale(padding=8)
    axis = alt.Axis(title=title, tickCount=4, grid=False, **_SMALL)  # type: ignore[arg-type]
    x = alt.X("value:Q", scale=scale, axis=axis)
    y = alt.Y(
        "row:N",
        scale=alt.Scale(domain=list(dict.fromkeys(table["row"]))),
        axis=alt.Axis(
            title=None,
            labelLimit=_NAME_WIDTH,
            labelOverlap=False,
            grid=True,
            labelBaseline="middle",
        ),
    )
    base = alt.Chart(table[::-1]).encode(y=y, color=_hue(colours))
    leads = alt.datum.series == next(iter(colours))
    tips = tooltips({"row:N": "Data", "series:N": "Of", "value:Q": "Value"})
    zero = alt.Chart(pd.DataFrame({"value": [0]})).mark_rule(color=GREY, strokeDash=[4, 4])
    return alt.layer(
        zero.encode(x=x),
        base.mark_rule(strokeWidth=2.5).encode(x=alt.X("low:Q", scale=scale), x2=alt.X2("high:Q")),
        base.mark_point(filled=True).encode(
            x=x,
            shape=_shape(colours),
            size=alt.condition(leads, alt.value(110), alt.value(55)),
            opacity=alt.condition(leads, alt.value(1), alt.value(0.7)),
            tooltip=tips,
        ),
        height=_HEIGHT,
    )


def _legend() -> alt.Legend:
    return alt.Legend(
        title=None,
        orient="right",
        offset=8,
        labelLimit=_NAME_WIDTH,
        labelFontSize=11,
        symbolOpacity=1,
        rowPadding=3,
        symbolSize=70,
        padding=0,
    )


def _hue(colours: dict[str, str]) -> alt.Color:
    return series_colour(colours).legend(_legend())


def _shape(colours: dict[str, str]) -> alt.Shape:
    scale = alt.Scale(domain=list(colours), range=_SHAPES)
    return alt.Shape("series:N", scale=scale, legend=_legend())
