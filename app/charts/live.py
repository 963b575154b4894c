"""The charts of the live pages."""

import altair as alt
import pandas as pd

from probescope.app.charts.style import (
    GREY,
    INK,
    INK_EXPRESSION,
    Drawing,
    series_colour,
    series_shape,
    tooltips,
)


def token_layers(table: pd.DataFrame, colours: dict[str, str]) -> Drawing:
    """`table` has `position`, `token`, `layer`, `series` and `probability`."""
    layers = sorted(set(table["layer"].tolist()))
    colours = {name: hue for name, hue in colours.items() if name in set(table["series"])}
    names = alt.Axis(
        title=None,
        labelExpr="slice(datum.label, indexof(datum.label, ' ') + 1)",
        labelFlush=False,
        labelLimit=0,
        labelOverlap=False,
        labelFontSize=13,
        labelColor=alt.ExprRef(INK_EXPRESSION),
    )
    across = alt.Axis(orient="top", labelAngle=0, labelFlush=False, labelOverlap="parity")
    rows = table["position"].astype(str) + " " + table["token"]  # A token can come twice.
    likeliest = {"series:N": "Likeliest label", "probability:Q": "Probability"}
    base = alt.Chart(table.assign(row=rows)).encode(
        x=alt.X("layer:O", title="Layer", axis=across),
        y=alt.Y("row:N", scale=alt.Scale(domain=list(dict.fromkeys(rows))), axis=names),
        tooltip=tooltips({"token:N": "Token", "layer:O": "Layer"} | likeliest),
    )
    strength = alt.Scale(domain=[1 / 3, 1], range=[0.05, 0.7])
    cells = base.mark_rect().encode(
        color=series_colour(colours),
        opacity=alt.Opacity("probability:Q", scale=strength, legend=None),
    )
    room = f"width / {len(layers)}"
    words = base.transform_calculate(
        text=f"{room} < 10 ? '' : slice(datum.series, 0, 1)"
        f" + ({room} < 40 ? '' : ' ' + format(100 * datum.probability, '.0f'))"
    ).mark_text(color=INK, fontSize=11, aria=False)
    return alt.layer(cells, words.encode(text=alt.Text("text:N")), height=alt.Step(26))


def among_answers(
    table: pd.DataFrame,
    colours: dict[str, str],
    typed: tuple[float, float],
    titles: tuple[str, str],
) -> Drawing:
    """`table` has `w_meta`, `w_truth` and `series`; `typed` is one more point, in that order."""
    scale, axis = alt.Scale(zero=False, padding=16), alt.Axis(grid=False, tickCount=5)
    place = {
        "x": alt.X("w_meta:Q", title=titles[0], scale=scale, axis=axis),
        "y": alt.Y("w_truth:Q", title=titles[1], scale=scale, axis=axis),
    }
    points = alt.Chart(table).mark_point(filled=True, size=36, opacity=0.65, aria=False)
    own = alt.Chart(pd.DataFrame([typed], columns=["w_meta", "w_truth"]))
    tips = tooltips({"w_meta:Q": "Your answer, across", "w_truth:Q": "Your answer, up"}, ".2f")
    line = own.mark_rule(color=GREY, strokeDash=[4, 4], aria=False)
    return alt.layer(
        points.encode(**place, color=series_colour(colours), shape=series_shape(colours)),
        line.encode(x=place["x"]),
        line.encode(y=place["y"]),
        own.mark_point(size=260, strokeWidth=3, color=INK, opacity=1).encode(**place, tooltip=tips),
        own.mark_text(text="Yours", dy=-7, fontWeight="bold", color=INK).encode(
            x=place["x"], y=alt.YValue(0)
        ),
        height=520,
    )


def dose_curve(table: pd.DataFrame, name: str, hue: str, title: str) -> Drawing:
    """`table` has `dose`, `value`, `low`, `high`, `null_low` and `null_high`, or NaN."""
    band = "Random directions"
    colours = {name: hue, band: GREY}
    at_doses = alt.Axis(grid=False, values=table["dose"].tolist(), format=".3~g")
    x = alt.X(
        "dose:Q", title="Dose, in standard deviations", scale=alt.Scale(nice=False), axis=at_doses
    )
    axis = alt.Axis(tickCount=5)

    def y(field: str) -> alt.Y:
        return alt.Y(f"{field}:Q", title=title, axis=axis)

    own = alt.Chart(table.assign(series=name)).encode(x=x, color=series_colour(colours))
    nulls = alt.Chart(table.dropna(subset="null_low").assign(series=band)).encode(
        x=x, y=y("null_low"), y2=alt.Y2("null_high:Q"), color=series_colour(colours)
    )
    bounds = {"low:Q": "95% interval from", "high:Q": "95% interval to"}
    tips = tooltips({"dose:Q": "Dose"}, ".3~g") + tooltips({"value:Q": "Value"} | bounds, ".4f")
    return alt.layer(
        nulls.mark_area(opacity=0.3),
        own.mark_rule(strokeWidth=2, aria=False).encode(y=y("low"), y2=alt.Y2("high:Q")),
        own.mark_line(strokeWidth=2, aria=False).encode(y=y("value")),
        own.mark_point(filled=True, size=60, opacity=1).encode(y=y("value"), tooltip=tips),
        height=400,
    )
