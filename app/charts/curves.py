"""Estimates over layers, or over another number, with their bands."""

from collections.abc import Mapping

import altair as alt
import pandas as pd

from probescope.app.charts.style import GREY, INK, Drawing, series_colour, series_shape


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
    """
    layers = sorted(set(table["layer"].tolist()))
    x = alt.X(
        "layer:Q",
        title="Layer",
        scale=alt.Scale(domain=[layers[0] - 0.5, layers[-1] + 0.5], nice=False, zero=False),
        axis=alt.Axis(values=layers, format="d", grid=False, labelOverlap="parity"),
    )
    scale = alt.Scale(domain=list(domain)) if domain else alt.Scale()
    y = alt.Y("value:Q", title=title, scale=scale)
    hue = series_colour(colours)
    drawn = [name for name in ("layer", "series", "value", "low", "high") if name in table]
    base = alt.Chart(table[drawn]).encode(x=x)
    parts = _window(window, x) if window else []
    tips = [
        alt.Tooltip("series:N", title="Curve"),
        alt.Tooltip("layer:Q", title="Layer"),
        alt.Tooltip("value:Q", title="Value", format=".3f"),
    ]
    if "low" in table:
        opacity = 0.3 if null_band else 0.17
        band = base.mark_area(opacity=opacity) if len(layers) > 1 else base.mark_bar(opacity=0.3)
        parts.append(
            band.encode(
                y=alt.Y("low:Q", title=title, scale=scale),
                y2="high:Q",
                detail="series:N",
                color=alt.value(GREY) if null_band else hue,
            )
        )
        kind = "Null band" if null_band else "95% interval"
        tips += [
            alt.Tooltip("low:Q", title=f"{kind} from", format=".3f"),
            alt.Tooltip("high:Q", title=f"{kind} to", format=".3f"),
        ]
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
    return alt.layer(*parts, height=400)


def over_alpha(table: pd.DataFrame, alpha: float, colours: dict[str, str], title: str) -> Drawing:
    """`table` has `alpha`, `series` and `value`."""
    x = alt.X(
        "alpha:Q",
        title="Allowed error rate (alpha)",
        axis=alt.Axis(grid=False, format=".1f", tickCount=5),
    )
    lines = (
        alt.Chart(table[["alpha", "series", "value"]])
        .mark_line(strokeWidth=2)
        .encode(
            x=x,
            y=alt.Y("value:Q", title=title),
            color=series_colour(colours),
            tooltip=[
                alt.Tooltip("alpha:Q", title="Alpha"),
                alt.Tooltip("value:Q", title="Value", format=".3f"),
            ],
        )
    )
    current = alt.Chart(pd.DataFrame({"alpha": [alpha]})).mark_rule(color=GREY, strokeDash=[4, 4])
    return alt.layer(lines, current.encode(x=x), height=290)


def _window(window: tuple[int, int], x: alt.X) -> list[alt.Chart]:
    span = alt.Chart(pd.DataFrame({"layer": [window[0] - 0.5], "end": [window[1] + 0.5]}))
    name = span.mark_text(align="left", baseline="top", dx=4, dy=4, color=GREY, text="window")
    return [
        span.mark_rect(color=GREY, opacity=0.12).encode(x=x, x2="end:Q"),
        name.encode(x=x, y=alt.value(0)),
    ]


def _references(references: Mapping[str, float], y: alt.Y) -> list[alt.Chart]:
    """Their names are spread along the axis, since their values can coincide."""
    parts = []
    for position, (name, value) in enumerate(references.items()):
        line = alt.Chart(pd.DataFrame({"name": [name], "value": [value]})).encode(y=y)
        across = alt.value(alt.ExprRef(f"width * {1 - position / len(references)}"))
        label = line.mark_text(align="right", baseline="bottom", dx=-3, dy=-3, color=INK)
        parts += [
            line.mark_rule(color=GREY, strokeDash=[4, 4]),
            label.encode(x=across, text="name:N"),
        ]
    return parts
