"""A paper's figures in grey, behind the curves of runs."""

from collections.abc import Mapping

import altair as alt
import pandas as pd

from probescope.app.charts.curves import curves
from probescope.app.charts.style import GREY, Drawing, series_legend, tooltips

_DASHES = [[1, 0], [9, 3], [2, 3], [9, 3, 2, 3]]
_SHAPES = ["circle", "square", "triangle-up"]


def beside_published(
    table: pd.DataFrame,
    colours: dict[str, str],
    title: str,
    *,
    domain: tuple[float, float],
    references: Mapping[str, float],
    joined: bool,
) -> Drawing:
    """As `curves` on `depth`. A row with `published` words is a paper's, named by its `series`.

    Those are `joined` into a line for each `series` and `published`, or else are hollow points.
    """
    theirs = table["published"].notna()
    # Legends of one field are merged, so the paper's get a field of their own.
    rows = table.rename(columns={"series": "figure"})
    rows = rows.loc[theirs, ["depth", "value", "figure", "published"]]
    names = list(dict.fromkeys(rows["figure"]))
    legend = series_legend(names)
    legend.symbolStrokeColor = GREY
    tips = {"figure:N": "Figure", "published:N": "Of", "depth:Q": "Depth", "value:Q": "Value"}
    base = alt.Chart(rows).encode(
        x=alt.X("depth:Q"), y=alt.Y("value:Q", title=title), tooltip=tooltips(tips)
    )
    ours = table[~theirs].astype({"chosen": bool}) if "chosen" in table else table[~theirs]
    own = curves(ours, colours, title, domain=domain)
    base.encoding.x = own.layer[0].encoding.x
    if joined:
        legend.symbolSize, legend.symbolType, legend.clipHeight = 700, "stroke", 14
        marks = base.mark_line(color=GREY, strokeWidth=1.5).encode(
            strokeDash=alt.StrokeDash(
                "figure:N", scale=alt.Scale(domain=names, range=_DASHES), legend=legend
            ),
            detail=alt.Detail("published:N"),
        )
    else:
        marks = base.mark_point(color=GREY, size=60, strokeWidth=1.5, opacity=1).encode(
            shape=alt.Shape("figure:N", scale=alt.Scale(domain=names, range=_SHAPES), legend=legend)
        )
    # A dashed line for chance would pass for one of the paper's models.
    lines = alt.Chart(pd.DataFrame(references.items(), columns=["name", "value"]))
    named = series_legend(references)
    named.symbolType, named.symbolSize, named.clipHeight = "stroke", 700, 14
    named.symbolStrokeColor, named.symbolStrokeWidth, named.symbolOpacity = GREY, 5, 0.3
    faint = alt.Opacity("name:N", scale=alt.Scale(range=[0.3, 0.3]), legend=named)
    chance = lines.mark_rule(color=GREY, strokeWidth=5).encode(y=alt.Y("value:Q"), opacity=faint)
    drawn = alt.layer(chance, marks, alt.layer(*own.layer, data=own.data))
    height = own.height + 20 * (len(names) + 1)
    apart: Drawing = drawn.resolve_scale(shape="independent", color="independent")
    return apart.properties(height=height)
