"""How often rows are right, against the probability that they were given."""

import altair as alt
import pandas as pd

from probescope.app.charts.style import GREY, Drawing, series_colour, series_shape, tooltips


def reliability(table: pd.DataFrame, colours: dict[str, str]) -> Drawing:
    """`table` has a row a bin, with `series`, `predicted`, `value`, `low`, `high` and `n`."""
    scale, axis = alt.Scale(domain=[0, 1]), alt.Axis(tickCount=5)
    x = alt.X("predicted:Q", title="Probability of being right", scale=scale, axis=axis)
    y = alt.Y("value:Q", title="Share that is right", scale=scale, axis=axis)
    diagonal = alt.Chart(pd.DataFrame({"predicted": [0, 1], "value": [0, 1]}))
    bins = alt.Chart(table).encode(x=x, color=series_colour(colours))
    tips = tooltips({"predicted:Q": "Probability", "value:Q": "Right", "n:N": "Rows"})
    return alt.layer(
        diagonal.mark_line(color=GREY, strokeDash=[4, 4]).encode(x=x, y=y),
        bins.mark_rule(opacity=0.6).encode(
            y=alt.Y("low:Q", title="Share that is right"), y2=alt.Y2("high:Q")
        ),
        bins.mark_line().encode(y=y),
        bins.mark_point(filled=True, opacity=1).encode(
            y=y, shape=series_shape(colours), tooltip=tips
        ),
        height=380,
    )
