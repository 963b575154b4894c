"""Horizontal bars with their numbers written beside them."""

import altair as alt
import pandas as pd

from probescope.app.charts.style import INK, Drawing, names_axis


def bars(table: pd.DataFrame, title: str, *, maximum: float | None = None) -> Drawing:
    """`table` has `row`, `value`, `text` and `colour`."""
    end = maximum or max(float(table["value"].max()), 1.0)
    base = alt.Chart(table[["row", "value", "text", "colour"]]).encode(
        x=alt.X(
            "value:Q",
            title=title,
            scale=alt.Scale(domain=[0, end], nice=False),
            axis=alt.Axis(tickCount=5, tickMinStep=1 if end > 1 else 0.1),
        ),
        y=alt.Y("row:N", sort=None, axis=names_axis()),
    )
    return alt.layer(
        base.mark_bar(cornerRadiusEnd=3, size=22).encode(color=alt.Color("colour:N", scale=None)),
        base.mark_text(align="left", dx=6, color=INK).encode(text=alt.Text("text:N")),
        height=alt.Step(38),
    )
