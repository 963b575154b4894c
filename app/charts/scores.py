"""Single rows' scores: how they are spread, and where they lie in a plane.

Both tables have `series` and `listed`. Rows that are not listed are drawn faintly.
"""

import altair as alt
import numpy as np
import pandas as pd

from probescope.app.charts.style import GREY, INK, Drawing, series_colour, series_shape, tooltips

_BINS = 30
_LANE = 0.6  # the share of a lane that its bars may fill; its name takes the rest


def distributions(
    table: pd.DataFrame,
    colours: dict[str, str],
    title: str,
    *,
    domain: tuple[float, float] | None = None,
) -> Drawing:
    """A histogram of `value` for each series, one above the other, each at its own height."""
    edges = np.histogram_bin_edges(table["value"], _BINS, domain)
    present = [name for name in colours if (table["series"] == name).any()]
    bins, names = [], []
    for lane, name in enumerate(reversed(present)):
        own = table[table["series"] == name]
        every, listed = (np.histogram(r["value"], edges)[0] for r in (own, own[own["listed"]]))
        unit = _LANE / every.max()
        counts = {"from": edges[:-1], "to": edges[1:], "rows": every, "listed": listed}
        heights = {"base": lane, "top": lane + unit * every, "solid": lane + unit * listed}
        bins.append(pd.DataFrame({"series": name} | counts | heights)[every > 0])
        names.append({"base": lane, "top": lane + _LANE, "text": f"{name} ({len(own):,})"})

    def up(field: str) -> alt.Y:
        return alt.Y(f"{field}:Q", axis=None, scale=alt.Scale(domain=[0, len(present)], nice=False))

    bars = alt.Chart(pd.concat(bins)).encode(
        x=alt.X(
            "from:Q",
            scale=alt.Scale(domain=[edges[0], edges[-1]], nice=False, zero=False),
            # It may hold a user's label, and Vega-Lite would write a field's own title into code.
            axis=alt.Axis(title=title, grid=False, tickCount=5),
        ),
        x2=alt.X2("to:Q"),
        y2=alt.Y2("base:Q"),
        color=series_colour(colours, legend=False),
        tooltip=tooltips({"from:Q": "From", "to:Q": "To"}, ".3~f")
        + tooltips({"rows:O": "Rows", "listed:O": "Of them listed"}),
    )
    lanes = alt.Chart(pd.DataFrame(names))
    words = lanes.mark_text(align="left", baseline="bottom", dy=-2, color=INK, fontSize=12)
    return alt.layer(
        lanes.mark_rule(color=GREY, opacity=0.5).encode(y=up("base")),
        bars.mark_rect(opacity=0.33).encode(y=up("top")),
        bars.mark_rect().encode(y=up("solid")),
        words.encode(x=alt.XValue(0), y=up("top"), text=alt.Text("text:N")),
        height=60 + 64 * len(present),
    )


def plane(table: pd.DataFrame, colours: dict[str, str], titles: tuple[str, str]) -> Drawing:
    """`table` has `x`, `y` and `text`, and `titles` name the two axes."""
    colours = {name: hue for name, hue in colours.items() if (table["series"] == name).any()}
    scale, axis = alt.Scale(zero=False), alt.Axis(grid=False, tickCount=5)
    size = 26 if table["listed"].sum() > 100 else 60
    points: alt.Chart = (
        alt.Chart(table.sort_values("listed")[["x", "y", "series", "text", "listed"]], height=370)
        .mark_point(filled=True, aria=False)
        .encode(
            x=alt.X("x:Q", title=titles[0], scale=scale, axis=axis),
            y=alt.Y("y:Q", title=titles[1], scale=scale, axis=axis),
            color=series_colour(colours),
            shape=series_shape(colours),
            opacity=alt.condition("datum.listed", alt.value(0.85), alt.value(0.22)),
            size=alt.condition("datum.listed", alt.value(size), alt.value(20)),
            tooltip=tooltips({"text:N": "Row", "series:N": "Kind"}),
        )
    )
    return points
