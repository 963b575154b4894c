"""A grid of coloured cells with their numbers written in."""

import altair as alt
import pandas as pd

from probescope.app.charts.style import GREY, Drawing, clickable, names_axis, tooltips

_SIGNED = ["#B35806", "#F4F4F4", "#542788"]
_PICKED = "#E69F00"
_SHARES = ["#F4F4F4", "#1B5E8C"]


def matrix(
    table: pd.DataFrame,
    title: str,
    *,
    signed: bool,
    row_title: str | None = None,
    column_title: str | None = None,
    row_height: int = 56,
    write_cells: bool = True,
) -> Drawing:
    """`table` has `row`, `column`, `text`, and a `value` from -1 if `signed`, else 0, up to 1.

    A cell without a value is left uncoloured. A `detail` column goes into the tooltip.
    With `pick` and `picked`, cells can be clicked.
    """
    tips = tooltips({"row:N": row_title or "Row", "column:N": column_title or "Column"})
    tips += tooltips({"text:N": "Value"} | ({"detail:N": "Note"} if "detail" in table else {}))
    table = table.filter(["row", "column", "value", "text", "detail", "pick", "picked"])
    columns = list(dict.fromkeys(table["column"]))
    across, down = names_axis(), names_axis()
    across.title, across.orient, down.title = column_title, "top", row_title
    # Slanted names need room, which the window's width tells before the chart is laid out.
    slant = alt.ExprRef(f"windowSize()[0] < {400 + 30 * len(columns)} ? -90 : -45")
    across.labelAngle = 0 if len(columns) <= 5 else slant if write_cells else -90
    base = alt.Chart(table).encode(
        x=alt.X("column:N", scale=alt.Scale(domain=columns), axis=across),
        y=alt.Y("row:N", scale=alt.Scale(domain=list(dict.fromkeys(table["row"]))), axis=down),
        tooltip=tips,
    )
    scale = alt.Scale(
        domain=[-1, 0, 1] if signed else [0, 1],
        range=_SIGNED if signed else _SHARES,
        interpolate="lab",
    )
    legend = alt.Legend(title=title, orient="bottom", titleLimit=0, gradientLength=180)
    parts = [
        base.transform_filter("isValid(datum.value) && isFinite(datum.value)")
        .mark_rect(stroke=GREY, strokeWidth=0.5)
        .encode(color=alt.Color("value:Q", scale=scale, legend=legend))
    ]
    if write_cells:
        ink = (
            f"!isValid(datum.value) || !isFinite(datum.value) ? '{GREY}' "
            ": abs(datum.value) > 0.62 ? 'white' : 'black'"
        )
        longest = max(len(line) for text in table["text"] for line in text.splitlines())
        # In narrow cells one line is turned upright. Several are left to the tooltip.
        narrow = f"width < {6 * longest * len(columns)}"
        one_line = not table["text"].str.contains("\n").any()
        turned = narrow if one_line and len(columns) > 5 else "false"
        least = (5 * longest if turned == "false" else 7) * len(columns)
        words = base.mark_text(
            color=alt.ExprRef(ink),
            lineBreak="\n",
            fontSize=alt.ExprRef(f"{turned} ? min(10, width / {len(columns)}) : 12"),
            angle=alt.ExprRef(f"{turned} ? 270 : 0"),
            dy=alt.ExprRef("-7 * (length(split(datum.text, '\\n')) - 1)"),
            opacity=alt.ExprRef(f"width < {least} ? 0 : 1"),
        )
        parts.append(words.encode(text=alt.Text("text:N")))
    if "picked" in table:
        outline = base.mark_rect(filled=False, color=_PICKED, strokeWidth=4)
        parts.append(outline.transform_filter("datum.picked"))
        parts.append(clickable(base.mark_rect(opacity=0, cursor="pointer")))
    return alt.layer(*parts, height=alt.Step(row_height))
